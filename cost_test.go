package ev

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestEventsAllocateNothing(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector allocates")
	}
	eachBackend(t, func(t *testing.T, l *Loop) {
		fd, peer := (&loopRig{t: t}).sockets()
		calls, buf := 0, []byte{0}
		called := func() { calls++ }
		l.NewIO(fd, Read, func(*IO, Events) { _, _ = unix.Read(fd, buf); called() }).Start()
		timer := l.NewTimer(time.Hour, 0, func(*Timer) { called() })
		async := l.NewAsync(func(*Async) { called() })
		async.Start()
		for name, cause := range map[string]func(){
			"I/O":   func() { _, _ = unix.Write(peer, buf) },
			"timer": func() { timer.Start(); timer.Reset(time.Hour); timer.Reset(time.Microsecond) },
			"Post":  func() { _ = l.Post(called) },
			"Send":  func() { _ = async.Send() },
		} {
			allocations := testing.AllocsPerRun(5, func() { // which rounds down, so each run has many events
				for range 20 {
					cause()
					for before := calls; calls == before; {
						_ = l.Run(Once)
					}
				}
			})
			if allocations != 0 {
				t.Errorf("%s: %v allocations in 20 events", name, allocations)
			}
		}
	})
}

// A standInBackend finds a batch of its made-up descriptors ready in each poll, far apart.
type standInBackend struct {
	loop         *Loop
	fds, visited int
}

const (
	standInFirstFD = 512 // above the loop's own
	standInBatch   = 100
)

func (*standInBackend) modify(int32, Events, Events) error { return nil }
func (*standInBackend) close()                             {}

func (b *standInBackend) poll(time.Duration) error {
	for range min(b.fds, standInBatch) {
		b.visited = (b.visited + 7919) % b.fds
		b.loop.fdEvent(int32(standInFirstFD+b.visited), Read)
	}
	return nil
}

// newCrowdedLoop returns a loop without a kernel, in which each iteration calls fn for
// standInBatch of its descriptors, and for as many of its repeating timers.
func newCrowdedLoop(t testing.TB, fds, timers int, fn func()) *Loop {
	l := newLoop(t)
	l.backend.close()
	backend := &standInBackend{loop: l}
	l.backend = backend
	l.clock = func() time.Duration { return time.Duration(l.stats.Iterations) * standInBatch * time.Microsecond }
	onIO, onTimer := func(*IO, Events) { fn() }, func(*Timer) { fn() }
	l.NewHook(Idle, func(*Watcher) {
		backend.fds = fds
		for i := range fds {
			l.NewIO(standInFirstFD+i, Read, onIO).Start()
		}
		for i := range int64(timers) {
			l.NewTimer(time.Duration(i*7919%int64(timers))*time.Microsecond, time.Duration(timers)*time.Microsecond, onTimer).Start()
		}
	}).Feed(0)
	check(t, l.Run(NoWait))
	return l
}

func TestAMillionWatchersTakeUnder128BytesEach(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector makes it slow, and has nothing to find")
	}
	const n = 1_000_000
	heap := func() uint64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return m.HeapAlloc
	}
	for name, crowd := range map[string][2]int{"fds": {n, 0}, "timers": {0, n}} {
		t.Run(name, func(t *testing.T) {
			calls, before := 0, heap()
			l := newCrowdedLoop(t, crowd[0], crowd[1], func() { calls++ })
			check(t, l.Run(NoWait))
			each := float64(heap()-before) / n // the watchers themselves included
			if t.Logf("%.1f bytes each", each); each >= 128 || calls == 0 || l.Stats().Active != n {
				t.Errorf("%d calls; %+v", calls, l.Stats())
			}
		})
	}
}
