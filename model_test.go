package ev

import (
	"cmp"
	"slices"
	"time"
)

// A loopModel says what one Run(NoWait) after another must call. It is as plain as can be:
// it keeps one list of watchers, and searches it for everything.
type loopModel struct {
	watchers  []*modelWatcher
	sequence  int // counts what happens, to give it an order
	phase     int // how far the present Run has come
	iteration int // the sequence number at which it began to iterate
	halted    bool
	running   bool
	clock     *time.Duration
}

type modelKind int

const (
	modelPrepare = modelKind(Prepare)
	modelCheck   = modelKind(Check)
	modelIdle    = modelKind(Idle)
	modelIO      = modelIdle + 1
	modelTimer   = modelIdle + 2
)

type modelWatcher struct {
	name                   string
	kind                   modelKind
	active, pending, later bool
	priority               int
	started, queued        int // sequence numbers
	tie                    int // its place among the watchers of its descriptor, when it was queued
	revents                Events

	number *modelNumber
	events Events

	after, repeat, at time.Duration
	stamped           bool

	real  *Watcher
	io    *IO
	timer *Timer
}

// A modelNumber is a descriptor number, and a modelFile what it stands for at present.
type modelNumber struct {
	fd   int
	file *modelFile // nil while it is closed
}

type modelFile struct {
	peer, duplicate int // the duplicate is 0 if there is none
	ready           Events
}

func (m *loopModel) next() int { m.sequence++; return m.sequence }

// all returns the watchers that match, in the order of their starts.
func (m *loopModel) all(match func(*modelWatcher) bool) []*modelWatcher {
	found := slices.DeleteFunc(slices.Clone(m.watchers), func(w *modelWatcher) bool { return !match(w) })
	slices.SortFunc(found, func(a, b *modelWatcher) int { return cmp.Compare(a.started, b.started) })
	return found
}

func (m *loopModel) active(kind modelKind) []*modelWatcher {
	return m.all(func(w *modelWatcher) bool { return w.active && w.kind == kind })
}

func (m *loopModel) start(w *modelWatcher) {
	if !w.active {
		w.active, w.started, w.stamped = true, m.next(), false
	}
	if !m.running {
		m.stamp()
	}
}

func (m *loopModel) stamp() {
	for _, w := range m.active(modelTimer) {
		if !w.stamped {
			w.at, w.stamped = *m.clock+max(w.after, 0), true
		}
	}
}

func (w *modelWatcher) clear() { w.pending, w.later, w.revents = false, false, 0 }
func (w *modelWatcher) stop()  { w.clear(); w.active = false }

func (m *loopModel) feed(w *modelWatcher, ev Events) { w.queue(ev, m.next()) }

func (w *modelWatcher) queue(ev Events, place int) {
	if w.revents |= ev; !w.pending {
		w.pending, w.later, w.queued, w.tie = true, false, place, w.started
	}
}

// due returns the watchers of which one must be called next, or none if Run must return.
func (m *loopModel) due() []*modelWatcher {
	for ; !m.halted; m.phase++ {
		if pending := m.all(func(w *modelWatcher) bool { return w.pending }); len(pending) > 0 {
			slices.SortFunc(pending, func(a, b *modelWatcher) int { return a.tie - b.tie })
			rank := func(a, b *modelWatcher) int { return cmp.Or(b.priority-a.priority, a.queued-b.queued) }
			first, seen := slices.MinFunc(pending, rank), map[*modelNumber]bool{}
			return slices.DeleteFunc(pending, func(w *modelWatcher) bool {
				if rank(w, first) != 0 || seen[w.number] {
					return true
				}
				seen[w.number] = true
				return false
			})
		}
		switch m.phase {
		case 0:
			m.iteration = m.next()
			for _, w := range m.active(modelPrepare) {
				m.feed(w, 0)
			}
		case 1:
			m.promote(m.iteration)
			m.poll()
			m.expire()
			m.idleAndCheck()
		default:
			return nil
		}
	}
	return nil
}

func (m *loopModel) promote(before int) {
	later := m.all(func(w *modelWatcher) bool { return w.later && w.queued < before })
	slices.SortFunc(later, func(a, b *modelWatcher) int { return a.queued - b.queued })
	for _, w := range later {
		m.feed(w, 0)
	}
}

// poll gives all its results one place in the queue: the order among descriptors is the
// kernel's to choose. The watchers of one descriptor still come in the order of their starts.
func (m *loopModel) poll() {
	poll, watching, invalid := m.next(), m.active(modelIO), map[*modelNumber]bool{}
	for _, w := range watching {
		invalid[w.number] = invalid[w.number] || w.number.file == nil && w.events&^OneShot != 0
	}
	for _, w := range watching {
		if invalid[w.number] {
			w.stop()
			w.queue(Error|Read|Write, poll)
		} else if file := w.number.file; file != nil && file.ready&w.events != 0 {
			w.queue(file.ready&w.events, poll)
		}
	}
}

func (m *loopModel) expire() {
	m.stamp()
	due := slices.DeleteFunc(m.active(modelTimer), func(w *modelWatcher) bool { return w.at > *m.clock })
	slices.SortStableFunc(due, func(a, b *modelWatcher) int { return cmp.Compare(a.at, b.at) })
	for _, w := range due {
		for w.active = w.repeat > 0; w.active && w.at <= *m.clock; {
			w.at += w.repeat
		}
		m.feed(w, 0)
	}
}

func (m *loopModel) idleAndCheck() {
	for p := 2; p >= -2 && len(m.all(func(w *modelWatcher) bool { return w.pending && w.priority >= p })) == 0; p-- {
		for _, w := range m.active(modelIdle) {
			if w.priority == p {
				m.feed(w, 0)
			}
		}
	}
	for _, w := range slices.Backward(m.active(modelCheck)) {
		w.pending = false
		w.queue(0, -m.next())
	}
}
