package ev

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A modelTrial does the same random things to a loop and to its model.
type modelTrial struct {
	r       *loopRig
	m       loopModel
	random  *rand.Rand
	numbers []*modelNumber
	files   []*modelFile // those with a duplicate
	budget  int          // of the things that callbacks may still do in this Run
	history []string
}

func TestLoopAgreesWithItsModel(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			eachFrozenRig(t, func(r *loopRig) {
				x := &modelTrial{r: r, m: loopModel{clock: &r.time}, random: rand.New(rand.NewPCG(seed, 0))}
				x.populate()
				for range 250 {
					x.act(6)
					x.run()
				}
			})
		})
	}
}

func pickOne[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (x *modelTrial) populate() {
	for i := range 3 {
		fd, peer := x.r.sockets()
		x.numbers = append(x.numbers, &modelNumber{fd, &modelFile{peer: peer, ready: Write}})
		for j := range 3 {
			w := x.add(fmt.Sprint("io", i, j), modelIO)
			w.number, w.events = x.numbers[i], Read
			x.newIO(w)
		}
	}
	for i := range 6 {
		w := x.add(fmt.Sprint("timer", i), modelTimer)
		w.after, w.repeat = x.delay(), pickOne(x.random, 0, x.delay())
		w.timer = x.r.NewTimer(w.after, w.repeat, func(*Timer) { x.called(w, 0) })
		w.real = &w.timer.Watcher
	}
	for i, kind := range []modelKind{modelPrepare, modelCheck, modelCheck, modelIdle, modelIdle} {
		w := x.add(fmt.Sprint("hook", i), kind)
		w.real = x.r.NewHook(Phase(kind), func(*Watcher) { x.called(w, 0) })
	}
}

func (x *modelTrial) add(name string, kind modelKind) *modelWatcher {
	w := &modelWatcher{name: name, kind: kind}
	x.m.watchers = append(x.m.watchers, w)
	return w
}

func (x *modelTrial) newIO(w *modelWatcher) {
	w.io = x.r.NewIO(w.number.fd, w.events, func(_ *IO, ev Events) { x.called(w, ev) })
	w.real, w.priority = &w.io.Watcher, 0
}

// delay is coarse, so that there are ties.
func (x *modelTrial) delay() time.Duration {
	return time.Duration(x.random.IntN(6)-1) * pickOne(x.random, time.Millisecond, 7*time.Millisecond)
}

func (x *modelTrial) log(what ...any) { x.history = append(x.history, fmt.Sprintln(what...)) }

func (x *modelTrial) require(holds bool, what string) {
	x.r.t.Helper()
	x.r.require(holds, "%s, after:\n%v", what, x.history[max(len(x.history)-40, 0):])
}

func (x *modelTrial) run() {
	x.log("Run")
	x.m.phase, x.m.halted, x.m.running, x.budget = 0, false, true, 20
	check(x.r.t, x.r.Run(NoWait))
	if due := x.m.due(); len(due) > 0 {
		x.require(false, due[0].name+" was not called")
	}
	x.m.running = false
	x.m.stamp()
	x.log("Run returned")
}

func (x *modelTrial) called(w *modelWatcher, ev Events) {
	x.log("called", w.name, eventLetters(ev))
	x.require(slices.Contains(x.m.due(), w), "it was not its turn")
	x.require(w.kind != modelIO || ev == w.revents, "want "+eventLetters(w.revents))
	if w.clear(); w.events&OneShot != 0 {
		w.stop()
	}
	if x.budget > 0 {
		x.budget -= x.act(3)
	}
}

// act does fewer than limit things, and compares the state after each.
func (x *modelTrial) act(limit int) int {
	n := x.random.IntN(limit)
	for range n {
		switch w := pickOne(x.random, x.m.watchers...); {
		case w.kind == modelIO && x.random.IntN(2) == 0:
			x.actOnIO(w)
		case w.kind == modelTimer && x.random.IntN(2) == 0:
			x.actOnTimer(w)
		default:
			x.actOnWatcher(w)
		}
		for _, w := range x.m.watchers {
			x.require(w.real.Active() == w.active && w.real.Pending() == (w.pending || w.later), "the state of "+w.name+" differs")
		}
		active := len(x.m.all(func(w *modelWatcher) bool { return w.active }))
		pending := len(x.m.all(func(w *modelWatcher) bool { return w.pending || w.later }))
		x.require(x.r.stats.Active == active && x.r.stats.Pending == pending && x.r.refs == active, "the counts differ")
	}
	return n
}

func (x *modelTrial) actOnWatcher(w *modelWatcher) {
	action := pickOne(x.random, "start", "start", "start", "start", "stop", "stop", "feed", "later", "priority", "break")
	ev, p := pickOne(x.random, 0, Read, Write), pickOne(x.random, -3, -1, 0, 0, 0, 0, 1, 2)
	switch x.log(action, w.name, eventLetters(ev), p); action {
	case "start":
		w.real.Start()
		x.m.start(w)
	case "stop":
		w.real.Stop()
		w.stop()
	case "feed":
		w.real.Feed(ev)
		x.m.feed(w, ev)
	case "later":
		w.real.FeedLater(ev)
		if w.revents |= ev; !w.pending && !w.later {
			w.later, w.queued = true, x.m.next()
		}
	case "priority":
		w.real.SetPriority(p)
		if p = max(p, -2); w.pending && p != w.priority {
			w.queued = x.m.next()
		}
		w.priority = p
	case "break":
		if x.random.IntN(3) == 0 {
			x.r.Break(BreakNow)
			x.m.halted = true
		}
	}
}

func (x *modelTrial) actOnTimer(w *modelWatcher) {
	d := x.delay()
	if x.random.IntN(2) == 0 {
		x.log("time passes", d)
		x.r.time += max(d, 0)
		return
	}
	x.log("reset", w.name, d)
	w.timer.Reset(d)
	w.stop()
	w.after = d
	x.m.start(w)
}

func (x *modelTrial) actOnIO(w *modelWatcher) {
	action := pickOne(x.random, "set", "set", "set", "send", "send", "send", "drain", "FIN", "dup", "close", "Close", "reopen", "reopen")
	number, file := w.number, w.number.file
	if file == nil && action != "set" {
		action = "reopen"
	}
	switch x.log(action, w.name); action {
	case "set":
		ev := Events(x.random.Uint32()) & (Read | Write | OneShot | x.r.stats.Supports&Hangup)
		w.io.Set(ev)
		if unwanted := w.revents & w.events &^ ev; unwanted != 0 && w.revents&Error == 0 {
			if w.revents &^= unwanted; w.revents == 0 {
				w.clear()
			}
		}
		w.events = ev
	case "send":
		if file.ready&Hangup == 0 {
			x.r.send(file.peer)
			file.ready |= Read
		}
	case "drain":
		if _, _ = unix.Read(number.fd, make([]byte, 4096)); file.ready&Hangup == 0 {
			file.ready &^= Read
		}
	case "FIN":
		if file.ready&Hangup == 0 && x.r.stats.Supports&Hangup != 0 {
			check(x.r.t, unix.Shutdown(file.peer, unix.SHUT_WR))
			file.ready |= Read | Hangup
		}
	case "dup": // the file, and any registration of it, will outlive its number
		if file.duplicate == 0 {
			file.duplicate, x.files = x.r.dup(number.fd, 600), append(x.files, file)
		}
	case "close":
		x.release(number, func() { x.r.shut(number.fd) })
	case "Close":
		check(x.r.t, w.io.Close())
		w.stop()
		for _, other := range x.m.active(modelIO) {
			if other.number == number {
				other.stop()
				x.m.feed(other, Error|Read|Write)
			}
		}
		number.file = nil
		x.newIO(w)
	case "reopen":
		x.release(number, func() { x.reopen(number) })
	}
}

// release stops the watchers of a number, closes it with shut, and starts some of them again.
func (x *modelTrial) release(number *modelNumber, shut func()) {
	watchers := x.m.all(func(w *modelWatcher) bool { return w.number == number && w.active })
	for _, w := range watchers {
		w.real.Stop()
		w.stop()
	}
	number.file = nil
	shut()
	for _, w := range watchers[:x.random.IntN(len(watchers)+1)] {
		w.real.Start()
		x.m.start(w)
	}
}

// reopen gives number to a new file, or to one that a duplicate has kept open.
func (x *modelTrial) reopen(number *modelNumber) {
	if len(x.files) > 0 && x.random.IntN(2) == 0 {
		number.file = pickOne(x.random, x.files[max(len(x.files)-3, 0):]...)
		x.r.reopen(number.fd, number.file.duplicate)
		return
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	check(x.r.t, err)
	check(x.r.t, unix.SetNonblock(pair[0], true))
	number.file = &modelFile{peer: x.r.dup(pair[1], 600), ready: Write}
	x.r.reopen(number.fd, pair[0])
	x.r.shut(pair[0])
	x.r.shut(pair[1])
}
