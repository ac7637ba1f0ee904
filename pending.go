package ev

import "math/bits"

// A queue is a ring of watchers. Each remembers its position, so that it can leave from
// the middle at no cost: it leaves a hole.
type queue struct {
	ring       []*Watcher // its length is a power of two
	head, tail uint32     // positions, which wrap
	live       int
}

func (q *queue) at(position uint32) **Watcher {
	return &q.ring[position&uint32(len(q.ring)-1)]
}

func (q *queue) pushBack(w *Watcher) {
	q.put(w, q.tail)
	q.tail++
}

func (q *queue) pushFront(w *Watcher) {
	q.put(w, q.head-1)
	q.head--
}

func (q *queue) put(w *Watcher, position uint32) {
	if int(q.tail-q.head) == len(q.ring) {
		q.grow()
	}
	w.position = position
	*q.at(position) = w
	q.live++
}

func (q *queue) grow() {
	old := *q
	q.ring = make([]*Watcher, max(2*len(q.ring), 16))
	for p := q.head; p != q.tail; p++ {
		*q.at(p) = *old.at(p)
	}
}

func (q *queue) remove(w *Watcher) {
	*q.at(w.position) = nil
	w.position = w.address()
	q.live--
	if q.live == 0 {
		q.head = q.tail
	}
}

// first returns the oldest watcher of a queue that is not empty.
func (q *queue) first() *Watcher {
	for *q.at(q.head) == nil {
		q.head++
	}
	return *q.at(q.head)
}

// A level is a priority as an index of Loop.pendings.
const defaultLevel = maxPriority

func (w *Watcher) level() uint8 { return uint8(defaultLevel + w.priority) }

// queue returns the queue that a pending watcher is in.
func (w *Watcher) queue() *queue {
	if w.state&isLater != 0 {
		return &w.loop.later
	}
	return &w.loop.pendings[w.level()]
}

func (w *Watcher) enqueue(atFront bool) {
	if q := &w.loop.pendings[w.level()]; atFront {
		q.pushFront(w)
	} else {
		q.pushBack(w)
	}
	w.loop.occupied |= 1 << w.level()
	w.state |= isPending
	w.countPending(+1)
}

// dequeue takes w out of whichever queue it is in, and keeps its events.
func (w *Watcher) dequeue() {
	switch l := w.loop; {
	case w.state&isPending != 0:
		q := &l.pendings[w.level()]
		q.remove(w)
		if q.live == 0 {
			l.occupied &^= 1 << w.level()
		}
	case w.state&isLater != 0:
		l.later.remove(w)
	default:
		return
	}
	w.state &^= isPending | isLater
	w.countPending(-1)
}

func (w *Watcher) countPending(delta int) {
	if s := &w.loop.stats; w.state&isInternal == 0 {
		s.Pending += delta
		s.PeakPending = max(s.PeakPending, s.Pending)
	}
}

func (w *Watcher) clearPending() {
	if w.Pending() {
		w.dequeue()
		w.revents = 0
	}
}

// feedFirst makes w the next of its priority to run. A watcher that works through a
// batch of callbacks does this to itself until it is done, so that a nested Run, a panic
// or BreakNow finds the rest of the batch pending.
func (w *Watcher) feedFirst() {
	w.dequeue()
	w.enqueue(true)
}

// promoteLater feeds the watchers that were in the later queue before the position end.
func (l *Loop) promoteLater(end uint32) {
	for l.later.live > 0 && int32(l.later.first().position-end) < 0 { // positions wrap
		l.later.first().feed(0)
	}
}

func (l *Loop) nextPending() *Watcher { return l.pendings[bits.Len8(l.occupied)-1].first() }

func (l *Loop) invokePending() {
	for l.occupied != 0 && !l.halted() {
		w := l.nextPending()
		ev := w.revents
		w.clearPending()
		w.invoke(ev)
	}
}

// halted reports whether Run must return without another callback.
func (l *Loop) halted() bool { return l.breaking&BreakNow != 0 && !l.closing }

// preempted reports whether a batch of callbacks at the default priority must give way.
func (l *Loop) preempted() bool { return l.pendingFrom(defaultLevel+1) || l.halted() }

// pendingFrom reports whether a watcher of this level or a higher one is pending.
func (l *Loop) pendingFrom(level uint8) bool { return l.occupied>>level != 0 }

func (l *Loop) dropPending() {
	l.promoteLater(l.later.tail)
	for l.occupied != 0 {
		l.nextPending().clearPending()
	}
}
