package ev

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
)

// A tlsFilter runs crypto/tls between a connection's queues and its socket. After the
// handshake, crypto/tls runs on the loop, where a temporary error makes it return and keep
// its place. The methods that a plain connection needs may be called on nil.
type tlsFilter struct {
	tls       *tls.Conn // nil until the handshake begins
	transport tlsTransport
	handshake *tlsHandshake // nil once it has succeeded

	wire     outbox // encrypted output
	trailer  int64  // how many bytes that were last put on the wire are TLS's own, and not the user's
	inputErr error  // what has ended the input, unless that was close_notify
}

const tlsLargestData = 16 << 10

// errBareEOF is a FIN without close_notify, which anyone on the path could have forged.
var errBareEOF = fmt.Errorf("ev: %w without TLS's close_notify: %w", io.EOF, io.ErrUnexpectedEOF)

// TLS returns the state of the connection's TLS, or nil if no handshake has succeeded.
func (c *Conn) TLS() *tls.ConnectionState {
	f := c.extra.rare.tls
	if f == nil || f.handshake != nil {
		return nil
	}
	state := f.tls.ConnectionState()
	return &state
}

// requireTLS keeps all that is written from now on off the wire until it is encrypted.
func (c *Conn) requireTLS(cfg *tls.Config) {
	c.rare().tls = &tlsFilter{handshake: &tlsHandshake{conn: c, config: cfg}, wire: c.out}
	c.out = outbox{}
}

func (f *tlsFilter) started() bool { return f.tls != nil }

// decrypts reports whether input goes through TLS. What a close discards does not.
func (c *Conn) decrypts() bool {
	return c.extra.rare.tls != nil && (c.parting != closing || c.life == handshaking)
}

// decrypt returns the plain input, which is valid until the next turn. No input means EOF.
func (c *Conn) decrypt(input []byte) []byte {
	f := c.extra.rare.tls
	if f.handshake != nil {
		f.handshake.feed(input)
		return nil
	}
	b, t := c.streams().readBuffers(), &f.transport
	plain, err := b.decrypted[:0], error(nil)
	// Read gets one record at a time and room for all of it, so nothing is left inside
	// crypto/tls, where the poll could not see it.
	for t.input, t.eof = input, len(input) == 0; (len(t.input) > 0 || t.eof) && err == nil; {
		plain = slices.Grow(plain, tlsLargestData)
		var n int
		if n, err = f.tls.Read(plain[len(plain):cap(plain)]); err == syscall.EAGAIN {
			err = nil
		}
		plain = plain[:len(plain)+n]
	}
	t.input, b.decrypted = nil, plain
	if err != nil {
		c.exhaustInput()
		if err != io.EOF {
			f.inputErr = err
		} else if t.eof {
			f.inputErr = errBareEOF
		}
	}
	if min(f.trailer, f.wire.size) > min(c.Config().maxBuffered(), largestChunk) { // TLS answers some records by itself
		c.overflow("the peer does not read the answers to its TLS records")
	}
	return plain
}

// failure returns the error that has ended the input. As in crypto/tls, a bare EOF is none.
func (f *tlsFilter) failure() error {
	if f == nil || f.inputErr == errBareEOF {
		return nil
	}
	return f.inputErr
}

// qualify tells OnClosing whether an EOF came without close_notify.
func (f *tlsFilter) qualify(reason error) error {
	if f != nil && reason == io.EOF && f.inputErr == errBareEOF {
		return errBareEOF
	}
	return reason
}

// refillWire encrypts more of the queue once the wire is empty, so that gathered writes share
// records. Behind the last of an output that is ending, it puts close_notify.
func (c *Conn) refillWire() {
	f := c.extra.rare.tls
	if c.life != established || f.wire.size > 0 {
		return
	}
	const room = largestChunk - tlsLargestData // the records' overhead then fits in the same chunk
	for left := room; left > 0 && c.out.size > 0; {
		p := c.bytesOf(c.out.first(), left)
		if len(p) == 0 {
			return
		}
		f.wire.reserve(1, int(min(c.out.size+c.out.size/16, largestChunk)))
		if _, err := f.tls.Write(p); err != nil {
			c.fail(err)
			return
		}
		f.trailer = 0
		c.out.skip(int64(len(p)))
		left -= len(p)
	}
	if c.output == outputEnding && c.out.size == 0 && c.underway() == 0 {
		c.moveOutput(outputSealed)
		_ = f.tls.CloseWrite() // it fails only after a fatal alert
	}
}

// writeWire takes what crypto/tls writes. It counts as TLS's own until refillWire says otherwise.
func (c *Conn) writeWire(p []byte) {
	if f := c.extra.rare.tls; c.output < outputShut {
		f.wire.write(p, 0)
		f.trailer += int64(len(p))
		c.flushSoon()
	}
}

// finishHandshake takes the outcome of the handshake's goroutine.
func (c *Conn) finishHandshake(err error) {
	f := c.extra.rare.tls
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		c.failHandshake(fmt.Errorf("ev: TLS handshake: %w", err))
		return
	}
	t := &f.transport
	leftover := slices.Concat(t.input, f.handshake.input)
	f.handshake, t.input, t.await, t.write = nil, nil, nil, c.writeWire
	c.establish()
	if len(leftover) > 0 {
		c.in = c.in.append(c.decrypt(leftover))
		c.set(backlog)
	}
	c.setHold(byHandshake, false)
}

func (c *Conn) failHandshake(err error) {
	if c.output == outputFailed { // the peer's alert says more than its reset
		if e := c.ending(); !errors.Is(err, io.ErrUnexpectedEOF) {
			e.reason = fmt.Errorf("%w (%w)", err, e.reason)
		}
	}
	c.cut(cleanlyIfWhole, err) // which sends this end's alert
}

// detach returns a connection that goes on with TLS over nc.
func (f *tlsFilter) detach(nc net.Conn) net.Conn {
	f.transport = tlsTransport{Conn: nc, detached: true, local: nc.LocalAddr(), remote: nc.RemoteAddr()}
	return f.tls
}
