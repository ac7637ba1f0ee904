package ev

import "time"

// A Timer calls back after a delay on the monotonic clock, once or repeatedly.
//
// It never fires early. The timers that one iteration starts count from a single reading
// of the clock, taken just before the next poll. Those due together fire in the order of
// their deadlines, then of their starts, and after I/O of the same priority. Once
// 4,096 have fired in one iteration, those with later deadlines wait for the next.
type Timer struct {
	Watcher
	after  time.Duration
	at     time.Duration // the deadline, on the loop's clock
	order  uint64        // breaks ties
	link   **Timer       // its place in the wheel, if any
	repeat time.Duration
	fn     func(*Timer)
}

// NewTimer returns an inactive timer that calls fn when after has passed since Start.
// If repeat is positive it then does so at that interval, without drift, skipping the
// ticks that it is too late for. Otherwise it is inactive by the time of the call.
func (l *Loop) NewTimer(after, repeat time.Duration, fn func(*Timer)) *Timer {
	t := &Timer{after: after, repeat: repeat, fn: fn}
	t.loop, t.kind = l, t
	return t
}

func (l *Loop) newInternalTimer(fn func()) *Timer {
	t := l.NewTimer(0, 0, func(*Timer) { fn() })
	t.state = isInternal
	return t
}

// Reset starts the timer anew with another delay, and cancels its callback if that is
// due. Pushing a deadline back is cheap enough to do for every message.
func (t *Timer) Reset(after time.Duration) {
	t.clearPending()
	t.after = after
	if t.Active() {
		t.awaitStamp()
	} else if !t.loop.closed {
		t.start()
	}
}

// resetAt is Reset to a time on the loop's clock, which slow callbacks do not postpone.
// A timer uses one of the two, never both.
func (t *Timer) resetAt(at time.Duration) {
	t.clearPending()
	if !t.Active() {
		t.activate()
	}
	t.loop.timers.schedule(t, max(at, t.loop.now))
}

// Remaining returns the time until the timer is due, or 0 if it is inactive.
func (t *Timer) Remaining() time.Duration {
	switch {
	case !t.Active():
		return 0
	case t.state&isUnstamped != 0:
		return max(t.after, 0)
	default:
		return max(t.at-t.loop.clock(), 0)
	}
}

func (t *Timer) start() {
	t.activate()
	t.awaitStamp()
}

func (t *Timer) stop()         { t.loop.timers.remove(t) }
func (t *Timer) invoke(Events) { t.fn(t) }

// awaitStamp leaves the deadline to the next reading of the clock, as fdChange leaves a
// system call to fdReify.
func (t *Timer) awaitStamp() {
	l := t.loop
	l.timerOrder++
	t.order = l.timerOrder
	if t.state&isUnstamped == 0 {
		t.state |= isUnstamped
		l.timers.push(&l.unstamped, t)
	}
	if l.depth == 0 {
		l.updateClock()
	}
}

func (l *Loop) stampTimers() {
	for ; l.unstamped != nil; l.unstamped = l.timers.recycle(l.unstamped) {
		b := l.unstamped
		for i, t := range b.timers[:b.used] {
			b.timers[i] = nil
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
		if t.repeat > 0 {
			lastTick := l.now - (l.now-t.at)%t.repeat
			l.timers.schedule(t, deadline(lastTick, t.repeat))
		} else {
			t.deactivate()
		}
		t.Feed(0)
	})
}
