package ev

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// transferDatagrams receives into or sends the first n of batch, in one call. It reports an
// error only for the first.
func transferDatagrams(fd int, direction Events, batch []datagram) (n int, errno unix.Errno) {
	var (
		addrs [datagramBatch]rawAddr
		parts [datagramBatch]unix.Iovec
		msgs  [datagramBatch]struct {
			unix.Msghdr
			size uint32
		}
	)
	call := uintptr(unix.SYS_RECVMMSG)
	for i, d := range batch {
		if direction == Write {
			call = unix.SYS_SENDMMSG
			addrs[i].set(d.peer)
		}
		parts[i].Base = unsafe.SliceData(d.payload)
		parts[i].SetLen(len(d.payload))
		msgs[i].Msghdr = unix.Msghdr{Name: &addrs[i][0], Namelen: uint32(len(addrs[i])), Iov: &parts[i], Iovlen: 1}
	}
	r, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&msgs)), uintptr(len(batch)), unix.MSG_DONTWAIT, 0, 0)
	n = max(int(r), 0)
	if direction == Read {
		for i := range n {
			batch[i] = datagram{batch[i].payload[:msgs[i].size], addrs[i].get()}
		}
	}
	return n, errno
}
