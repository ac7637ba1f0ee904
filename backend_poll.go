package ev

// What this backend defends against:
//
//   - poll has no descriptor that Go's own poller could wait for, so the goroutine blocks
//     and keeps its scheduler slot for up to 20 ms. It lets the others run first.
//   - A closed descriptor is reported on every call, as POLLNVAL. Its watchers are killed.
//   - macOS gives POLLNVAL for /dev/null and terminals too. Those are asked about with select,
//     and muted for a moment when they are not ready.
//   - macOS reports nothing unasked, not even a reset. So a descriptor that is watched neither
//     for reading nor for writing is muted, and probed now and then.
//   - macOS gives POLLHUP when one direction has ended. A second call asks about the other.
//   - One call takes only so many descriptors. More than that are polled in parts.

import (
	"cmp"
	"math"
	"os"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pollRules are how one kernel's poll differs from another's.
type pollRules struct {
	call        func(fds []unix.PollFd, wait time.Duration) (int, error)
	capacity    int  // the most descriptors that a call takes, or 0 if only the process's limit counts
	needsProbes bool // a hang-up does not end the wait unless reading or writing was asked for
}

type pollBackend struct {
	pollRules
	loop    *Loop
	fds     []unix.PollFd // one that asks for no events is muted
	index   []int32       // by descriptor: its place in fds, while it is watched
	part    int           // how many of fds go into one call
	probeAt time.Duration // when the muted descriptors are next asked about
}

const (
	// Input on a descriptor that the blocking call leaves out is seen within this time.
	inputProbe = 10 * time.Millisecond
	// A reset that the kernel does not report by itself is seen within this time.
	resetProbe = 100 * time.Millisecond
)

func (r pollRules) open(l *Loop) (backend, error) {
	l.capacity = r.capacity
	return &pollBackend{pollRules: r, loop: l, part: cmp.Or(r.capacity, math.MaxInt32), probeAt: never}, nil
}

func (b *pollBackend) modify(fd int32, old, want Events) error {
	if old == 0 {
		b.index = append(b.index, make([]int32, len(b.loop.anfds)-len(b.index))...)
		b.index[fd] = int32(len(b.fds))
		b.fds = append(b.fds, unix.PollFd{Fd: fd})
	}
	i := b.index[fd]
	b.fds[i].Events = b.mask(want)
	if want == 0 { // the last one takes its place
		last := len(b.fds) - 1
		b.fds[i] = b.fds[last]
		b.index[b.fds[i].Fd] = i
		b.fds = b.fds[:last]
	} else if b.needsProbes && b.fds[i].Events == 0 {
		b.mute(&b.fds[i], resetProbe)
	}
	return nil
}

// mask returns what to ask the kernel for.
func (b *pollBackend) mask(want Events) int16 {
	return int16(pollMask(want & (Read | Write | b.loop.stats.Supports)))
}

// mute leaves a descriptor out of the poll until the next probe, which is no later than delay.
func (b *pollBackend) mute(p *unix.PollFd, delay time.Duration) {
	p.Events = 0
	b.probeAt = min(b.probeAt, b.loop.now+delay)
}

func (b *pollBackend) poll(wait time.Duration) error {
	l := b.loop
	l.owner.waiting = true
	if wait > 0 || l.outOfBreath() {
		runtime.Gosched()
	}
	if b.probeAt != never {
		wait = min(wait, max(b.probeAt-l.now, 0))
	}
	if wait > 0 && wait != never { // the others' turn has used up some of it
		wait = max(wait-(l.clock()-l.now), 0)
	}
	var ready int
	var err error
	if l.now >= b.probeAt {
		ready, err = b.probe()
	} else {
		ready, err = b.callInParts(wait)
	}
	l.owner.waiting = false
	if tried := min(b.part, len(b.fds)); err == unix.EINVAL && tried > 1 { // the process's limit has been lowered
		b.part = tried / 2
	} else if err != nil && err != unix.EINTR {
		return os.NewSyscallError("poll", err)
	}
	for i := 0; i < len(b.fds) && ready > 0; i++ {
		if b.fds[i].Revents != 0 {
			ready--
			b.report(&b.fds[i])
		}
	}
	return nil
}

// callInParts polls all the descriptors. It can block only on the first part of them.
func (b *pollBackend) callInParts(wait time.Duration) (ready int, err error) {
	for start := (len(b.fds) - 1) / b.part * b.part; start >= 0; start -= b.part {
		timeout := wait
		if start > 0 || ready > 0 {
			timeout, wait = 0, min(wait, inputProbe)
		}
		part := b.fds[start:]
		n, err := b.call(part[:min(len(part), b.part)], timeout)
		if err != nil {
			return 0, err
		}
		ready += n
	}
	return ready, nil
}

// probe polls without blocking, with the muted descriptors included.
func (b *pollBackend) probe() (ready int, err error) {
	wanted := func(p unix.PollFd) int16 { return b.mask(b.loop.anfds[p.Fd].kernel) }
	for i, p := range b.fds {
		b.fds[i].Events = cmp.Or(wanted(p), unix.POLLIN)
	}
	ready, err = b.callInParts(0)
	b.probeAt = never
	for i, p := range b.fds {
		if wanted(p) == 0 {
			b.mute(&b.fds[i], resetProbe)
		}
	}
	return ready, err
}

// report passes on what the kernel has said about one descriptor.
func (b *pollBackend) report(p *unix.PollFd) {
	l, got := b.loop, pollEvents(uint32(p.Revents))
	switch {
	case p.Revents&unix.POLLNVAL != 0 && !isOpen(int(p.Fd)):
		l.fdKill(p.Fd)
		return
	case p.Revents&unix.POLLNVAL != 0:
		got = selectNow(int(p.Fd))
		if p.Events != 0 && got&l.anfds[p.Fd].kernel == 0 {
			b.mute(p, inputProbe)
		}
	case p.Revents&(unix.POLLHUP|unix.POLLERR) == unix.POLLHUP && b.mayWrite(p.Fd):
		got = Read | Write // POLLHUP hides whether there is room
	}
	l.fdEvent(p.Fd, got)
}

// mayWrite reports whether the direction from this end to the peer is still open.
func (b *pollBackend) mayWrite(fd int32) bool {
	output := []unix.PollFd{{Fd: fd, Events: unix.POLLOUT}}
	_, err := b.call(output, 0)
	return err == nil && output[0].Revents&^unix.POLLOUT == 0
}

// selectNow returns whether fd is readable and writable. Where select cannot tell, it says both.
func selectNow(fd int) (got Events) {
	var read, write unix.FdSet
	if fd >= 8*int(unsafe.Sizeof(read)) {
		return Read | Write
	}
	read.Set(fd)
	write.Set(fd)
	_, _ = unix.Select(fd+1, &read, &write, nil, &unix.Timeval{}) // a failure leaves both set
	if read.IsSet(fd) {
		got |= Read
	}
	if write.IsSet(fd) {
		got |= Write
	}
	return got
}

func (b *pollBackend) close() {}

// pollMask and pollEvents serve epoll too, whose bits are poll's.
func pollMask(ev Events) (mask uint32) {
	if ev&Read != 0 {
		mask |= unix.POLLIN
	}
	if ev&Write != 0 {
		mask |= unix.POLLOUT
	}
	if ev&Hangup != 0 {
		mask |= pollPeerClosed
	}
	return mask
}

func pollEvents(mask uint32) (ev Events) {
	if mask&(unix.POLLERR|unix.POLLHUP) != 0 {
		return conditions // reading or writing tells which, and data may still be queued
	}
	if mask&unix.POLLIN != 0 {
		ev |= Read
	}
	if mask&unix.POLLOUT != 0 {
		ev |= Write
	}
	if mask&pollPeerClosed != 0 {
		ev |= Hangup
	}
	return ev
}
