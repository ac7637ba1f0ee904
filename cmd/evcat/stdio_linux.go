package main

import "golang.org/x/sys/unix"

// readNow and writeNow do not wait. Pipes and sockets allow that whatever their flags.

func readNow(p []byte) (int, error)  { return now(unix.Preadv2, stdin, p) }
func writeNow(p []byte) (int, error) { return now(unix.Pwritev2, stdout, p) }

func now(op func(int, [][]byte, int64, int) (int, error), fd int, p []byte) (int, error) {
	switch n, err := op(fd, [][]byte{p}, -1, unix.RWF_NOWAIT); {
	case n == 0, // which Linux 5.9 and 5.10 also say before the end of a file
		err == unix.EOPNOTSUPP, err == unix.ENOSYS, err == unix.EINVAL, err == unix.EPERM, err == unix.EINTR:
		return 0, errMustBlock
	default:
		return max(n, 0), err
	}
}

// widen lets a pipe hold two chunks, which saves most of the switches to the process at its
// other end. It is done only for bulk, since a user's pipes share a quota.
func widen(fd int) {
	if size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); err == nil && size < 2*chunkSize {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 2*chunkSize) // a narrow one works too
	}
}
