package ev

import (
	"fmt"
	"io"
	"math"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// From this size on, copying a write costs more than a system call of its own.
	smallestDirect = 16 << 10

	sendsRefused = 1 << 62 // in Conn.sending
)

// Write queues all of p, or fails. It never blocks and does not keep p. Writes are
// gathered and sent before the loop next polls, so many small ones cost one system call.
// They may begin before OnOpen.
//
// The error is [net.ErrClosed] once output has ended, for whatever reason OnClose gives,
// or [ErrOverflow]. Either way the stream has no hole, so it is safe to ignore.
func (c *Conn) Write(p []byte) (int, error) {
	if err := c.admit(len(p)); err != nil {
		return 0, err
	}
	c.enqueue(p)
	return len(p), nil
}

// Send is Write for any goroutine. It shares a queue with [Loop.Post], so each sender's
// sends and posts keep their order, and follow what the loop itself writes meanwhile.
// The bytes count as buffered at once, and a Close that comes after Send waits for them.
func (c *Conn) Send(p []byte) error {
	size := int64(len(p))
	for {
		before := c.sending.Load()
		if before&sendsRefused != 0 {
			return net.ErrClosed
		}
		if before+size > c.config().maxBuffered() {
			c.refuseSends()
			_ = c.Loop().Post(c.overflow) // a closed loop has closed the connection
			return ErrOverflow
		}
		if c.sending.CompareAndSwap(before, before+size) {
			break
		}
	}
	own, pooled := borrowCopy(p)
	return c.Loop().Post(func() {
		c.sending.Add(-size)
		if !c.is(broken|ended) && c.fits(len(own)) {
			c.enqueue(own)
		}
		pooled.drop()
	})
}

func (c *Conn) refuseSends()    { c.sending.Or(sendsRefused) }
func (c *Conn) underway() int64 { return c.sending.Load() &^ sendsRefused }

