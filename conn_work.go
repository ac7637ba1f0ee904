package ev

import (
	"net"
	"runtime/debug"
)

// offloaded is the work of Conn.Go that has not been delivered.
type offloaded struct {
	running int
	results []func()
}

// Go runs work, which may block, on a new goroutine. If work returns a function, Go then runs
// that function on the loop, as a callback of the connection. Until then the next message, the
// EOF and a shutdown wait, so replies keep their order and survive a half-close.
//
// The work must not touch the connection, or the message that led to it: copy that first. A panic
// in either function is logged and resets this connection alone. If the connection closes while
// work runs, the function that work returns is not called. If the connection is closing already,
// Go returns [net.ErrClosed] and does not start the work.
func (c *Conn) Go(work func() (then func())) error {
	l := c.Loop()
	l.checkOwner("Conn.Go")
	if !c.takesInput() {
		return net.ErrClosed
	}
	r := c.rare()
	if r.work == nil {
		r.work = new(offloaded)
	}
	w := r.work
	w.running++
	c.setHold(byWork, true)
	go func() {
		var then func()
		returned := false
		defer func() {
			if !returned {
				value, stack := recover(), debug.Stack()
				then = func() { c.panicked(value, stack) }
			}
			_ = l.Post(func() { // a closed loop has closed the connection
				w.running--
				w.results = append(w.results, then)
				c.schedule()
			})
		}()
		then = work()
		returned = true
	}()
	return nil
}

// deliverResults runs in a turn, before any message.
func (c *Conn) deliverResults() {
	w := c.extra.rare.work
	for len(w.results) > 0 && !c.halted() {
		then := w.results[0]
		w.results[0], w.results = nil, w.results[1:]
		if then != nil && !c.hasEnded() {
			then()
		}
	}
	if w.running == 0 && len(w.results) == 0 {
		c.rare().work = nil
		c.touch()
		c.setHold(byWork, false)
	}
}
