package ev

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"runtime/debug"
)

// A connection's turn: what leads to one, and the callbacks that run in it.

// schedule gives c a turn. That is the only place where its callbacks run.
func (c *Conn) schedule() {
	if !c.is(scheduled) {
		c.set(scheduled)
		c.streams.ready = append(c.streams.ready, c)
		c.streams.task.Feed(0)
	}
}

// connEvent is called from the poll, so it only takes note.
func connEvent(w *IO, ev Events) {
	c := w.Data.(*Conn)
	if ev&Error != 0 {
		c.end(errUnwatchable)
		return
	}
	if ev&Write != 0 {
		c.unset(blocked)
		c.flushSoon()
	}
	if ev&Read != 0 {
		c.set(readable)
		c.schedule()
	}
	if ev&severed != 0 {
		c.set(hungUp)
		if !c.checkSocket() {
			c.watch()
		}
	}
}

// watch asks the poll for what the connection can act on. Reading is given up only when
// unwanted input arrives, so that a short Pause costs no system call.
func (c *Conn) watch() {
	if c.is(muted) && c.wantsInput() {
		c.unset(muted)
	}
	var ev Events
	if !c.is(muted | sawEOF) {
		ev = Read
	} else if !c.is(hungUp | broken) {
		ev = severed
	}
	if c.is(blocked) {
		ev |= Write
	}
	c.io.Set(ev)
}

// takeTurn acts on a read, if there was one, and runs the callbacks that are owed.
func (c *Conn) takeTurn(read *transfer) {
	if c.is(inTurn) {
		c.set(missedTurn)
		c.watch()
		return
	}
	c.set(inTurn)
	returned := false
	defer func() {
		if !returned {
			c.panicked(recover())
		}
		c.unset(inTurn)
		if c.is(missedTurn) {
			c.unset(missedTurn)
			c.schedule()
		}
		c.watch()
	}()
	data := c.received(read)
	if c.claim(openOwed) {
		c.set(opened)
		c.debug("ev: connection opened", nil)
		c.call(c.config().OnOpen)
	}
	// Before the messages, whose replies would make it untrue.
	if c.is(opened) && c.claim(drainOwed) && !c.is(closing|detaching|ended) {
		c.call(c.config().OnDrain)
	}
	c.deliver(data)
	if c.is(sawEOF | shutdownOwed | detaching | broken | ended) {
		c.conclude()
	}
	returned = true
}

// conclude is the part of a turn that deals with endings.
func (c *Conn) conclude() {
	switch {
	case c.is(ended):
	case c.is(handshaking) && c.is(withheld): // the filter is at work on input that may say why
	case c.is(broken):
		if !c.is(backlog) && (c.is(sawEOF|rejected) || readableBytes(c.io.Fd()) == 0) {
			c.end(c.extra.reason)
		}
	case c.is(connecting | handshaking):
	case c.is(detaching):
		if c.Buffered() == 0 {
			c.handOver()
		}
	case c.is(closing):
		c.flushSoon()
	case c.is(sawEOF) && !c.is(toldEOF|backlog|undeliverable) && !c.halted():
		c.deliverEOF()
	}
	if c.is(shutdownOwed) && c.is(opened) {
		c.shutDown()
	}
	if c.is(ended) && !c.is(gone) && !c.halted() {
		c.farewell()
	}
}

func (c *Conn) shutDown() {
	if onShutdown := c.config().OnShutdown; onShutdown == nil {
		if c.in == nil && !c.is(undeliverable) {
			c.closeFor(net.ErrClosed)
		}
	} else if !c.is(closing|detaching|ended) && c.claim(shutdownOwed) {
		onShutdown(c)
	}
}

// farewell runs the last callbacks.
func (c *Conn) farewell() {
	x := c.extra
	if x.lost && (x.reason == nil || x.reason == io.EOF) {
		x.reason = ErrUnsent
	} else if x.lost {
		x.reason = fmt.Errorf("%w (%w)", x.reason, ErrUnsent)
	}
	if onDetach := x.onDetach; onDetach != nil {
		x.onDetach, x.lost = nil, false // if it panics, farewell runs again
		onDetach(x.detached, bytes.Clone(c.in.bytes()), x.reason)
	}
	c.set(gone)
	c.in = c.in.drop()
	x.detached = nil
	c.streams.remove(c)
	if c.is(accepted) {
		defer c.server.forget()
	}
	c.debug("ev: connection closed", x.reason)
	switch onClose := c.config().OnClose; {
	case onClose != nil && (c.is(opened) || !c.is(accepted)):
		onClose(c, x.reason)
	case c.is(connecting|handshaking) && x.reason != net.ErrClosed: // no one else is told
		c.streams.warn("ev: connection failed", "peer", c.RemoteAddr(), "error", x.reason)
	}
}

// claim reports whether a callback is owed and may run now, and if so settles the debt.
func (c *Conn) claim(owed connState) bool {
	if !c.is(owed) || c.halted() {
		return false
	}
	c.state &^= owed // with unset, claim would be too large to inline
	return true
}

// halted reports whether BreakNow forbids another callback, and if so asks for a new turn.
func (c *Conn) halted() bool {
	if !c.io.loop.halted() {
		return false
	}
	c.schedule()
	return true
}

func (c *Conn) call(fn func(*Conn)) {
	if fn != nil {
		fn(c)
	}
}

func (c *Conn) panicked(value any) {
	c.drop(c.streams.reportPanic(value, debug.Stack()))
	c.schedule()
}
