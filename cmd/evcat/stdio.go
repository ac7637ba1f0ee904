package main

import "golang.org/x/sys/unix"

// Stdin and stdout are shared with the shell and the rest of a pipeline, so they must not
// be made non-blocking. They are therefore read and written off the loop.
const (
	stdin  = 0
	stdout = 1
)

// chunkSize is how much is read from stdin at once, and how much may wait for stdout.
const chunkSize = 256 << 10

// blocking is unix.Read or unix.Write for a descriptor that may have arrived non-blocking.
// Unlike those of os.Stdout, its writes report a broken pipe rather than die of it.
func blocking(op func(int, []byte) (int, error), fd int, p []byte, ready int16) (int, error) {
	for {
		switch n, err := op(fd, p); err {
		case unix.EINTR:
		case unix.EAGAIN:
			await(fd, ready)
		default:
			return max(n, 0), err
		}
	}
}

// await waits for a poll event. Any error is left for the read or write to find.
func await(fd int, ready int16) {
	for err := error(unix.EINTR); err == unix.EINTR; {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: ready}}, -1)
	}
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
	return err == nil
}
