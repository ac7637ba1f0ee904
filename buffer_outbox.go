package ev

import (
	"cmp"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// An outbox is a queue of bytes to be sent. Empty, it owns no buffer.
type outbox struct {
	last *chunk // the list is a circle, so last.next is the first
	size int64
}

// A loan says whose bytes a chunk stands for: a file's, a string's, or else those of a
// Write that has not returned yet.
type loan struct {
	file  *fileSpan
	text  *keptString
	tally *borrowed
}

var loanFromWrite loan

// borrowed adds up the files and strings in one outbox.
type borrowed struct {
	fileBytes, stringBytes int64
	files                  int
}

type fileSpan struct {
	fd           int
	offset, left int64
}

// One vectored send takes at most so many chunks.
const mostParts = 16

func newFileChunk(fd int, offset, size int64, tally *borrowed) *chunk {
	tally.files++
	tally.fileBytes += size
	return &chunk{loan: &loan{file: &fileSpan{fd: fd, offset: offset, left: size}, tally: tally}}
}

func newStringChunk(p []byte, text *keptString, tally *borrowed) *chunk {
	tally.stringBytes += int64(len(p))
	return &chunk{buf: slices.Clip(p), loan: &loan{text: text, tally: tally}}
}

// file returns nil unless k stands for part of a file.
func (k *chunk) file() *fileSpan {
	if k.loan == nil {
		return nil
	}
	return k.loan.file
}

func (k *chunk) size() int64 {
	if f := k.file(); f != nil {
		return f.left
	}
	return int64(len(k.buf) - k.start)
}

// useUp takes n bytes off the start of k, and lets go of its source if they were the last.
func (k *chunk) useUp(n int64) {
	switch l, last := k.loan, n == k.size(); {
	case l == nil && last:
		k.free()
	case l == nil || l == &loanFromWrite:
		k.start += int(n)
	case l.text != nil:
		k.start += int(n)
		if l.tally.stringBytes -= n; last {
			l.text.release()
		}
	default:
		l.file.offset += n
		l.file.left -= n
		if l.tally.fileBytes -= n; last {
			l.tally.files--
			_ = unix.Close(l.file.fd)
		}
	}
}

// read returns at most size bytes from the start of the span, in buf.
func (f *fileSpan) read(buf []byte, size int) ([]byte, error) {
	buf = buf[:min(f.left, int64(min(size, len(buf))))]
	n, err := unix.Pread(f.fd, buf, f.offset)
	if n <= 0 { // without an error, the file is shorter than was promised
		return nil, os.NewSyscallError("pread", cmp.Or(err, io.ErrUnexpectedEOF))
	}
	return buf[:n], nil
}

func (o *outbox) first() *chunk {
	if o.last == nil {
		return nil
	}
	return o.last.next
}

func (o *outbox) pushBack(k *chunk) {
	if o.last == nil {
		k.next = k
	} else {
		k.next, o.last.next = o.last.next, k
	}
	o.last = k
	o.size += k.size()
}

// reserve makes room for size bytes, at most largestChunk, at the end of the last chunk. A
// new chunk is made for all that is expected. Growing the last chunk, rather than adding
// another, lets a batch send it all.
func (o *outbox) reserve(size, expected int) {
	switch k := o.last; {
	case size == 0 || k != nil && len(k.room()) >= size:
	case k != nil && k.loan == nil && len(k.bytes())+size <= largestChunk:
		k.resize(size)
	default:
		o.pushBack(newChunk(max(size, min(expected, largestChunk))))
	}
}

// put adds bytes for which room has been reserved.
func (o *outbox) put(head, body []byte) {
	if k := o.last; len(head)+len(body) > 0 {
		if len(head) > 0 {
			k.buf = append(k.buf, head...)
		}
		k.buf = append(k.buf, body...)
		o.size += int64(len(head) + len(body))
	}
}

// write copies p to the end of the queue.
func (o *outbox) write(p []byte, expected int) {
	for len(p) > 0 {
		n := min(len(p), largestChunk)
		if k := o.last; k != nil && cap(k.buf) >= largestChunk && len(k.room()) > 0 { // fill it up, to waste no memory
			n = min(n, len(k.room()))
		}
		o.reserve(n, expected)
		o.put(nil, p[:n])
		p = p[n:]
	}
}

// lend queues p as the chunk k, without a copy, until takeBack. It returns the chunk before.
func (o *outbox) lend(k *chunk, p []byte) (before *chunk) {
	*k = chunk{buf: slices.Clip(p), loan: &loanFromWrite}
	before = o.last
	o.pushBack(k)
	return before
}

// takeBack undoes lend, and returns the bytes that have not been sent or dropped.
func (o *outbox) takeBack(k, before *chunk) (rest []byte) {
	if o.last == k {
		rest = k.bytes()
		o.size -= int64(len(rest))
		if o.first() == k {
			o.last = nil
		} else {
			o.last, before.next = before, k.next
		}
	}
	*k = chunk{}
	return rest
}

// gather fills parts with the first chunks, up to a file or to limit bytes.
func (o *outbox) gather(parts *[mostParts][]byte, limit int) (count, size int) {
	for k := o.first(); k.file() == nil && count < mostParts && size < limit; k = k.next {
		p := k.bytes()
		parts[count] = p[:min(len(p), limit-size)]
		size += len(parts[count])
		if count++; k == o.last {
			break
		}
	}
	return count, size
}

// skip removes the first n bytes.
func (o *outbox) skip(n int64) {
	for n > 0 {
		k := o.first()
		part := min(n, k.size())
		n -= part
		o.size -= part
		if part == k.size() {
			if o.last.next = k.next; k == o.last {
				o.last = nil
			}
		}
		k.useUp(part)
	}
}

func (o *outbox) clear() { o.skip(o.size) }
