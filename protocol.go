package ev

import (
	"context"
	"errors"
	"io"
	"net"
)

// With the fields of Config from OnInput to Protocol, this file is what protocols stand on.

// State returns the connection's value of type T. The first call makes it, as a zero value. It
// lets a protocol keep state apart from the user's Data, with one Config for all its connections.
//
// The release function of that first call runs just before OnClose, with an error that matches
// [net.ErrClosed] and the reason of the close. If [Conn.SetConfig] changes the protocol first,
// release runs inside that call with a nil error, and the T is then forgotten. In that case
// release should not call the user's code. With a nil release, the T lasts as long as the
// connection.
func State[T any](c *Conn, release func(state *T, closed error)) *T {
	for s := c.extra.states; s != nil; s = *s.rest() {
		if s, ok := s.(*stateOf[T]); ok {
			return &s.value
		}
	}
	s := &stateOf[T]{next: c.extra.states, onRelease: release}
	c.extras().states = s
	return &s.value
}

// A stateList links the states of one connection, which are of different types.
type stateList interface {
	rest() *stateList
	lasting() bool
	release(closed error)
}

type stateOf[T any] struct {
	value     T
	next      stateList
	onRelease func(*T, error)
}

func (s *stateOf[T]) rest() *stateList     { return &s.next }
func (s *stateOf[T]) lasting() bool        { return s.onRelease == nil }
func (s *stateOf[T]) release(closed error) { s.onRelease(&s.value, closed) }

func (c *Conn) releaseStates(closed error) {
	for s := c.extra.states; s != nil; s = *s.rest() {
		if !s.lasting() {
			c.streams().shield(func() { s.release(closed) }) // a panic must not cost OnClose
		}
	}
}

// changeProtocol follows a SetConfig, unless both Configs name the same protocol.
func (c *Conn) changeProtocol(old *Config) {
	if c.life == gone {
		return
	}
	c.repeatEOF()
	if c.shutdown == noticeGiven {
		c.shutdown = noticeDue
	}
	if old.Protocol == c.Config().Protocol { // neither has one
		return
	}
	c.SetOwing(false, false)
	var released []stateList
	for link := &c.extra.states; *link != nil; {
		if s := *link; s.lasting() {
			link = s.rest()
		} else {
			released, *link = append(released, s), *s.rest()
		}
	}
	for _, s := range released {
		s.release(nil)
	}
}

// repeatEOF has an EOF that was delivered already go to whoever takes the input from now on.
func (c *Conn) repeatEOF() {
	if c.input == inputFinished && c.parting == staying && c.medium != outputFile {
		c.moveInput(inputExhausted)
	}
}

// SetOwing says whether the peer is waiting for a reply. While a reply is owed, the idle timeout
// spares the connection, until the peer's EOF. A close that bad input, EOF or a shutdown has
// begun waits for the reply, and a close that cannot wait resets the peer.
//
// With holdInput, no more input is delivered for now. That is the protocol's own Pause, which
// the user's Resume does not undo.
func (c *Conn) SetOwing(owes, holdInput bool) {
	if holdInput || c.held(byProtocol) {
		c.touch()
		c.setHold(byProtocol, holdInput)
	}
	if owes {
		c.set(owing)
	} else if c.is(owing) {
		c.unset(owing)
		if c.parting == owingReply && !c.hasEnded() {
			c.closeOutput()
		}
	}
}

// The rest are helpers that the package's own protocols share.

// scratch returns an empty buffer of the loop's, in which to compose output for writeScratch.
func (c *Conn) scratch() []byte { return c.streams().scratch[:0] }

func (c *Conn) writeScratch(b []byte) error {
	_, err := c.Write(b)
	if cap(b) <= largestChunk {
		c.streams().scratch = b
	}
	return err
}

// freeAfterFrame is for a Frame whose result is in k. It frees the chunk of the call before.
func (c *Conn) freeAfterFrame(k *chunk) {
	if s := c.streams(); s.framed != k {
		s.framed.drop()
		s.framed = k
	}
}

// charge counts delta more bytes, which a protocol holds for the connection, against the budget.
func (c *Conn) charge(delta int) {
	if delta != 0 {
		c.rare().protocolBytes += int64(delta)
		c.account()
	}
}

// shield calls fn, and logs a panic in it.
func (l *Loop) shield(fn func()) { l.streams().shield(fn) }

// soon has the loop call fn, unless it is closed. A panic in fn is logged.
func (l *Loop) soon(fn func()) {
	_ = l.Post(func() { l.shield(fn) }) // a closed loop has failed what was waiting
}

// whenDone calls fn on the loop once ctx has ended. After stop, one call may still be on its way.
func (l *Loop) whenDone(ctx context.Context, fn func(error)) (stop func()) {
	if ctx.Done() == nil {
		return func() {}
	}
	cancel := context.AfterFunc(ctx, func() { l.soon(func() { fn(ctx.Err()) }) })
	return func() { cancel() }
}

// closedBy is the error for something that a connection's close has cut short. It is never
// nil, and always matches [net.ErrClosed].
func closedBy(reason error) error {
	switch {
	case reason == nil || reason == io.EOF:
		return net.ErrClosed
	case errors.Is(reason, net.ErrClosed):
		return reason
	default:
		return cutShort{reason}
	}
}

// cutShort reads as its reason alone, which says more than that the connection is closed.
// To embed error, or to declare a variable of that type at the top level, would make go doc
// list New and NewGroup apart from their types.
type cutShort struct{ reason error }

func (e cutShort) Error() string   { return e.reason.Error() }
func (e cutShort) Unwrap() []error { return []error{e.reason, net.ErrClosed} }
