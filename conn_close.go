package ev

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A closer is the state of a connection that is on its way out.
type closer struct {
	reason   error
	lost     bool          // some output will not arrive
	trailer  int64         // bytes at the end of the output that are not the user's
	left     int64         // the output still undelivered when last looked at
	progress time.Duration // when that last changed
	onDetach func(net.Conn, []byte, error)
	detached net.Conn
}

// notMeasured, in closer.left, makes the next look count as progress.
const notMeasured = -1

// Close ends the connection in good order, and returns at once. No more input is
// delivered. All that was written is sent, followed by EOF. Input is then discarded until
// the peer closes too or [Config.Linger] has passed, since closing over unread input would
// destroy the end of the output. Close gives up on a peer that takes nothing for 2 minutes.
// IdleTimeout shortens both times.
//
// Before OnOpen it cancels the dial, unless something has been written. The error is
// [net.ErrClosed] if the connection is closing already; the outcome goes to OnClose.
func (c *Conn) Close() error {
	if c.is(closing | detaching | ended) {
		return net.ErrClosed
	}
	c.closeFor(nil)
	return nil
}

func (c *Conn) closeFor(reason error) {
	if c.is(closing | detaching | ended) {
		return
	}
	c.refuseSends()
	switch {
	case c.is(broken):
		c.end(c.extra.reason)
	case c.is(connecting|handshaking) && c.queuedByUser()+c.underway() == 0:
		c.end(cmp.Or(reason, net.ErrClosed))
	default:
		c.unset(openOwed | timed)
		c.set(closing | finWanted)
		if c.config().Linger < 0 {
			c.set(hasty)
		}
		c.extras().reason = reason
		c.extra.left = notMeasured
		c.flushSoon()
	}
}

// CloseWrite sends EOF after all that was written, and goes on reading. When input has
// ended too, the connection closes. A pipe or terminal cannot end one direction alone: if
// it can still be read, the error is ENOTSOCK.
func (c *Conn) CloseWrite() error {
	if c.is(unwritable) {
		return net.ErrClosed
	}
	switch {
	case c.is(writeOnly):
		c.closeFor(nil)
	case c.is(toldEOF):
		c.closeFor(io.EOF)
	case c.is(notSocket):
		return os.NewSyscallError("shutdown", unix.ENOTSOCK)
	default:
		c.set(finWanted)
		c.refuseSends()
		c.flushSoon()
	}
	return nil
}

