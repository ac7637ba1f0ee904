package ev

import (
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// A relayPipe carries bulk data from one socket to another inside the kernel. It is empty
// between calls, so one serves all the relays of a loop, and it is closed when none needs it.
type relayPipe struct {
	out, in int // its ends
	unused  *Timer
}

const (
	// A relay splices once its reads reach a size with this logarithm.
	smallestSplice = 15
	pipeLifetime   = 200 * time.Millisecond
)

// openPipe returns nil if there is no descriptor to spare.
func (s *streams) openPipe() *relayPipe {
	if s.pipe == nil {
		var ends [2]int
		if unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
			return nil
		}
		_, _ = unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, largestBurst) // a smaller pipe works too
		s.pipe = &relayPipe{out: ends[0], in: ends[1], unused: s.loop.newInternalTimer(func() {
			s.pipe.close()
			s.pipe = nil
		})}
	}
	s.pipe.unused.Reset(pipeLifetime)
	return s.pipe
}

// close may be called on nil.
func (p *relayPipe) close() {
	if p != nil && p.in >= 0 {
		_, _ = unix.Close(p.out), unix.Close(p.in)
		p.in = -1
	}
}

// isBare reports whether bytes may go to and from the socket without being looked at.
func (c *Conn) isBare() bool {
	r := c.extra.rare
	return c.life == established && c.medium.isSocket() && r.tls == nil && r.reading == nil && r.writing == nil
}

// splice relays the input that is waiting, in place of a read, if that is possible and worth it.
func (c *Conn) splice() bool {
	to := c.extra.partner
	if to == nil || c.share < smallestSplice {
		return false
	}
	c.obeyBudget()
	inOrder := c.in == nil && c.holds == 0 && c.wantsInput() && to.output == outputOpen && to.flushed()
	if !inOrder || !c.isBare() || !to.isBare() {
		return false
	}
	pipe := c.streams().openPipe()
	if pipe == nil {
		return false
	}
	c.keepNonblocking()
	to.keepNonblocking()
	size, errno := splice(c.io.Fd(), pipe.in, largestBurst)
	if size == 0 {
		if errno != 0 && errno != unix.EAGAIN && !refusesSplice(errno) { // the call has used up the socket's error
			c.receivedNothing(errno)
		}
		return false // a read tells EOF from urgent data
	}
	c.countRead(size, largestBurst)
	sent, errno := splice(pipe.out, to.io.Fd(), size)
	to.countWrite(sent)
	pipe.drainInto(to, size-sent)
	if !refusesSplice(errno) {
		to.sent(0, size-sent, errno)
	}
	return true
}

// refusesSplice reports whether an error concerns only splice, so that read and write still work.
func refusesSplice(errno unix.Errno) bool { return errno == unix.EINVAL || errno == unix.ENOSYS }

// drainInto queues what the socket has refused, to leave the pipe empty.
func (p *relayPipe) drainInto(to *Conn, left int) {
	for left > 0 {
		buf := to.streams().stagingBuffer()
		n, _ := unix.Read(p.out, buf)
		if n <= 0 {
			to.Abort(io.ErrUnexpectedEOF)
			return
		}
		to.out.write(buf[:n], left)
		to.enqueued()
		left -= n
	}
}

func splice(from, to, size int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(size), unix.SPLICE_F_NONBLOCK)
	return max(int(n), 0), errno
}
