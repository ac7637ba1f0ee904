package ev

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Rate limits the bytes a second of all the connections that are given it, on any
// loops. They take turns, in the order in which they ask.
type Rate struct {
	perSecond int
	mu        sync.Mutex
	paidUntil time.Time
	waiters   atomic.Int64
}

const (
	// A connection gets at most this long's worth of bytes at a time.
	rateQuantum = 20 * time.Millisecond
	// In a crowd it gets less, so that all have had their turn within this long.
	rateRound = 200 * time.Millisecond
	// Below this size, a turn is worth waiting up to a second for.
	smallestQuantum = 1 << 10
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

// quantum returns how many bytes one connection may book at a time.
func (r *Rate) quantum() int {
	within := func(d time.Duration) int { return r.perSecond / int(time.Second/d) }
	crowd := int(r.waiters.Load()) + 1
	fair := max(within(rateRound)/crowd, min(smallestQuantum, r.perSecond/crowd))
	return max(min(fair, within(rateQuantum)), 1)
}

// reserve books n bytes, and returns how long to wait before moving them. A negative n
// cancels a booking.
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

// Throttle holds the connection's [Read] or [Write] direction, or both together, to r. Each call
// adds a limit, so a connection can have a rate of its own and also share another.
func (c *Conn) Throttle(directions Events, r *Rate) {
	c.Loop().checkOwner("Conn.Throttle")
	if directions&Read != 0 {
		c.rare().reading = c.extra.rare.reading.add(r, c.Loop(), func() { c.setHold(byRate, false) })
	}
	if directions&Write != 0 {
		c.rare().writing = c.extra.rare.writing.add(r, c.Loop(), c.flushSoon)
	}
}

// A throttle holds one direction of a connection to its rates. Bytes are booked before
// they move, so that a crowd cannot overshoot, and each waits with one timer and no polling.
// A nil throttle has no rates.
type throttle struct {
	rates  []*Rate
	booked []*Rate // those that credit was booked with; a rate may have been added since
	credit int     // booked, and free to move once the wait is over
	queued bool    // it waits for timer, and is one of the waiters of each booked rate
	timer  *Timer
}

// add returns t, or a new throttle if t is nil, with one more rate.
func (t *throttle) add(r *Rate, l *Loop, resume func()) *throttle {
	if t == nil {
		t = new(throttle)
		t.timer = l.newInternalTimer(func() {
			t.leaveQueue()
			resume()
		})
	}
	t.rates = append(t.rates, r)
	return t
}

// allow returns how many of the bytes that are waiting may move now.
func (t *throttle) allow(waiting int) int {
	if t.credit == 0 {
		t.book(waiting)
	}
	if t.queued {
		return 0
	}
	return min(waiting, t.credit)
}

func (t *throttle) book(waiting int) {
	t.booked, t.credit = t.rates, waiting
	for _, r := range t.booked {
		t.credit = min(t.credit, r.quantum())
	}
	var wait time.Duration
	for _, r := range t.booked {
		wait = max(wait, r.reserve(t.credit))
	}
	if t.queued = wait > 0; t.queued {
		t.timer.Reset(wait)
		for _, r := range t.booked {
			r.waiters.Add(1)
		}
	}
}

func (t *throttle) leaveQueue() {
	if t.queued {
		t.queued = false
		for _, r := range t.booked {
			r.waiters.Add(-1)
		}
	}
}

func (t *throttle) spend(n int) {
	if t != nil {
		t.credit = max(t.credit-n, 0)
	}
}

func (t *throttle) waiting() bool { return t != nil && t.queued }

// stop gives back what was booked, so that others need not wait for bytes that never move.
func (t *throttle) stop() {
	if t == nil {
		return
	}
	t.timer.Stop()
	t.leaveQueue()
	for _, r := range t.booked {
		r.reserve(-t.credit)
	}
	t.credit = 0
}

// throttleRead cuts buf to what may be read now.
func (c *Conn) throttleRead(buf []byte) []byte {
	t, waiting := c.extra.rare.reading, len(buf)
	if t.credit == 0 && c.medium.isSocket() { // a few bytes must not book a whole quantum
		waiting = min(waiting, readableBytes(c.io.Fd()))
	}
	n := t.allow(max(waiting, 1))
	if n == 0 {
		c.setHold(byRate, true)
		c.set(muted)
	}
	return buf[:n]
}
