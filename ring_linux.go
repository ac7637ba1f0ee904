package ev

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A ring is io_uring used only to make many non-blocking calls at once. With MSG_DONTWAIT
// the kernel completes each request while it is being submitted, so none outlives perform.
// That leaves nothing to cancel, no buffer to pin and no thread to stay on.
type ring struct {
	fd                             int
	rings, entries                 []byte // mapped
	sqHead, sqTail, cqHead, cqTail *atomic.Uint32
	sq                             []ringRequest
	cq                             []ringResult
}

// The layouts and numbers of linux/io_uring.h.
type (
	ringParams struct {
		sqEntries, cqEntries uint32
		_                    [3]uint32
		features             uint32
		_                    [4]uint32
		sq                   struct{ head, tail, _, _, _, _, array, _, _, _ uint32 }
		cq                   struct{ head, tail, _, _, _, results, _, _, _, _ uint32 }
	}
	ringRequest struct {
		op          uint8
		_           [3]byte
		fd          int32
		_, addr     uint64
		size, flags uint32
		index       uint64
		_           [24]byte
	}
	ringResult struct {
		index uint64
		n     int32
		_     uint32
	}
)

const (
	ringSend, ringRecv = 26, 27
	ringGetEvents      = 1
	ringEntriesOffset  = 0x10000000
	ringSingleMmap     = 1 << 0
	ringNativeWorkers  = 1 << 9 // Linux 5.12, by when MSG_DONTWAIT is honoured
)

var errRingUnfit = errors.New("io_uring lacks non-blocking socket calls")

func openRing() (*ring, error) {
	var p ringParams
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, maxBatch, uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("io_uring_setup", errno)
	}
	r := &ring{fd: int(fd)}
	err := r.mapMemory(&p)
	if err == nil {
		err = r.probe()
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *ring) mapMemory(p *ringParams) (err error) {
	if needed := uint32(ringSingleMmap | ringNativeWorkers); p.features&needed != needed {
		return errRingUnfit
	}
	const access = unix.PROT_READ | unix.PROT_WRITE
	size := max(p.sq.array+4*p.sqEntries, p.cq.results+uint32(unsafe.Sizeof(ringResult{}))*p.cqEntries)
	if r.rings, err = unix.Mmap(r.fd, 0, int(size), access, unix.MAP_SHARED); err != nil {
		return os.NewSyscallError("mmap", err)
	}
	size = uint32(unsafe.Sizeof(ringRequest{})) * p.sqEntries
	if r.entries, err = unix.Mmap(r.fd, ringEntriesOffset, int(size), access, unix.MAP_SHARED); err != nil {
		return os.NewSyscallError("mmap", err)
	}
	word := func(offset uint32) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r.rings[offset])) }
	r.sqHead, r.sqTail, r.cqHead, r.cqTail = word(p.sq.head), word(p.sq.tail), word(p.cq.head), word(p.cq.tail)
	r.sq = unsafe.Slice((*ringRequest)(unsafe.Pointer(&r.entries[0])), p.sqEntries)
	r.cq = unsafe.Slice((*ringResult)(unsafe.Pointer(&r.rings[p.cq.results])), p.cqEntries)
	for i := range p.sqEntries {
		word(p.sq.array + 4*i).Store(i)
	}
	return nil
}

var probeBuffer [1]byte // never written, and not on a stack, which could move

// probe checks that a read from an empty socket comes straight back.
func (r *ring) probe() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	defer func() { _, _ = unix.Close(pair[0]), unix.Close(pair[1]) }()
	batch := []transfer{{fd: int32(pair[0]), buf: probeBuffer[:]}}
	if r.submit(ringRecv, batch) != 1 || r.reap(batch) != 1 || batch[0].errno != unix.EAGAIN {
		return errRingUnfit
	}
	return nil
}

// perform makes the first n transfers of batch; nearly always that is all of them.
func (r *ring) perform(direction Events, batch []transfer) (n int) {
	op := uint8(ringRecv)
	if direction == Write {
		op = ringSend
	}
	n = r.submit(op, batch)
	for owed := n - r.reap(batch); owed > 0; owed -= r.reap(batch) { // only if the kernel breaks that promise of MSG_DONTWAIT
		_, _, _ = unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), 0, uintptr(owed), ringGetEvents, 0, 0)
	}
	return n
}

func (r *ring) submit(op uint8, batch []transfer) int {
	start, mask := r.sqTail.Load(), uint32(len(r.sq)-1)
	for i := range batch {
		t := &batch[i]
		r.sq[(start+uint32(i))&mask] = ringRequest{
			op: op, fd: t.fd, addr: uint64(uintptr(unsafe.Pointer(&t.buf[0]))), size: uint32(len(t.buf)),
			flags: unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL, index: uint64(i),
		}
	}
	r.sqTail.Store(start + uint32(len(batch)))
	_, _, _ = unix.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(len(batch)), 0, 0, 0, 0)
	taken := r.sqHead.Load() // says how far it got, whatever the error
	r.sqTail.Store(taken)
	return int(taken - start)
}

func (r *ring) reap(batch []transfer) int {
	head, tail, mask := r.cqHead.Load(), r.cqTail.Load(), uint32(len(r.cq)-1)
	for at := head; at != tail; at++ {
		result := &r.cq[at&mask]
		t := &batch[result.index]
		t.n, t.errno = int(max(result.n, 0)), unix.Errno(max(-result.n, 0))
	}
	r.cqHead.Store(tail)
	return int(tail - head)
}

func (r *ring) close() {
	_, _ = unix.Munmap(r.entries), unix.Munmap(r.rings) // either may never have been mapped
	_ = unix.Close(r.fd)
}
