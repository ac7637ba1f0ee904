package ev

import (
	"errors"
	"net"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestEmptyWaitDoesNotSpin(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		for _, w := range r.oneOfEach() {
			w.Start()
		}
		r.sleeps()
	})
}

func TestRunReturnsWhenNothingIsLeft(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.run(UntilDone, "")
		work := func() (int, error) { return 0, nil }
		done := func(int, error) { r.note("done") }
		r.timer("timer", time.Millisecond, 0, func() { // each is in turn all that is left
			r.task("later", 0, func() {
				r.post("post", func() { check(r.t, Go(r.Loop, work, done)) })
			}).FeedLater(0)
		})
		r.run(UntilDone, "timer later post done")
	})
}

func TestForeverStaysForWhatIsPosted(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		go func() {
			eventually(r.t, "the loop polls", r.mail.isPolling)
			r.post("post", r.breaks(BreakOne))
		}()
		r.run(Forever, "post")
	})
}

func TestUnreferencedWatcherFiresButKeepsNothingAlive(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		tick := r.timer("tick", 2*time.Second, 2*time.Second)
		tick.SetRef(false)
		tick.SetRef(false)
		r.timer("end", 5*time.Second, 0)
		r.run(UntilDone, "tick tick end")
		tick.Stop()
		tick.SetRef(true)
		tick.SetRef(true)
		r.run(UntilDone, "")
		tick.Start()
		r.run(Once, "tick")
	})
}

func TestOnceBlocksForOneIterationAndNoWaitNever(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		w := r.timer("timer", time.Hour, 0)
		r.run(NoWait, "")
		r.fed("fed", 0)
		r.run(Once, "fed")
		r.require(r.time == 0, "blocked for %v", r.time)
		w.Reset(2 * time.Hour)
		r.spy.instead = func(time.Duration) error { return nil } // woken for nothing
		r.run(Once, "")
		r.require(r.spy.wait > 0 && r.Stats().Iterations == 3, "waited %v; %+v", r.spy.wait, r.Stats())
	})
}

func TestBreakLetsTheIterationFinish(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.timer("a", 0, time.Second, r.breaks(BreakOne))
		r.timer("b", 0, time.Second)
		r.run(Forever, "a b")
	})
}

func TestBreakEndsTheInnermostRunAndBreakAllEveryOne(t *testing.T) {
	for scope, want := range map[Scope]string{
		BreakOne: "outer inner back last",
		BreakNow: "outer inner back last",
		BreakAll: "outer inner back",
	} {
		eachFrozenRig(t, func(r *loopRig) {
			r.timer("outer", time.Second, 0, func() { check(r.t, r.Run(Forever)); r.note("back") })
			r.timer("inner", 2*time.Second, 0, r.breaks(scope))
			r.timer("last", 3*time.Second, 0)
			r.run(UntilDone, want)
		})
	}
}

func TestBreakSurvivesANestedRun(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.timer("outer", time.Second, 0, r.breaks(BreakOne), func() { check(r.t, r.Run(Once)) })
		r.timer("inner", 2*time.Second, 0)
		r.timer("last", 3*time.Second, 0)
		r.run(UntilDone, "outer inner")
	})
}

func TestBreakNowLeavesTheRestPendingForTheNextRun(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.post("a", r.breaks(BreakNow))
		r.post("b")
		r.timer("c", 0, 0, r.breaks(BreakNow))
		last := r.timer("d", 0, 0)
		r.run(Forever, "a")
		r.hook("prepare", Prepare).SetPriority(2)
		r.run(Forever, "b c")
		r.require(last.Pending(), "the rest is not pending")
		r.step("d prepare")
	})
}

func TestBreakOutsideRunIsForgotten(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		for _, scope := range []Scope{BreakOne, BreakAll, BreakNow} {
			r.Break(scope)
			r.timer("a", time.Second, 0)
			r.timer("b", 2*time.Second, 0, r.breaks(scope))
			r.run(Forever, "a b")
		}
	})
}

