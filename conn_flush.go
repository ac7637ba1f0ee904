package ev

import (
	"os"

	"golang.org/x/sys/unix"
)

// This file gives queued output to the socket.

// A write goes straight to the socket up to this size, which is about what a socket holds.
const largestPush = 4 * largestBurst

// flushSoon has the output sent before the loop next polls.
func (c *Conn) flushSoon() {
	if !c.is(dirty) {
		c.set(dirty)
		s := c.streams()
		s.dirty = append(s.dirty, c)
	}
}

// flush sends a fair share of the output, and acts on what is left.
func (c *Conn) flush() {
	if c.out.size > 0 || c.extra.rare.tls != nil {
		c.push(largestBurst)
	}
	c.unset(dirty)
	if c.is(endsLarge) { // nothing has followed the large write
		c.unset(endsLarge | trailed)
	}
	if c.hasEnded() {
		return
	}
	if c.out.size > 0 || c.extra != &noExtras || c.holds != 0 || c.charged != 0 { // the usual flush has left nothing to look at
		c.checkCongestion()
		c.account()
	}
	if c.drain == noticeAwaited && c.queued() == 0 && c.underway() == 0 {
		c.drain = noticeNone
		if c.Config().OnDrain != nil {
			c.drain = noticeDue
			c.schedule()
		}
	}
	if c.output != outputOpen {
		c.finishOutput()
	}
	c.watch()
}

// wire returns the queue whose bytes go to the socket as they are.
func (c *Conn) wire() *outbox {
	if t := c.extra.rare.tls; t != nil {
		return &t.wire
	}
	return &c.out
}

// flushed reports whether the kernel has all the output, TLS's own included.
func (c *Conn) flushed() bool { return c.out.size == 0 && c.wire().size == 0 && c.underway() == 0 }

// pushWith is push with p behind the queue, and returns what is left of p. It does not copy p.
func (c *Conn) pushWith(p []byte, limit int) (rest []byte) {
	if len(p) == 0 {
		c.push(limit)
		return nil
	}
	k := &c.streams().lent
	before := c.out.lend(k, p)
	c.push(limit)
	return c.out.takeBack(k, before)
}

// push sends until the socket refuses, nothing may go, or limit bytes have gone.
func (c *Conn) push(limit int) {
	for {
		size := c.sendable(max(limit, 1))
		if size == 0 {
			return
		}
		if limit <= 0 {
			c.set(blocked) // the next poll gives it another go
			return
		}
		limit -= c.sendSome(size)
	}
}

// sendable returns how many bytes of the wire may be sent now, up to limit. To know that, it
// encrypts output and books it with the rates.
func (c *Conn) sendable(limit int) int {
	if c.life == connecting || c.is(blocked) || c.output >= outputShut {
		return 0
	}
	if c.extra.rare.tls != nil {
		c.refillWire()
	}
	size := int(min(c.wire().size, int64(limit), largestPush))
	if t := c.extra.rare.writing; t != nil && size > 0 {
		return t.allow(size)
	}
	return size
}

// batchable returns the output if it may be sent now and is a single piece of memory.
func (c *Conn) batchable() []byte {
	size := c.sendable(largestBurst)
	if k := c.wire().last; size > 0 && k == k.next && k.file() == nil && c.medium.isSocket() {
		return k.bytes()[:size]
	}
	return nil
}

// sendSome makes one system call for at most size bytes, and returns how many it sent.
func (c *Conn) sendSome(size int) (n int) {
	var errno unix.Errno
	k := c.wire().first()
	if k.file() == nil && k.size() < int64(size) && c.medium.isSocket() {
		var parts [mostParts][]byte
		count, total := c.wire().gather(&parts, size)
		n, errno = sendParts(c.io.fd, parts[:count])
		c.sent(n, total, errno)
		return n
	}
	size = int(min(int64(size), k.size()))
	if k.file() != nil {
		c.keepNonblocking()
		offset := k.file().offset
		n, errno = result(unix.Sendfile(c.io.Fd(), k.file().fd, &offset, size))
	}
	if n == 0 && errno != unix.EAGAIN { // where sendfile has failed, this works or says why not
		p := c.bytesOf(k, size)
		if size = len(p); size == 0 {
			return 0
		}
		n, errno = c.sendBytes(p)
	}
	c.sent(n, size, errno)
	return n
}

func (c *Conn) sendBytes(p []byte) (int, unix.Errno) {
	if c.medium.isSocket() {
		return send(c.io.fd, p)
	}
	c.keepNonblocking()
	return result(unix.Write(c.io.Fd(), p))
}

// bytesOf returns at most size bytes from the start of k. If k is a file, they are valid
// until the next call, and there are none if it cannot be read, which aborts the connection.
func (c *Conn) bytesOf(k *chunk, size int) []byte {
	if k.file() == nil {
		return k.bytes()[:min(size, len(k.bytes()))]
	}
	p, err := k.file().read(c.streams().stagingBuffer(), size)
	if err != nil {
		c.end(abruptly, err)
	}
	return p
}

// keepNonblocking goes before a call that has no flag to forbid blocking. Another process
// may share an adopted descriptor, and may have made it blocking.
func (c *Conn) keepNonblocking() {
	if c.origin >= adopted {
		_ = unix.SetNonblock(c.io.Fd(), true) // the call that follows reports a bad descriptor
	}
}

// sent takes the result of trying to send the first size bytes of the wire.
func (c *Conn) sent(n, size int, errno unix.Errno) {
	if n > 0 {
		c.wire().skip(int64(n))
		c.countWrite(n)
	}
	if errno == unix.EAGAIN && c.is(hungUp) && !c.medium.isSocket() {
		errno = unix.EPIPE // the poll calls a terminal that has hung up ready for ever
	}
	if errno != 0 && errno != unix.EAGAIN && errno != unix.EINTR {
		c.fail(os.NewSyscallError("write", errno))
	} else if n < size {
		c.set(blocked)
	}
}

// countWrite tells all who measure output that the socket has taken n bytes.
func (c *Conn) countWrite(n int) {
	c.streams().count(bytesOut, n)
	c.touch()
	c.stalls = 0
	c.extra.rare.writing.spend(n)
}
