package ev

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An orderly close has these steps:
//
//  1. beginClose refuses further writes.
//  2. If there is a protocol, announceClose lets it write its last words, and waits for the
//     replies that it owes. A protocol with a last frame adds that, and may wait for the answer.
//  3. closeOutput puts EOF behind the queue. Flushes send the queue, and under TLS, refillWire
//     adds close_notify behind it.
//  4. After each flush, finishOutput sends the FIN once the kernel has all of that.
//  5. checkClose waits until the peer has received it all and has closed too.
//  6. end closes the descriptor, and the next turn calls OnClose.
//
// Abort, timeouts, panics and Server.Close skip these steps and call end.

// An ending is the state of a connection that is on its way out.
type ending struct {
	reason       error
	badInput     error // why input was rejected, if it was
	lost         bool  // some output will not arrive
	awaitsAnswer bool  // the protocol's last frame is queued, and it waits for the peer's
	hurried      error // the reason of a cut that waits only for OnClosing
	premature    bool  // it ended during its dial or handshake

	timer    *Timer        // brings checkClose back
	left     int64         // the output that was undelivered when checkClose last looked
	progress time.Duration // when that last changed

	onDetach func(net.Conn, []byte, error)
	detached net.Conn
}

// ending makes the state on first use.
func (c *Conn) ending() *ending {
	r := c.rare()
	if r.ending == nil {
		r.ending = &ending{left: -1} // the first look counts as progress
	}
	return r.ending
}

// Close ends the connection in good order, and returns at once. No more input is
// delivered. All that was written is sent, followed by EOF. Input is then discarded until
// the peer closes too or [Config.Linger] has passed, since closing over unread input would
// destroy the end of the output. Close gives up on a peer that takes nothing for 2 minutes.
// IdleTimeout shortens both times.
//
// Before OnOpen it cancels the dial, unless something has been written. The error is
// [net.ErrClosed] if the connection is closing already; the outcome goes to OnClose.
func (c *Conn) Close() error { return c.CloseFor(nil) }

// CloseFor is Close with a reason, which OnClosing and OnClose get. Neither Close nor CloseFor
// waits for a reply that [Conn.SetOwing] has announced.
func (c *Conn) CloseFor(reason error) error {
	c.Loop().checkOwner("Conn.Close")
	if !c.takesInput() {
		return net.ErrClosed
	}
	c.unset(owing)
	if c.parting == staying {
		c.beginClose(reason)
		return nil
	}
	if reason != nil && c.output != outputFailed {
		c.ending().reason = reason
	}
	c.closeOutput()
	return nil
}

func (c *Conn) beginClose(reason error) {
	if c.parting == owingReply && c.ending().awaitsAnswer && c.input != inputOpen && !c.hasEnded() {
		c.closeOutput() // the answer can no longer come
	}
	if c.parting != staying || c.hasEnded() {
		return
	}
	c.refuseSends()
	switch {
	case c.output == outputFailed:
		c.end(abruptly, c.ending().reason)
	case c.life != established && c.Buffered() == 0:
		c.end(cleanlyIfWhole, cmp.Or(reason, net.ErrClosed))
	case c.Config().OnClosing != nil || c.is(owing):
		c.ending().reason = reason
		c.moveParting(announcing)
		if c.output == outputOpen {
			c.moveOutput(outputFrozen)
		}
		c.schedule()
	default:
		c.ending().reason = reason
		c.closeOutput()
	}
}

// announceClose runs in a turn, once all that Send had accepted is in the queue.
func (c *Conn) announceClose() {
	c.moveParting(owingReply)
	if c.output == outputFrozen {
		c.moveOutput(outputOpen)
	}
	if onClosing := c.Config().OnClosing; onClosing != nil {
		onClosing(c, c.in.bytes(), c.extra.rare.tls.qualify(c.ending().reason))
	}
	if c.input == inputRejected || c.input == inputFinished {
		c.in = c.in.drop()
		c.unset(backlog)
		c.account()
	}
	switch {
	case c.parting != owingReply || c.hasEnded(): // OnClosing has closed it
	case !c.is(owing):
		c.closeOutput()
	case c.output == outputOpen:
		c.allowSends()
		c.schedule() // for input that was read before
	}
	if reason := c.ending().hurried; reason != nil {
		c.cut(cleanlyIfWhole, reason)
	}
}

// closeOutput first queues the protocol's last frame, if it has one. If that awaits an answer,
// the output stays open, and closeOutput is called again when the wait is over.
func (c *Conn) closeOutput() {
	e := c.ending()
	c.refuseSends()
	if c.output == outputOpen && c.Config().hasLastFrame() {
		_ = c.enqueueFrame(nil, false) // a failure ends the connection
		if c.hasEnded() {
			return
		}
		if e.awaitsAnswer = c.is(owing) && (c.input == inputOpen || c.input == inputExhausted); e.awaitsAnswer {
			c.schedule()                   // for input that was read before
			c.checkCloseAfter(time.Second) // a peer that stalls is given up as in any close
			return
		}
		c.unset(owing)
	}
	if c.output == outputFailed {
		c.end(abruptly, e.reason)
		return
	}
	if e.badInput != nil && e.badInput != io.EOF && errors.Is(e.reason, e.badInput) {
		c.warn("ev: bad input", e.badInput)
	}
	c.moveParting(closing)
	c.syncTimeouts()
	if c.output == outputOpen {
		c.moveOutput(outputEnding)
	}
	if c.in != nil {
		c.schedule() // a turn discards it
	}
	c.flushSoon()
}

