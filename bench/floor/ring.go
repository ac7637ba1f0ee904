//go:build linux

package main

import (
	"log"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ev/ev/bench/harness"
)

// Layouts and numbers from linux/io_uring.h.
type (
	submission struct {
		op          uint8
		_           [3]byte
		fd          int32
		_, addr     uint64
		len, opFlag uint32
		data        uint64
		_           [24]byte
	}
	completion struct {
		data  uint64
		res   int32
		flags uint32
	}
	offsets struct {
		head, tail, mask, entries, a, b, c, _ uint32
		_                                     uint64
	}
	params struct {
		sqEntries, cqEntries, flags uint32
		_                           [7]uint32
		sq, cq                      offsets
	}
)

const (
	opSend, opRecv              = 26, 27
	setupCQSize, setupNoSQArray = 1 << 3, 1 << 16
	slot                        = 4096
)

type ring struct {
	fd                     int
	sqTail, cqHead, cqTail *uint32
	sq                     []submission
	cq                     []completion
	queued                 uint32
}

func newRing(entries int) *ring {
	p := params{flags: setupCQSize | setupNoSQArray, cqEntries: uint32(4 * entries)}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, uintptr(entries), uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		log.Fatal("io_uring_setup: ", errno)
	}
	const rw = unix.PROT_READ | unix.PROT_WRITE
	mem := harness.Must(unix.Mmap(int(fd), 0, int(p.cq.b+16*p.cqEntries), rw, unix.MAP_SHARED))
	sqes := harness.Must(unix.Mmap(int(fd), 0x10000000, int(64*p.sqEntries), rw, unix.MAP_SHARED))
	word := func(off uint32) *uint32 { return (*uint32)(unsafe.Pointer(&mem[off])) }
	return &ring{
		fd: int(fd), sqTail: word(p.sq.tail), cqHead: word(p.cq.head), cqTail: word(p.cq.tail),
		sq: unsafe.Slice((*submission)(unsafe.Pointer(&sqes[0])), p.sqEntries),
		cq: unsafe.Slice((*completion)(unsafe.Pointer(&mem[p.cq.b])), p.cqEntries),
	}
}

func (r *ring) push(s submission) {
	r.sq[int(*r.sqTail+r.queued)&(len(r.sq)-1)] = s
	r.queued++
}

func (r *ring) enter() {
	atomic.AddUint32(r.sqTail, r.queued)
	_, _, _ = unix.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(r.queued), uintptr(r.queued), 1, 0, 0)
	r.queued = 0
}

func (r *ring) completions(yield func(completion) bool) {
	for tail := atomic.LoadUint32(r.cqTail); *r.cqHead != tail; atomic.AddUint32(r.cqHead, 1) {
		yield(r.cq[int(*r.cqHead)&(len(r.cq)-1)])
	}
}

func anonymous(n int) []byte {
	return harness.Must(unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
}

func address(p []byte, off int) uint64 { return uint64(uintptr(unsafe.Pointer(&p[off]))) }

// batcher uses the ring only to make many non-blocking calls at once: nothing outlives an enter.
type batcher struct {
	*ring
	mem []byte
}

func newBatcher(n int) batcher { return batcher{newRing(n), anonymous(n * slot)} }

func (b batcher) echo(fds []int) {
	if len(fds) < 2 {
		echoRaw(fds)
		return
	}
	for i, fd := range fds {
		b.push(submission{op: opRecv, fd: int32(fd), addr: address(b.mem, i*slot), len: slot, opFlag: unix.MSG_DONTWAIT, data: uint64(i)})
	}
	b.enter()
	for c := range b.completions {
		if fd := fds[c.data]; c.res > 0 {
			b.push(submission{op: opSend, fd: int32(fd), addr: address(b.mem, int(c.data)*slot), len: uint32(c.res), opFlag: unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL})
		} else if c.res != -int32(unix.EAGAIN) {
			_ = unix.Close(fd)
		}
	}
	b.enter()
	for range b.completions {
	}
}
