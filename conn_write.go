package ev

import (
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"runtime/debug"
	"unsafe"
)

// This file takes output from the user and queues it. conn_flush.go gives it to the socket.

const (
	// From this size on, copying a write costs more than a system call of its own.
	smallestDirect = 16 << 10
	// With so many files queued, SendFile copies a small one rather than take a descriptor.
	fewFiles = 2
	// With so many files queued, an accepted connection's input waits, whatever HighWater says.
	manyFiles = 64

	sendsRefused = 1 << 62 // in Conn.sending
)

// Write queues all of p, or fails. It never blocks and does not keep p. Writes are
// gathered and sent before the loop next polls, so many small ones cost one system call.
// They may begin before OnOpen.
//
// The error is [net.ErrClosed] once output has ended, or [ErrOverflow] if too much is waiting. It
// is safe to ignore the error: every later write fails too, so the stream has no hole, and
// OnClose gets the reason.
func (c *Conn) Write(p []byte) (int, error) { return c.write(p, false) }

// WriteString writes s as [Conn.Write] does. A string of 16 KiB or more is queued without a copy,
// so if it is written to many connections, it takes memory, and counts in the budget, only once.
func (c *Conn) WriteString(s string) (int, error) {
	return c.write(unsafe.Slice(unsafe.StringData(s), len(s)), true)
}

// write may keep p only if it is immutable.
func (c *Conn) write(p []byte, immutable bool) (int, error) {
	err := c.checkWritable()
	if err == nil {
		err = c.enqueueMessage(p, immutable)
	}
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *Conn) checkWritable() error {
	c.Loop().checkOwner("Conn.Write")
	if c.output != outputOpen {
		return net.ErrClosed
	}
	return nil
}

// Send queues p as [Conn.Write] does, but any goroutine may call it. It shares a queue with
// [Loop.Post], so each sender's sends and posts keep their order, and follow what the loop itself
// writes meanwhile. The bytes count in Buffered at once, and a Close that comes after Send waits
// for them.
func (c *Conn) Send(p []byte) error {
	size := sendSize(p)
	for {
		before := c.sending.Load()
		if before&sendsRefused != 0 {
			return net.ErrClosed
		}
		// The socket has not been offered these bytes, so a small MaxBuffered does not apply.
		if before+size > max(c.Config().maxBuffered(), defaultMaxBuffered) {
			c.refuseSends()
			_ = c.Loop().Post(func() { c.overflow("Send is called faster than the loop can write") }) // a closed loop has closed c
			return ErrOverflow
		}
		if c.sending.CompareAndSwap(before, before+size) {
			break
		}
	}
	own, pooled := borrowCopy(p)
	return c.Loop().Post(func() {
		c.arrive(own)
		pooled.drop()
	})
}

// sendSize is at least 1, so that a close waits for an empty message too.
func sendSize(p []byte) int64 { return int64(max(len(p), 1)) }

// arrive is the loop's half of Send.
func (c *Conn) arrive(p []byte) {
	defer func() {
		if value := recover(); value != nil { // in Config.Frame
			c.panicked(value, debug.Stack())
		}
	}()
	if c.output < outputShut {
		_ = c.enqueueMessage(p, false) // a failure ends the connection
	}
	c.sending.Add(-sendSize(p))
	if c.parting == announcing {
		c.schedule()
	}
	c.flushSoon() // even if nothing was queued, a close may have been waiting for this
}

func (c *Conn) refuseSends()    { c.sending.Or(sendsRefused) }
func (c *Conn) allowSends()     { c.sending.And(^sendsRefused) }
func (c *Conn) underway() int64 { return c.sending.Load() &^ sendsRefused }

// SendFile queues size bytes of a regular file from offset on, in order with other writes. From
// 16 KiB on, the kernel sends them itself where it can, and they do not count against
// MaxBuffered. The caller may close f at once. If the file proves too short, the connection is
// aborted.
func (c *Conn) SendFile(f *os.File, offset, size int64) error {
	if err := checkSpan(offset, size); err != nil {
		return err
	}
	if err := c.checkWritable(); err != nil || size == 0 {
		return err
	}
	err := c.enqueueFile(f, offset, size)
	if err != nil {
		c.Abort(err) // or the stream would have a hole
	}
	return err
}

func checkSpan(offset, size int64) error {
	if offset < 0 || size < 0 {
		return fmt.Errorf("ev: SendFile of a negative offset or size: %w", os.ErrInvalid)
	}
	return nil
}

func (c *Conn) enqueueFile(f *os.File, offset, size int64) error {
	cfg := c.Config()
	if cfg.Frame != nil && size > cfg.maxBuffered() {
		return errOverflowBy("a file that is sent as one message is larger than MaxBuffered")
	}
	sparesDescriptor := c.extra.rare.borrowed.files >= fewFiles && size <= largestChunk && c.inMemory()+size <= cfg.maxBuffered()/2
	if size < smallestDirect || sparesDescriptor || cfg.Frame != nil {
		k := newChunk(int(size))
		defer k.free()
		p := k.room()[:size]
		switch _, err := f.ReadAt(p, offset); err {
		case nil:
			return c.enqueueMessage(p, false)
		case io.EOF:
			return io.ErrUnexpectedEOF
		default:
			return err
		}
	}
	fd, err := duplicate(f)
	if err == nil {
		c.out.pushBack(newFileChunk(fd, offset, size, &c.rare().borrowed))
		c.enqueued()
		c.checkCongestion()
	}
	return err
}