// CloseWrite sends EOF after all that was written, and goes on reading. When input has
// ended too, the connection closes. A pipe or terminal cannot end one direction alone: if
// it can still be read, the error is ENOTSOCK.
func (c *Conn) CloseWrite() error {
	if err := c.checkWritable(); err != nil {
		return err
	}
	switch {
	case c.medium == outputFile:
		return c.Close()
	case c.input == inputFinished:
		return c.CloseFor(io.EOF)
	case c.medium == plainFile:
		return os.NewSyscallError("shutdown", unix.ENOTSOCK)
	}
	c.refuseSends()
	switch {
	case !c.Config().hasLastFrame():
		c.moveOutput(outputEnding)
		c.flushSoon()
		return nil
	case c.underway() > 0: // the last frame must follow those messages
		return c.Loop().Post(func() { _ = c.CloseWrite() })
	default:
		return c.enqueueFrame(nil, false)
	}
}

// Detach takes the connection off the loop. No more input is delivered, and further writes fail.
// Once the output so far is with the kernel, fn gets a blocking [net.Conn], with TLS if that was
// on, and the input that was read but not delivered. Both then belong to fn. If the connection
// ends first, fn gets the reason instead. OnClose follows either way.
//
// If output has ended already, or this is not a socket, Detach fails and fn is not called.
func (c *Conn) Detach(fn func(nc net.Conn, unread []byte, err error)) error {
	if err := c.checkWritable(); err != nil {
		return err
	}
	if !c.medium.isSocket() {
		return os.NewSyscallError("detach", unix.ENOTSOCK)
	}
	c.ending().onDetach = fn
	c.refuseSends()
	c.moveParting(detaching)
	c.moveOutput(outputFrozen)
	c.syncTimeouts()
	c.flushSoon()
	return nil
}

func (c *Conn) handOver() {
	c.rememberAddresses()
	f := os.NewFile(uintptr(c.io.disown()), "ev")
	nc, err := net.FileConn(f)
	_ = f.Close() // nc has a duplicate
	if err == nil && c.extra.rare.tls != nil {
		nc = c.extra.rare.tls.detach(nc)
	}
	c.ending().detached = nc
	c.end(cleanlyIfWhole, err)
}

// finishOutput follows each flush once writes are refused.
func (c *Conn) finishOutput() {
	switch {
	case c.life != established || c.output == outputFailed:
		return
	case c.parting == detaching && c.flushed():
		c.schedule() // the descriptor is handed over in a turn, when no read is under way
		return
	case !c.onlyFINIsLeft(): // there is more to send, or the FIN has been sent
	case c.parting == closing && !c.awaitsPeersEOF() && c.undelivered() == 0 && !c.resetHidesLoss():
		c.end(cleanlyIfWhole, c.ending().reason) // closing the descriptor sends the FIN
		return
	default:
		c.moveOutput(outputShut)
		_ = unix.Shutdown(c.io.Fd(), unix.SHUT_WR) // if the socket has failed, the poll says so
	}
	if c.parting >= closing {
		c.checkClose()
	}
}

// onlyFINIsLeft reports whether the kernel has everything that goes before the FIN.
func (c *Conn) onlyFINIsLeft() bool {
	if c.extra.rare.tls != nil {
		return c.output == outputSealed && c.flushed()
	}
	return c.output == outputEnding && c.flushed()
}

// undelivered returns how much of the user's output the peer's kernel has not yet taken.
func (c *Conn) undelivered() int64 {
	var inKernel int64
	if c.hasSocket() && c.medium == tcpSocket {
		inKernel = unacknowledged(c.io.Fd())
	}
	if c.output == outputShut {
		inKernel -= finSize
	}
	if t := c.extra.rare.tls; t != nil {
		inKernel += t.wire.size - t.trailer
	}
	return c.out.size + c.underway() + max(inKernel, 0)
}

// awaitsPeersEOF reports whether a close lingers, so that late input cannot cause a reset.
func (c *Conn) awaitsPeersEOF() bool {
	cfg := c.Config()
	peerAtFault := c.ending().badInput != nil && cfg.OnClosing == nil // and it has no answer to read
	return !c.sawEOF() && cfg.Linger >= 0 && !peerAtFault && c.medium.isSocket()
}

// checkClose ends a Close or Detach that is complete or stuck. The kernel has no event for
// the arrival of the last byte, so a timer comes back to look.
func (c *Conn) checkClose() {
	e, now, cfg := c.ending(), c.Loop().clock(), c.Config()
	left := c.undelivered()
	if left == 0 && c.resetHidesLoss() && c.checkSocket() {
		return
	}
	waitsForThisEnd := c.extra.rare.writing.waiting() || c.is(dirty) && !c.is(blocked) // for a rate, or for a flush
	if left != e.left || waitsForThisEnd {
		e.left, e.progress = left, now
	}
	patience := cfg.within(c.streams().timeouts.stall)
	delivered := c.parting == closing && left == 0 && c.output == outputShut
	if delivered {
		patience = cfg.linger()
	}
	waited := now - e.progress
	switch {
	case delivered && (!c.awaitsPeersEOF() || waited >= patience):
		c.end(cleanlyIfWhole, e.reason)
	case waited >= patience:
		c.end(abruptly, errStalled)
	case c.awaitsPeersEOF() || !c.flushed(): // the poll will bring it back sooner
		c.checkCloseAfter(min(patience/4, time.Second))
	case !c.checkSocket():
		c.checkCloseAfter(min(waited+time.Millisecond, patience/4, time.Second))
	}
}

func (c *Conn) checkCloseAfter(delay time.Duration) {
	e := c.ending()
	if e.timer == nil {
		e.timer = c.newTimer(func(t *Timer) { t.Data.(*Conn).checkClose() })
	}
	e.timer.Reset(delay)
}
