//go:build darwin || freebsd

package ev

import "golang.org/x/sys/unix"

// tunePacketSocket makes room for the largest datagram. These kernels refuse one that is larger
// than the socket's buffer, and the buffer for sending has 9,216 bytes by default.
func tunePacketSocket(fd int, _ bool) (canSegment bool) {
	const room = 2 * largestDatagram
	for _, buffer := range [...]int{unix.SO_SNDBUF, unix.SO_RCVBUF} {
		if size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, buffer); size < room {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, buffer, room) // if not, the send reports it
		}
	}
	return false
}

// receiveDatagrams fills the first n of batch, whose payloads give the room.
func receiveDatagrams(fd int, batch []datagram) (n int, errno unix.Errno) {
	for i := range batch {
		size, from, err := unix.Recvfrom(fd, batch[i].payload, unix.MSG_DONTWAIT)
		if err != nil {
			return result(i, err)
		}
		batch[i] = datagram{payload: batch[i].payload[:size], peer: addrPort(from)}
	}
	return len(batch), 0
}

// sendDatagrams sends the first of unsent.
func sendDatagrams(fd int, unsent []datagram, _ bool) (n int, errno unix.Errno) {
	d := &unsent[0]
	var to unix.Sockaddr
	if addr, port := d.peer.Addr(), int(d.peer.Port()); addr.IsValid() {
		to = &unix.SockaddrInet6{Addr: addr.As16(), Port: port, ZoneId: zoneIndex(addr)}
		own, _ := unix.Getsockname(fd)
		if _, isIPv4Socket := own.(*unix.SockaddrInet4); isIPv4Socket && addr.Is4() {
			to = &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
		}
	}
	if err := unix.Sendto(fd, d.payload, unix.MSG_DONTWAIT, to); err != nil {
		return result(0, err)
	}
	return 1, 0
}