// Buffered returns the number of bytes, from Write, Send and SendFile, that the kernel has
// not yet taken.
func (c *Conn) Buffered() int { return int(min(c.queued()+c.underway(), math.MaxInt)) }

// queued returns how much of the user's output is on the loop, encrypted or not.
func (c *Conn) queued() int64 {
	if t := c.extra.rare.tls; t != nil {
		return c.out.size + max(t.wire.size-t.trailer, 0)
	}
	return c.out.size
}

// inMemory returns the part of the output that counts against MaxBuffered.
func (c *Conn) inMemory() int64 { return c.out.size - c.extra.rare.borrowed.fileBytes }

// enqueueMessage queues one write of the user's, framed if the protocol asks for that.
func (c *Conn) enqueueMessage(p []byte, immutable bool) error {
	if c.Config().Frame == nil {
		return c.enqueue(nil, p, immutable)
	}
	if p == nil { // which would ask for the last frame
		p = []byte{}
	}
	return c.enqueueFrame(p, immutable)
}

func (c *Conn) enqueueFrame(p []byte, immutable bool) error {
	head, body, err := c.Config().Frame(c, p, immutable)
	if err == nil {
		err = c.enqueue(head, body, immutable)
		c.freeAfterFrame(nil)
		return err
	}
	if err != net.ErrClosed {
		c.Abort(err) // or the stream would have a hole
	}
	return err
}

// enqueue queues head and then body. Nearly always they are small and no limit is near.
func (c *Conn) enqueue(head, body []byte, immutable bool) error {
	size := len(head) + len(body)
	if size >= smallestDirect || c.is(blocked|endsLarge) || c.out.size+int64(size) > c.Config().lowestLimit() {
		return c.enqueueNearLimit(head, body, immutable)
	}
	if k := c.out.last; k == nil || len(k.room()) < size {
		c.out.reserve(size, c.expectedOutput())
	}
	c.out.put(head, body)
	c.enqueued()
	return nil
}

// expectedOutput guesses that the replies in a turn are as long as its input.
func (c *Conn) expectedOutput() int {
	if c.turn == noTurn {
		return 0
	}
	return c.streams().inputSize
}

func (c *Conn) enqueued() {
	c.drain = noticeAwaited
	c.flushSoon()
}

// enqueueNearLimit offers the socket a large write at once, and also whatever would
// otherwise pass a limit. Only what the socket refuses is held against the peer.
func (c *Conn) enqueueNearLimit(head, body []byte, immutable bool) error {
	limit, size := c.Config().maxBuffered(), int64(len(head)+len(body))
	c.out.write(head, 0)
	switch direct := c.deservesOwnCall(len(body)); {
	case c.inMemory()+int64(len(body)) > limit:
		c.unset(blocked) // the peer may have read since the last poll
		body = c.pushWith(body, math.MaxInt)
	case direct || c.out.size+int64(len(body)) > largestChunk:
		body = c.pushWith(body, largestPush)
	}
	switch {
	case c.output >= outputShut:
		return net.ErrClosed
	case c.inMemory()+int64(len(body)) > limit:
		c.overflow(c.overflowCause(size))
		return ErrOverflow
	case immutable && len(body) > 0 && size >= smallestDirect:
		c.keep(body)
	default:
		c.out.write(body, c.expectedOutput())
	}
	c.enqueued()
	c.checkCongestion()
	c.account()
	return nil
}

// deservesOwnCall reports whether a write should go to the socket without being copied.
// It learns when large writes are followed by others, such as a newline or the next reply,
// because one packet for all of them then saves more than the copy costs.
func (c *Conn) deservesOwnCall(size int) bool {
	large := size >= smallestDirect
	if c.is(endsLarge) {
		c.unset(endsLarge)
		c.set(trailed)
	} else if large && c.out.size < smallestDirect {
		c.set(endsLarge)
	}
	return large && !c.is(trailed) || size > largestChunk/2
}

func (c *Conn) overflowCause(size int64) string {
	switch limit := c.Config().maxBuffered(); {
	case size > limit:
		return fmt.Sprintf("one write of %d bytes is larger than MaxBuffered, which is %d", size, limit)
	case c.life != established:
		return "more than MaxBuffered was written before the connection was made"
	case !c.is(blocked):
		return "more than MaxBuffered is waiting for a rate"
	default:
		return "the peer does not keep up"
	}
}

func errOverflowBy(cause string) error { return fmt.Errorf("%w: %s", ErrOverflow, cause) }

func (c *Conn) overflow(cause string) {
	if !c.hasEnded() {
		err := errOverflowBy(cause)
		c.warn("ev: output overflowed", err)
		c.ending().lost = true
		c.end(abruptly, err)
	}
}

// checkCongestion holds back the input of a server's connection whose replies pile up.
func (c *Conn) checkCongestion() {
	if c.extra.partner != nil {
		c.checkRelayCongestion()
		return
	}
	piledUp := c.queued() > c.Config().highWater() || c.extra.rare.borrowed.files >= manyFiles
	c.setHold(byCongestion, piledUp && c.isServerSide())
}
