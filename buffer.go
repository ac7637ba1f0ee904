package ev

import (
	"math/bits"
	"slices"
	"sync"
)

// A chunk is a pooled buffer. In an outbox it may instead stand for bytes that are not its own.
type chunk struct {
	buf   []byte // if it is pooled, its capacity is a power of two
	start int    // the bytes before this are used up
	next  *chunk
	loan  *loan // nil if it is pooled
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
