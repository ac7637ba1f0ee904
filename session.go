package ev

import (
	"context"
	"errors"
	"io"
	"net"
)

// What the protocols share.

// scratch returns an empty buffer of the loop's, in which to compose output for writeScratch.
func (c *Conn) scratch() []byte { return c.streams.scratch[:0] }

func (c *Conn) writeScratch(b []byte) {
	_, _ = c.Write(b) // a failure closes the connection
	if cap(b) <= largestChunk {
		c.streams.scratch = b
	}
}

// whenDone calls fn on the loop once ctx has ended. After stop, one call may still be on its way.
func (l *Loop) whenDone(ctx context.Context, fn func(error)) (stop func()) {
	if ctx.Done() == nil {
		return func() {}
	}
	cancel := context.AfterFunc(ctx, func() {
		_ = l.Post(func() { l.streams().shield(func() { fn(ctx.Err()) }) }) // a closed loop has failed what was waiting
	})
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
