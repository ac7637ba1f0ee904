package ev

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func benchmarkEachBackend(b *testing.B, bench func(*testing.B, *Loop)) {
	for _, choice := range backends {
		b.Run(choice.name, func(b *testing.B) {
			l, err := New(Options{Backend: choice.name})
			if err != nil {
				b.Skip(err)
			}
			b.Cleanup(func() { _ = l.Close() })
			bench(b, l)
		})
	}
}

// reportDelays takes a sample in each iteration, and reports them in place of ns/op.
func reportDelays(b *testing.B, sample func() time.Duration) {
	var delays []time.Duration
	for b.Loop() {
		delays = append(delays, sample())
	}
	slices.Sort(delays)
	b.ReportMetric(0, "ns/op")
	for unit, percent := range map[string]int{"p50-us": 50, "p99-us": 99, "max-us": 100} {
		b.ReportMetric(delays[(len(delays)-1)*percent/100].Seconds()*1e6, unit)
	}
}

// BenchmarkEventInACrowd is the loop's own cost for an event, without the kernel's.
func BenchmarkEventInACrowd(b *testing.B) {
	for _, crowd := range [][2]int{{10_000, 0}, {1_000_000, 0}, {0, 10_000}, {0, 1_000_000}} {
		b.Run(fmt.Sprintf("fds=%d/timers=%d", crowd[0], crowd[1]), func(b *testing.B) {
			events := 0
			l := newCrowdedLoop(b, crowd[0], crowd[1], func() { events++ })
			runtime.GC()
			b.ReportAllocs()
			for events = 0; b.Loop(); {
				_ = l.Run(NoWait)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.Elapsed())/float64(events), "ns/event")
		})
	}
}

// BenchmarkRoundTripOnOneCore goes from a callback to a goroutine and back by Post. After a
// busy spell, the runtime is at its slowest to take back the core from a blocked thread.
func BenchmarkRoundTripOnOneCore(b *testing.B) {
	for _, spell := range []time.Duration{0, 60 * time.Millisecond} {
		b.Run(fmt.Sprint("busy=", spell), func(b *testing.B) {
			benchmarkEachBackend(b, func(b *testing.B, l *Loop) {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
				requests := make(chan bool, 1)
				defer close(requests)
				answer := func() { l.Break(BreakOne) }
				go func() {
					for range requests {
						_ = l.Post(answer)
					}
				}()
				var asked time.Time
				ask := l.NewHook(Idle, func(*Watcher) {
					for began := time.Now(); time.Since(began) < spell; {
					}
					asked = time.Now()
					requests <- true
				})
				reportDelays(b, func() time.Duration {
					ask.Feed(0)
					check(b, l.Run(Forever))
					return time.Since(asked)
				})
			})
		})
	}
}

// BenchmarkGoroutineBesideABusyLoop is how long a goroutine waits for the only core, which a
// loop that never sleeps has: one that is runnable, and one whose descriptor has become ready.
func BenchmarkGoroutineBesideABusyLoop(b *testing.B) {
	beside := func(b *testing.B, l *Loop, wake func(), sleep func() bool) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		woke := make(chan time.Time, 1)
		go func() {
			for sleep() {
				woke <- time.Now()
			}
		}()
		l.NewHook(Idle, func(*Watcher) {
			if len(woke) > 0 {
				l.Break(BreakOne)
			}
		}).Start()
		reportDelays(b, func() time.Duration {
			began := time.Now()
			wake()
			check(b, l.Run(Forever))
			return (<-woke).Sub(began)
		})
	}
	b.Run("runnable", func(b *testing.B) {
		benchmarkEachBackend(b, func(b *testing.B, l *Loop) {
			c := make(chan bool, 1)
			defer close(c)
			beside(b, l, func() { c <- true }, func() bool { return <-c })
		})
	})
	b.Run("network", func(b *testing.B) {
		benchmarkEachBackend(b, func(b *testing.B, l *Loop) {
			r, w, err := os.Pipe() // waited for in Go's poller, like a socket
			check(b, err)
			defer r.Close()
			defer w.Close()
			in, out := []byte{0}, []byte{0}
			beside(b, l, func() { _, _ = w.Write(out) }, func() bool { _, err := r.Read(in); return err == nil })
		})
	})
}

// BenchmarkLatenessOfAShortTimer is by how much a timer of 100 us overshoots on an idle loop.
func BenchmarkLatenessOfAShortTimer(b *testing.B) {
	benchmarkEachBackend(b, func(b *testing.B, l *Loop) {
		const delay = 100 * time.Microsecond
		var fired time.Time
		timer := l.NewTimer(delay, 0, func(*Timer) { fired = time.Now() })
		reportDelays(b, func() time.Duration {
			began := time.Now()
			timer.Start()
			check(b, l.Run(UntilDone))
			return fired.Sub(began) - delay
		})
	})
}

// BenchmarkIdleLoop is the whole process's use of the CPU while a loop waits for a second.
func BenchmarkIdleLoop(b *testing.B) {
	used := func() time.Duration {
		var u unix.Rusage
		check(b, unix.Getrusage(unix.RUSAGE_SELF, &u))
		return time.Duration(u.Utime.Nano() + u.Stime.Nano())
	}
	benchmarkEachBackend(b, func(b *testing.B, l *Loop) {
		timer, before := l.NewTimer(time.Second, 0, func(*Timer) {}), used()
		for b.Loop() {
			timer.Start()
			check(b, l.Run(UntilDone))
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric((used()-before).Seconds()*1e6/float64(b.N), "cpu-us/s")
		b.ReportMetric(float64(l.Stats().Iterations)/float64(b.N), "iterations/s")
	})
}