// SendFile queues size bytes of a regular file from offset on, in order with other writes.
// From 16 KiB on, the kernel sends them itself where it can, and they do not count against
// MaxBuffered. The caller may close f at once; if it proves too short the connection is aborted.
func (c *Conn) SendFile(f *os.File, offset, size int64) error {
	if err := checkSpan(offset, size); err != nil {
		return err
	}
	if err := c.admit(0); err != nil || size == 0 {
		return err
	}
	err := c.queueFile(f, offset, size)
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

func (c *Conn) queueFile(f *os.File, offset, size int64) error {
	if size < smallestDirect { // not worth a descriptor
		k := newChunk(int(size))
		defer k.free()
		p := k.room()[:size]
		_, err := f.ReadAt(p, offset)
		if err == io.EOF {
			return io.ErrUnexpectedEOF
		}
		if err == nil {
			_, err = c.Write(p)
		}
		return err
	}
	fd, err := duplicate(f)
	if err == nil {
		c.out.pushBack(&chunk{file: &fileSpan{fd: fd, offset: offset, left: size}})
		c.extras().fileBytes += size
		c.enqueued()
	}
	return err
}

// Buffered returns the number of bytes, from Write, Send and SendFile, that the kernel has
// not yet taken.
func (c *Conn) Buffered() int { return int(min(c.queued()+c.underway(), math.MaxInt)) }

func (c *Conn) queued() int64 {
	if c.is(filtered) {
		return c.out.size + c.extra.wire.size
	}
	return c.out.size
}

// queuedByUser leaves out a handshake's bytes, where they are all that waits.
func (c *Conn) queuedByUser() int64 {
	if c.is(handshaking) && !c.is(written) {
		return 0
	}
	return c.queued()
}

// admit reports whether n more bytes may be written.
func (c *Conn) admit(n int) error {
	if c.is(unwritable) {
		return net.ErrClosed
	}
	if !c.fits(n) {
		return ErrOverflow
	}
	return nil
}

// fits aborts the connection unless n more bytes stay within MaxBuffered.
func (c *Conn) fits(n int) bool {
	excess := c.queued() + c.underway() + int64(n) - c.config().maxBuffered()
	if excess <= 0 || c.extra != nil && excess <= c.extra.fileBytes+c.extra.loaded {
		return true
	}
	c.overflow()
	return false
}

func (c *Conn) overflow() {
	if !c.is(ended) {
		c.streams.warn("ev: the peer does not keep up", "peer", c.RemoteAddr())
		c.extras().lost = true
		c.Abort(ErrOverflow)
	}
}

func (c *Conn) enqueue(p []byte) {
	if len(p) >= smallestDirect {
		c.set(endsLarge)
		if !c.is(trailed) || len(p) > largestChunk/2 {
			p = c.writeDirect(p)
		}
	} else if c.is(endsLarge) {
		c.unset(endsLarge)
		c.set(trailed)
	}
	c.out.write(p)
	c.enqueued()
}

func (c *Conn) enqueued() {
	c.unset(drainOwed)
	c.set(written)
	c.checkCongestion()
	c.flushSoon()
}

// waiveDrain says that no one waits for OnDrain after the writes so far, which saves a turn.
func (c *Conn) waiveDrain() { c.unset(written) }

// writeDirect sends as much of p as the socket takes, together with a small chunk that may
// be queued before it, such as its header. It returns the rest.
func (c *Conn) writeDirect(p []byte) []byte {
	k := c.out.first()
	onlyHead := k == nil || k == c.out.last && k.file == nil
	if !onlyHead || c.is(connecting|blocked|filtered|notSocket) || c.writeThrottled() {
		return p
	}
	head := k.bytes()
	n, errno := sendPair(c.io.fd, head, p)
	if errno != 0 && errno != unix.EAGAIN {
		c.extras().lost = true
		c.fail(os.NewSyscallError("write", errno))
		return nil
	}
	if len(head) > 0 {
		c.out.skip(int64(min(n, len(head))))
	}
	c.setIf(blocked, n < len(head)+len(p))
	if n > 0 {
		c.touch()
	}
	return p[max(n-len(head), 0):]
}

func (c *Conn) checkCongestion() {
	limit := c.config().highWater()
	if c.is(accepted) && limit >= 0 && c.queued() > limit {
		c.set(congested)
	} else if c.is(congested) {
		c.unset(congested)
		c.reconsiderInput()
	}
}

// wire returns the queue whose bytes go to the socket as they are.
func (c *Conn) wire() *outbox {
	if c.is(filtered) {
		return &c.extra.wire
	}
	return &c.out
}

// nextOutput returns the chunk to send next, and how much of it may go now, if any.
func (c *Conn) nextOutput() (*chunk, int) {
	if c.is(filtered) && c.extra.wire.size == 0 {
		c.encodeNext()
	}
	k := c.wire().first()
	if k == nil || c.is(connecting|blocked|broken|ended) {
		return nil, 0
	}
	n := int(min(k.size(), largestBurst))
	if c.writeThrottled() {
		n = c.extra.writing.allow(n)
	}
	return k, n
}

// transmit sends what the socket takes, up to a fair share, and acts on the outcome.
func (c *Conn) transmit() {
	for total := 0; ; {
		k, n := c.nextOutput()
		if n == 0 {
			break
		}
		if total >= largestBurst {
			c.set(blocked) // the poll gives it another go
			break
		}
		total += c.sendChunk(k, n)
	}
	c.unset(dirty)
	if c.is(endsLarge) {
		c.unset(endsLarge | trailed)
	}
	c.checkCongestion()
	if c.is(written) && c.queued() == 0 && c.underway() == 0 {
		c.unset(written)
		if c.config().OnDrain != nil {
			c.set(drainOwed)
			c.schedule()
		}
	}
	if c.is(finWanted | detaching) {
		c.finishOutput()
	}
	c.watch()
}

func (c *Conn) sendChunk(k *chunk, size int) (n int) {
	var errno unix.Errno
	switch {
	case k.file != nil:
		offset := k.file.offset
		n, errno = result(unix.Sendfile(c.io.Fd(), k.file.fd, &offset, size))
		if n == 0 && errno != unix.EAGAIN { // reading and writing either work or say why not
			c.loadFile(c.wire())
			return 0
		}
		c.extra.fileBytes -= int64(n)
	case c.is(notSocket):
		n, errno = result(unix.Write(c.io.Fd(), k.bytes()[:size]))
	default:
		n, errno = send(c.io.fd, k.bytes()[:size])
	}
	c.sent(n, size, errno)
	return n
}

func (c *Conn) loadFile(o *outbox) {
	n, err := o.load()
	c.extra.fileBytes -= int64(n)
	c.extra.loaded = int64(n)
	if err != nil {
		c.Abort(err)
	}
}

// sent takes the result of trying to send size bytes of the first chunk.
func (c *Conn) sent(n, size int, errno unix.Errno) {
	if n > 0 {
		c.wire().skip(int64(n))
		c.touch()
		if c.extra != nil {
			c.extra.loaded = max(c.extra.loaded-int64(n), 0)
		}
		if c.writeThrottled() {
			c.extra.writing.spend(n)
		}
	}
	if errno == unix.EAGAIN && c.is(hungUp) && c.is(notSocket) { // a terminal, which the poll now always calls ready
		errno = unix.EPIPE
	}
	if errno != 0 && errno != unix.EAGAIN && errno != unix.EINTR {
		c.fail(os.NewSyscallError("write", errno))
	} else if n < size {
		c.set(blocked)
	}
}