// Abort ends the connection now, drops its output, and resets a TCP peer, so that it does
// not take the stream for whole. OnClose gets the reason, or [net.ErrClosed] for nil.
func (c *Conn) Abort(reason error) {
	if !c.is(connecting | ended) {
		c.noteLoss()
		_ = unix.SetsockoptLinger(c.io.Fd(), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	c.end(cmp.Or(reason, net.ErrClosed))
}

// Detach takes the connection off the loop. No more input is delivered or output taken.
// Once the output so far is with the kernel, fn gets a blocking [net.Conn], with TLS if that
// was on, and the input that was read but not delivered; it owns both. If the connection
// ends first, fn gets the reason instead. OnClose follows either way.
//
// If output has ended already, or this is not a socket, Detach fails and fn is not called.
func (c *Conn) Detach(fn func(nc net.Conn, unread []byte, err error)) error {
	if c.is(unwritable) {
		return net.ErrClosed
	}
	if c.is(notSocket) {
		return os.NewSyscallError("detach", unix.ENOTSOCK)
	}
	c.unset(timed)
	c.set(detaching)
	c.extras().onDetach = fn
	c.extra.left = notMeasured
	c.refuseSends()
	c.flushSoon()
	return nil
}

// finishOutput follows each flush once no more output is to come.
func (c *Conn) finishOutput() {
	if c.is(connecting | handshaking | broken | ended) {
		return
	}
	flushed := c.Buffered() == 0
	if flushed && c.is(detaching) {
		c.schedule() // for a turn, in which no read is under way
		return
	}
	// When the descriptor is about to be closed, that sends the FIN.
	if flushed && !c.is(finSent) && (!c.is(closing) || !c.mayEnd(c.undelivered())) {
		c.set(finSent)
		c.extras().trailer += finSize
		_ = unix.Shutdown(c.io.Fd(), unix.SHUT_WR) // if the socket has failed, the poll says so
	}
	if c.is(closing | detaching) {
		c.checkClose()
	}
}

// undelivered returns how much of the user's output the peer's kernel has not yet taken.
func (c *Conn) undelivered() int64 {
	n := c.queued() + c.underway()
	if !c.is(connecting | notTCP | ended) {
		n += unacknowledged(c.io.Fd())
	}
	return max(n-c.extras().trailer, 0)
}

// progressed notes how much is undelivered, and reports whether that has changed.
func (c *Conn) progressed() bool {
	before := c.extra.left
	c.extra.left = c.undelivered()
	return c.extra.left != before
}

// mayEnd reports whether a closing connection has nothing left to wait for.
func (c *Conn) mayEnd(undelivered int64) bool {
	trailerOwed := c.is(filtered) && !c.is(trailerQueued)
	return undelivered == 0 && c.queued() == 0 && !trailerOwed && c.is(sawEOF|hasty|notSocket)
}

// checkClose ends a Close or Detach that is complete or stuck. The kernel has no event for
// the arrival of the last byte, so a timer comes back to look.
func (c *Conn) checkClose() {
	x, now := c.extra, c.Loop().clock()
	if c.progressed() {
		x.progress = now
	}
	left, patience := x.left, c.config().within(c.streams.timeouts.stall)
	if left == 0 && c.queued() == 0 && c.is(closing) {
		patience = c.config().linger()
	}
	switch waited := now - x.progress; {
	case c.is(closing) && (c.mayEnd(left) || left == 0 && waited >= patience):
		c.endQuietly(x.reason)
	case waited >= patience:
		c.Abort(fmt.Errorf("ev: the peer takes no more output: %w", os.ErrDeadlineExceeded))
	case c.is(sawEOF | hasty):
		if !c.checkSocket() {
			c.setTimer(min(waited+time.Millisecond, patience/4, time.Second))
		}
	default:
		c.setTimer(min(patience/4, time.Second))
	}
}

// checkSocket reports whether the socket has failed, and acts on it.
func (c *Conn) checkSocket() bool {
	errno, _ := unix.GetsockoptInt(c.io.Fd(), unix.SOL_SOCKET, unix.SO_ERROR)
	if errno > 0 {
		c.fail(os.NewSyscallError("socket", unix.Errno(errno)))
	}
	return errno > 0
}

// fail ends the output of a socket that has failed. Its input is still delivered: a peer
// that answers and then resets has often said why.
func (c *Conn) fail(err error) {
	if c.is(broken | ended) {
		return
	}
	x := c.extras()
	c.noteLoss()
	if x.lost || !c.is(closing) { // else the Close has done its job
		x.reason = err
	}
	c.unset(blocked)
	c.set(broken)
	c.refuseSends()
	c.dropOutput()
	if c.is(closing | detaching) {
		c.end(x.reason)
		return
	}
	c.checkCongestion()
	c.set(drainOwed) // for those who have paused until then
	c.schedule()
}

func (c *Conn) noteLoss() {
	if c.undelivered() > 0 {
		c.extras().lost = true
	}
}

func (c *Conn) dropOutput() {
	c.out.clear()
	c.extra.wire.clear()
	c.extra.fileBytes = 0
}

// drop closes the connection now, having sent all that the socket takes without waiting.
func (c *Conn) drop(reason error) {
	if c.is(ended) {
		return
	}
	if c.is(closing|broken) && c.extra.reason != net.ErrClosed && c.extra.reason != io.EOF {
		reason = cmp.Or(c.extra.reason, reason)
	}
	c.refuseSends()
	c.unset(detaching)
	c.set(finWanted)
	c.extras().writing.stop()
	c.extra.writing = nil
	for !c.is(ended) {
		before := c.queued()
		c.unset(blocked)
		c.transmit()
		if c.queued() == before {
			break
		}
	}
	c.endQuietly(reason)
}

// endQuietly is end without the reset that unread input would cause.
func (c *Conn) endQuietly(reason error) {
	if !c.is(connecting|notSocket|ended) && (!c.is(sawEOF) || c.is(filtered)) {
		discardInput(c.io.fd)
	}
	c.end(reason)
}

// end closes the descriptor, and leaves OnClose to the next turn.
func (c *Conn) end(reason error) {
	if c.is(ended) {
		return
	}
	x := c.extras()
	if c.peerPort == 0 {
		c.RemoteAddr() // while there is a socket to ask
	}
	c.LocalAddr()
	c.refuseSends()
	x.reason = reason
	if c.out.size+c.underway() > 0 || c.queuedByUser() > x.trailer {
		x.lost = true
	}
	c.unset(openOwed | timed | blocked)
	c.set(ended)
	if x.timer != nil {
		x.timer.Stop()
	}
	if x.cancelDial != nil {
		x.cancelDial()
	}
	if x.filter != nil {
		x.filter.abandon()
	}
	x.reading.stop()
	x.writing.stop()
	c.dropOutput()
	_ = c.io.Close() // there may be no descriptor yet
	c.schedule()
}

func (c *Conn) handOver() {
	c.LocalAddr()
	c.RemoteAddr()
	f := os.NewFile(uintptr(c.io.disown()), "ev")
	nc, err := net.FileConn(f)
	_ = f.Close() // nc has a duplicate
	if err == nil && c.is(filtered) {
		nc = c.extra.filter.detach(nc)
	}
	c.extra.detached = nc
	c.end(err)
}
