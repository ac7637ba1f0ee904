package ev

// What this backend defends against:
//
//   - poll has no descriptor that Go's own poller could wait for, so the goroutine blocks
//     and keeps its scheduler slot for up to 20 ms. It lets the others run first.
//   - A closed descriptor is reported on every call, as POLLNVAL. Its watchers are killed.

import (
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

type pollBackend struct {
	loop  *Loop
	fds   []unix.PollFd
	index []int32 // by descriptor: its place in fds, while it is watched
}

func openPoll(l *Loop) (backend, error) { return &pollBackend{loop: l}, nil }

func (b *pollBackend) modify(fd int32, old, want Events) error {
	if old == 0 {
		b.index = append(b.index, make([]int32, len(b.loop.anfds)-len(b.index))...)
		b.index[fd] = int32(len(b.fds))
		b.fds = append(b.fds, unix.PollFd{Fd: fd})
	}
	i := b.index[fd]
	b.fds[i].Events = int16(pollMask(want))
	if want == 0 { // the last one takes its place
		last := len(b.fds) - 1
		b.fds[i] = b.fds[last]
		b.index[b.fds[i].Fd] = i
		b.fds = b.fds[:last]
	}
	return nil
}

func (b *pollBackend) poll(wait time.Duration) error {
	l := b.loop
	l.owner.waiting = true
	if wait > 0 || l.outOfBreath() {
		runtime.Gosched()
	}
	if wait > 0 && wait != never { // the others' turn has used up some of it
		wait = max(wait-(l.clock()-l.now), 0)
	}
	ready, err := pollFor(b.fds, wait)
	l.owner.waiting = false
	if err != nil && err != unix.EINTR {
		return os.NewSyscallError("poll", err)
	}
	for i := 0; i < len(b.fds) && ready > 0; i++ {
		switch p := b.fds[i]; {
		case p.Revents == 0:
			continue
		case p.Revents&unix.POLLNVAL != 0:
			l.fdKill(p.Fd)
		default:
			l.fdEvent(p.Fd, pollEvents(uint32(p.Revents)))
		}
		ready--
	}
	return nil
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
