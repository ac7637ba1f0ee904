package ev

import (
	"fmt"
	"io"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// MaxMessage does not count this much of a packet's framing.
	framingAllowance = 4
	// The rest of a packet that lacks at least this much is read straight into its buffer.
	smallestInPlace = 32 << 10
	// A packet's buffer is at most so many times what has arrived of it.
	trust = 8
	// After a packet too large for the loop's buffer, the next read gets one of its own, for
	// as much again and a header. This is the logarithm of the largest.
	largestGuess, headroom = 21, 4 << 10
	// No connection moves more than this in each direction in one iteration.
	largestBurst = 1 << 20
)

// Pause stops the delivery of messages and of EOF, at once, until Resume. The peer is
// held back by the kernel's flow control. Pausing while a reply is being made elsewhere
// therefore also keeps the connection open for it.
func (c *Conn) Pause() { c.set(paused) }

// Resume undoes Pause. Messages that have been read already are delivered first.
func (c *Conn) Resume() {
	if c.is(paused) {
		c.unset(paused)
		c.touch()
		c.reconsiderInput()
	}
}

// reconsiderInput follows the lifting of something that held input back.
func (c *Conn) reconsiderInput() {
	if c.is(backlog | sawEOF | shutdownOwed | broken) {
		c.schedule()
	}
	c.watch()
}

func (c *Conn) wantsInput() bool {
	if c.is(connecting | inTurn | withheld | sawEOF | ended) {
		return false
	}
	return c.is(handshaking|closing) || !c.is(paused|congested|backlog|rejected|detaching)
}

// quiet reports whether nothing has come from the peer, not even an end. Outside Run the
// poll has not looked, so the socket is asked.
func (c *Conn) quiet() bool {
	if c.is(unwritable | sawEOF) {
		return false
	}
	if c.Loop().depth > 0 {
		return true
	}
	ready, _ := pollFor([]unix.PollFd{{Fd: c.io.fd, Events: unix.POLLIN}}, 0)
	return ready == 0
}

// readInto returns where to read to, given a share of the loop's buffer, or nil for no read.
func (c *Conn) readInto(share []byte) []byte {
	if !c.wantsInput() {
		c.set(muted)
		return nil
	}
	if c.readThrottled() && !c.is(closing) {
		return c.throttleRead(share)
	}
	lacking := int(c.need) - len(c.in.bytes())
	switch {
	case c.is(filtered|closing) || c.in == nil && c.share <= largestShare:
		return share
	case c.in == nil: // a large packet is likely, and so need not be copied; if not, deliver shrinks this
		lacking = 1 << c.share
		c.in = newChunk(lacking)
	}
	size := min(lacking, len(c.in.room()), largestBurst+headroom)
	if size < smallestInPlace {
		return share
	}
	c.set(inPlace)
	return c.in.room()[:size]
}

// received takes the result of a read, if any, and returns the input that is not yet in c.in.
func (c *Conn) received(t *transfer) (fresh []byte) {
	if t != nil && t.n > 0 {
		c.countRead(t)
		fresh = t.buf[:t.n]
	}
	if c.is(inPlace) {
		c.unset(inPlace)
		c.in.buf = c.in.buf[:len(c.in.buf)+t.n]
		c.in = c.in.skip(0)     // frees it if nothing came
		fresh, t.buf = nil, nil // the batch must not pin a large buffer
	}
	if c.is(ended) {
		return nil
	}
	if c.is(handshaking) && c.in != nil { // read before SetConfig turned on TLS
		c.decode(c.in.bytes())
		c.in = c.in.drop()
	}
	switch {
	case t != nil && t.n == 0:
		c.receivedNothing(t.errno)
	case c.is(closing) && !c.is(handshaking):
		return nil
	case c.is(filtered) && len(fresh) > 0:
		return c.decode(fresh)
	}
	return fresh
}

// countRead tells the idle timeout, the rate and the size of the next read about this one.
func (c *Conn) countRead(t *transfer) {
	c.touch()
	if t.n == len(t.buf) {
		c.share = largestShare
	} else {
		enough := uint8(bits.Len(uint(t.n)))
		c.share = min(max(c.share-1, enough, smallestShare), largestShare) // it shrinks by halves
	}
	if c.readThrottled() {
		c.extra.reading.spend(t.n)
	}
}

