//go:build darwin || freebsd

package ev

import (
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

const finSize = 0 // what a FIN adds to unacknowledged

func accept(listener int) (fd int, peer netip.AddrPort, errno unix.Errno) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, sa, err := unix.Accept(listener) // it inherits being non-blocking
	_, errno = result(fd, err)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	return fd, addrPort(sa), errno
}

// readableBytes asks by ioctl, since MSG_PEEK would use up the socket's error.
func readableBytes(fd int) int {
	const fionread = 0x4004667f // from sys/filio.h; package unix lacks it
	n, _ := unix.IoctlGetInt(fd, fionread)
	return n
}

// sendPair sends head, which may be empty, and body in one call.
func sendPair(fd int32, head, body []byte) (int, unix.Errno) {
	return result(unix.SendmsgBuffers(int(fd), [][]byte{head, body}, nil, nil, 0))
}
