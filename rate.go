package ev

import (
	"sync"
	"time"
)

// A Rate limits the bytes a second of all the connections that are given it, on any
// loops. They take turns, in the order in which they ask.
type Rate struct {
	perSecond int
	mu        sync.Mutex
	paidUntil time.Time
}

const (
	// A connection gets at most this long's worth of bytes at a time.
	rateQuantum = 20 * time.Millisecond
	// A Rate that was not used, or whose timer was late, makes up for this long.
	rateBurst = 30 * time.Millisecond
)

// NewRate returns a Rate, and panics unless bytesPerSecond is positive.
func NewRate(bytesPerSecond int) *Rate {
	if bytesPerSecond <= 0 {
		panic("ev: a rate must be positive")
	}
	return &Rate{perSecond: bytesPerSecond}
}

// reserve books n bytes, and returns how long to wait before moving them.
func (r *Rate) reserve(n int) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if earliest := now.Add(-rateBurst); r.paidUntil.Before(earliest) {
		r.paidUntil = earliest
	}
	r.paidUntil = r.paidUntil.Add(time.Duration(n) * time.Second / time.Duration(r.perSecond))
	return r.paidUntil.Sub(now)
}

// Throttle holds the connection's [Read] or [Write] direction, or both together, to r.
// Each call adds a limit, so that it can have one of its own and share another.
func (c *Conn) Throttle(directions Events, r *Rate) {
	x := c.extras()
	if directions&Read != 0 {
		x.reading = x.reading.add(r, c.Loop(), func() { c.withhold(false) })
	}
	if directions&Write != 0 {
		x.writing = x.writing.add(r, c.Loop(), c.flushSoon)
	}
}

// A throttle holds one direction of a connection to its rates. Bytes are booked before
// they move, so that a crowd cannot overshoot, and each waits with one timer and no polling.
type throttle struct {
	rates   []*Rate
	quantum int
	credit  int    // booked, and free to move once the timer has fired
	timer   *Timer // active while it waits
}

// add returns t, or a new throttle if t is nil, with one more rate.
func (t *throttle) add(r *Rate, l *Loop, resume func()) *throttle {
	if t == nil {
		t = &throttle{quantum: largestBurst, timer: l.newInternalTimer(resume)}
	}
	t.rates = append(t.rates, r)
	t.quantum = min(t.quantum, max(r.perSecond/int(time.Second/rateQuantum), 1))
	return t
}

// allow returns how many of the bytes that are waiting may move now.
func (t *throttle) allow(waiting int) int {
	if t.credit == 0 {
		t.credit = min(waiting, t.quantum)
		var wait time.Duration
		for _, r := range t.rates {
			wait = max(wait, r.reserve(t.credit))
		}
		if wait > 0 {
			t.timer.Reset(wait)
		}
	}
	if t.waiting() {
		return 0
	}
	return min(waiting, t.credit)
}

func (t *throttle) spend(n int) { t.credit = max(t.credit-n, 0) }

func (t *throttle) waiting() bool { return t != nil && t.timer.Active() }

func (t *throttle) stop() {
	if t != nil {
		t.timer.Stop()
	}
}

func (c *Conn) readThrottled() bool  { return c.extra != nil && c.extra.reading != nil }
func (c *Conn) writeThrottled() bool { return c.extra != nil && c.extra.writing != nil }

// throttleRead cuts buf to what may be read now.
func (c *Conn) throttleRead(buf []byte) []byte {
	t, waiting := c.extra.reading, len(buf)
	if t.credit == 0 && !c.is(notSocket) { // a few bytes must not book a whole quantum
		waiting = min(waiting, readableBytes(c.io.Fd()))
	}
	n := t.allow(max(waiting, 1))
	if n == 0 {
		c.set(withheld | muted)
	}
	return buf[:n]
}
