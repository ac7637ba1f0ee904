package ev

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAsyncSendsCoalesceButNoneIsLost(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		var w *Async
		w = r.async("async", firstTime(func() { check(r.t, w.Send()) }))
		for range 100 {
			check(r.t, w.Send())
		}
		r.step("async")
		r.step("async")
		r.step("")
	})
}

func TestAsyncCallbackStartsAfterTheLastSend(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		const senders, sends = 4, 2000
		var sent atomic.Int32
		all := make(chan bool)
		w := r.NewAsync(func(w *Async) {
			if sent.Load() == senders*sends {
				w.Stop()
				close(all)
			}
		})
		w.Start()
		runInBackground(r.t, r.Loop)
		for range senders {
			go func() {
				for range sends {
					sent.Add(1)
					_ = w.Send()
				}
			}()
		}
		receive(r.t, all)
	})
}

func TestAsyncRunsAtItsOwnPriority(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.io("io", r.readable(), Read).SetPriority(1)
		high, usual := r.async("high"), r.async("usual")
		high.SetPriority(2)
		r.post("post")
		check(r.t, errors.Join(usual.Send(), high.Send()))
		r.step("high io:R post usual")
	})
}

func TestAsyncIsHeardOnlyIfStartedFirst(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		w := r.async("async")
		w.Stop()
		check(r.t, w.Send())
		r.step("")
		r.post("start", w.Start)
		check(r.t, w.Send())
		r.step("start async")
	})
}

func TestManyWakeUpsCostOneWrite(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		w := r.async("async")
		r.spy.instead = func(time.Duration) error {
			for range 100 {
				check(r.t, errors.Join(r.Post(func() {}), w.Send()))
			}
			var rings [64]byte
			n, err := unix.Read(r.mail.ear.Fd(), rings[:])
			r.require(n == 8 && binary.NativeEndian.Uint64(rings[:]) == 1, "the bell holds %v, %v", rings, err)
			return nil
		}
		r.run(Once, "async")
	})
}

func TestPostsRunOnceAndInOrderForEachSender(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		const posts = 2000
		var ran [4]int
		var senders sync.WaitGroup
		for s := range ran {
			senders.Go(func() {
				for i := range posts {
					_ = r.Post(func() { r.require(ran[s] == i, "post %d ran in place %d", i, ran[s]); ran[s]++ })
				}
			})
		}
		go func() { senders.Wait(); r.post("end", r.breaks(BreakOne)) }()
		r.run(Forever, "end")
		r.require(ran == [4]int{posts, posts, posts, posts}, "ran %v", ran)
	})
}

func TestPostThatRepostsItselfWaitsAnIterationAndStarvesNothing(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		var again func()
		again = func() { _ = r.Post(func() { r.note("post", again, r.takes(time.Second)) }) }
		again()
		r.run(Once, "post")
		r.io("io", r.readable(), Read)
		r.timer("timer", time.Second, 0)
		r.run(Once, "io:R post")
		r.run(Once, "io:R post timer")
		check(r.t, r.Close()) // nor does it hold up Close
	})
}

func TestCallOfStopWaitsForTheRunningCallback(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		var running, stopped atomic.Bool
		entered := make(chan bool, 1)
		w := r.NewIO(r.readable(), Read, func(*IO, Events) {
			if running.Store(true); stopped.Load() {
				r.t.Error("it ran after Call returned")
			}
			entered <- true
			eventually(r.t, "Stop is posted", r.mail.hasPosts)
			running.Store(false)
		})
		w.SetPriority(-1)
		w.Start()
		runInBackground(r.t, r.Loop)
		receive(r.t, entered)
		check(r.t, r.Call(w.Stop))
		stopped.Store(true)
		r.require(!running.Load(), "it is still running")
		check(r.t, r.Call(func() {}))
	})
}

