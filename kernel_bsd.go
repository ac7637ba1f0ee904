//go:build darwin || freebsd

package ev

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var backends = []backendChoice{{"poll", 0, openPoll}}

func openPoll(l *Loop) (backend, error) {
	rules := pollRules{call: pollFor, needsProbes: true}
	if runtime.GOOS == "darwin" {
		rules.capacity = 10240 // OPEN_MAX
	}
	return rules.open(l)
}

const pollPeerClosed = 0

func callsAreFiltered() bool { return false }

func pollFor(fds []unix.PollFd, wait time.Duration) (int, error) {
	wait = min(wait, longestWait)
	return unix.Poll(fds, int((wait+time.Millisecond-1)/time.Millisecond)) // up, or the loop spins
}

// openBell returns a descriptor that becomes readable when the other is written to.
func openBell() (ear, bell int, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		return -1, -1, os.NewSyscallError("pipe", err)
	}
	for _, fd := range pipe {
		unix.CloseOnExec(fd)
		_ = unix.SetNonblock(fd, true) // cannot fail on a new pipe
	}
	return pipe[0], pipe[1], nil
}

// openProcess returns a descriptor that is readable once p has exited.
func openProcess(p *os.Process) (int, error) {
	if err := p.Signal(unix.Signal(0)); errors.Is(err, os.ErrProcessDone) {
		return -1, err
	}
	fd, err := unix.Kqueue() // children do not inherit one
	if err != nil {
		return -1, os.NewSyscallError("kqueue", err)
	}
	exit := []unix.Kevent_t{{Fflags: unix.NOTE_EXIT}}
	unix.SetKevent(&exit[0], p.Pid, unix.EVFILT_PROC, unix.EV_ADD)
	if _, err = unix.Kevent(fd, exit, nil, nil); err == nil {
		return fd, nil
	}
	_ = unix.Close(fd)
	if err == unix.ESRCH {
		return -1, os.ErrProcessDone
	}
	return -1, os.NewSyscallError("kevent", err)
}

// isZombie is never needed here, because openProcess works without a handle.
func isZombie(int) bool { return false }

func changeTime(info fs.FileInfo) syscall.Timespec { return info.Sys().(*syscall.Stat_t).Ctimespec }

// There is no monitor of files here, so stat watchers only look once a second.
type fileMonitor struct{}

func (fileMonitor) watch(string, *Watcher) {}
func (fileMonitor) forget(*Watcher)        {}

// These kernels have no io_uring, so a loop never has a ring.
type ring struct{}

func (*ring) perform(Events, []transfer) int { return 0 }
func (*ring) close()                         {}

func recv(fd int32, p []byte) (int, unix.Errno) {
	n, _, err := unix.Recvfrom(int(fd), p, unix.MSG_DONTWAIT)
	return result(n, err)
}

func send(fd int32, p []byte) (int, unix.Errno) {
	return result(unix.SendmsgN(int(fd), p, nil, nil, unix.MSG_DONTWAIT))
}
