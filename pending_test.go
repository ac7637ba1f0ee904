package ev

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"weak"

	"golang.org/x/sys/unix"
)

// oneOfEach returns an inactive watcher of every kind, none of which has an event coming.
func (r *loopRig) oneOfEach() []*Watcher {
	fd, _ := r.sockets()
	self, err := os.FindProcess(os.Getpid())
	check(r.t, err)
	r.t.Cleanup(func() { _ = self.Release() })
	return []*Watcher{
		&r.NewIO(fd, Read, func(*IO, Events) {}).Watcher,
		&r.NewTimer(time.Hour, 0, func(*Timer) {}).Watcher,
		&r.NewAsync(func(*Async) {}).Watcher,
		r.NewHook(Check, func(*Watcher) {}),
		r.NewSignal(unix.SIGUSR1, func(*Watcher) {}),
		r.NewPeriodic(func(now time.Time) time.Time { return now.Add(time.Hour) }, func(*Watcher) {}),
		r.NewChild(self, func(*Watcher, error) {}),
		r.NewStat(r.t.TempDir(), func(*Watcher, os.FileInfo, os.FileInfo) {}),
	}
}

func TestStartAndStopAreIdempotent(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		for i, w := range r.oneOfEach() {
			w.Stop()
			w.Start()
			w.Start()
			r.require(w.Active() && r.Stats().Active == 1, "kind %d started twice: %+v", i, r.Stats())
			w.Stop()
			w.Stop()
			r.require(!w.Active() && r.Stats().Active == 0, "kind %d stopped twice: %+v", i, r.Stats())
			r.run(UntilDone, "")
		}
	})
}

func TestStopCancelsAPendingCallback(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		var active *IO
		var expired *Timer
		r.io("a", r.readable(), Read, func() {
			r.require(active.Pending() && expired.Pending() && !expired.Active(), "they are not due together")
			active.Stop()
			expired.Stop()
		}).SetPriority(1)
		active, expired = r.io("b", r.readable(), Read), r.timer("c", 0, 0)
		r.step("a:R")
	})
}

func TestRestartDoesNotBringBackTheOldEvent(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, _ := r.sockets()
		w := r.io("w", fd, Read)
		w.Feed(Read)
		w.Stop()
		w.Start()
		r.step("")
		w.Feed(Write)
		r.step("w:W")
	})
}

func TestFeedMergesEventsIntoOneCall(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, _ := r.sockets()
		w := r.io("w", fd, Read)
		w.Feed(Read)
		w.Feed(Write)
		r.step("w:RW")
	})
}

func TestFeedRunsAWatcherThatWasNeverStarted(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		w := r.fed("w", 0)
		r.expect("")
		r.run(UntilDone, "w")
		r.require(!w.Active() && !w.Pending(), "it is active or pending")
	})
}

func TestWatcherThatFeedsItselfRunsAgainBeforeThePoll(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		var w *IO
		w = r.io("w", r.readable(), Read, func() {
			r.require(!w.Pending(), "pending in its callback")
			if len(r.notes) < 3 {
				w.Feed(Write)
			}
		})
		r.step("w:R w:W w:W")
	})
}

func TestHigherPrioritiesRunFirstAndAreClamped(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		for _, p := range []int{-256, -2, 0, -1, 2, 1, 256} {
			r.fed(strconv.Itoa(p), p)
		}
		r.step("2 256 1 0 -1 -256 -2")
	})
}

func TestHigherPriorityFedInACallbackRunsNext(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.fed("a", 0, func() { r.fed("urgent", 1) })
		r.fed("b", 0)
		r.post("c", func() { r.fed("urgent", 1) })
		r.post("d")
		r.step("a urgent b c urgent d")
	})
}

func TestBusyHighPriorityDoesNotStarveALowOne(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.io("low", r.readable(), Read).SetPriority(-2)
		r.io("high", r.readable(), Read).SetPriority(2)
		r.step("high:R low:R")
		r.step("high:R low:R")
	})
}

func TestOrderWithinAPriorityIsFirstInFirstOut(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		q := &r.pendings[maxPriority]
		q.head, q.tail = math.MaxUint32-20, math.MaxUint32-20 // it wraps while it grows
		var want []string
		for i := range 100 {
			if w := r.fed(strconv.Itoa(i), 0); i%3 == 1 {
				w.Stop()
			} else {
				want = append(want, strconv.Itoa(i))
			}
		}
		r.step(strings.Join(want, " "))
	})
}

func TestChangingThePriorityOfAPendingWatcherKeepsOneCall(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		down, same, _, up := r.fed("down", 0), r.fed("same", 0), r.fed("other", 0), r.fed("up", 0)
		down.SetPriority(-1)
		same.SetPriority(0)
		up.SetPriority(1)
		r.run(UntilDone, "up same other down")
	})
}

func TestFeedLaterRunsInTheNextIterationAndLetsIOIn(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		fd, peer := r.sockets()
		r.io("io", fd, Read)
		var w *Watcher
		w = r.task("later", 2, func() { w.FeedLater(0) })
		w.FeedLater(0)
		r.run(Once, "later")
		r.require(r.spy.wait == 0, "the poll could block for %v", r.spy.wait)
		r.send(peer)
		r.run(Once, "later io:R")
	})
}

func TestFeedLaterFromAPrepareHookWaitsForTheNextIteration(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.hook("prepare", Prepare, firstTime(func() { r.task("later", 0).FeedLater(0) }))
		r.run(Once, "prepare")
		r.run(Once, "prepare later")
	})
}

func TestFeedAndFeedLaterMergeAndStopCancelsEither(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, _ := r.sockets()
		w := r.io("w", fd, Read)
		r.hook("prepare", Prepare)
		w.FeedLater(Read)
		w.Feed(Write)
		r.step("w:RW prepare")
		w.Feed(Read)
		w.FeedLater(Write)
		r.step("w:RW prepare")
		for _, feed := range []func(Events){w.Feed, w.FeedLater} {
			feed(Read)
			r.require(w.Pending(), "not pending")
			w.Stop()
			r.step("prepare")
		}
	})
}

func TestLoopKeepsNoPointerToAStoppedWatcher(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		var stopped []weak.Pointer[Watcher]
		for _, w := range r.oneOfEach() {
			stopped = append(stopped, weak.Make(w))
			w.Start()
			w.Feed(0)
			r.step("")
			check(r.t, r.Post(func() { w.Stop(); w.Start(); w.FeedLater(0); w.Stop() }))
			r.step("")
		}
		for i, w := range stopped {
			eventually(r.t, fmt.Sprint("kind ", i, " is collected"), func() bool { runtime.GC(); return w.Value() == nil })
		}
		runtime.KeepAlive(r.Loop)
	})
}
