package ev

import "time"

// A Timer calls back after a delay on the monotonic clock, once or repeatedly.
//
// It never fires early. The timers that one iteration starts count from a single reading
// of the clock, taken just before the next poll. Those due together fire in the order of
// their deadlines, then of their starts, and after I/O of the same priority. Once
// some thousands have fired in one iteration, those with later deadlines wait for the next.
type Timer struct {
	Watcher
	fn    func(*Timer)
	after time.Duration
	at    time.Duration // the deadline, on the loop's clock
	order uint32        // orders timers with the same deadline; it wraps around
	place place         // in the wheel
}

// A repeater is a Timer with an interval, which would not fit in the Timer's one cache line.
type repeater struct {
	Timer
	interval time.Duration
}

// NewTimer returns an inactive timer that calls fn when after has passed since Start.
// If repeat is positive it then does so at that interval, without drift, skipping the
// ticks that it is too late for. Otherwise it is inactive by the time of the call.
func (l *Loop) NewTimer(after, repeat time.Duration, fn func(*Timer)) *Timer {
	var t *Timer
	if repeat > 0 {
		t = &(&repeater{interval: repeat}).Timer
		t.state = isRepeating
	} else {
		t = new(Timer)
	}
	t.init(l, timerKind, t.state)
	t.after, t.fn = after, fn
	return t
}

func (l *Loop) newInternalTimer(fn func()) *Timer {
	t := l.NewTimer(0, 0, func(*Timer) { fn() })
	t.state = isInternal
	return t
}

// Reset starts the timer anew with another delay, and cancels its callback if that is
// due. Pushing a deadline back is cheap enough to do for every message.
func (t *Timer) Reset(after time.Duration) { t.start(after, true) }

// start leaves the deadline to the next reading of the clock, as fdChange leaves a system
// call to fdReify. It is kept to one short call, so that the cache misses of several overlap.
func (t *Timer) start(after time.Duration, cancel bool) {
	l := t.loop
	if cancel && (raceEnabled || t.position != t.address() || t.Pending() || l.owner.waiting) {
		t.checkAndCancel()
	}
	if !t.Active() {
		if l.closed {
			return
		}
		t.activate()
	}
	l.timerOrder++
	t.after, t.order = after, l.timerOrder
	if t.state&isUnstamped == 0 {
		t.state |= isUnstamped
		l.timers.push(&l.unstamped, t)
	}
	if l.depth == 0 {
		l.updateClock()
	}
}

// checkAndCancel is the part of Reset that is seldom needed.
//
//go:noinline
func (t *Timer) checkAndCancel() {
	t.checkOriginal()
	t.checkOwner("Timer.Reset")
	t.clearPending()
}

// resetAt is Reset to a time on the loop's clock, which slow callbacks do not postpone.
// A timer must use only Reset or only resetAt, because a Reset takes effect later.
func (t *Timer) resetAt(at time.Duration) {
	t.clearPending()
	if !t.Active() {
		t.activate()
	}
	t.loop.timers.schedule(t, max(at, t.loop.now))
}

// Remaining returns the time until the timer is due, or 0 if it is inactive.
func (t *Timer) Remaining() time.Duration {
	t.checkOwner("Timer.Remaining")
	switch {
	case !t.Active():
		return 0
	case t.state&isUnstamped != 0:
		return max(t.after, 0)
	default:
		return max(t.at-t.loop.clock(), 0)
	}
}

// stampTimers gives the newly started timers their deadlines. It goes from the newest to the
// oldest, which is steadily down through memory if they were made in the order of their starts.
func (l *Loop) stampTimers() {
	for ; l.unstamped != nil; l.unstamped = l.timers.recycle(l.unstamped) {
		b := l.unstamped
		for i := int(b.used) - 1; i >= 0; i-- {
			t := b.timers[i]
			t.state &^= isUnstamped
			if t.Active() {
				l.timers.schedule(t, deadline(l.now, t.after))
			}
		}
	}
}

// deadline adds a delay to a time, and stops short of never.
func deadline(from, delay time.Duration) time.Duration {
	return from + min(max(delay, 0), never-1-from)
}

// timersReify queues the timers that are due.
func (l *Loop) timersReify() {
	l.timers.expire(l.now, func(t *Timer) {
		if t.state&isRepeating != 0 {
			interval := as[repeater](&t.Watcher).interval
			lastTick := l.now - (l.now-t.at)%interval
			l.timers.schedule(t, deadline(lastTick, interval))
		} else {
			t.deactivate()
		}
		t.feed(0)
	})
}
