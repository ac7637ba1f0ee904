package ev

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// This file adds a backend, for tests alone, that follows the rules of macOS's poll on Linux.
// Some tests always use it. With EV_BACKEND=macos, all of them do.

func macOSBackend(capacity int) backendChoice {
	call := func(fds []unix.PollFd, wait time.Duration) (int, error) {
		if len(fds) > capacity {
			return -1, unix.EINVAL
		}
		return pollAsMacOS(fds, wait)
	}
	return backendChoice{"macos", 0, pollRules{call: call, capacity: capacity, needsProbes: true}.open}
}

func init() {
	if os.Getenv("EV_BACKEND") == "macos" {
		backends = append(backends, macOSBackend(10240))
	}
}

// NewMacOSLoop returns a loop on that backend, whose poll takes so many descriptors. Other loops
// that the test makes are the same.
func NewMacOSLoop(t *testing.T, capacity int) *Loop {
	usual := backends
	backends = []backendChoice{macOSBackend(capacity)}
	t.Cleanup(func() { backends = usual })
	t.Setenv("EV_BACKEND", "macos")
	return newLoop(t)
}

// isDevice reports whether fd is a device that has not hung up. Linux's select is not macOS's
// for one that has.
func isDevice(fd int32) bool {
	var info unix.Stat_t
	if unix.Fstat(int(fd), &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFCHR {
		return false
	}
	hungUp, _ := pollFor([]unix.PollFd{{Fd: fd}}, 0)
	return hungUp == 0
}

func pollAsMacOS(fds []unix.PollFd, wait time.Duration) (ready int, err error) {
	asked := append(make([]unix.PollFd, 0, 64), fds...)
	for i, p := range fds {
		fds[i].Revents, asked[i].Fd = 0, -1
		switch events := p.Events & (unix.POLLIN | unix.POLLOUT); {
		case events == 0: // nothing is reported, not even a reset
		case isDevice(p.Fd):
			fds[i].Revents, wait = unix.POLLNVAL, 0
		case events&unix.POLLIN != 0:
			asked[i] = unix.PollFd{Fd: p.Fd, Events: events | unix.POLLRDHUP}
		default:
			asked[i] = unix.PollFd{Fd: p.Fd, Events: events}
		}
	}
	if _, err := pollFor(asked, wait); err != nil {
		return -1, err
	}
	for i, p := range asked {
		if p.Revents&(unix.POLLRDHUP|unix.POLLHUP|unix.POLLERR) != 0 { // every end looks the same, and hides POLLOUT
			p.Revents = unix.POLLHUP | p.Events&unix.POLLIN
		}
		if fds[i].Revents |= p.Revents; fds[i].Revents != 0 {
			ready++
		}
	}
	return ready, nil
}
