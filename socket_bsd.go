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

// isReadable reports whether a read or an accept would return at once.
func isReadable(fd int32) bool {
	n, _ := pollFor([]unix.PollFd{{Fd: fd, Events: unix.POLLIN}}, 0)
	return n > 0
}

// readableBytes asks by ioctl, since MSG_PEEK would use up the socket's error.
func readableBytes(fd int) int {
	const fionread = 0x4004667f // from sys/filio.h; package unix lacks it
	n, _ := unix.IoctlGetInt(fd, fionread)
	return n
}

func openTCP(ipv4 bool) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Socket(family(ipv4), unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
		_ = unix.SetNonblock(fd, true) // cannot fail on a new socket
	}
	return fd, err
}

func connect(fd int, to netip.AddrPort) unix.Errno {
	var err error
	if to.Addr().Is4() {
		err = unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
	} else {
		err = unix.Connect(fd, &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())})
	}
	errno, _ := err.(unix.Errno)
	return errno
}

func ownAddress(fd int) netip.AddrPort {
	sa, _ := unix.Getsockname(fd) // a failure gives no address
	return addrPort(sa)
}

// sendParts sends several pieces in one call.
func sendParts(fd int32, parts [][]byte) (int, unix.Errno) {
	return result(unix.SendmsgBuffers(int(fd), parts, nil, nil, unix.MSG_DONTWAIT))
}

// These kernels cannot splice, so a relay always copies.
type relayPipe struct{}

func (*relayPipe) close()  {}
func (*Conn) splice() bool { return false }
