package ev

import "unsafe"

// A Watcher is what all kinds of watcher have in common. It is made inactive, is active from
// Start to Stop, and is pending from an event until its callback begins. The loop keeps no
// pointer to a watcher that is neither active nor pending, so there is nothing to free. Using a
// copy of a watcher panics.
type Watcher struct {
	_ noCopy

	// Data is the user's.
	Data any

	loop     *Loop
	position uint32 // where the original is: its place in a queue if it is in one, or else its address
	kind     kind
	state    watcherState
	priority int8
	revents  Events // gathered while pending or later
}

// A kind names the struct that has a Watcher as its first field. An interface would do that in
// 16 more bytes, and then a timer would not fit in a cache line.
type kind uint8

const (
	timerKind kind = iota
	ioKind
	hookKind
	asyncKind
)

// as returns the whole of a watcher. That is safe because checkOriginal lets no copy be started or fed.
func as[T Timer | repeater | IO | hook | Async](w *Watcher) *T { return (*T)(unsafe.Pointer(w)) }

// init must be called on a watcher in the place where it will stay.
func (w *Watcher) init(l *Loop, k kind, state watcherState) {
	w.loop, w.kind, w.state, w.position = l, k, state, w.address()
}

// address returns enough of w's address to tell it from all else within 16 GiB. It never changes
// for a watcher that is started or fed anywhere in the program, since that puts it on the heap.
func (w *Watcher) address() uint32 { return uint32(uintptr(unsafe.Pointer(w)) >> 2) }

// checkOriginal panics if w is a copy.
func (w *Watcher) checkOriginal() {
	if w.position != w.address() {
		w.checkQueued()
	}
}

func (w *Watcher) checkQueued() {
	if !w.Pending() || *w.queue().at(w.position) != w {
		panic("ev: the watcher is a copy or a zero value; use the pointer that Loop.NewTimer or the like returned")
	}
}

// checkOwner is [Loop.checkOwner], except that a -race build does not spend its microseconds
// on the package's own watchers.
func (w *Watcher) checkOwner(what string) {
	if !raceEnabled || w.state&isInternal == 0 {
		w.loop.checkOwner(what)
	}
}

// noCopy has go vet report a copy.
type noCopy struct{}

func (*noCopy) Lock()   {}
func (*noCopy) Unlock() {}

type watcherState uint8

const (
	isActive watcherState = 1 << iota
	isPending
	isLater
	isUnreferenced
	isInternal  // the package's own: keeps no Run alive and is not counted
	isImmediate // an internal IO that is called from the poll, without being queued
	isUnstamped // a timer that is in Loop.unstamped
	isRepeating // a timer that is part of a repeater
)

const (
	maxPriority = 2
	priorities  = 2*maxPriority + 1
)

// Start makes the watcher active, unless it is so already or its loop is closed.
func (w *Watcher) Start() {
	w.checkOriginal()
	w.checkOwner("Watcher.Start")
	if w.Active() || w.loop.closed {
		return
	}
	switch w.kind {
	case timerKind:
		as[Timer](w).start(as[Timer](w).after, false)
	case ioKind:
		as[IO](w).start()
	case hookKind:
		as[hook](w).start()
	case asyncKind:
		w.activate()
	}
}

// Stop makes the watcher inactive and cancels its callback if that is due.
func (w *Watcher) Stop() {
	w.checkOwner("Watcher.Stop")
	if w.state&(isActive|isPending|isLater) == 0 {
		return
	}
	w.checkOriginal()
	w.clearPending()
	if !w.Active() {
		return
	}
	w.deactivate()
	switch w.kind {
	case timerKind:
		w.loop.timers.remove(as[Timer](w))
	case ioKind:
		as[IO](w).stop()
	case hookKind:
		as[hook](w).stop()
	}
}

// invoke runs the callback of a watcher that was pending.
func (w *Watcher) invoke(ev Events) {
	switch w.kind {
	case timerKind:
		as[Timer](w).fn(as[Timer](w))
	case ioKind:
		as[IO](w).invoke(ev)
	case hookKind:
		as[hook](w).fn(w)
	case asyncKind:
		as[Async](w).fn(as[Async](w))
	}
}

// Active reports whether the watcher is started.
func (w *Watcher) Active() bool { return w.state&isActive != 0 }

// Pending reports whether the watcher's callback is due, in this iteration or the next.
func (w *Watcher) Pending() bool { return w.state&(isPending|isLater) != 0 }

// Feed makes the callback due before the next poll, whether or not the watcher is
// active. Events fed to a pending watcher are merged into one call. Only an [IO] is told
// of ev; pass 0 to the others.
func (w *Watcher) Feed(ev Events) {
	w.checkOriginal()
	w.checkOwner("Watcher.Feed")
	w.feed(ev)
}

func (w *Watcher) feed(ev Events) {
	w.revents |= ev
	if w.state&isLater != 0 {
		w.dequeue()
	}
	if w.state&isPending == 0 {
		w.enqueue(false)
	}
}

// FeedLater is like Feed, but the callback runs in the next iteration, after a poll that
// does not block. A watcher may therefore feed itself for ever without starving others.
func (w *Watcher) FeedLater(ev Events) {
	w.checkOriginal()
	w.checkOwner("Watcher.FeedLater")
	w.revents |= ev
	if !w.Pending() {
		w.state |= isLater
		w.loop.later.pushBack(w)
		w.countPending(+1)
	}
}

// SetPriority sets the priority, from -2 to 2; the default is 0. Callbacks that are due
// run from the highest priority down, and in the order of their events within one. All
// of them run before the next poll.
func (w *Watcher) SetPriority(p int) {
	w.checkOwner("Watcher.SetPriority")
	priority := int8(min(max(p, -maxPriority), maxPriority))
	if w.state&isPending == 0 || priority == w.priority {
		w.priority = priority
		return
	}
	w.checkOriginal()
	w.dequeue()
	w.priority = priority
	w.enqueue(false)
}

// SetRef says whether the watcher keeps Run alive while it is active. By default it does.
func (w *Watcher) SetRef(keepsAlive bool) {
	w.checkOwner("Watcher.SetRef")
	if w.Active() {
		w.checkOriginal()
	}
	w.loop.refs -= w.refs()
	if keepsAlive {
		w.state &^= isUnreferenced
	} else {
		w.state |= isUnreferenced
	}
	w.loop.refs += w.refs()
}

// refs returns the watcher's part of Loop.refs.
func (w *Watcher) refs() int {
	if w.state&(isActive|isUnreferenced|isInternal) == isActive {
		return 1
	}
	return 0
}

func (w *Watcher) activate() {
	w.state |= isActive
	if l := w.loop; w.state&isInternal == 0 {
		l.refs += w.refs()
		l.stats.Active++
		l.stats.PeakActive = max(l.stats.PeakActive, l.stats.Active)
	}
}

func (w *Watcher) deactivate() {
	if l := w.loop; w.state&isInternal == 0 {
		l.refs -= w.refs()
		l.stats.Active--
	}
	w.state &^= isActive
}
