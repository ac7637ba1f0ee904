package ev

import (
	"testing"
	"time"
)

func (r *loopRig) stepWallClock(d time.Duration) {
	before := r.wallClock
	r.wallClock = func() time.Time { return before().Add(d) }
}

// every starts a periodic watcher that notes the wall clock and ends Run.
func (r *loopRig) every(period time.Duration, then ...func()) *Watcher {
	w := r.NewPeriodic(func(now time.Time) time.Time { return now.Truncate(period).Add(period) }, func(*Watcher) {
		r.note(r.wallClock().Format("15:04:05.999"), then...)
		r.Break(BreakOne)
	})
	w.Start()
	return w
}

func TestPeriodicFiresOnTheWallClock(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.stepWallClock(12345 * time.Millisecond)
		w := r.every(time.Minute)
		r.run(UntilDone, "00:01:00")
		r.run(UntilDone, "00:02:00")
		w.Stop()
		r.time += time.Hour
		r.run(UntilDone, "")
	})
}

func TestPeriodicIsNotDelayedByItsOwnCallback(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.every(100*time.Millisecond, r.takes(70*time.Millisecond))
		for _, want := range []string{"00:00:00.1", "00:00:00.2", "00:00:00.3"} {
			r.run(UntilDone, want)
		}
	})
}

func TestPeriodicFollowsAStepOfTheClock(t *testing.T) {
	for step, want := range map[time.Duration][]string{
		30 * time.Second:                 {"00:01:00", "00:02:00"},
		time.Hour + 30*time.Second:       {"01:00:31", "01:01:00"},
		-time.Hour + 30*time.Second:      {"23:01:00", "23:02:00"},
		-smallestStep + time.Millisecond: {"00:01:00", "00:02:00"},
	} {
		eachFrozenRig(t, func(r *loopRig) {
			r.every(time.Minute)
			r.stepWallClock(step)
			r.run(UntilDone, want[0])
			r.run(UntilDone, want[1])
		})
	}
}

func TestPeriodicStopsAtTheZeroTime(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		at := rigMidnight.Add(5 * time.Second)
		w := r.NewPeriodic(func(now time.Time) time.Time {
			if now.Before(at) {
				return at
			}
			return time.Time{}
		}, func(*Watcher) { r.stamp() })
		for _, want := range []string{"5s", ""} {
			w.Start()
			r.run(UntilDone, want)
		}
	})
}

func TestPeriodicStoppedByItsScheduleIsNotCalled(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		var w *Watcher
		w = r.NewPeriodic(func(now time.Time) time.Time {
			if r.time > 0 {
				w.Stop()
			}
			return now.Add(time.Second)
		}, func(*Watcher) { r.stamp() })
		r.timer("end", time.Minute, time.Minute, r.breaks(BreakOne))
		for range 2 { // when it is due, then in Start
			w.Start()
			r.run(UntilDone, "end")
		}
	})
}
