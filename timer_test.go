package ev

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

// stamp notes the time on the frozen clock.
func (r *loopRig) stamp() { r.note(r.time.String()) }

// takes returns a callback that blocks for d on the frozen clock.
func (r *loopRig) takes(d time.Duration) func() { return func() { r.time += d } }

func TestTimerIsNeverEarlyByTheRealClock(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		left := 500
		var start func()
		start = func() {
			if left--; left < 0 {
				return
			}
			if left%100 == 0 {
				time.Sleep(3 * time.Millisecond) // the loop's idea of the time goes stale
			}
			delay, began := time.Millisecond+rand.N(time.Millisecond), time.Now()
			r.NewTimer(delay, 0, func(*Timer) {
				r.require(time.Since(began) >= delay, "a timer of %v fired after %v", delay, time.Since(began))
				start()
			}).Start()
		}
		for range 150 {
			start()
		}
		r.run(UntilDone, "")
		r.require(left < 0, "%d never started", left)
	})
}

func TestTimerIsNotEvenANanosecondEarly(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		w := r.timer("timer", time.Hour, 0)
		r.time += time.Hour - 1
		r.step("")
		r.require(w.Remaining() == 1, "%v remain", w.Remaining())
		r.time++
		r.step("timer")
		r.require(w.Remaining() == 0, "%v remain", w.Remaining())
	})
}

func TestShortTimerDoesNotSpin(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		const n = 20
		for range n {
			r.timer("timer", 300*time.Microsecond, 0)
			r.run(UntilDone, "timer")
		}
		r.require(r.Stats().Iterations <= 4*n, "%d iterations for %d timers", r.Stats().Iterations, n)
	})
}

func TestTimersDueTogetherFireInDeadlineOrder(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		want := make([]string, 50)
		for _, i := range rand.Perm(len(want)) {
			want[i] = strconv.Itoa(i)
			r.timer(want[i], time.Duration(i)*time.Millisecond, 0)
		}
		r.time += time.Second
		r.step(strings.Join(want, " "))
	})
}

func TestTimersOfOneIterationShareAnInstantAndTieInStartOrder(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		want := []string{"shorter"}
		r.fed("start", 0, func() {
			for i := range 100 {
				want = append(want, strconv.Itoa(i))
				r.timer(strconv.Itoa(i), time.Second, 0)
				r.time += time.Millisecond
			}
			r.timer("shorter", time.Second-1, 0)
		})
		r.step("start")
		r.time += time.Second
		r.step(strings.Join(want, " "))
	})
}

func TestNowIsConstantWithinAnIteration(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		now := func() { r.note(r.Now().Sub(rigMidnight).String()) }
		r.timer("a", time.Second, 0, r.takes(time.Second), now)
		r.timer("b", time.Second, 0, r.takes(time.Second), now)
		r.run(UntilDone, "a 1s b 1s")
		r.note("outside", r.takes(time.Second), now)
		r.expect("outside 4s")
	})
}

func TestDelayDoesNotCountFromAStaleNow(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.timer("slow", 0, 0, r.takes(100*time.Millisecond), func() {
			w := r.timer("next", 50*time.Millisecond, 0, r.stamp)
			r.require(w.Remaining() == 50*time.Millisecond, "%v remain", w.Remaining())
		})
		r.run(UntilDone, "slow next 150ms")
	})
}

func TestClockIsReadBeforeTheWaitAndAfterThePoll(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.timer("timer", 10*time.Second, 0)
		r.hook("prepare", Prepare, r.takes(3*time.Second))
		r.run(Once, "prepare timer")
		r.require(r.spy.wait == 7*time.Second, "waited %v", r.spy.wait)
	})
}

func TestTimerStartedOutsideRunCountsFromThatCall(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.time += 200 * time.Millisecond
		r.timer("timer", 100*time.Millisecond, 0, r.stamp)
		r.time += 60 * time.Millisecond
		r.run(UntilDone, "timer 300ms")
	})
}

func TestOnlyARepeatingTimerIsActiveInItsCallback(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		state := func(w *Timer) { r.note(strconv.FormatBool(w.Active()) + "," + w.Remaining().String()) }
		r.NewTimer(time.Second, 0, state).Start()
		r.NewTimer(time.Second, time.Minute, state).Start()
		r.run(Once, "false,0s true,1m0s")
	})
}

func TestRepeatDoesNotDrift(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.timer("at", 5*time.Millisecond, 20*time.Millisecond, r.stamp, r.takes(7*time.Millisecond))
		r.timer("end", 70*time.Millisecond, 0, r.breaks(BreakOne))
		r.run(UntilDone, "at 5ms at 25ms at 45ms at 65ms end")
	})
}

func TestRepeatThatFallsBehindFiresOnceAndKeepsItsGrid(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.timer("at", 20*time.Millisecond, 20*time.Millisecond, r.stamp)
		r.time += 207 * time.Millisecond
		r.run(Once, "at 207ms")
		r.run(Once, "at 220ms")
	})
}

func TestTimerIgnoresTheWallClock(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.timer("at", time.Second, time.Second, r.stamp)
		r.stepWallClock(time.Hour)
		r.run(Once, "at 1s")
		r.stepWallClock(-2 * time.Hour)
		r.run(Once, "at 2s")
	})
}

func TestResetClearsPendingAndRestarts(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		var due *Timer
		r.timer("first", time.Second, 0, func() { due.Reset(2 * time.Second) })
		due = r.timer("due", time.Second, 0, r.stamp)
		r.timer("sooner", time.Hour, 0, r.stamp).Reset(4 * time.Second)
		r.timer("later", time.Second, 0, r.stamp).Reset(5 * time.Second)
		r.run(UntilDone, "first due 3s sooner 4s later 5s")
	})
}

func TestZeroOrNegativeDelayFiresInTheNextTimerPhase(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.timer("zero", 0, 0)
		r.timer("negative", -time.Second, -time.Second)
		r.timer("least", math.MinInt64, 0)
		r.expect("")
		r.run(UntilDone, "zero negative least")
		r.require(r.time == 0, "waited %v", r.time)
	})
}

func TestTimerRestartingItselfAtOnceLetsIOIn(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		fd, peer := r.sockets()
		r.io("io", fd, Read)
		var w *Timer
		w = r.timer("timer", 0, 0, func() { w.Reset(0); r.send(peer) })
		r.run(Once, "timer")
		r.run(Once, "io:R timer")
	})
}

func TestLongestDelaysNeitherFireNorSpin(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		const day = 24 * time.Hour
		r.timer("repeat", 0, math.MaxInt64)
		r.step("repeat")
		for _, delay := range []time.Duration{math.MaxInt64, 100 * 365 * day, 50 * day, 25 * day} {
			w := r.timer("long", delay, 0)
			before := r.Stats().Iterations
			time.AfterFunc(5*time.Millisecond, func() { r.post("end", r.breaks(BreakOne)) })
			r.run(Forever, "end")
			turns := r.Stats().Iterations - before
			r.require(turns <= 10 && w.Remaining() > delay-day, "%v: %d iterations, %v remain", delay, turns, w.Remaining())
		}
	})
}

func TestRestartedTimerUsesTheWholeDelay(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		w := r.timer("timer", 10*time.Second, 0, r.stamp)
		r.time += 7 * time.Second
		w.Stop()
		w.Start()
		r.run(UntilDone, "timer 17s")
	})
}
