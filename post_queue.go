package ev

import "sync"

// A postQueue holds functions in pooled blocks. A slice would be copied under the mailbox's
// lock as it grew, and its garbage would set off collections in the middle of a flood.
type postQueue struct{ first, last *postBlock }

type postBlock struct {
	next       *postBlock
	start, end int
	fns        [252]func() // makes a block 2 KiB
}

var postBlocks = sync.Pool{New: func() any { return new(postBlock) }}

func (q *postQueue) empty() bool { return q.first == nil }

func (q *postQueue) push(fn func()) {
	if q.last == nil || q.last.end == len(q.last.fns) {
		b := postBlocks.Get().(*postBlock)
		if q.last == nil {
			q.first = b
		} else {
			q.last.next = b
		}
		q.last = b
	}
	q.last.fns[q.last.end] = fn
	q.last.end++
}

// takeAll moves the functions of other to the end of q.
func (q *postQueue) takeAll(other *postQueue) {
	if q.empty() {
		*q = *other
	} else if !other.empty() {
		q.last.next, q.last = other.first, other.last
	}
	*other = postQueue{}
}

// pop returns the oldest function of a queue that is not empty.
func (q *postQueue) pop() func() {
	b := q.first
	fn := b.fns[b.start]
	b.fns[b.start] = nil
	b.start++
	if b.start == b.end {
		if q.first = b.next; q.first == nil {
			q.last = nil
		}
		b.next, b.start, b.end = nil, 0, 0
		postBlocks.Put(b)
	}
	return fn
}
