package ev

import (
	"fmt"
	"os"
	"time"
)

// A timeoutError is the reason for a close after one of the package's own time limits.
type timeoutError string

const (
	errIdle      timeoutError = "connection idle"
	errSilent    timeoutError = "the peer is silent"
	errStalled   timeoutError = "the peer takes no more output"
	errHandshake timeoutError = "TLS handshake"
)

func (t timeoutError) Error() string {
	return fmt.Sprintf("ev: %s: %v", string(t), os.ErrDeadlineExceeded)
}
func (t timeoutError) Unwrap() error { return os.ErrDeadlineExceeded }

// newTimer returns a timer whose Data is c, so that its callback needs no closure.
func (c *Conn) newTimer(fn func(*Timer)) *Timer {
	t := c.Loop().NewTimer(0, 0, fn)
	t.state |= isInternal
	t.Data = c
	return t
}

// syncTimeouts follows a change of the Config or of the states. It restarts the timers of
// IdleTimeout and MaxSilence while messages can flow, and otherwise stops them.
func (c *Conn) syncTimeouts() {
	var idle, silence time.Duration
	if cfg := c.Config(); c.life == established && c.takesInput() {
		idle, silence = cfg.IdleTimeout, cfg.MaxSilence
	}
	if idle > 0 || c.extra.idle != nil {
		c.restartTimer(&c.extras().idle, idle, func(t *Timer) { t.Data.(*Conn).checkIdle() })
	}
	if silence > 0 || c.extra.silence != nil {
		c.silence = noticeNone
		c.restartTimer(&c.extras().silence, silence/2, func(t *Timer) { t.Data.(*Conn).checkSilence() })
	}
}

func (c *Conn) restartTimer(timer **Timer, after time.Duration, fn func(*Timer)) {
	switch {
	case after > 0:
		if *timer == nil {
			*timer = c.newTimer(fn)
		}
		(*timer).Reset(after)
	case *timer != nil:
		(*timer).Stop()
		*timer = nil
	}
}

// touch postpones the idle timeout.
func (c *Conn) touch() {
	if t := c.extra.idle; t != nil {
		t.Reset(c.Config().IdleTimeout)
	}
}

// heard postpones the limit on silence, because the peer has shown that it is alive.
func (c *Conn) heard() {
	if t := c.extra.silence; t != nil {
		c.silence = noticeNone
		t.Reset(c.Config().MaxSilence / 2)
	}
}

func (c *Conn) checkIdle() {
	// After its EOF the peer has most likely gone, so the wait for a reply is not endless.
	keepsPeerWaiting := c.held(^byState) || c.is(owing) && !c.sawEOF()
	if keepsPeerWaiting && c.queued() == 0 && c.output != outputFailed || c.waitsForRate() || c.hasUnreadInput() {
		c.touch()
		return
	}
	switch before, left := c.measureUndelivered(); left {
	case 0:
		c.cut(cleanlyIfWhole, errIdle)
	case before:
		c.cut(abruptly, errIdle)
	default: // the kernel sends what it holds without telling
		c.touch()
	}
}

// checkSilence runs after each half of MaxSilence.
func (c *Conn) checkSilence() {
	// Congestion is no excuse, since it is the peer that does not read, except in a relay.
	excuses := ^(byState | byCongestion)
	if c.queued() == 0 {
		excuses |= byCongestion
	}
	switch before, left := c.measureUndelivered(); {
	case c.held(excuses) || c.sawEOF() || c.waitsForRate() || c.hasUnreadInput():
		c.heard()
	case left > 0 && left < before: // it is still reading, and may not have reached a ping
		c.heard()
	case c.silence == noticeNone:
		c.extra.silence.Reset(c.Config().MaxSilence / 2)
		c.silence = noticeDue
		c.schedule()
	default:
		c.cut(afterFault, errSilent)
	}
}

func (c *Conn) waitsForRate() bool { return c.held(byRate) || c.extra.rare.writing.waiting() }

// hasUnreadInput reports whether the peer has sent something that the loop has not come round
// to, because it is busy or the process was stopped. A timeout must not blame the peer for that.
func (c *Conn) hasUnreadInput() bool {
	return c.wantsInput() && isReadable(c.io.fd)
}

// measureUndelivered returns the undelivered output at the last look, and at this one.
func (c *Conn) measureUndelivered() (before, now int64) {
	if before, now = c.extra.rare.undelivered, c.undelivered(); before != now {
		c.rare().undelivered = now
	}
	return before, now
}