func TestNestedRunFirstDrainsTheOuterCallbacks(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		nest := func() { r.post("new"); check(r.t, r.Run(NoWait)); r.note("back") }
		r.timer("a", 0, 0, nest)
		r.timer("b", 0, 0)
		r.run(UntilDone, "a b new back")
		r.post("a", nest)
		r.post("b")
		r.timer("c", 0, 0)
		r.run(UntilDone, "a b c new back")
	})
}

// eachInterruptedRun cuts Run short from every sort of callback, with a panic and with Goexit.
func eachInterruptedRun(t *testing.T, then func(r *loopRig)) {
	for name, arrange := range map[string]func(r *loopRig, quit func()){
		"fed": func(r *loopRig, quit func()) { r.fed("a", 0, quit) },
		"prepare": func(r *loopRig, quit func()) {
			var w *Watcher
			w = r.hook("a", Prepare, func() { w.Stop() }, quit)
		},
		"timer":  func(r *loopRig, quit func()) { r.timer("a", 0, 0, quit).SetPriority(1) },
		"post":   func(r *loopRig, quit func()) { r.post("a", quit) },
		"nested": func(r *loopRig, quit func()) { r.post("a", func() { _ = r.Post(quit); _ = r.Run(NoWait) }) },
	} {
		t.Run(name+"/panic", func(t *testing.T) {
			eachFrozenRig(t, func(r *loopRig) {
				arrange(r, r.boom)
				r.post("b")
				r.panics(func() error { return r.Run(Forever) })
				then(r)
			})
		})
		t.Run(name+"/Goexit", func(t *testing.T) {
			eachFrozenRig(t, func(r *loopRig) {
				arrange(r, runtime.Goexit)
				r.post("b")
				gone := make(chan bool)
				go func() { defer close(gone); _ = r.Run(Forever) }()
				receive(r.t, gone)
				then(r)
			})
		})
	}
}

func TestLoopRunsAgainAfterAPanicOrGoexit(t *testing.T) {
	eachInterruptedRun(t, func(r *loopRig) {
		r.timer("c", time.Second, 0)
		r.run(UntilDone, "a b c")
	})
}

func TestLoopClosesAfterAPanicOrGoexit(t *testing.T) {
	eachInterruptedRun(t, func(r *loopRig) {
		r.hook("cleanup", Cleanup)
		before := openFDs(r.t)
		check(r.t, r.Close())
		r.expect("a b cleanup")
		r.require(openFDs(r.t) < before, "no descriptor was freed")
	})
}

func TestCloseGoesOnAfterAPanicInIt(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.post("a", r.boom)
		r.post("b")
		r.hook("c", Cleanup, r.boom)
		r.hook("d", Cleanup)
		r.panics(r.Close)
		r.panics(r.Close)
		check(r.t, r.Close())
		r.expect("a b c d")
	})
}

func TestSecondRunFromAnotherGoroutineIsRefused(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.spy.instead = func(time.Duration) error {
			second := make(chan error)
			go func() { second <- r.Run(NoWait) }()
			r.require(receive(r.t, second) != nil, "it was let in")
			r.note("refused")
			return nil
		}
		r.step("refused")
	})
}

func TestBackendFailureEndsRun(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.spy.instead = func(time.Duration) error { return unix.ENOMEM }
		r.post("post")
		err := r.Run(Forever)
		r.require(errors.Is(err, unix.ENOMEM), "Run returned %v", err)
		r.spy.instead = nil
		r.run(UntilDone, "post")
	})
}

// A refusingBackend has no room for another descriptor.
type refusingBackend struct{ backend }

func (refusingBackend) modify(int32, Events, Events) error { return unix.ENOSPC }

func TestLoopThatCouldNotBeWokenFailsRatherThanSleeps(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.backend = refusingBackend{r.spy}
		r.require(r.Run(Forever) != nil, "Run did not fail")
		r.backend = r.spy
		r.step("")
		r.told(r.mail.ear.Fd(), Read)
	})
}

