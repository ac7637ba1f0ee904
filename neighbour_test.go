package ev_test

import (
	"errors"
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// These tests check that a loop under load lets all else go on.

func spin(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
	}
}

func TestALoopThatTurnsBusyLetsOtherGoroutinesWakeUp(t *testing.T) {
	for _, procs := range []int{1, 4} {
		eachBackend(t, func(t *testing.T, l *Loop) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
			reader, writer, err := os.Pipe()
			check(t, err)
			defer func() { check(t, errors.Join(reader.Close(), writer.Close())) }()
			var giveUp time.Time
			busy := l.NewHook(Idle, func(w *Watcher) {
				if time.Now().After(giveUp) { // a timer of Go's could be starved too
					t.Error("the goroutine never woke up")
					w.Stop()
				}
			})
			quiet := l.NewTimer(2*time.Millisecond, 0, func(*Timer) { busy.Start() })
			for round := 0; round < 10 && !t.Failed(); round++ {
				giveUp = time.Now().Add(patience)
				go func() {
					time.Sleep(10 * time.Millisecond)
					time.AfterFunc(time.Millisecond, func() { _, _ = writer.WriteString("x") })
					_, _ = io.ReadFull(reader, make([]byte, 1))
					_ = l.Post(func() { quiet.Stop(); busy.Stop() })
				}()
				quiet.Start()
				check(t, l.Run(UntilDone))
			}
		})
	}
}

func TestTimersGoOnDuringAFloodOfPosts(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		const posts = 5000
		ran, ranAtTick, longestRun := 0, 0, 0
		for i := range posts {
			check(r.t, r.Post(func() { mustEqual(r.t, ran, i); ran++; spin(20 * time.Microsecond) }))
		}
		tick := r.NewTimer(0, time.Microsecond, func(*Timer) { longestRun, ranAtTick = max(longestRun, ran-ranAtTick), ran })
		tick.SetRef(false)
		tick.Start()
		check(r.t, r.Run(UntilDone))
		mustEqual(r.t, ran, posts)
		r.require(longestRun < posts, "the timer waited for all the posts")
	})
}

func TestCloseRunsAWholeFloodOfPosts(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		const posts = 20_000
		ran := 0
		for range posts {
			check(r.t, r.Post(func() { ran++; spin(time.Microsecond) }))
		}
		check(r.t, errors.Join(r.Run(Once), r.Close()))
		mustEqual(r.t, ran, posts)
	})
}

func TestNoClientGoesToADeadWorker(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		workers, err := NewGroup(3, Options{Logger: *LoggerOf(r.Loop)})
		check(r.t, err)
		exited, closed := workers.Next(), workers.Next()
		check(r.t, errors.Join(exited.Call(runtime.Goexit), closed.Call(func() { _ = closed.Close() })))
		server := r.listen("tcp", &Config{Workers: workers, OnMessage: echoBytes})
		for range 6 {
			r.connect(server.Addr()).pings()
		}
		r.require(workers.Close() != nil, "Close did not tell of the Goexit")
	})
}

func TestACrowdOfWatchersOnOneDescriptorKeepsItsOrder(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, file := wireAndFile(r.t)
		defer file.Close()
		watchers, next := make([]*IO, 40_000), 1
		for i := range watchers {
			watchers[i] = r.NewIO(int(file.Fd()), Write|OneShot, func(*IO, Events) {
				mustEqual(r.t, i, next)
				next += 2
			})
			watchers[i].Start()
		}
		for i := len(watchers) - 2; i >= 0; i -= 2 {
			watchers[i].Stop()
		}
		check(r.t, r.Run(UntilDone))
		mustEqual(r.t, next, len(watchers)+1)
	})
}
