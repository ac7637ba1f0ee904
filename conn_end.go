package ev

import (
	"cmp"
	"io"
	"math"
	"net"
	"os"
	"runtime"
)

// A manner is a way to end a connection.
type manner uint8

const (
	cleanlyIfWhole manner = iota // send what the socket takes now, and then EOF, if that was everything
	afterFault                   // send what the socket takes now, and then a reset
	abruptly                     // send only a reset
)

// Abort ends the connection now, drops its output, and resets a TCP peer, so that it does
// not take the stream for whole. OnClose gets the reason, or [net.ErrClosed] for nil.
func (c *Conn) Abort(reason error) {
	c.Loop().checkOwner("Conn.Abort")
	c.end(abruptly, cmp.Or(reason, net.ErrClosed))
}

// cut is end for a connection that may have been closing already for a more telling reason.
func (c *Conn) cut(how manner, reason error) {
	if how == cleanlyIfWhole && c.parting == announcing && c.underway() == 0 {
		c.ending().hurried = reason // OnClosing, which is about to run, may complete the stream
		return
	}
	if e := c.extra.rare.ending; e != nil && e.reason != net.ErrClosed && e.reason != io.EOF {
		reason = cmp.Or(e.reason, reason)
	}
	c.end(how, reason)
}

// end closes the descriptor, and leaves OnClose to the next turn. Every connection ends here.
//
// A clean end tells the peer that it has the whole stream. So if any output is dropped, or
// was still to be written, the peer gets a reset instead, and no close_notify.
func (c *Conn) end(how manner, reason error) {
	if c.hasEnded() {
		return
	}
	c.refuseSends()
	whole := how == cleanlyIfWhole && !c.hasMoreToSay()
	if how != abruptly && c.io.fd >= 0 {
		if c.salvage(whole); c.hasEnded() { // the socket has failed meanwhile
			return
		}
	}
	e := c.ending()
	e.reason, e.premature = reason, c.life != established
	e.lost = e.lost || c.Buffered() > 0
	switch {
	case !c.hasSocket():
	case !whole || e.lost:
		e.lost = e.lost || c.output != outputFailed && c.undelivered() > 0
		resetOnClose(c.io.Fd())
	case !c.sawEOF() || c.extra.rare.tls != nil:
		discardInput(c.io.fd) // closing over unread input would be a reset too
	}
	c.rememberAddresses()
	c.moveLife(ended)
	if c.output < outputShut {
		c.moveOutput(outputShut)
	}
	c.stopEverything()
	_ = c.io.Close() // there may be no descriptor
	c.schedule()
}

// hasMoreToSay reports whether output is still expected from a protocol, from Go, from
// a relay, or from whoever was to get the descriptor.
func (c *Conn) hasMoreToSay() bool {
	expected := c.is(owing) || c.held(byWork) || c.extra.partner != nil || c.parting == announcing || c.parting == detaching
	return expected && c.output <= outputFrozen
}

// salvage sends all that the socket takes without waiting, whatever the rates say. If the
// stream is whole, TLS's close_notify goes behind it.
func (c *Conn) salvage(whole bool) {
	if whole && c.output <= outputFrozen {
		c.moveOutput(outputEnding)
	} else if !whole && c.output == outputEnding {
		c.moveOutput(outputFrozen)
	}
	if r := c.extra.rare; r.writing != nil {
		r.writing.stop()
		r.writing = nil
	}
	c.unset(blocked)
	c.push(math.MaxInt)
}

func (c *Conn) stopEverything() {
	r := c.extra.rare
	c.syncTimeouts()
	if r.ending.timer != nil {
		r.ending.timer.Stop()
	}
	r.setup.stop()
	r.reading.stop()
	r.writing.stop()
	r.tls.abandon()
	c.dropOutput()
}

func (c *Conn) dropOutput() {
	c.unset(blocked)
	c.out.clear()
	c.wire().clear()
	c.account()
}

// FreeBSD empties a socket's output at a reset, after which lost output looks delivered. This is
// a variable so that tests can set it on other systems.
var resetEmptiesOutput = runtime.GOOS == "freebsd"

func (c *Conn) resetHidesLoss() bool { return resetEmptiesOutput && c.medium == tcpSocket }

// checkSocket reports whether the socket has failed, and acts on it.
func (c *Conn) checkSocket() bool {
	errno := socketError(c.io.Fd())
	if errno != 0 {
		c.fail(os.NewSyscallError("socket", errno))
	}
	return errno != 0
}

// fail ends the output of a socket that has failed. The connection ends once the input
// that is left has been delivered.
func (c *Conn) fail(err error) {
	if c.output == outputFailed || c.hasEnded() {
		return
	}
	e := c.ending()
	seenToArrive := c.parting == closing && e.left == 0
	e.lost = e.lost || c.undelivered() > 0 || c.resetHidesLoss() && !seenToArrive
	if e.lost || c.parting != closing { // otherwise the Close has done its job
		e.reason = err
	}
	c.refuseSends()
	c.moveOutput(outputFailed)
	c.dropOutput()
	c.extra.rare.writing.stop()
	if !c.takesInput() {
		c.end(abruptly, e.reason)
		return
	}
	c.checkCongestion()
	c.drain = noticeDue // for those who have paused until the output is gone
	c.schedule()
}
