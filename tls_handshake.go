package ev

import (
	"cmp"
	"crypto/tls"
	"net"
	"runtime/debug"
)

// A tlsHandshake cannot be suspended, and is slow, so it has a goroutine. That works in
// lockstep with the loop: while it runs, the transport is its own and the connection's input
// is held. It hands the transport back, by a Post, when it needs input or is done.
type tlsHandshake struct {
	conn   *Conn
	config *tls.Config
	input  []byte // not yet handed over
	eof    bool
	resume chan struct{} // nil until the goroutine starts; closed to make it give up
}

// startHandshake needs a connected descriptor.
func (c *Conn) startHandshake() {
	f := c.extra.rare.tls
	c.moveLife(handshaking)
	c.limitSetup(c.Config().within(c.streams().timeouts.handshake))
	if f.wire.size > 0 {
		c.flushSoon()
	}
	f.transport = tlsTransport{Conn: unconnected, local: c.LocalAddr(), remote: c.RemoteAddr()}
	if f.transport.remote == nil { // a pipe has no address, but the session cache asks for one
		f.transport.remote = new(net.UnixAddr)
	}
	cfg := f.handshake.config
	if c.origin == accepted || c.origin >= adopted && cfg.ServerName == "" && !cfg.InsecureSkipVerify {
		f.tls = tls.Server(&f.transport, cfg) // a silent client costs no goroutine
		return
	}
	cfg = cfg.Clone()
	cfg.ServerName = cmp.Or(cfg.ServerName, c.dialedHost())
	cfg.Renegotiation = tls.RenegotiateNever // it would run on the loop, where it cannot wait
	f.tls = tls.Client(&f.transport, cfg)
	f.handshake.advance()
}

// feed takes input from the socket. No input means EOF.
func (h *tlsHandshake) feed(input []byte) {
	h.input, h.eof = append(h.input, input...), len(input) == 0
	if !h.conn.held(byHandshake) {
		h.advance()
	}
}

// advance hands the input so far, and the transport, to the goroutine.
func (h *tlsHandshake) advance() {
	f := h.conn.extra.rare.tls
	f.transport.input, f.transport.eof, h.input = h.input, h.eof, nil
	h.conn.setHold(byHandshake, true)
	if h.resume == nil {
		h.resume = make(chan struct{}, 1)
		go h.run(f)
	} else {
		h.resume <- struct{}{}
	}
}

// run is the goroutine.
func (h *tlsHandshake) run(f *tlsFilter) {
	c, t := h.conn, &f.transport
	var output []byte
	handBack := func(then func()) bool {
		flight := output
		output = nil
		err := c.Loop().Post(func() {
			if !c.hasEnded() {
				c.writeWire(flight)
				then()
			}
		})
		return err == nil
	}
	t.write = func(p []byte) { output = append(output, p...) }
	t.await = func() (resumed bool) {
		if handBack(h.needInput) {
			_, resumed = <-h.resume
		}
		return resumed
	}
	err := net.ErrClosed // this stands if a callback ends the goroutine
	defer func() {
		if value := recover(); value != nil { // in one of the tls.Config's callbacks
			stack := debug.Stack()
			handBack(func() { c.panicked(value, stack) })
		} else {
			handBack(func() { c.finishHandshake(err) })
		}
	}()
	err = f.tls.Handshake()
}

func (h *tlsHandshake) needInput() {
	if len(h.input) > 0 || h.eof {
		h.advance()
	} else {
		h.conn.setHold(byHandshake, false)
	}
}

// abandon ends the goroutine of a handshake that is under way.
func (f *tlsFilter) abandon() {
	if f != nil && f.handshake != nil && f.handshake.resume != nil {
		close(f.handshake.resume)
	}
}