func TestCloseFromACallbackEndsEveryRun(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.hook("cleanup", Cleanup)
		r.timer("outer", time.Second, 0, func() { check(r.t, r.Run(Forever)); r.note("back") })
		r.timer("inner", 2*time.Second, time.Second, func() { check(r.t, r.Close()) })
		r.run(Forever, "outer inner back cleanup")
	})
}

func TestClosedLoopRefusesWorkAndCallsNothing(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, watchers, async := r.readable(), r.oneOfEach(), r.async("async")
		w := r.io("io", fd, Read)
		for _, w := range watchers {
			w.Start()
		}
		r.fed("fed", 0)
		r.task("later", 0).FeedLater(0)
		check(r.t, r.Close())
		for i, err := range []error{
			r.Run(Forever), r.Post(r.boom), r.Call(r.boom), async.Send(),
			Go(r.Loop, func() (int, error) { panic("work") }, nil),
		} {
			r.require(errors.Is(err, net.ErrClosed), "call %d returned %v", i, err)
		}
		for i, w := range watchers {
			w.Stop()
			w.Start()
			r.require(!w.Active(), "kind %d started", i)
		}
		check(r.t, w.Close())
		r.expect("")
	})
}

func TestCloseLeaksNoDescriptorOrGoroutine(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.NewSignal(unix.SIGUSR1, func(*Watcher) {}).Start() // package signal keeps a goroutine from its first use
		r.leaksNothing(func() {
			for range 10 {
				r.t.Run("", func(t *testing.T) {
					inner := &loopRig{Loop: newLoop(t), t: t}
					for _, w := range inner.oneOfEach() {
						w.Start()
					}
					inner.step("")
				})
			}
			for range 200 {
				check(r.t, newLoop(r.t).Close())
			}
		})
	})
}

func TestStatsCountTheUsersWatchers(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		watchers := r.oneOfEach()
		n, want := len(watchers), r.Stats()
		for _, w := range watchers {
			w.Start()
			w.FeedLater(0)
		}
		want.Active, want.PeakActive, want.Pending, want.PeakPending = n, n, n, n
		r.require(r.Stats() == want, "got %+v, want %+v", r.Stats(), want)
		r.post("post")
		r.step("post")
		for _, w := range watchers {
			w.Stop()
		}
		want.Active, want.Pending, want.Iterations = 0, 0, 1
		r.require(r.Stats() == want, "got %+v, want %+v", r.Stats(), want)
	})
}

func TestBackendIsChosenByOptionThenEnvironmentThenMerit(t *testing.T) {
	chosen := func(option, environment string) (string, error) {
		t.Setenv("EV_BACKEND", environment)
		l, err := New(Options{Backend: option})
		if err != nil {
			return "", err
		}
		return l.Stats().Backend, l.Close()
	}
	best := ""
	for _, b := range backends {
		if name, err := chosen(b.name, "unknown"); err == nil && best == "" {
			best = name
		}
	}
	for _, c := range []struct {
		option, environment, want string
		err                       error
	}{
		{"poll", "unknown", "poll", nil},
		{"", "poll", "poll", nil},
		{"", "", best, nil},
		{"unknown", "poll", "", errors.ErrUnsupported},
		{"", "unknown", "", errors.ErrUnsupported},
	} {
		if got, err := chosen(c.option, c.environment); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestDefaultIsOneWorkingLoop(t *testing.T) {
	other := make(chan *Loop)
	go func() { other <- Default() }()
	r := &loopRig{Loop: Default(), t: t}
	r.require(receive(t, other) == r.Loop, "there are two")
	r.timer("timer", 0, 0)
	r.run(UntilDone, "timer")
}

func TestMisuseOfTheLoopPanics(t *testing.T) {
	l := newLoop(t)
	for name, misuse := range map[string]func(){
		"Post(nil)":     func() { _ = l.Post(nil) },
		"unknown phase": func() { l.NewHook(Cleanup+1, nil) },
	} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%s did not panic", name)
				}
			}()
			misuse()
		}()
	}
}
