package ev

import (
	"cmp"
	"io"
	"math/bits"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// A chunk is a pooled buffer, or in an outbox it may stand for part of a file.
type chunk struct {
	buf   []byte // its capacity is a power of two
	start int    // the bytes before it are used up
	next  *chunk
	file  *fileSpan
}

type fileSpan struct {
	fd           int
	offset, left int64
}

const (
	smallestChunk = 1 << 10
	largestChunk  = 256 << 10 // in an outbox; a message being gathered needs one piece
)

var chunkPools [32]sync.Pool // by the logarithm of the capacity

func chunkClass(size int) int { return bits.Len(uint(max(size, smallestChunk) - 1)) }

func newChunk(size int) *chunk {
	class := chunkClass(size)
	if k, ok := chunkPools[class].Get().(*chunk); ok {
		return k
	}
	return &chunk{buf: make([]byte, 0, 1<<class)}
}

func (k *chunk) free() {
	if k.file != nil {
		_ = unix.Close(k.file.fd)
		return
	}
	k.buf, k.start, k.next = k.buf[:0], 0, nil
	chunkPools[chunkClass(cap(k.buf))].Put(k)
}

// bytes returns what is in k, which may be nil.
func (k *chunk) bytes() []byte {
	if k == nil {
		return nil
	}
	return k.buf[k.start:]
}

func (k *chunk) room() []byte { return k.buf[len(k.buf):cap(k.buf)] }

func (k *chunk) size() int64 {
	if k.file != nil {
		return k.file.left
	}
	return int64(len(k.buf) - k.start)
}

// resize moves the bytes to a buffer with at least this much room after them.
func (k *chunk) resize(room int) {
	other := newChunk(len(k.bytes()) + room)
	other.buf = append(other.buf, k.bytes()...)
	k.buf, other.buf = other.buf, k.buf
	k.start = 0
	other.free()
}

// append adds p to k, or to a new chunk if k is nil, and returns that chunk.
func (k *chunk) append(p []byte) *chunk {
	switch {
	case len(p) == 0:
		return k
	case k == nil:
		k = newChunk(len(p))
	case len(k.room()) < len(p):
		k.resize(len(p))
	}
	k.buf = append(k.buf, p...)
	return k
}

// skip uses up n bytes, and returns k, or nil once it is empty and freed.
func (k *chunk) skip(n int) *chunk {
	k.start += n
	if len(k.bytes()) > 0 {
		return k
	}
	k.free()
	return nil
}

// drop frees k, which may be nil, and returns nil.
func (k *chunk) drop() *chunk {
	if k != nil {
		k.free()
	}
	return nil
}

// borrowCopy copies p, into a chunk unless that would be mostly waste.
func borrowCopy(p []byte) ([]byte, *chunk) {
	if len(p) < smallestChunk/2 || len(p) > largestMessage {
		return slices.Clone(p), nil
	}
	k := newChunk(len(p)).append(p)
	return k.bytes(), k
}

// An outbox is a queue of bytes to be sent. Empty, it owns no buffer.
type outbox struct {
	last *chunk // the list is a circle, so last.next is the first
	size int64
}

func (o *outbox) first() *chunk {
	if o.last == nil {
		return nil
	}
	return o.last.next
}

func (o *outbox) pushFront(k *chunk) {
	if o.last == nil {
		o.last, k.next = k, k
	} else {
		k.next, o.last.next = o.last.next, k
	}
	o.size += k.size()
}

func (o *outbox) pushBack(k *chunk) {
	o.pushFront(k)
	o.last = k
}

func (o *outbox) write(p []byte) {
	// Growing the last chunk, rather than adding one, lets a single send take it all.
	if k := o.last; k != nil && k.file == nil && len(k.buf)+len(p) <= max(cap(k.buf), largestChunk) {
		k.append(p)
		o.size += int64(len(p))
		return
	}
	for len(p) > 0 {
		n := min(len(p), largestChunk)
		o.pushBack(newChunk(n).append(p[:n]))
		p = p[n:]
	}
}

// skip removes n bytes, all of them from the first chunk.
func (o *outbox) skip(n int64) {
	k := o.first()
	o.size -= n
	if k.file != nil {
		k.file.offset += n
		k.file.left -= n
	} else {
		k.start += int(n)
	}
	if k.size() > 0 {
		return
	}
	o.last.next = k.next
	if k == o.last {
		o.last = nil
	}
	k.free()
}

// load turns the start of the file that is first in the queue into bytes.
func (o *outbox) load() (int, error) {
	f := o.first().file
	size := int(min(f.left, largestChunk))
	k := newChunk(size)
	n, err := unix.Pread(f.fd, k.room()[:size], f.offset)
	if n <= 0 { // without an error, the file is shorter than was promised
		k.free()
		return 0, os.NewSyscallError("pread", cmp.Or(err, io.ErrUnexpectedEOF))
	}
	k.buf = k.buf[:n]
	o.skip(int64(n))
	o.pushFront(k)
	return n, nil
}

func (o *outbox) clear() {
	for o.last != nil {
		o.skip(o.first().size())
	}
}
