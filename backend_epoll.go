//go:build linux

package ev

// What this backend defends against:
//
//   - epoll refuses regular files and /dev/null. They are always ready, as with poll.
//   - A registration belongs to an open file, not to its number. It silently goes when the
//     file is closed, so MOD may find nothing; it stays while a duplicate is open, and then
//     cannot be removed. Events carry a generation, and a stale one rebuilds the set.
//   - A goroutine that blocks in epoll_wait keeps its scheduler slot for up to 20 ms. So the
//     epoll descriptor is itself waited for in Go's poller.
//   - That poller's timeouts are whole milliseconds, so the timeout is a timerfd in the set.

import (
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

type epollBackend struct {
	loop   *Loop
	fd     int
	file   *os.File // owns fd
	parker syscall.RawConn
	events []unix.EpollEvent
	always []int32 // the descriptors that epoll refuses

	timerfd int
	armed   time.Duration // when timerfd goes off, on the loop's clock

	// The state of one poll, kept here so that its callback need not be allocated.
	attempt  func(uintptr) bool
	wait     time.Duration
	yielding bool
	ready    int
	errno    unix.Errno
}

const timerToken = -1 // stands for the timerfd in an event

func openEpoll(l *Loop) (backend, error) {
	timerfd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	b := &epollBackend{loop: l, timerfd: timerfd, events: make([]unix.EpollEvent, 128)}
	b.attempt = b.tryPoll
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
	_ = unix.SetNonblock(b.fd, true) // makes os.NewFile register it; if not, that shows below
	b.file = os.NewFile(uintptr(b.fd), "epoll")
	b.armed = never
	if err = b.file.SetDeadline(time.Time{}); err != nil {
		return err
	}
	if b.parker, err = b.file.SyscallConn(); err != nil {
		return err
	}
	tick := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: timerToken}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(b.fd, unix.EPOLL_CTL_ADD, b.timerfd, &tick))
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
	b.wait, b.yielding = wait, l.outOfBreath()
	var err error
	l.owner.waiting = true
	if wait == 0 && !b.yielding {
		b.tryPoll(0)
	} else {
		if b.yielding {
			runtime.Gosched() // wakes a thread for the timers of idle Ps, which parking alone does not
		}
		err = b.parker.Read(b.attempt)
	}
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

// tryPoll looks for events without blocking, and reports whether the poll is over. If not,
// the goroutine is parked until the set is ready, and tryPoll is called again.
func (b *epollBackend) tryPoll(uintptr) bool {
	if b.yielding {
		// Unlike Gosched, parking also gives a turn to goroutines that wait for the network.
		b.yielding = false
		b.loop.mail.ring()
		return false
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(b.fd),
		uintptr(unsafe.Pointer(&b.events[0])), uintptr(len(b.events)), 0, 0, 0)
	if errno == unix.EINTR {
		errno = 0
	}
	b.ready, b.errno = max(int(n), 0), errno
	if n != 0 || b.wait == 0 {
		return true
	}
	b.loop.breathed = never
	return !b.arm()
}

// arm makes sure that the timerfd goes off no later than the wait ends.
func (b *epollBackend) arm() bool {
	at := deadline(b.loop.now, b.wait)
	if b.wait == never || at >= b.armed {
		return true
	}
	wait := min(b.wait, longestWait)
	b.armed = b.loop.now + wait
	err := unix.TimerfdSettime(b.timerfd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil)
	b.errno, _ = err.(unix.Errno)
	return err == nil
}

func (b *epollBackend) rebuild() error {
	_ = b.file.Close()
	b.always = b.always[:0]
	b.loop.fdRearmAll()
	return b.openSet()
}

func (b *epollBackend) close() {
	_ = b.file.Close()
	_ = unix.Close(b.timerfd)
}
