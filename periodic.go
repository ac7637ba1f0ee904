package ev

import "time"

// A smaller change of the wall clock against the monotonic one is not taken for a step.
const smallestStep = 100 * time.Millisecond

// NewPeriodic returns an inactive watcher that calls fn at times on the wall clock. It asks next
// for the first such time after now: at Start, before each call, and when the clock has been set
// back. If next returns the zero time, the watcher stops.
//
// A step of the clock, or a suspend, is noticed within a second. If the clock jumps over one or
// more of the times, fn is called once.
func (l *Loop) NewPeriodic(next func(now time.Time) time.Time, fn func(*Watcher)) *Watcher {
	return l.newSource(fn, func(w *Watcher) func() {
		var timer *Timer
		now, looked := l.wallClock().Round(0), l.clock()
		at := next(now)
		wait := func() { timer.resetAt(looked + min(at.Sub(now), l.untilNextSecond())) }
		timer = l.newInternalTimer(func() {
			expected := now.Add(l.clock() - looked)
			now, looked = l.wallClock().Round(0), l.clock()
			due := !at.IsZero() && !now.Before(at)
			if due || expected.Sub(now) > smallestStep {
				at = next(now)
			}
			switch {
			case !w.Active(): // next has stopped it
				return
			case at.IsZero():
				w.Stop()
			default:
				wait()
			}
			if due {
				w.Feed(0)
			}
		})
		timer.SetPriority(maxPriority) // so that w's own priority decides
		if w.Active() {
			wait()
		}
		return timer.Stop
	})
}

// untilNextSecond lets all that look at something once a second share a wake-up.
func (l *Loop) untilNextSecond() time.Duration { return time.Second - l.clock()%time.Second }
