package ev

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A loopRig is a loop whose watchers note their names as they are called.
type loopRig struct {
	*Loop
	t     *testing.T
	spy   *spyBackend
	notes []string
	time  time.Duration // what the loop's clock says, after freeze
}

// A spyBackend records what a real backend is asked to do.
type spyBackend struct {
	backend
	told    map[int][]Events
	wait    time.Duration             // of the last poll
	instead func(time.Duration) error // replaces poll
}

func (s *spyBackend) modify(fd int32, old, want Events) error {
	s.told[int(fd)] = append(s.told[int(fd)], want)
	return s.backend.modify(fd, old, want)
}

func (s *spyBackend) poll(wait time.Duration) error {
	if s.wait = wait; s.instead != nil {
		return s.instead(wait)
	}
	return s.backend.poll(wait)
}

func eachRig(t *testing.T, test func(r *loopRig)) {
	t.Helper()
	eachBackend(t, func(t *testing.T, l *Loop) {
		spy := &spyBackend{backend: l.backend, told: map[int][]Events{}}
		l.backend = spy
		test(&loopRig{Loop: l, t: t, spy: spy})
	})
}

// eachFrozenRig is eachRig with a clock that moves only when the test adds to r.time, or
// when the loop would sleep: then it jumps to the end of the wait.
func eachFrozenRig(t *testing.T, test func(r *loopRig)) {
	t.Helper()
	eachRig(t, func(r *loopRig) {
		r.clock = func() time.Duration { return r.time }
		r.wallClock = func() time.Time { return rigMidnight.Add(r.time) }
		r.spy.instead = func(wait time.Duration) error {
			err := r.spy.backend.poll(0)
			if r.occupied == 0 {
				r.require(wait != never, "the loop would sleep for ever, after %q", r.notes)
				r.time += wait
			}
			return err
		}
		test(r)
	})
}

var rigMidnight = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

func (r *loopRig) require(holds bool, format string, args ...any) {
	r.t.Helper()
	if !holds {
		r.t.Fatalf(format, args...)
	}
}

func (r *loopRig) note(name string, then ...func()) {
	r.notes = append(r.notes, name)
	for _, fn := range then {
		fn()
	}
}

// expect compares the notes since it was last called.
func (r *loopRig) expect(want string) {
	r.t.Helper()
	got := strings.Join(r.notes, " ")
	r.notes = nil
	r.require(got == want, "the calls were %q, want %q", got, want)
}

func (r *loopRig) run(mode Mode, want string) {
	r.t.Helper()
	check(r.t, r.Run(mode))
	r.expect(want)
}

func (r *loopRig) step(want string) { r.t.Helper(); r.run(NoWait, want) }

// await runs the loop until there are as many notes as in want.
func (r *loopRig) await(want string) {
	r.t.Helper()
	runUntil(r.t, r.Loop, func() bool { return len(r.notes) >= len(strings.Fields(want)) })
	r.expect(want)
}

// sleeps checks that the loop passes a real while without spinning or calling back.
func (r *loopRig) sleeps() {
	r.t.Helper()
	before := r.Stats().Iterations
	r.NewTimer(10*time.Millisecond, 0, func(*Timer) { r.Break(BreakOne) }).Start()
	r.run(Forever, "")
	turns := r.Stats().Iterations - before
	r.require(turns <= 10, "%d iterations with nothing to do", turns)
}

// panics checks that a callback's panic comes out of call.
func (r *loopRig) panics(call func() error) {
	r.t.Helper()
	defer func() { r.t.Helper(); got := recover(); r.require(got == "boom", "recovered %v", got) }()
	_ = call()
}

func (r *loopRig) boom() { panic("boom") }

func (r *loopRig) breaks(s Scope) func() { return func() { r.Break(s) } }

// task returns a watcher that is never started.
func (r *loopRig) task(name string, priority int, then ...func()) *Watcher {
	w := r.NewHook(Idle, func(*Watcher) { r.note(name, then...) })
	w.SetPriority(priority)
	return w
}

func (r *loopRig) fed(name string, priority int, then ...func()) *Watcher {
	w := r.task(name, priority, then...)
	w.Feed(0)
	return w
}

func (r *loopRig) hook(name string, p Phase, then ...func()) *Watcher {
	w := r.NewHook(p, func(*Watcher) { r.note(name, then...) })
	w.Start()
	return w
}

func (r *loopRig) timer(name string, after, repeat time.Duration, then ...func()) *Timer {
	w := r.NewTimer(after, repeat, func(*Timer) { r.note(name, then...) })
	w.Start()
	return w
}

func (r *loopRig) async(name string, then ...func()) *Async {
	w := r.NewAsync(func(*Async) { r.note(name, then...) })
	w.Start()
	return w
}

func (r *loopRig) post(name string, then ...func()) {
	check(r.t, r.Post(func() { r.note(name, then...) }))
}

// io starts a watcher that notes its events too, as in "name:RW".
func (r *loopRig) io(name string, fd int, ev Events, then ...func()) *IO {
	w := r.NewIO(fd, ev, func(_ *IO, got Events) { r.note(name+":"+eventLetters(got), then...) })
	w.Start()
	return w
}

func eventLetters(ev Events) (letters string) {
	for i, letter := range "RWHE????" {
		if ev&(1<<i) != 0 {
			letters += string(letter)
		}
	}
	return letters
}

// lift moves fd to a number that nothing else in the process will take, so that a test
// may close it early or leave it to be closed at the end.
func (r *loopRig) lift(fd int) int {
	high := r.dup(fd, 400)
	check(r.t, unix.Close(fd))
	check(r.t, unix.SetNonblock(high, true))
	return high
}

func (r *loopRig) dup(fd, atLeast int) int {
	high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, atLeast)
	check(r.t, err)
	r.t.Cleanup(func() { _ = unix.Close(high) })
	return high
}

// reopen closes fd, and makes its number mean the same file as other.
func (r *loopRig) reopen(fd, other int) {
	check(r.t, unix.Dup2(other, fd))
	unix.CloseOnExec(fd)
}

func (r *loopRig) sockets() (fd, peer int) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	check(r.t, err)
	return r.lift(pair[0]), r.lift(pair[1])
}

func (r *loopRig) pipe() (reader, writer int) {
	var pair [2]int
	check(r.t, unix.Pipe(pair[:]))
	return r.lift(pair[0]), r.lift(pair[1])
}

// readable returns a socket with a byte waiting.
func (r *loopRig) readable() int {
	fd, peer := r.sockets()
	r.send(peer)
	return fd
}

func (r *loopRig) send(fd int) {
	_, err := unix.Write(fd, []byte{0})
	check(r.t, err)
}

func (r *loopRig) shut(fd int) { check(r.t, unix.Close(fd)) }

// leaksNothing checks that use leaves behind no descriptor and no goroutine.
func (r *loopRig) leaksNothing(use func()) {
	r.t.Helper()
	fds, goroutines := openFDs(r.t), runtime.NumGoroutine()
	use()
	r.require(openFDs(r.t) <= fds, "descriptors went from %d to %d", fds, openFDs(r.t))
	eventually(r.t, "the goroutines end", func() bool { return runtime.NumGoroutine() <= goroutines })
}

// firstTime returns a function that calls fn once, and does nothing afterwards.
func firstTime(fn func()) func() {
	return func() {
		if f := fn; f != nil {
			fn = nil
			f()
		}
	}
}
