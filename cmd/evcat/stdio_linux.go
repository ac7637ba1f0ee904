package main

import "golang.org/x/sys/unix"

// readNow and writeNow return how much they could move without waiting. Pipes and sockets
// allow that whatever their flags. Where they move nothing, a blocking call finds out why.

func readNow(p []byte) int {
	n, _ := unix.Preadv2(stdin, [][]byte{p}, -1, unix.RWF_NOWAIT)
	return max(n, 0)
}

func writeNow(p []byte) int {
	n, _ := unix.Pwritev2(stdout, [][]byte{p}, -1, unix.RWF_NOWAIT)
	return max(n, 0)
}

// widen lets a pipe hold two chunks, which saves most of the switches to the process at its
// other end. It is done only for bulk, since a user's pipes share a quota.
func widen(fd int) {
	if size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); err == nil && size < 2*chunkSize {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 2*chunkSize) // a narrow one works too
	}
}
