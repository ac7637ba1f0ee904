//go:build linux

package ev

// What this backend defends against:
//
//   - epoll refuses regular files and /dev/null. They are always ready, as with poll.
//   - A registration belongs to an open file, not to its number. It silently goes when the
//     file is closed, so MOD may find nothing; it stays while a duplicate is open, and then
//     cannot be removed. Events carry a generation, and a stale one rebuilds the set.
//   - Waiting in epoll_wait can hold up other goroutines. The sleeper deals with that.
//   - One open file may be watched 100 times through three levels of epoll sets, and 500 times
//     through two. A loop that meets the first limit does without the sleeper's relay.
//   - The timeouts of epoll_wait and of Go's poller are whole milliseconds, so the timeout is a
//     timerfd in the set.

import (
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

type epollBackend struct {
	sleeper
	loop   *Loop
	fd     int
	events []unix.EpollEvent
	always []int32 // the descriptors that epoll refuses

	timerfd int
	armed   time.Duration // when timerfd goes off, on the loop's clock

	// The state of one poll is kept here, so that its callbacks need not be allocated.
	attempt, ringOnce func(uintptr) bool
	hasRung           bool
	wait              time.Duration
	ready             int
	errno             unix.Errno
}

const timerToken = -1 // stands for the timerfd in an event

func openEpoll(l *Loop) (backend, error) {
	timerfd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	b := &epollBackend{loop: l, timerfd: timerfd, events: make([]unix.EpollEvent, 128)}
	b.attempt, b.ringOnce = b.tryPoll, b.ringAndPark
	if err := b.openSet(); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *epollBackend) openSet() (err error) {
	if b.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	b.armed = never
	if err = b.openRelay(); err != nil {
		return err
	}
	tick := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: timerToken}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(b.fd, unix.EPOLL_CTL_ADD, b.timerfd, &tick))
}

func (b *epollBackend) closeSet() {
	_, _ = b.relay.Close(), unix.Close(b.fd) // either may have failed to open
}

func (b *epollBackend) modify(fd int32, old, want Events) error {
	if i := slices.Index(b.always, fd); i >= 0 {
		b.always = slices.Delete(b.always, i, i+1)
	}
	if want == 0 {
		_ = unix.EpollCtl(b.fd, unix.EPOLL_CTL_DEL, int(fd), nil) // if it stays, poll notices
		return nil
	}
	event := unix.EpollEvent{Events: pollMask(want), Fd: fd, Pad: int32(b.loop.anfds[fd].generation)}
	if want&Edge != 0 {
		event.Events |= unix.EPOLLET
	}
	op, repair := unix.EPOLL_CTL_MOD, unix.EPOLL_CTL_ADD
	if old == 0 {
		op, repair = repair, op
	}
	err := unix.EpollCtl(b.fd, op, int(fd), &event)
	if err == unix.ENOENT || err == unix.EEXIST {
		err = unix.EpollCtl(b.fd, repair, int(fd), &event)
	}
	if err == unix.EINVAL && !b.direct {
		b.direct = true
		return b.rebuild()
	}
	if err != unix.EPERM {
		return err
	}
	if want&(Read|Write) != 0 {
		b.always = append(b.always, fd)
	}
	return nil
}

func (b *epollBackend) poll(wait time.Duration) error {
	l := b.loop
	if len(b.always) > 0 {
		wait = 0
	}
	b.wait = wait
	l.owner.waiting = true
	err := b.await()
	l.owner.waiting = false
	if err != nil {
		return err
	}
	if b.errno != 0 {
		return os.NewSyscallError("epoll_wait", b.errno)
	}
	stale := false
	for _, event := range b.events[:b.ready] {
		if event.Fd == timerToken {
			b.armed = never
		} else if a := &l.anfds[event.Fd]; a.generation == uint32(event.Pad) {
			l.fdEvent(event.Fd, pollEvents(event.Events))
		} else {
			stale = true
		}
	}
	for _, fd := range b.always {
		l.fdEvent(fd, Read|Write)
	}
	if b.ready == len(b.events) && b.ready < 1024 { // beyond that, epoll takes them in turns
		b.events = make([]unix.EpollEvent, 2*b.ready)
	}
	if stale {
		return b.rebuild()
	}
	return nil
}

// collect takes the set's events. With block it waits for some, and the caller must have armed
// the timerfd to go off shortly, because the call is raw: the runtime takes it for computing. An
// ordinary call wakes the runtime's monitor thread, which costs more than blocking saves.
func (b *epollBackend) collect(block bool) {
	var timeout uintptr
	if block {
		timeout = ^uintptr(0) // none, since a timeout makes the kernel set a timer for each call
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(b.fd),
		uintptr(unsafe.Pointer(&b.events[0])), uintptr(len(b.events)), timeout, 0, 0)
	if errno == unix.EINTR {
		errno = 0
	}
	b.ready, b.errno = max(int(n), 0), errno
}

// arm makes sure that the timerfd goes off no later than the wait ends, and reports success.
func (b *epollBackend) arm(wait time.Duration) bool {
	if wait == never || deadline(b.loop.now, wait) >= b.armed {
		return true
	}
	wait = min(wait, longestWait)
	b.armed = b.loop.now + wait
	err := unix.TimerfdSettime(b.timerfd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil)
	b.errno, _ = err.(unix.Errno)
	return err == nil
}

func (b *epollBackend) rebuild() error {
	b.closeSet()
	b.always = b.always[:0]
	b.loop.fdRearmAll()
	return b.openSet()
}

func (b *epollBackend) close() {
	b.closeSet()
	_ = unix.Close(b.timerfd)
}
