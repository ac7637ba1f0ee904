package ev

import "golang.org/x/sys/unix"

const keepAliveIdle = unix.TCP_KEEPALIVE

// unacknowledged returns how much of a TCP socket's output the peer has not confirmed.
func unacknowledged(fd int) int64 {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
	return int64(max(n, 0))
}
