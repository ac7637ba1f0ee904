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
// [Group.Close].
func NewGroup(n int, o Options) (*Group, error) {
	if n <= 0 {
		n = runtime.GOMAXPROCS(0)
	}
	g := &Group{failures: make([]error, n)}
	for i := range n {
		l, err := New(o)
		if err != nil {
			return nil, errors.Join(err, g.Close())
		}
		g.loops = append(g.loops, l)
		g.running.Go(func() {
			defer l.Close()
			g.failures[i] = l.Run(Forever)
			if g.failures[i] != nil {
				l.log().Error("ev: a worker loop has failed", "error", g.failures[i])
			}
		})
	}
	return g, nil
}

// Next returns the loops in turn. Any goroutine may call it.
func (g *Group) Next() *Loop { return g.loops[(g.turn.Add(1)-1)%uint32(len(g.loops))] }

// Loops returns all the loops. Any goroutine may call it.
func (g *Group) Loops() []*Loop { return slices.Clone(g.loops) }

// Close must not be called on a loop: it closes the group's loops and waits until they
// have ended. It returns the errors of any that had failed.
func (g *Group) Close() error {
	for _, l := range g.loops {
		_ = l.Post(func() { _ = l.Close() }) // fails if it is closed already
	}
	g.running.Wait()
	return errors.Join(g.failures...)
}
