package ev

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"
)

func TestWheelAgreesWithASortedList(t *testing.T) {
	for seed := range uint64(60) {
		var (
			random = rand.New(rand.NewPCG(seed, 0))
			w      wheel
			now    time.Duration
			timers [40]Timer
			due    = map[*Timer]time.Duration{}
		)
		span := func(bits uint64) time.Duration { return time.Duration(random.Int64() >> (63 - random.Uint64N(bits))) }
		for step := range uint32(1000) {
			switch timer := &timers[random.IntN(len(timers))]; random.IntN(8) {
			default:
				at := deadline(now, span(seed+5))
				if other, ok := due[&timers[random.IntN(len(timers))]]; ok && random.IntN(3) == 0 {
					at = other
				}
				timer.order, due[timer] = step, at
				w.schedule(timer, at)
			case 0:
				w.remove(timer)
				delete(due, timer)
			case 1, 2:
				if now = deadline(now, span(min(seed+3, 58))); random.IntN(4) == 0 && w.earliest() < never/2 {
					now = max(now, w.earliest())
				}
				want := slices.SortedFunc(maps.Keys(due), func(a, b *Timer) int {
					return cmp.Or(cmp.Compare(due[a], due[b]), cmp.Compare(a.order, b.order))
				})
				want = slices.DeleteFunc(want, func(timer *Timer) bool { return due[timer] > now })
				var got []*Timer
				w.expire(now, func(timer *Timer) { got = append(got, timer); delete(due, timer) })
				if !slices.Equal(got, want) || w.earliest() <= now {
					t.Fatalf("seed %d, step %d: fired %v, want %v; next at %d, now %d", seed, step, got, want, w.earliest(), now)
				}
			}
			if bound := w.earliest(); len(due) == 0 && bound != never || len(due) > 0 && bound > slices.Min(slices.Collect(maps.Values(due))) {
				t.Fatalf("seed %d, step %d: would sleep until %d, with %v due", seed, step, bound, due)
			}
		}
	}
}

// Crowds take the radix sort, the limit on a batch, and slots too full to be taken at once.
func TestWheelOrdersCrowds(t *testing.T) {
	for seed := range uint64(24) {
		var (
			random = rand.New(rand.NewPCG(seed, 1))
			w      wheel
			timers = make([]Timer, 40<<(seed%10))
			spread = time.Duration(1) << (2 * seed)
			first  = math.MaxUint32 - uint32(len(timers)/2) // the order wraps halfway
			want   []*Timer
			got    []*Timer
		)
		for i := range timers {
			w.schedule(&timers[i], time.Duration(random.Int64N(int64(spread))))
		}
		for i, n := range random.Perm(len(timers)) {
			timer := &timers[n]
			timer.order = first + uint32(i)
			switch random.IntN(4) {
			case 0:
				w.remove(timer)
				continue
			case 1:
				w.schedule(timer, timers[random.IntN(len(timers))].at)
			}
			want = append(want, timer)
		}
		slices.SortStableFunc(want, func(a, b *Timer) int { return cmp.Compare(a.at, b.at) })
		for _, now := range []time.Duration{spread / 7, spread / 2, spread} {
			for w.earliest() <= now {
				w.expire(now, func(timer *Timer) { got = append(got, timer) })
			}
			due, _ := slices.BinarySearchFunc(want, now+1, func(a *Timer, at time.Duration) int { return cmp.Compare(a.at, at) })
			if !slices.Equal(got, want[:due]) {
				t.Fatalf("seed %d: by %d, %d fired and %d were due, or the order is wrong", seed, now, len(got), due)
			}
		}
	}
}

func TestATimerFitsACacheLine(t *testing.T) {
	if size := unsafe.Sizeof(Timer{}); size > 64 {
		t.Errorf("a timer takes %d bytes", size)
	}
}
