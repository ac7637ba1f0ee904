package ev

import "container/list"

// A Phase is a point in the life of a loop at which hooks run.
type Phase uint8

// The phases of [Loop.NewHook].
const (
	// Prepare is just before the loop polls.
	Prepare Phase = iota
	// Check is just after it has polled, before other callbacks of the same priority.
	Check
	// Idle hooks run in each iteration in which nothing of the same or a higher priority is due,
	// apart from Check hooks. While such a hook is active the loop does not sleep.
	Idle
	// Cleanup hooks run once, in [Loop.Close]. Such a hook does not keep Run alive.
	Cleanup

	sources // not a phase: the list of the watchers that hold something to be freed
	hookLists
)

// A hook is a watcher that is active by being in one of the loop's lists.
type hook struct {
	Watcher
	fn      func(*Watcher)
	phase   Phase
	element *list.Element
	open    func(*Watcher) (shut func()) // for a source
	shut    func()
}

// NewHook returns an inactive watcher that calls fn in a phase. A hook that is never started has
// no source of events, and runs only when [Watcher.Feed] asks for it.
func (l *Loop) NewHook(p Phase, fn func(*Watcher)) *Watcher {
	if p > Cleanup {
		panic("ev: unknown phase")
	}
	return &l.newHook(p, fn).Watcher
}

// newSource returns a watcher that is made of other things. Starting it calls open, which
// sets them up to feed it. Stopping it, or closing the loop, calls what open returned.
func (l *Loop) newSource(fn func(*Watcher), open func(*Watcher) (shut func())) *Watcher {
	h := l.newHook(sources, fn)
	h.open = open
	return &h.Watcher
}

// newTask returns an internal watcher that runs only when it is fed.
func (l *Loop) newTask(fn func()) *Watcher {
	w := l.NewHook(Idle, func(*Watcher) { fn() })
	w.state = isInternal
	return w
}

func (l *Loop) newHook(p Phase, fn func(*Watcher)) *hook {
	h := &hook{fn: fn, phase: p}
	h.init(l, hookKind, 0)
	if p == Cleanup {
		h.state = isUnreferenced
	}
	return h
}

func (h *hook) start() {
	h.activate()
	h.element = h.loop.hooks[h.phase].PushBack(&h.Watcher)
	if h.open != nil {
		h.shut = h.open(&h.Watcher)
	}
}

func (h *hook) stop() {
	h.loop.hooks[h.phase].Remove(h.element)
	if h.shut != nil {
		h.shut()
	}
	h.element, h.shut = nil, nil
}

func (l *Loop) queueHooks(p Phase) {
	for e := l.hooks[p].Front(); e != nil; e = e.Next() {
		e.Value.(*Watcher).feed(0)
	}
}

func (l *Loop) queueChecks() {
	for e := l.hooks[Check].Back(); e != nil; e = e.Prev() {
		e.Value.(*Watcher).feedFirst()
	}
}

// idleReify queues the idle hooks of the highest priority, if nothing as high is pending.
func (l *Loop) idleReify() {
	var top uint8
	for e := l.hooks[Idle].Front(); e != nil; e = e.Next() {
		top = max(top, e.Value.(*Watcher).level())
	}
	if l.pendingFrom(top) {
		return
	}
	for e := l.hooks[Idle].Front(); e != nil; e = e.Next() {
		if w := e.Value.(*Watcher); w.level() == top {
			w.feed(0)
		}
	}
}

// runCleanups runs each cleanup hook once, inactive, in the order of priorities.
func (l *Loop) runCleanups() {
	for hooks := &l.hooks[Cleanup]; hooks.Len() > 0; {
		w := hooks.Front().Value.(*Watcher)
		w.Stop()
		w.Feed(0)
	}
	l.invokePending()
}

func (l *Loop) stopSources() {
	for hooks := &l.hooks[sources]; hooks.Len() > 0; {
		hooks.Front().Value.(*Watcher).Stop()
	}
}
