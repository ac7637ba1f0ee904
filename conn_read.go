package ev

import (
	"cmp"
	"fmt"
	"io"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"
)

// This file follows input from the socket to OnMessage. In a batch, readInto says where a
// connection reads to. In its turn, received takes the result and decrypts it, deliver joins
// it to what was left over, and split passes on the messages.

const (
	// The rest of a packet that lacks at least this much is read straight into its buffer.
	smallestInPlace = 32 << 10
	// A packet's buffer is at most so many times what has arrived of it.
	trust = 8
	// After a packet that was too large for the loop's buffer, the next read gets a buffer of
	// its own, of that size plus headroom. largestGuess is the logarithm of the largest.
	largestGuess, headroom = 22, 4 << 10
	// No connection moves more than this in each direction in one iteration.
	largestBurst = 1 << 20
)

// Pause stops the delivery of messages and of EOF, at once, until Resume. The peer is
// held back by the kernel's flow control.
func (c *Conn) Pause() {
	c.Loop().checkOwner("Conn.Pause")
	c.setHold(byUser, true)
}

// Resume undoes Pause. Messages that have been read already are delivered first.
func (c *Conn) Resume() {
	c.Loop().checkOwner("Conn.Resume")
	if c.held(byUser) {
		c.touch()
		c.setHold(byUser, false)
	}
}

func (c *Conn) wantsInput() bool {
	switch {
	case c.life == connecting || c.hasEnded() || c.sawEOF() || c.turn != noTurn:
		return false
	case c.life == handshaking:
		return !c.held(byHandshake | byRate)
	case c.parting == closing: // to be discarded
		return true
	default: // input may be read before OnOpen, which is the one thing that byState adds
		return c.input == inputOpen && c.takesInput() && !c.held(^byState) && !c.is(backlog)
	}
}

// readInto returns where to read to, or nil for no read. That is the given share of the
// loop's buffer, or else, for a large packet, the room in c.in.
func (c *Conn) readInto(share []byte) (buf []byte, inPlace bool) {
	c.obeyBudget()
	switch {
	case !c.wantsInput():
		c.set(muted)
		return nil, false
	case c.parting == closing:
		return share, false
	case c.extra.rare.reading != nil:
		return c.throttleRead(share), false
	case c.extra.rare.tls != nil || c.in == nil && c.share <= largestShare:
		return share, false
	}
	lacking := int(c.need) - len(c.in.bytes())
	if c.in == nil { // if the guess is wrong, deliver gives the buffer back
		lacking = 1 << c.share
		c.in = newChunk(lacking)
	}
	if size := min(lacking, len(c.in.room()), largestBurst+headroom); size >= smallestInPlace {
		return c.in.room()[:size], true
	}
	return share, false
}

// received takes the result of a turn's read, if it had one, and returns the input that is
// not yet in c.in.
func (c *Conn) received(t turn) (fresh []byte) {
	if t.read != nil && t.read.n > 0 {
		fresh = t.read.buf[:t.read.n]
		c.countRead(len(fresh), len(t.read.buf))
	}
	if t.inPlace {
		c.in.buf = c.in.buf[:len(c.in.buf)+len(fresh)]
		c.in = c.in.skip(0)          // frees it if nothing came
		fresh, t.read.buf = nil, nil // the batch must not pin a large buffer
	}
	if c.hasEnded() {
		return nil
	}
	if c.life == handshaking && c.in != nil { // it was read before SetConfig turned on TLS
		c.decrypt(c.in.bytes())
		c.in = c.in.drop()
	}
	switch {
	case t.read != nil && t.read.n == 0:
		c.receivedNothing(t.read.errno)
	case len(fresh) > 0 && c.decrypts():
		return c.decrypt(fresh)
	}
	return fresh
}

// countRead tells all who measure input that n bytes have come, where room would have fitted.
func (c *Conn) countRead(n, room int) {
	c.streams().count(bytesIn, n)
	c.touch()
	c.heard()
	if n >= smallestProgress && !c.is(blocked) {
		c.stalls = 0
	}
	if n == room {
		c.share = largestShare
	} else { // it grows at once, and shrinks by halves
		c.share = min(max(c.share-1, uint8(bits.Len(uint(n))), smallestShare), largestShare)
	}
	c.extra.rare.reading.spend(n)
}

func (c *Conn) receivedNothing(errno unix.Errno) {
	switch terminalEOF := errno == unix.EIO && !c.medium.isSocket(); {
	case errno == unix.EAGAIN || errno == unix.EINTR:
	case errno != 0 && !terminalEOF:
		c.exhaustInput()
		c.fail(os.NewSyscallError("read", errno))
	case c.decrypts():
		c.decrypt(nil)
	default:
		c.exhaustInput()
	}
}

// exhaustInput notes that nothing more can be read.
func (c *Conn) exhaustInput() {
	switch c.input {
	case inputOpen:
		c.moveInput(inputExhausted)
	case inputRejected:
		c.moveInput(inputFinished)
	case inputExhausted, inputFinished:
	}
}

