package ev

import (
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// backends lists the choices, best first.
var backends = []backendChoice{
	{"io_uring", Edge | Hangup, openEpollWithRing},
	{"epoll", Edge | Hangup, openEpoll},
	{"poll", Hangup, pollRules{call: pollFor}.open},
}

const pollPeerClosed = unix.POLLRDHUP

// callsAreFiltered reports whether a seccomp filter is in place. One such as systemd's kills the
// process for a call that it does not allow, so there is no safe way to try io_uring.
func callsAreFiltered() bool {
	mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	return mode != 0 && err != unix.EINVAL // a kernel without seccomp gives EINVAL
}

func openEpollWithRing(l *Loop) (backend, error) {
	r, err := openRing()
	if err != nil {
		return nil, err
	}
	b, err := openEpoll(l)
	if err != nil {
		r.close()
		return nil, err
	}
	l.ring = r
	return b, nil
}

func pollFor(fds []unix.PollFd, wait time.Duration) (int, error) {
	if wait == never { // spares the kernel a timer
		return unix.Ppoll(fds, nil, nil)
	}
	timeout := unix.NsecToTimespec(int64(min(wait, longestWait)))
	return unix.Ppoll(fds, &timeout, nil)
}

// openBell returns a descriptor that becomes readable when the other is written to.
func openBell() (ear, bell int, err error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return fd, fd, os.NewSyscallError("eventfd", err)
}

// openProcess returns a descriptor that is readable once p has exited.
func openProcess(p *os.Process) (fd int, err error) {
	var dupErr error
	err = p.WithHandle(func(pidfd uintptr) { fd, dupErr = unix.FcntlInt(pidfd, unix.F_DUPFD_CLOEXEC, 0) })
	if err != nil && errors.Is(p.Signal(unix.Signal(0)), os.ErrProcessDone) {
		return -1, os.ErrProcessDone
	}
	return fd, errors.Join(err, os.NewSyscallError("fcntl", dupErr))
}

// isZombie reports whether a child has exited and has not been waited for. It does not reap it.
func isZombie(pid int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo != 0
}

// recv and send bypass the scheduler, since MSG_DONTWAIT keeps them from blocking. They never see EINTR.
func recv(fd int32, p []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)),
		unix.MSG_DONTWAIT, 0, 0)
	return max(int(n), 0), errno
}

func send(fd int32, p []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)),
		unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	return max(int(n), 0), errno
}
