package ev

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"runtime/debug"
)

// A connection's callbacks run only in its turn. Everything else changes its state and
// schedules a turn, so no callback ever runs inside the call that caused it.

type turnState uint8

const (
	noTurn     turnState = iota
	inTurn               // one of its callbacks may be running
	missedTurn           // and a nested Run has found it due for another turn
)

func (c *Conn) schedule() {
	if !c.is(scheduled) {
		c.set(scheduled)
		s := c.streams()
		s.ready = append(s.ready, c)
		s.task.feed(0)
	}
}

// handlePoll is called from inside the poll, so it must run no callback of the user's. It
// queues the connection for a read or a flush, and acts on a dial's result or a socket's error.
func handlePoll(w *IO, ev Events) {
	c := w.Data.(*Conn)
	switch {
	case ev&Error != 0:
		c.end(abruptly, errUnwatchable)
		return
	case c.life == connecting:
		c.finishDial(socketError(c.io.Fd()))
		return
	}
	if ev&Write != 0 {
		c.heard() // only a peer that reads can make room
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

// watch asks the poll for what the connection can act on. It goes on asking about input
// until some arrives that is not wanted, so that a short Pause costs no system call.
func (c *Conn) watch() {
	if c.is(muted) && c.wantsInput() {
		c.unset(muted)
	}
	var ev Events
	switch {
	case c.life == connecting:
		ev = Write | severed
	case !c.is(muted) && !c.sawEOF():
		ev = Read
	case !c.is(hungUp) && c.output != outputFailed:
		ev = severed
	}
	if c.is(blocked) {
		ev |= Write
	}
	c.io.Set(ev)
}

// takeTurn acts on a read, if there was one, and runs the callbacks that are due.
func (c *Conn) takeTurn(t turn) {
	if c.turn != noTurn {
		c.turn = missedTurn
		c.watch()
		return
	}
	c.turn = inTurn
	returned := false
	defer func() {
		if !returned {
			c.panicked(recover(), debug.Stack())
		}
		if c.turn == missedTurn {
			c.schedule()
		}
		c.turn = noTurn
		c.watch()
	}()
	data := c.received(t)
	if !c.is(opened) {
		c.greet()
	}
	if c.drain == noticeDue && c.underway() == 0 && c.mayCall() { // before the messages, whose replies would make it untrue
		c.drain = noticeGiven
		c.call(c.Config().OnDrain)
	}
	if c.extra.rare.work != nil {
		c.deliverResults()
	}
	c.deliver(data)
	if c.silence == noticeDue && c.mayCall() {
		c.silence = noticeGiven
		c.call(c.Config().OnSilence)
	}
	if c.hasEndingDue() {
		c.conclude()
	}
	returned = true
}

// greet follows up a new dial, and calls OnOpen once the connection is ready for it, unless
// it has been closed first. A close that waits for a protocol needs input, and so OnOpen too.
func (c *Conn) greet() {
	if c.life == connecting && c.peerPort != 0 && !c.io.Active() {
		c.followDial()
	}
	if c.life == established && c.parting != announcing && c.parting != closing && !c.halted() {
		c.set(opened)
		c.holdByState()
		c.debug("ev: connection opened", nil)
		c.call(c.Config().OnOpen)
	}
}

// hasEndingDue reports whether conclude may have something to do.
func (c *Conn) hasEndingDue() bool {
	return c.sawEOF() || c.parting != staying || c.shutdown == noticeDue || c.output == outputFailed || c.life == ended
}

// conclude is the last part of a turn, which deals with everything that ends.
func (c *Conn) conclude() {
	switch {
	case c.hasEnded():
	case c.held(byHandshake): // the handshake is at work on input that may say why the socket failed
	case c.output == outputFailed:
		if c.hasInputLeft() {
			break
		}
		c.end(abruptly, c.ending().reason)
	case c.life != established:
	case c.parting == detaching:
		if c.flushed() {
			c.handOver()
		}
	case c.parting == closing:
		c.flushSoon() // which checks whether the close is complete
	case c.input == inputExhausted && c.mayDeliver() && !c.is(backlog):
		c.deliverEOF()
	}
	if c.shutdown == noticeDue && c.mayCall() {
		c.deliverShutdown()
	}
	if c.parting == announcing && !c.hasEnded() && c.underway() == 0 && !c.halted() {
		c.announceClose()
	}
	if c.life == ended && !c.halted() {
		c.farewell()
	}
}

// hasInputLeft reports whether a failed socket still has input to deliver. A peer that
// answers and then resets has often said why.
func (c *Conn) hasInputLeft() bool {
	if c.held(byProtocol) { // it waits for replies that can no longer be sent
		return false
	}
	return c.is(backlog) || c.input == inputOpen && readableBytes(c.io.Fd()) > 0
}

func (c *Conn) deliverShutdown() {
	if onShutdown := c.Config().OnShutdown; onShutdown != nil {
		c.shutdown = noticeGiven
		onShutdown(c)
	} else if c.in == nil && c.extra.partner == nil && c.mayDeliver() {
		c.beginClose(net.ErrClosed)
	}
}

// farewell runs the last callbacks.
func (c *Conn) farewell() {
	e := c.ending()
	reason := e.reason
	if e.lost && (reason == nil || reason == io.EOF) {
		reason = ErrUnsent
	} else if e.lost {
		reason = fmt.Errorf("%w (%w)", reason, ErrUnsent)
	}
	if onDetach := e.onDetach; onDetach != nil {
		e.onDetach = nil // if it panics, farewell runs again
		onDetach(e.detached, bytes.Clone(c.in.bytes()), reason)
	}
	e.detached = nil
	c.in = c.in.drop()
	c.streams().remove(c, reason)
	c.moveLife(gone)
	if c.origin == accepted {
		defer c.server.forget()
	}
	c.debug("ev: connection closed", reason)
	c.endRelay(reason)
	c.releaseStates(closedBy(reason))
	switch onClose := c.Config().OnClose; {
	case onClose != nil && (c.is(opened) || c.origin != accepted):
		onClose(c, reason)
	case e.premature && reason != net.ErrClosed: // no one else is told
		c.warn("ev: connection failed", reason)
	}
}

// mayCall reports whether a callback between OnOpen and the close may run now.
func (c *Conn) mayCall() bool { return c.is(opened) && c.takesInput() && !c.halted() }

// mayDeliver reports whether a message or the EOF may be delivered now.
func (c *Conn) mayDeliver() bool { return !c.held(deliveryHolds) && !c.halted() }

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

func (c *Conn) panicked(value any, stack []byte) {
	c.cut(afterFault, c.streams().reportPanic(value, stack))
	c.schedule()
}
