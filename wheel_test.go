package ev

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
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
		for step := range uint64(1000) {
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
