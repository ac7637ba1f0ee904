package ev

import "golang.org/x/sys/unix"

const keepAliveIdle = unix.TCP_KEEPIDLE

// unacknowledged returns how much of a TCP socket's output the peer has not confirmed.
func unacknowledged(fd int) int64 {
	const fionwrite = 0x40046677 // from sys/filio.h; package unix lacks it
	n, _ := unix.IoctlGetInt(fd, fionwrite)
	return int64(n)
}
