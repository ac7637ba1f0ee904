package ev

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// A Group is a set of loops, each run by a goroutine of its own. Use it as
// [Config.Workers], and reach its loops with [Loop.Post] and [Loop.Call].
type Group struct {
	loops    []*Loop
	turn     atomic.Uint32
	running  sync.WaitGroup
	failures []error
}

// NewGroup starts n loops, or GOMAXPROCS of them if n is not positive. They run until
// [Group.Close]. If a callback ends its goroutine with [runtime.Goexit], as a test's Fatal does,
// the loop goes on in a new goroutine, and Close reports it.
func NewGroup(n int, o Options) (*Group, error) {
	if n <= 0 {
		n = runtime.GOMAXPROCS(0)
	}
	g := &Group{failures: make([]error, n)}
	shared := newLedger(o.MaxBuffered)
	shared.loops = int64(n)
	for i := range n {
		l, err := New(o)
		if err != nil {
			return nil, errors.Join(err, g.Close())
		}
		l.ledger = shared
		g.loops = append(g.loops, l)
		g.running.Go(func() { g.run(i, l) })
	}
	return g, nil
}

var errWorkerExited = errors.New("ev: a callback has ended its worker's goroutine")

// run is the goroutine of the group's loop number i.
func (g *Group) run(i int, l *Loop) {
	fail := func(err error) {
		if g.failures[i] != err { // a fault that every client sets off must not flood the log
			l.log().Error("ev: a worker loop has failed", "error", err)
		}
		g.failures[i] = err
	}
	returned := false
	defer func() {
		if !returned {
			fail(errWorkerExited)
			g.running.Go(func() { g.run(i, l) })
		}
	}()
	if err := l.Run(Forever); err != nil && !l.closing {
		fail(err)
	}
	_ = l.Close()
	returned = true
}

// Next returns the loops in turn. It skips loops that have been closed or have failed, unless no
// other loop is left. Any goroutine may call it.
func (g *Group) Next() *Loop {
	first := int((g.turn.Add(1) - 1) % uint32(len(g.loops)))
	for i := range g.loops {
		if l := g.loops[(first+i)%len(g.loops)]; !l.mail.closing.Load() {
			return l
		}
	}
	return g.loops[first]
}

// Loops returns all the loops. Any goroutine may call it.
func (g *Group) Loops() []*Loop { return slices.Clone(g.loops) }

// Close closes the group's loops, and waits until they have ended, so it must not be called from
// their callbacks. It returns the errors of any loops that had failed.
func (g *Group) Close() error {
	for _, l := range g.loops {
		if l.owner.isCaller() {
			panic("ev: Group.Close on one of its own loops would wait for ever; call it in a new goroutine")
		}
		_ = l.Post(func() { _ = l.Close() }) // fails if it is closed already
	}
	g.running.Wait()
	return errors.Join(g.failures...)
}
