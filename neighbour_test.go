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

// othersWakeUp has a quiet loop start load, while a goroutine waits for a timer and then for a pipe.
func (r connRig) othersWakeUp(load func(callback func(*Watcher)) *Watcher) {
	reader, writer, err := os.Pipe()
	check(r.t, err)
	defer func() { check(r.t, errors.Join(reader.Close(), writer.Close())) }()
	var giveUp time.Time
	busy := load(func(w *Watcher) {
		if time.Now().After(giveUp) { // a timer of Go's could be starved too
			r.t.Error("the goroutine never woke up")
			w.Stop()
		}
	})
	quiet := r.NewTimer(2*time.Millisecond, 0, func(*Timer) { busy.Start() })
	for round := 0; round < 5 && !r.t.Failed(); round++ {
		giveUp = time.Now().Add(patience)
		go func() {
			time.Sleep(30 * time.Millisecond)
			runtime.GC()
			time.AfterFunc(time.Millisecond, func() { _, _ = writer.WriteString("x") })
			_, _ = io.ReadFull(reader, make([]byte, 1))
			_ = r.Post(func() { quiet.Stop(); busy.Stop() })
		}()
		quiet.Start()
		check(r.t, r.Run(UntilDone))
	}
}

func TestALoopThatTurnsBusyLetsOtherGoroutinesWakeUp(t *testing.T) {
	for _, procs := range []int{1, 4} {
		eachConnRig(t, func(r connRig) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
			r.othersWakeUp(func(callback func(*Watcher)) *Watcher { return r.NewHook(Idle, callback) })
			r.othersWakeUp(func(callback func(*Watcher)) *Watcher { // it sleeps, but only for moments
				return &r.NewTimer(0, 100*time.Microsecond, func(t *Timer) { callback(&t.Watcher) }).Watcher
			})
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
