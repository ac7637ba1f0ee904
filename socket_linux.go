package ev

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls are raw because package unix allocates for addresses and vectors.

const (
	keepAliveIdle = unix.TCP_KEEPIDLE
	finSize       = 1 // what a FIN adds to unacknowledged
)

// A rawAddr is a sockaddr_in or a sockaddr_in6.
type rawAddr [unix.SizeofSockaddrInet6]byte

func (a *rawAddr) get() netip.AddrPort {
	switch port := binary.BigEndian.Uint16(a[2:]); binary.NativeEndian.Uint16(a[:]) {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(a[4:])), port)
	case unix.AF_INET6:
		return addrPort6([16]byte(a[8:]), binary.NativeEndian.Uint32(a[24:]), port)
	}
	return netip.AddrPort{}
}

// set relies on Linux taking an IPv4 address on an IPv6 socket too.
func (a *rawAddr) set(to netip.AddrPort) {
	*a = rawAddr{}
	binary.BigEndian.PutUint16(a[2:], to.Port())
	if addr := to.Addr().Unmap(); addr.Is4() {
		binary.NativeEndian.PutUint16(a[:], unix.AF_INET)
		*(*[4]byte)(a[4:]) = addr.As4()
	} else {
		binary.NativeEndian.PutUint16(a[:], unix.AF_INET6)
		*(*[16]byte)(a[8:]) = addr.As16()
		binary.NativeEndian.PutUint32(a[24:], zoneIndex(addr))
	}
}

// accept tells the scheduler of the call, because it blocks if a process that shares the
// listener has just made that blocking.
func accept(listener int) (fd int, peer netip.AddrPort, errno unix.Errno) {
	var addr rawAddr
	size := uint32(len(addr))
	r, _, errno := unix.Syscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&addr)),
		uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	return int(r), addr.get(), errno
}

func openTCP(ipv4 bool) (int, error) {
	return unix.Socket(family(ipv4), unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
}

func connect(fd int, to netip.AddrPort) unix.Errno {
	var addr rawAddr
	addr.set(to)
	_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&addr)), uintptr(len(addr)))
	return errno
}

func ownAddress(fd int) netip.AddrPort {
	var addr rawAddr
	size := uint32(len(addr))
	_, _, _ = unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&addr)), uintptr(unsafe.Pointer(&size)))
	return addr.get() // a failure gives no address
}

// sendParts sends at most mostParts pieces, none of them empty, in one call.
func sendParts(fd int32, parts [][]byte) (int, unix.Errno) {
	var vector [mostParts]unix.Iovec
	for i, p := range parts {
		vector[i].Base = &p[0]
		vector[i].SetLen(len(p))
	}
	msg := unix.Msghdr{Iov: &vector[0]}
	msg.SetIovlen(len(parts))
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	return max(int(n), 0), errno
}

// isReadable reports whether a read or an accept would return at once. The call is raw, because
// an ordinary one wakes the runtime's monitor thread, which then costs a busy loop a tenth of its time.
func isReadable(fd int32) bool {
	wanted, noWait := unix.PollFd{Fd: fd, Events: unix.POLLIN}, unix.Timespec{}
	n, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&wanted)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	return n == 1
}

// readableBytes asks by ioctl, since MSG_PEEK would use up the socket's error.
func readableBytes(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCINQ)
	return int(n)
}

// unacknowledged returns how much of a TCP socket's output the peer has not confirmed.
func unacknowledged(fd int) int64 {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return int64(n)
}
