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

// transferDatagrams receives into or sends the first of batch.
func transferDatagrams(fd int, direction Events, batch []datagram) (n int, errno unix.Errno) {
	d := &batch[0]
	if direction == Read {
		size, from, err := unix.Recvfrom(fd, d.payload, 0)
		if err != nil {
			return result(0, err)
		}
		*d = datagram{d.payload[:size], addrPort(from)}
		return 1, 0
	}
	addr, port := d.peer.Addr().Unmap(), int(d.peer.Port())
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: addr.As16(), Port: port, ZoneId: zoneIndex(addr)}
	if own, _ := unix.Getsockname(fd); addr.Is4() {
		if _, is4 := own.(*unix.SockaddrInet4); is4 {
			to = &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
		}
	}
	if err := unix.Sendto(fd, d.payload, 0, to); err != nil {
		return result(0, err)
	}
	return 1, 0
}