func (c *Conn) receivedNothing(errno unix.Errno) {
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
	case errno != 0 && (errno != unix.EIO || !c.is(notSocket)): // EIO is a terminal's EOF
		c.set(sawEOF)
		c.fail(os.NewSyscallError("read", errno))
	case c.is(filtered) && (c.is(handshaking) || !c.is(closing)):
		c.decode(nil)
	default:
		c.set(sawEOF)
	}
}

// deliver passes on the messages in c.in and fresh, and keeps what is left. Only then
// does a connection own a buffer.
func (c *Conn) deliver(fresh []byte) {
	c.unset(backlog)
	if c.in == nil {
		if rest := c.split(fresh); len(rest) > 0 {
			c.in = newChunk(c.expected(len(rest))).append(rest)
		}
		return
	}
	all := c.in.append(fresh).bytes()
	rest := c.split(all)
	c.in = c.in.skip(len(all) - len(rest))
	if c.in == nil {
		return
	}
	// A few bytes must not pin the buffer of a large message.
	size := c.expected(len(rest))
	cramped := size > len(rest)+len(c.in.room())
	wasteful := cap(c.in.buf)/(2*trust) > max(size, smallestChunk)
	if cramped || wasteful {
		c.in.resize(size - len(rest))
	}
}

// expected returns the size of buffer that have bytes of input deserve. Memory follows the
// bytes, not the size that a packet claims.
func (c *Conn) expected(have int) int {
	if whole := 1 << chunkClass(int(c.need)); have < whole/trust {
		return have
	}
	return max(have, int(c.need))
}

// split delivers messages for as long as it may, and returns the rest of data.
func (c *Conn) split(data []byte) []byte {
	for len(data) > 0 && len(data) >= int(c.need) {
		if c.is(undeliverable) || c.halted() {
			c.set(backlog)
			break
		}
		cfg, size, msg := c.config(), len(data), data
		if cfg.Split != nil {
			var err error
			size, msg, err = cfg.Split(data, int(c.seen))
			if c.is(undeliverable) {
				continue // a session's splitter may pause
			}
			limit := cfg.maxMessage()
			tooLarge := len(msg) > limit || size > limit+framingAllowance || size == 0 && len(data) >= limit+framingAllowance
			if err != nil || size < 0 || tooLarge {
				c.reject(splitError(size, err))
				break
			}
			if size == 0 || size > len(data) {
				c.need, c.seen = int32(size), int32(len(data))
				break
			}
			c.need, c.seen = 0, 0
			if size > 1<<largestShare && size <= 1<<largestGuess-headroom {
				c.share = uint8(chunkClass(size + headroom))
			}
		}
		data = data[size:]
		if cfg.OnMessage != nil {
			cfg.OnMessage(c, msg[:len(msg):len(msg)])
		}
	}
	if c.is(closing | rejected | ended) {
		c.unset(backlog)
		return nil
	}
	return data
}

func splitError(size int, err error) error {
	switch {
	case err != nil:
		return err
	case size < 0:
		return fmt.Errorf("ev: Split returned the size %d: %w", size, os.ErrInvalid)
	default:
		return ErrTooLarge
	}
}

// reject ends the input because it is bad. The replies to what came before are still sent.
func (c *Conn) reject(err error) {
	c.set(rejected)
	c.extras().inputErr = err
	c.streams.warn("ev: bad input", "peer", c.RemoteAddr(), "error", err)
	if session := c.config().session; session != nil {
		session.reject(err)
	} else {
		c.set(hasty)
		c.closeFor(err)
	}
}

// deliverEOF follows the last message.
func (c *Conn) deliverEOF() {
	c.set(toldEOF)
	switch onEOF := c.config().OnEOF; {
	case c.extra != nil && c.extra.inputErr != nil:
		c.reject(c.extra.inputErr)
	case c.in != nil:
		c.reject(io.ErrUnexpectedEOF)
	case onEOF == nil:
		c.closeFor(io.EOF)
	default:
		onEOF(c)
		if c.is(finWanted) {
			c.closeFor(io.EOF)
		}
	}
}
