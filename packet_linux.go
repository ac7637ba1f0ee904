package ev

import (
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tunePacketSocket has a socket on a wildcard address tell where each datagram was sent to.
// It reports whether the kernel knows segmented sends: an old one would send one huge datagram.
func tunePacketSocket(fd int, wildcard bool) (canSegment bool) {
	if wildcard { // an IPv4 socket refuses the second option
		_ = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_PKTINFO, 1)
		_ = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_GRO, 0) // it would join datagrams
	return unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, 0) == nil
}

// An mmsghdr is the kernel's header for one message of recvmmsg or sendmmsg.
type mmsghdr struct {
	unix.Msghdr
	size uint32
}

// An envelope is what an mmsghdr points to.
type envelope struct {
	payload unix.Iovec
	control [256]byte // has room for options of the user's, such as timestamps
	peer    rawAddr
}

// header returns the header of a message that uses so many bytes of the address and of control.
func (e *envelope) header(payload []byte, addrSize, controlSize int) (h mmsghdr) {
	e.payload.Base = unsafe.SliceData(payload)
	e.payload.SetLen(len(payload))
	h.Msghdr = unix.Msghdr{Name: &e.peer[0], Namelen: uint32(addrSize), Iov: &e.payload, Iovlen: 1, Control: &e.control[0]}
	h.SetControllen(controlSize)
	return h
}

// transferMessages makes a call that cannot block, whatever the socket's flags are.
func transferMessages(call uintptr, fd int, headers []mmsghdr, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)),
		flags|unix.MSG_DONTWAIT, 0, 0)
	return max(int(n), 0), errno
}

// receiveDatagrams fills the first n of batch, whose payloads give the room.
func receiveDatagrams(fd int, batch []datagram) (n int, errno unix.Errno) {
	var envelopes [datagramBatch]envelope
	var headers [datagramBatch]mmsghdr
	for i := range batch {
		e := &envelopes[i]
		headers[i] = e.header(batch[i].payload, len(e.peer), len(e.control))
	}
	n, errno = transferMessages(unix.SYS_RECVMMSG, fd, headers[:len(batch)], 0)
	if n == 0 { // with an option such as IP_RECVERR, the poll reports the socket until its error queue is empty
		_, _ = transferMessages(unix.SYS_RECVMMSG, fd, headers[:len(batch)], unix.MSG_ERRQUEUE)
	}
	for i := range n {
		e, h := &envelopes[i], &headers[i]
		batch[i] = datagram{batch[i].payload[:h.size], e.peer.get(), replySource(e.control[:h.Controllen])}
	}
	return n, errno
}

// replySource returns the address to reply from, if a datagram's control messages tell one.
func replySource(control []byte) (local netip.Addr) {
	for len(control) >= unix.SizeofCmsghdr {
		h := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
		switch data := control[unix.CmsgLen(0):h.Len]; {
		case h.Level == unix.SOL_IP && h.Type == unix.IP_PKTINFO && len(data) == unix.SizeofInet4Pktinfo:
			// Spec_dst is the interface's own address, even for a broadcast.
			return netip.AddrFrom4((*unix.Inet4Pktinfo)(unsafe.Pointer(&data[0])).Spec_dst)
		case h.Level == unix.SOL_IPV6 && h.Type == unix.IPV6_PKTINFO && len(data) == unix.SizeofInet6Pktinfo:
			info := (*unix.Inet6Pktinfo)(unsafe.Pointer(&data[0]))
			if addr := netip.AddrFrom16(info.Addr); addr.IsLinkLocalUnicast() {
				local = addrPort6(info.Addr, info.Ifindex, 0).Addr() // such an address needs its interface
			} else if !addr.IsMulticast() && !addr.Is4In6() {
				local = addr
			}
		}
		control = control[min(unix.CmsgSpace(int(h.Len)-unix.CmsgLen(0)), len(control)):]
	}
	return local
}

// sendDatagrams sends the first n of unsent in one call. It reports an error only for the first.
func sendDatagrams(fd int, unsent []datagram, maySegment bool) (n int, errno unix.Errno) {
	var envelopes [datagramBatch]envelope
	var headers [datagramBatch]mmsghdr
	var ends [datagramBatch + 1]int // ends[i] is the number of datagrams in the first i messages
	used := 0
	for ; used < datagramBatch && ends[used] < len(unsent); used++ {
		rest := unsent[ends[used]:]
		payload, count := rest[0].payload, 1
		if maySegment {
			payload, count = joinSegments(rest)
		}
		e := &envelopes[used]
		addrSize, controlSize := e.address(&rest[0], count > 1)
		headers[used] = e.header(payload, addrSize, controlSize)
		if addrSize == 0 {
			headers[used].Name = nil
		}
		ends[used+1] = ends[used] + count
	}
	n, errno = transferMessages(unix.SYS_SENDMMSG, fd, headers[:used], 0)
	return ends[n], errno
}

// joinSegments returns the payloads of the first datagrams as one, as far as the kernel can cut
// them apart again. They must take the same path, and only the last may be shorter.
func joinSegments(unsent []datagram) (joined []byte, count int) {
	const maxSegments, maxJoined = 64, largestDatagram - 20 // the limits of Linux 4.18 and of IPv4
	first := &unsent[0]
	joined = first.payload
	for count = 1; count < min(len(unsent), maxSegments); count++ {
		next := &unsent[count]
		size := len(joined) + len(next.payload)
		samePath := next.peer == first.peer && next.local == first.local
		fits := len(next.payload) > 0 && len(next.payload) <= len(first.payload) && size <= min(cap(joined), maxJoined)
		if !samePath || !fits || len(joined) != count*len(first.payload) || &joined[:size][len(joined)] != &next.payload[0] {
			break
		}
		joined = joined[:size]
	}
	return joined, count
}

// address writes d's two addresses and, if asked, its size as that of a segment. It returns how
// many bytes it has used.
func (e *envelope) address(d *datagram, segmented bool) (addrSize, controlSize int) {
	add := func(level, kind int32, size int) unsafe.Pointer {
		h := (*unix.Cmsghdr)(unsafe.Pointer(&e.control[controlSize]))
		h.Level, h.Type = level, kind
		h.SetLen(unix.CmsgLen(size))
		data := &e.control[controlSize+unix.CmsgLen(0)]
		controlSize += unix.CmsgSpace(size)
		return unsafe.Pointer(data)
	}
	if d.peer.IsValid() {
		e.peer.set(d.peer)
		addrSize = len(e.peer)
	}
	if d.local.Is4() {
		(*unix.Inet4Pktinfo)(add(unix.SOL_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo)).Spec_dst = d.local.As4()
	} else if d.local.Is6() {
		info := (*unix.Inet6Pktinfo)(add(unix.SOL_IPV6, unix.IPV6_PKTINFO, unix.SizeofInet6Pktinfo))
		info.Addr, info.Ifindex = d.local.As16(), zoneIndex(d.local)
	}
	if segmented {
		*(*uint16)(add(unix.SOL_UDP, unix.UDP_SEGMENT, 2)) = uint16(len(d.payload))
	}
	return addrSize, controlSize
}
