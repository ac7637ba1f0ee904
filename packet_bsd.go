//go:build darwin || freebsd

package ev

import "golang.org/x/sys/unix"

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
