package ev

import (
	"fmt"
	"os"
	"time"
)

// setTimer starts the connection's one timer, whose meaning follows from its state.
func (c *Conn) setTimer(after time.Duration) {
	x := c.extras()
	if x.timer == nil {
		x.timer = c.Loop().newInternalTimer(c.expired)
	}
	x.timer.Reset(after)
}

// restartTimer makes the timer count idleness, if there is a limit to that.
func (c *Conn) restartTimer() {
	c.setIf(timed, c.config().IdleTimeout > 0 && !c.is(closing|detaching))
	if c.is(timed) {
		c.setTimer(c.config().IdleTimeout)
	} else if c.extra != nil && c.extra.timer != nil {
		c.extra.timer.Stop()
		c.extra.timer = nil
	}
}

// touch notes that bytes have moved.
func (c *Conn) touch() {
	if c.is(timed) {
		c.extra.timer.Reset(c.config().IdleTimeout)
	}
}

func (c *Conn) expired() {
	switch {
	case c.is(handshaking):
		c.end(fmt.Errorf("ev: TLS handshake: %w", os.ErrDeadlineExceeded))
	case c.is(closing | detaching):
		c.checkClose()
	case c.onlySeemsIdle():
		c.touch()
	default:
		c.drop(fmt.Errorf("ev: connection idle: %w", os.ErrDeadlineExceeded))
	}
}

// onlySeemsIdle reports whether the silence is this end's doing, or no silence at all.
func (c *Conn) onlySeemsIdle() bool {
	session := c.config().session
	keepsPeerWaiting := c.is(paused) || session != nil && session.owesReply()
	if keepsPeerWaiting && c.queued() == 0 && !c.is(broken) {
		return true
	}
	if c.extra.reading.waiting() || c.extra.writing.waiting() {
		return true
	}
	return c.progressed() && c.extra.left > 0 // the kernel drains its queue without telling
}
