package ev

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// A socket is a stream that has been taken from package net or os.
type socket struct {
	fd     int
	medium medium
	remote net.Addr
}

// duplicate returns a descriptor of our own: the original's has a finalizer.
func duplicate(s syscall.Conn) (fd int, err error) {
	raw, err := s.SyscallConn()
	if err != nil {
		return -1, err
	}
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(err, os.NewSyscallError("fcntl", dupErr))
}

func takeSocket(from syscall.Conn) (*socket, error) {
	fd, err := duplicate(from)
	if err != nil {
		return nil, err
	}
	s := &socket{fd: fd}
	if tcp, ok := from.(*net.TCPConn); ok { // there is nothing to find out
		s.remote = tcp.RemoteAddr()
	} else {
		err = s.inspect()
	}
	if err == nil { // even a TCPConn blocks, once its File has been asked for its Fd
		err = os.NewSyscallError("fcntl", unix.SetNonblock(fd, true))
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *socket) inspect() error {
	switch kind, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_TYPE); {
	case err != nil:
		s.medium = plainFile
		if flags, _ := unix.FcntlInt(uintptr(s.fd), unix.F_GETFL, 0); flags&unix.O_ACCMODE == unix.O_WRONLY {
			s.medium = outputFile
		}
	case kind != unix.SOCK_STREAM:
		return errNotStream
	default:
		s.remote = remoteAddr(s.fd)
		if _, ok := localAddr(s.fd).(*net.TCPAddr); !ok {
			s.medium = otherSocket
		}
	}
	return nil
}

var (
	errNotStream   = fmt.Errorf("ev: the socket is not a stream: %w", errors.ErrUnsupported)
	errUnwatchable = fmt.Errorf("ev: the poll refuses the descriptor: %w", os.ErrInvalid)
)

// close may be called on nil.
func (s *socket) close() {
	if s != nil {
		_ = unix.Close(s.fd)
	}
}

func readFile(t *transfer) { t.n, t.errno = result(unix.Read(int(t.fd), t.buf)) }

// discardInput empties a socket that is about to be closed, which would otherwise reset
// the peer and drop the output that the kernel still holds.
func discardInput(fd int32) {
	k := newChunk(largestChunk)
	defer k.free()
	for range 64 { // the peer may send as fast as this reads
		if n, _ := recv(fd, k.room()); n < len(k.room()) {
			return
		}
	}
}

func family(ipv4 bool) int {
	if ipv4 {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func resetOnClose(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // a socket that has failed needs none
}

func socketError(fd int) unix.Errno {
	errno, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	return unix.Errno(max(errno, 0))
}

func localAddr(fd int) net.Addr {
	if addr := ownAddress(fd); addr.IsValid() {
		return tcpAddr(addr)
	}
	return streamAddr(unix.Getsockname(fd))
}

func remoteAddr(fd int) net.Addr { return streamAddr(unix.Getpeername(fd)) }

func streamAddr(sa unix.Sockaddr, _ error) net.Addr {
	if sa, ok := sa.(*unix.SockaddrUnix); ok {
		return &net.UnixAddr{Net: "unix", Name: sa.Name}
	}
	if addr := addrPort(sa); addr.IsValid() {
		return tcpAddr(addr)
	}
	return nil
}

// tcpAddr names the zone, as package net does.
func tcpAddr(addr netip.AddrPort) *net.TCPAddr {
	tcp := net.TCPAddrFromAddrPort(addr)
	if index, err := strconv.Atoi(tcp.Zone); err == nil {
		if link, err := net.InterfaceByIndex(index); err == nil {
			tcp.Zone = link.Name
		}
	}
	return tcp
}

func addrPort(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return addrPort6(sa.Addr, sa.ZoneId, uint16(sa.Port))
	}
	return netip.AddrPort{}
}

func addrPort6(ip [16]byte, zone uint32, port uint16) netip.AddrPort {
	addr := netip.AddrFrom16(ip).Unmap()
	if zone != 0 {
		addr = addr.WithZone(strconv.FormatUint(uint64(zone), 10))
	}
	return netip.AddrPortFrom(addr, port)
}

// zoneIndex returns 0 for no zone, and for an unknown one, which the kernel then refuses.
func zoneIndex(addr netip.Addr) uint32 {
	zone := addr.Zone()
	if zone == "" {
		return 0
	}
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(index)
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	return 0
}
