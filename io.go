package ev

import (
	"math"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Events is a set of conditions on a descriptor, and of ways to watch for them.
type Events uint8

// The members of [Events].
const (
	// Read means that a read will not block: there is data, EOF or an error.
	Read Events = 1 << iota
	// Write means that a write will not block: there is room or an error.
	Write
	// Hangup means that the peer has finished sending, even if data is still unread.
	// A backend without it (see [Stats]) tells only when both directions have ended.
	Hangup
	// Error is reported unasked, with Read and Write, when the descriptor cannot be
	// watched, most often because it is not open. The watcher has been stopped.
	Error
	// Edge asks for one call each time a condition arises, rather than for as long as it holds.
	// Edge is ignored if the backend lacks it, or if another watcher of the same descriptor does
	// not ask for it.
	Edge
	// OneShot stops the watcher just before its callback.
	OneShot

	severed // the descriptor has failed or has ended both ways; it can be watched for that alone

	conditions = Read | Write | Hangup | severed
)

// An IO watches a descriptor, which should be non-blocking: an event may be spurious.
// Any number may watch the same one. Regular files are always ready.
//
// Stop every watcher of a descriptor before closing it, or use [IO.Close]. A watcher does
// not keep an [os.File] from being collected, which closes its descriptor.
type IO struct {
	Watcher
	fn       func(*IO, Events)
	siblings *siblings // nil until it shares its descriptor
	fd       int32
	events   Events
}

// siblings link the watchers of one descriptor in a circle, in the order of their starts. They
// are kept apart from the IO because most descriptors, such as every connection's, have only one.
type siblings struct{ previous, next *IO }

// An anfd is what the loop knows about one descriptor number.
type anfd struct {
	head       *IO
	generation uint32 // tells this registration's events from those of a file closed before
	kernel     Events // what the backend was last told
	changed    bool   // it is in fdchanges
	restarted  bool   // the number may mean another file now, so the backend must be told
}

func (a *anfd) add(w *IO) {
	if a.head == nil {
		a.head = w
		return
	}
	first, last := a.head, a.head.links().previous
	*w.links() = siblings{last, first}
	last.siblings.next, first.siblings.previous = w, w
}

func (a *anfd) remove(w *IO) {
	if a.head == w {
		a.head = a.after(w)
	}
	if s := w.siblings; s != nil {
		s.previous.siblings.next, s.next.siblings.previous = s.next, s.previous
		*s = siblings{w, w}
	}
}

// after returns the watcher that follows w, or nil if w is the last.
func (a *anfd) after(w *IO) *IO {
	if w.siblings == nil || w.siblings.next == a.head {
		return nil
	}
	return w.siblings.next
}

func (w *IO) links() *siblings {
	if w.siblings == nil {
		w.siblings = &siblings{w, w}
	}
	return w.siblings
}

// NewIO returns an inactive watcher that calls fn when fd is ready, with the events of ev that
// hold.
func (l *Loop) NewIO(fd int, ev Events, fn func(*IO, Events)) *IO {
	w := new(IO)
	w.init(l, fd, ev, 0, fn)
	return w
}

func (w *IO) init(l *Loop, fd int, ev Events, state watcherState, fn func(*IO, Events)) {
	w.Watcher.init(l, ioKind, state)
	w.events, w.fn = ev, fn
	w.fd = int32(min(max(fd, -1), math.MaxInt32)) // a wild number must not wrap to a real one
}

// Fd returns the descriptor, or -1 after Close.
func (w *IO) Fd() int { return int(w.fd) }

// Set changes the events to watch for. Events that are pending and no longer wanted are dropped.
// However often Set is called, an iteration makes at most one system call for the descriptor.
func (w *IO) Set(ev Events) {
	w.checkOwner("IO.Set")
	if ev == w.events {
		return
	}
	if w.Active() || w.Pending() {
		w.checkOriginal()
	}
	unwanted := w.events &^ ev
	if w.revents&unwanted != 0 && w.revents&Error == 0 {
		w.revents &^= unwanted
		if w.revents == 0 {
			w.clearPending()
		}
	}
	w.events = ev
	if w.Active() {
		w.loop.fdChange(w.fd)
	}
}

// Close stops the watcher and closes its descriptor, which leaves the kernel's set at
// once. Other watchers of the descriptor get [Error].
func (w *IO) Close() error {
	w.checkOwner("IO.Close")
	if w.fd < 0 {
		w.Stop()
		return net.ErrClosed
	}
	return os.NewSyscallError("close", unix.Close(w.disown()))
}

// disown makes the loop forget the descriptor, and returns it. This cannot wait for
// fdReify: once closed, a descriptor with a duplicate could no longer be removed.
func (w *IO) disown() int {
	l, fd := w.loop, w.fd
	w.Stop()
	w.fd = -1
	if int(fd) < len(l.anfds) && !l.closed {
		l.fdKill(fd)
		l.fdTell(fd, 0)
	}
	return int(fd)
}

func (w *IO) start() {
	l := w.loop
	if !l.fdReserve(int(w.fd)) {
		w.notify(Error | Read | Write)
		return
	}
	w.activate()
	l.anfds[w.fd].add(w)
	l.anfds[w.fd].restarted = true
	l.fdChange(w.fd)
}

func (w *IO) stop() {
	w.loop.anfds[w.fd].remove(w)
	w.loop.fdChange(w.fd)
}

func (w *IO) invoke(ev Events) {
	if w.events&OneShot != 0 {
		w.Stop()
	}
	w.fn(w, ev)
}

func (w *IO) notify(ev Events) {
	if w.state&isImmediate != 0 {
		w.fn(w, ev)
	} else {
		w.feed(ev)
	}
}

// fdReserve makes room in the table for fd. A wild number must not cost gigabytes.
func (l *Loop) fdReserve(fd int) bool {
	if fd < len(l.anfds) {
		return fd >= 0
	}
	if fd > 2*len(l.anfds)+1024 && !isOpen(fd) {
		return false
	}
	grown := make([]anfd, max(fd+1, 64, 2*len(l.anfds), min(4*len(l.anfds), 1<<16))) // growing fast leaves less garbage
	copy(grown, l.anfds)
	l.anfds = grown
	return true
}

func isOpen(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil
}

func (l *Loop) fdChange(fd int32) {
	if a := &l.anfds[fd]; !a.changed {
		a.changed = true
		l.fdchanges = append(l.fdchanges, fd)
	}
}

// fdReify tells the backend of all that has changed since the last poll.
func (l *Loop) fdReify() {
	for i := 0; i < len(l.fdchanges); i++ { // not a range: fdKill appends
		fd := l.fdchanges[i]
		l.anfds[fd].changed = false
		l.fdTell(fd, l.anfds[fd].wanted())
	}
	l.fdchanges = l.fdchanges[:0]
}

func (a *anfd) wanted() Events {
	want, edge := Events(0), Edge
	for w := a.head; w != nil; w = a.after(w) {
		if w.events&conditions != 0 {
			want |= w.events & conditions
			edge &= w.events
		}
	}
	if want == 0 {
		return 0
	}
	return want | edge
}

// fdTell passes want on to the backend, unless that is known to have it.
func (l *Loop) fdTell(fd int32, want Events) {
	a := &l.anfds[fd]
	old, restarted := a.kernel, a.restarted
	a.kernel, a.restarted = want, false
	if want == old && (want == 0 || !restarted) {
		return
	}
	a.generation++
	if err := l.backend.modify(fd, old, want); err != nil {
		a.kernel = 0
		l.fdKill(fd)
	}
}

// fdKill stops the watchers of a descriptor that cannot be watched, and tells them.
func (l *Loop) fdKill(fd int32) {
	for w := l.anfds[fd].head; w != nil; w = l.anfds[fd].head {
		w.Stop()
		w.notify(Error | Read | Write)
	}
}

// fdEvent hands out what the backend has found.
func (l *Loop) fdEvent(fd int32, got Events) {
	for w := l.anfds[fd].head; w != nil; {
		next := l.anfds[fd].after(w) // an immediate callback may stop w
		if ev := got & w.events; ev != 0 {
			w.notify(ev)
		}
		w = next
	}
}

// fdRearmAll registers every descriptor again, for a backend that has started afresh.
func (l *Loop) fdRearmAll() {
	for fd := range l.anfds {
		if a := &l.anfds[fd]; a.kernel != 0 {
			a.kernel = 0
			l.fdChange(int32(fd))
		}
	}
}
