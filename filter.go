package ev

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
)

// A filter stands between a connection's bytes and its socket, as TLS does. It begins
// with a handshake, and tells of the outcome through handshakeDone.
type filter interface {
	// decode appends to dst all that can be had from the input so far. No input means EOF.
	decode(dst, input []byte) ([]byte, error)
	// encode passes output on to writeWire; encodeEOF passes on its end.
	encode(output []byte) error
	encodeEOF()
	// detach returns a connection that goes on filtering over nc.
	detach(nc net.Conn) net.Conn
	// abandon frees what the handshake holds.
	abandon()
}

// newFilter makes the filter for Config.TLS. The layer above sets it.
var newFilter func(c *Conn, cfg *tls.Config, dialedHost string) filter

// requireFilter keeps all that is written from now on off the wire until it is filtered.
func (c *Conn) requireFilter() {
	x := c.extras()
	x.tls = c.config().TLS
	x.wire, c.out = c.out, outbox{}
	c.unset(timed | openOwed)
	c.set(filtered | handshaking)
}

// startFilter begins the handshake, once there is a descriptor.
func (c *Conn) startFilter() {
	x := c.extra
	c.setTimer(c.config().within(c.streams.timeouts.handshake))
	x.filter = newFilter(c, x.tls, x.host)
	if x.wire.size > 0 {
		c.flushSoon()
	}
}

// handshakeDone takes the outcome, and the input that the handshake has left over.
func (c *Conn) handshakeDone(leftover []byte, err error) {
	if err != nil {
		if c.is(broken) && !errors.Is(err, io.ErrUnexpectedEOF) {
			c.extra.reason = fmt.Errorf("%w (%w)", err, c.extra.reason)
		}
		c.drop(err) // sends the alert
		return
	}
	c.established()
	if len(leftover) > 0 {
		c.in = c.in.append(c.decode(leftover))
		c.set(backlog)
	}
	c.withhold(false)
}

// withhold stops or resumes reading.
func (c *Conn) withhold(on bool) {
	c.setIf(withheld, on)
	c.watch()
}

func (c *Conn) writeWire(p []byte) {
	if !c.is(finSent | broken | ended) {
		c.extra.wire.write(p)
		c.flushSoon()
	}
}

// decode returns the filtered input, which is valid until the next turn.
func (c *Conn) decode(input []byte) []byte {
	b, queued := c.streams.readBuffers(), c.queued()
	data, err := c.extra.filter.decode(b.decoded[:0], input)
	b.decoded = data
	if err != nil {
		c.set(sawEOF)
		c.setIf(bareEOF, len(input) == 0)
		if err != io.EOF {
			c.extra.inputErr = err
		}
	}
	if c.queued() > queued { // a filter may answer on its own, and to a peer that does not read
		c.set(written)
		c.fits(0)
	}
	return data
}

// encodeNext refills the wire with one chunk, so that gathered writes share records.
func (c *Conn) encodeNext() {
	if k := c.out.first(); k != nil && k.file != nil && !c.is(handshaking) {
		c.loadFile(&c.out)
	}
	switch x, k := c.extra, c.out.first(); {
	case c.is(handshaking | broken | ended):
	case k != nil:
		if err := x.filter.encode(k.bytes()); err != nil {
			c.fail(err)
		} else {
			c.out.skip(k.size())
		}
	case c.is(finWanted) && !c.is(trailerQueued) && c.underway() == 0:
		c.set(trailerQueued)
		x.filter.encodeEOF()
		x.trailer += x.wire.size
	}
}
