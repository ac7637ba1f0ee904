package main

import (
	"errors"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// Stdin and stdout are shared with the shell and the rest of a pipeline, so they must not
// be made non-blocking. The loop moves what it can without waiting, and goroutines the rest.
const (
	stdin  = 0
	stdout = 1
)

// chunkSize is how much is read from stdin at once, and how much may wait for stdout.
const chunkSize = 256 << 10

// errMustBlock says that only a blocking call can do it.
var errMustBlock = errors.New("not possible without blocking")

// A meter widens a pipe once 4 MiB have gone through it.
type meter int64

func (m *meter) count(fd, n int) {
	const bulk = 4 << 20
	if *m < bulk && *m+meter(n) >= bulk {
		widen(fd)
	}
	*m += meter(n)
}

// makeRoomToBlock comes before a goroutine uses stdin or stdout. Blocked there, it keeps its
// scheduler slot for a while.
var makeRoomToBlock = sync.OnceFunc(func() { runtime.GOMAXPROCS(3) })

// blocking is unix.Read or unix.Write for a descriptor that may have arrived non-blocking.
// Unlike those of os.Stdout, its writes report a broken pipe rather than die of it.
func blocking(op func(int, []byte) (int, error), fd int, p []byte, ready int16) (int, error) {
	for {
		switch n, err := op(fd, p); err {
		case unix.EINTR:
		case unix.EAGAIN:
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: ready}}, -1) // op finds any error
		default:
			return max(n, 0), err
		}
	}
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
	return err == nil
}