func TestFinalizersRunOnceAndLastEvenIfTheLoopCloses(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		w := r.io("w", r.readable(), Read)
		r.post("free", w.Stop)
		r.run(UntilDone, "w:R free")
		w.Start()
		r.post("free", w.Stop, func() { r.post("second", func() { r.post("third") }) })
		check(r.t, r.Close())
		r.expect("free second third")
	})
}

func TestPostCallAndSendRacingWithCloseRunOrFail(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		reader, writer := r.pipe() // takes over the bell's number, to catch a late ring
		r.io("late ring", reader, Read)
		for range 20 {
			l := newLoop(r.t)
			var accepted, ran, sent, heard atomic.Int64
			w := l.NewAsync(func(*Async) { heard.Store(sent.Load()) })
			w.Start()
			var senders sync.WaitGroup
			for _, post := range []func(func()) error{l.Post, l.Call} {
				senders.Go(func() {
					for ; post(func() { ran.Add(1) }) == nil; runtime.Gosched() {
						accepted.Add(1)
					}
				})
			}
			var lastAccepted [2]int64
			for i := range lastAccepted {
				senders.Go(func() {
					for n := sent.Add(1); w.Send() == nil; n = sent.Add(1) {
						lastAccepted[i] = n
						runtime.Gosched()
					}
				})
			}
			runUntil(r.t, l, func() bool { return ran.Load() > 10 })
			bell := l.mail.bell
			check(r.t, l.Close())
			heir, err := unix.FcntlInt(uintptr(writer), unix.F_DUPFD_CLOEXEC, bell)
			check(r.t, err)
			senders.Wait()
			r.shut(heir)
			r.require(ran.Load() == accepted.Load(), "%d posts were accepted, and %d ran", accepted.Load(), ran.Load())
			r.require(heard.Load() >= max(lastAccepted[0], lastAccepted[1]), "heard %d of %v", heard.Load(), lastAccepted)
		}
		r.step("")
	})
}

func TestGoDeliversItsResultOnTheLoop(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		proceed := make(chan bool)
		work := func() (int, error) { <-proceed; return 7, unix.EIO }
		check(r.t, Go(r.Loop, work, func(n int, err error) { r.note(fmt.Sprint(n, err == unix.EIO)) }))
		r.timer("timer", 0, 0, func() { close(proceed) })
		r.run(UntilDone, "timer 7 true")
		check(r.t, r.Close())
		r.expect("")
	})
}

func TestGoReportsWorkThatEndsItsGoroutine(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		work := func() (int, error) { runtime.Goexit(); return 7, nil }
		check(r.t, Go(r.Loop, work, func(n int, err error) { r.note(fmt.Sprint(n, err != nil)) }))
		r.run(UntilDone, "0 true")
	})
}

func TestResultThatComesDuringOrAfterCloseIsDropped(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		proceed, dropped := make(chan int), make(chan int, 2)
		work := func() (int, error) { return <-proceed, nil }
		done := func(n int, err error) { r.note(fmt.Sprint(n, errors.Is(err, net.ErrClosed))) }
		for range 2 {
			check(r.t, offload(r.Loop, work, done, func(n int) { dropped <- n }))
		}
		r.hook("cleanup", Cleanup, func() { proceed <- 1; eventually(r.t, "it is posted", r.mail.hasPosts) })
		check(r.t, r.Close())
		proceed <- 2
		r.require(receive(r.t, dropped) == 1 && receive(r.t, dropped) == 2, "something else was dropped")
		r.expect("0 true 0 true cleanup")
	})
}

func TestSleepingOrBusyLoopLetsGoroutinesAndTheCollectorRun(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	eachRig(t, func(r *loopRig) {
		runInBackground(r.t, r.Loop)
		for range 2 {
			runtime.GC()
			for range 10 {
				check(r.t, r.Call(func() {}))
			}
			check(r.t, r.Call(r.NewHook(Idle, func(*Watcher) {}).Start))
		}
	})
}
