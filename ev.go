package ev

import (
	"cmp"
	"container/list"
	"errors"
	"log"
	"log/slog"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Options configure a [Loop]. The zero value is the best choice for most programs.
type Options struct {
	// Backend is "io_uring" (epoll, with reads and writes batched through a ring), "epoll" or
	// "poll". Empty means $EV_BACKEND, or else the first of these that works. A seccomp filter
	// may kill a process that tries io_uring, so under a filter io_uring is used only if it is
	// named.
	Backend string
	// Logger gets connections' opens and closes at debug level, and trouble at warn
	// and error. Nil means [slog.Default].
	Logger *slog.Logger
	// MaxBuffered bounds the buffered input and output of all connections together: of this loop,
	// or of a whole [Group]. 0 means 1 GiB, and a negative value means no bound. Past the bound,
	// input waits, and the connections that have stalled for longest are aborted with
	// [ErrOverBudget].
	MaxBuffered int
}

// A Loop waits for events and runs callbacks. It is not safe for concurrent use,
// except for [Loop.Post] and [Loop.Call].
type Loop struct {
	mail mailbox // first, so that what senders touch lies in one cache line

	backend   backend
	ring      *ring // nil where reads and writes are plain calls
	logger    *slog.Logger
	onBlocked func(*Loop, time.Duration) // logs an iteration that took too long
	upper     layer
	ledger    *ledger
	owner     owner
	files     fileMonitor

	anfds     []anfd
	fdchanges []int32
	capacity  int // how many descriptors the backend can wait for at once, or 0 for any number

	pendings [priorities]queue
	occupied uint8 // bit i is set while pendings[i] holds a watcher
	later    queue

	timers     wheel
	unstamped  *block // the timers that were started since the clock was last read
	timerOrder uint32

	hooks [hookLists]list.List

	clock     func() time.Duration // monotonic
	wallClock func() time.Time
	now       time.Duration
	wallNow   time.Time     // zero until Now is asked in this iteration
	breathed  time.Duration // when other goroutines last had a turn, or never if that was in the last poll

	refs     int   // referenced watchers, and holds
	depth    int   // how many Runs are under way, one inside the other
	breaking Scope // the scopes that Break has asked for
	closing  bool
	dropped  bool // teardown has begun, by dropping what was pending
	closed   bool
	stats    Stats
}

// A ledger is the memory that the layer above holds, on one loop or on all those of a group.
type ledger struct {
	limit, loops int64
	used         atomic.Int64
}

func newLedger(limit int) *ledger {
	if limit < 0 {
		return &ledger{limit: math.MaxInt64, loops: 1}
	}
	return &ledger{limit: int64(cmp.Or(limit, 1<<30)), loops: 1}
}

// A layer is what is built on the loop, which knows nothing else about it.
type layer interface {
	flush() // runs last before each poll and when Run returns; calls no user code
	close() // runs first in Close
}

const (
	never time.Duration = math.MaxInt64

	// Timers that follow each other more closely than this share a wake-up.
	shortestWait = 100 * time.Microsecond
	// A longer timeout would overflow some system call.
	longestWait = 24 * time.Hour
	// An iteration whose callbacks take this long is logged.
	longestWork = time.Second
	// Posted functions that keep posting cannot hold up Close for longer than this.
	closingRounds = 100
)

// New returns a loop that holds a few descriptors until it is closed.
func New(o Options) (*Loop, error) { return openLoop(o, (*Loop).warnOfBlocking) }

func openLoop(o Options, warnOfBlocking func(*Loop, time.Duration)) (*Loop, error) {
	epoch := time.Now()
	l := &Loop{logger: o.Logger, onBlocked: warnOfBlocking, ledger: newLedger(o.MaxBuffered), wallClock: time.Now}
	l.clock = func() time.Duration { return time.Since(epoch) }
	if err := l.openBackend(o.Backend); err != nil {
		return nil, err
	}
	if err := l.mail.open(l); err != nil {
		l.closeBackend()
		return nil, err
	}
	return l, nil
}

// Default returns the process's shared loop, and panics if it cannot be made. Like any other
// loop, it does nothing until a goroutine calls Run. It is made only once, so it stays closed
// after [Loop.Close].
func Default() *Loop { return defaultLoop() }

var defaultLoop = sync.OnceValue(func() *Loop {
	// Package log leads to slog's default handler too. A call of slog itself would add
	// 400 KB to a program that has only watchers.
	l, err := openLoop(Options{}, func(_ *Loop, took time.Duration) { log.Printf("WARN %s duration=%v", blockedWarning, took) })
	if err != nil {
		panic(err)
	}
	return l
})

// A Mode says when [Loop.Run] returns by itself.
type Mode uint8

// The modes of [Loop.Run].
const (
	UntilDone Mode = iota // when nothing is left to wait for
	Forever               // never, since other goroutines may still post
	Once                  // after one iteration, which may block and may run no callback
	NoWait                // after one iteration that does not block
)

// Run runs the loop on the calling goroutine, for as long as mode says. With [UntilDone] it
// returns when no referenced watcher is active, no server or connection is open, nothing is
// pending or posted, and no result of [Go] is owed.
//
// A callback may call Run again; the nested Run first finishes the callbacks that were
// due. A panic in a watcher's callback passes through Run and leaves the loop usable.
// The error is the backend's, or [net.ErrClosed] if the loop was closed beforehand; a
// Run that [Loop.Break] or [Loop.Close] ends returns nil.
func (l *Loop) Run(mode Mode) error {
	if l.mail.isPolling() {
		return errors.New("ev: the loop is running on another goroutine")
	}
	l.checkOwner("Loop.Run")
	if l.closing {
		return net.ErrClosed
	}
	defer l.leave(l.enter())
	single := mode == Once || mode == NoWait
	hasWork := mode == Once && l.occupied != 0 // Once does not wait if a callback is due already
	mayBlock := mode != NoWait && !hasWork
	l.invokePending()
	for l.breaking == 0 {
		if err := l.iterate(mayBlock, mode == Forever); err != nil {
			return err
		}
		if single || mode == UntilDone && !l.alive() {
			break
		}
	}
	return nil
}

// iterate is one iteration of the loop. With stay it blocks even if nothing keeps Run alive.
func (l *Loop) iterate(mayBlock, stay bool) error {
	l.stats.Iterations++
	fedEarlier := l.later.tail
	l.queueHooks(Prepare)
	l.invokePending()
	if l.breaking != 0 {
		return nil
	}
	l.promoteLater(fedEarlier)
	l.flush()
	l.fdReify()
	l.endWork()
	if err := l.poll(l.waitTime(mayBlock && (stay || l.refs > 0))); err != nil {
		return err
	}
	l.updateClock()
	l.timersReify()
	l.idleReify()
	l.queueChecks()
	l.invokePending()
	return nil
}

// enter begins a Run. A Break that is meant for an outer Run is returned, for leave to put back.
func (l *Loop) enter() (outer Scope) {
	l.owner.claim()
	l.depth++
	outer = l.breaking
	l.breaking = 0
	l.updateClock()
	return outer
}

func (l *Loop) leave(outer Scope) {
	l.flush()
	l.endWork()
	l.breaking = outer | l.breaking&BreakAll // the other scopes end here
	l.depth--
	if l.depth == 0 {
		l.breaking = 0
		l.owner.resign()
		if l.closing {
			l.teardown()
		}
	}
}

func (l *Loop) flush() {
	if l.upper != nil {
		l.upper.flush()
	}
}

func (l *Loop) alive() bool {
	return l.refs > 0 || l.occupied != 0 || l.later.live > 0 || l.mail.hasPosts()
}

// hold keeps Run alive, for something that is not a watcher, until release.
func (l *Loop) hold()    { l.refs++ }
func (l *Loop) release() { l.refs-- }

func (l *Loop) waitTime(mayBlock bool) time.Duration {
	if !mayBlock || l.occupied != 0 || l.later.live > 0 || l.hooks[Idle].Len() > 0 {
		return 0
	}
	switch next := l.timers.earliest(); {
	case next == never:
		return never
	case next <= l.now:
		return 0
	default:
		return max(next-l.now, shortestWait)
	}
}

func (l *Loop) poll(wait time.Duration) error {
	if ear := &l.mail.ear; !ear.Active() { // the backend has refused it, so nothing could wake the loop
		ear.Start() // for the next Run to try again
		return errors.New("ev: the backend cannot watch the loop's own descriptor")
	}
	wait = l.mail.beginPoll(l.now, wait)
	defer l.mail.endPoll()
	return l.backend.poll(wait)
}

// endWork reads the clock after an iteration's callbacks, and tells if they have blocked the loop.
func (l *Loop) endWork() {
	began := l.now
	l.updateClock()
	if took := l.now - began; took >= longestWork {
		l.onBlocked(l, took)
	}
}

const blockedWarning = "ev: callbacks have blocked the loop; move slow work to ev.Go"

func (l *Loop) warnOfBlocking(took time.Duration) { l.log().Warn(blockedWarning, "duration", took) }

func (l *Loop) log() *slog.Logger { return cmp.Or(l.logger, slog.Default()) }

// updateClock reads the clock, and starts the count of the timers that waited for that.
func (l *Loop) updateClock() {
	l.now = l.clock()
	l.wallNow = time.Time{}
	l.stampTimers()
}

// Now returns the time at which this iteration's poll ended, which is the same for all
// its callbacks. Outside Run it is the present time.
func (l *Loop) Now() time.Time {
	l.checkOwner("Loop.Now")
	if l.depth == 0 {
		return l.wallClock()
	}
	if l.wallNow.IsZero() {
		l.wallNow = l.wallClock().Add(l.now - l.clock())
	}
	return l.wallNow
}

// A Scope says how much [Loop.Break] ends.
type Scope uint8

// The scopes of [Loop.Break].
const (
	BreakOne Scope = 1 << iota // the innermost Run, after this iteration's callbacks
	BreakAll                   // every Run, likewise
	BreakNow                   // the innermost Run, after this callback; the rest stay pending
)

// Break makes Run return. Outside Run it does nothing. Other goroutines must call it inside Post.
func (l *Loop) Break(s Scope) {
	l.checkOwner("Loop.Break")
	if l.depth > 0 {
		l.breaking |= s
	}
}

// Close closes the loop's servers, connections and UDP sockets as [Server.Close] does, runs
// the [Cleanup] hooks and every function that Post has accepted, and frees the loop's own
// descriptors, but not those of [IO] watchers. Watchers' callbacks that were due are dropped.
// Called from a callback, it ends every Run after that iteration, and the closing happens as the
// outermost Run returns. Closing again does nothing. The error is always nil.
func (l *Loop) Close() error {
	l.checkOwner("Loop.Close")
	l.closing = true
	l.mail.closing.Store(true)
	l.Break(BreakAll)
	if l.depth == 0 {
		l.teardown()
	}
	return nil
}

// teardown can be interrupted by a callback's panic, and goes on at the next Close.
func (l *Loop) teardown() {
	if l.closed {
		return
	}
	l.depth++ // a Close from one of these callbacks must not begin again
	l.owner.claim()
	defer func() {
		l.depth, l.breaking = 0, 0
		l.owner.resign()
	}()
	l.updateClock()
	if !l.dropped { // a second attempt must keep what the first has queued
		l.dropped = true
		l.dropPending()
	}
	l.runPosts() // what was sent before Close still reaches its connection
	if l.upper != nil {
		l.upper.close()
	}
	l.runCleanups()
	for round := 0; round < closingRounds && l.mail.hasPosts(); round++ {
		l.runPosts()
	}
	l.mail.refuse()
	l.runPosts()
	l.runCleanups()
	l.stopSources()
	l.mail.close()
	l.closeBackend()
	l.closed = true
}

// Stats describe a loop. They do not count the watchers that the package uses itself.
type Stats struct {
	Backend     string // "io_uring", "epoll" or "poll"
	Supports    Events // which of Edge and Hangup the backend has in full
	Iterations  uint64 // counted since New, like the two peaks
	Active      int    // watchers that are started
	Pending     int    // watchers whose callback is due
	PeakActive  int
	PeakPending int

	counters [16]int64 // kept by the layer above
}

// Stats returns the loop's counters.
func (l *Loop) Stats() Stats {
	l.checkOwner("Loop.Stats")
	return l.stats
}