// deliver passes on the messages in c.in and fresh, and keeps what is left. Only then does
// a connection own a buffer.
func (c *Conn) deliver(fresh []byte) {
	c.unset(backlog)
	if c.in == nil && len(fresh) == 0 {
		return
	}
	c.obeyBudget()
	c.streams().inputSize = len(fresh)
	if lacking := int(c.need) - len(c.in.bytes()); c.in != nil && lacking > 0 && lacking < len(fresh) {
		c.deliverJoined(fresh[:lacking]) // the packets behind this one need not be copied
		fresh = fresh[lacking:]
	}
	if c.in != nil {
		c.deliverJoined(fresh)
	} else if rest := c.split(fresh); len(rest) > 0 {
		c.in = newChunk(c.expected(len(rest))).append(rest)
	}
	if c.in != nil || c.charged != 0 {
		c.account()
	}
}

func (c *Conn) deliverJoined(fresh []byte) {
	all := c.in.append(fresh).bytes()
	rest := c.split(all)
	if c.in = c.in.skip(len(all) - len(rest)); c.in == nil {
		return
	}
	size := c.expected(len(rest))
	cramped := size > len(rest)+len(c.in.room())
	wasteful := cap(c.in.buf)/(2*trust) > max(size, smallestChunk) // a few bytes must not pin a large buffer
	if cramped || wasteful {
		c.in.resize(size - len(rest))
	}
}

// expected returns the size of buffer that have bytes of input deserve. Memory follows the
// bytes that have come, not the size that a packet claims.
func (c *Conn) expected(have int) int {
	if whole := 1 << chunkClass(int(c.need)); have < whole/trust {
		return have
	}
	return max(have, int(c.need))
}

// split delivers messages for as long as it may, and returns the rest of data.
func (c *Conn) split(data []byte) []byte {
	for len(data) > int(c.seen) && len(data) >= int(c.need) {
		if c.held(deliveryHolds) || c.halted() {
			c.set(backlog)
			break
		}
		cfg, seen := c.Config(), int(c.seen)
		size, msg, err := len(data), data, error(nil)
		c.need, c.seen = 0, 0
		c.set(served)
		onMessage := cfg.OnMessage
		switch {
		case c.extra.partner != nil:
			onMessage = forward
		case cfg.Split != nil:
			size, msg, err = cfg.Split(data, seen)
			if limit := cfg.maxMessage(); err == nil && (size <= 0 || size > limit || len(msg) > limit) {
				err = cfg.checkPacket(size, len(msg), len(data))
			}
		case cfg.OnInput != nil:
			onMessage = nil
			size, err = cfg.OnInput(c, data, seen)
			if err == nil && (size <= 0 || size > largestMessage) {
				err = checkSize(size, len(data), largestMessage+framingAllowance)
			}
		}
		if err != nil {
			c.reject(err)
			break
		}
		if size == 0 || size > len(data) {
			if c.Config() != cfg || c.held(deliveryHolds) { // OnInput has left the bytes for later, or for another
				continue
			}
			c.need, c.seen = int32(size), int32(len(data))
			break
		}
		if size > 1<<largestShare && size <= 1<<largestGuess-headroom {
			c.share = uint8(chunkClass(size + headroom))
		}
		if onMessage != nil {
			onMessage(c, msg[:len(msg):len(msg)])
		}
		spoil(data[:size])
		data = data[size:]
	}
	if c.parting == closing || c.hasEnded() {
		c.unset(backlog)
		return nil
	}
	return data
}

// reject ends the input because it is bad. The replies to what came before are still sent.
func (c *Conn) reject(err error) {
	switch c.input {
	case inputOpen:
		c.moveInput(inputRejected)
	case inputExhausted:
		c.moveInput(inputFinished)
	case inputRejected, inputFinished:
	}
	c.ending().badInput = err
	c.beginClose(err)
}

// deliverEOF follows the last message.
func (c *Conn) deliverEOF() {
	c.moveInput(inputFinished)
	switch cfg, err := c.Config(), c.extra.rare.tls.failure(); {
	case err != nil || c.in != nil:
		c.reject(cmp.Or(err, cfg.cutMessage(len(c.in.bytes()))))
	case c.extra.partner != nil:
		forwardEOF(c)
	case cfg.OnEOF != nil:
		cfg.OnEOF(c)
	default:
		c.beginClose(io.EOF)
	}
	if c.output >= outputEnding { // both directions have ended
		c.beginClose(io.EOF)
	}
}

// checkSize judges the size that was returned for a packet of which have bytes have come.
func checkSize(size, have, limit int) error {
	switch {
	case size < 0:
		return fmt.Errorf("ev: the size of a packet is %d: %w", size, os.ErrInvalid)
	case size > limit || size == 0 && have >= limit:
		return ErrTooLarge
	default:
		return nil
	}
}
