package ev

import (
	"cmp"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"slices"
	"syscall"
)

func init() { newFilter = newTLSFilter }

// A tlsFilter runs crypto/tls over a Conn.
//
// The handshake cannot be suspended, and is slow, so it has a goroutine. That works in
// lockstep with the loop: while it runs the transport is its own, and it hands it back by
// a Post when it needs input or is done. From then on crypto/tls runs on the loop, where a
// temporary error makes it return and keep its place.
type tlsFilter struct {
	conn      *Conn
	tls       *tls.Conn
	transport tlsTransport

	handshake *tlsHandshake // nil once it has succeeded
}

// A tlsHandshake is the loop's side of the lockstep.
type tlsHandshake struct {
	input            []byte // not yet handed over
	eof              bool
	started, running bool
	resume           chan struct{} // closed to give up
}

const (
	tlsRecordHeader = 5
	tlsLargestData  = 16 << 10
)

func newTLSFilter(c *Conn, cfg *tls.Config, dialedHost string) filter {
	f := &tlsFilter{conn: c, handshake: &tlsHandshake{resume: make(chan struct{}, 1)}}
	f.transport = tlsTransport{Conn: unconnected, local: c.LocalAddr(), remote: c.RemoteAddr()}
	if c.is(accepted) || !c.is(dialed) && cfg.ServerName == "" && !cfg.InsecureSkipVerify {
		f.tls = tls.Server(&f.transport, cfg) // a silent client costs no goroutine
		return f
	}
	cfg = cfg.Clone()
	cfg.ServerName = cmp.Or(cfg.ServerName, dialedHost)
	cfg.Renegotiation = tls.RenegotiateNever // it would run on the loop, where it cannot wait
	f.tls = tls.Client(&f.transport, cfg)
	f.advance()
	return f
}

// TLS returns the state of the connection's TLS, or nil if no handshake has succeeded.
func (c *Conn) TLS() *tls.ConnectionState {
	if !c.is(filtered) || c.is(handshaking) {
		return nil
	}
	state := c.extra.filter.(*tlsFilter).tls.ConnectionState()
	return &state
}

// advance hands the input so far, and the transport, to the handshake's goroutine.
func (f *tlsFilter) advance() {
	h, t := f.handshake, &f.transport
	t.input, t.eof = h.input, h.eof
	h.input, h.running = nil, true
	f.conn.withhold(true)
	if h.started {
		h.resume <- struct{}{}
	} else {
		h.started = true
		go f.shakeHands(h.resume)
	}
}

// shakeHands is the handshake's goroutine.
func (f *tlsFilter) shakeHands(resume <-chan struct{}) {
	c, t := f.conn, &f.transport
	var output []byte
	handBack := func(then func()) bool {
		flight := output
		output = nil
		err := c.Loop().Post(func() {
			if !c.is(ended) {
				f.handshake.running = false
				c.writeWire(flight)
				then()
			}
		})
		return err == nil
	}
	t.write = func(p []byte) { output = append(output, p...) }
	t.await = func() (resumed bool) {
		if handBack(f.needInput) {
			_, resumed = <-resume
		}
		return resumed
	}
	err := net.ErrClosed // stands if a callback ends the goroutine
	defer func() {
		if value := recover(); value != nil { // in one of the tls.Config's callbacks
			stack := debug.Stack()
			handBack(func() { f.finish(c.streams.reportPanic(value, stack)) })
		} else {
			handBack(func() { f.finish(err) })
		}
	}()
	err = f.tls.Handshake()
}

func (f *tlsFilter) needInput() {
	if h := f.handshake; len(h.input) > 0 || h.eof {
		f.advance()
	} else {
		f.conn.withhold(false)
	}
}

func (f *tlsFilter) finish(err error) {
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		f.conn.handshakeDone(nil, fmt.Errorf("ev: TLS handshake: %w", err))
		return
	}
	t := &f.transport
	leftover := slices.Concat(t.input, f.handshake.input)
	f.handshake, t.input, t.await = nil, nil, nil
	t.write = f.conn.writeWire
	t.local, t.remote = nil, nil // no one can ask before Detach
	f.conn.handshakeDone(leftover, nil)
}

func (f *tlsFilter) abandon() {
	if f.handshake != nil {
		close(f.handshake.resume)
	}
}

func (f *tlsFilter) decode(dst, input []byte) ([]byte, error) {
	if h := f.handshake; h != nil {
		h.input, h.eof = append(h.input, input...), len(input) == 0
		if !h.running {
			f.advance()
		}
		return dst, nil
	}
	// Read gets one record at a time and room for all of it, so nothing is left inside
	// crypto/tls, where the poll could not see it.
	t := &f.transport
	defer func() { t.input = nil }()
	t.input, t.eof = input, len(input) == 0
	for len(t.input) > 0 || t.eof {
		dst = slices.Grow(dst, tlsLargestData)
		n, err := f.tls.Read(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
		if err != nil && err != syscall.EAGAIN {
			return dst, err
		}
	}
	return dst, nil
}

func (f *tlsFilter) encode(output []byte) error {
	_, err := f.tls.Write(output)
	return err
}

func (f *tlsFilter) encodeEOF() { _ = f.tls.CloseWrite() } // fails only after a fatal alert

func (f *tlsFilter) detach(nc net.Conn) net.Conn {
	f.transport = tlsTransport{Conn: nc, detached: true, local: nc.LocalAddr(), remote: nc.RemoteAddr()}
	return f.tls
}

// A tlsTransport is the net.Conn under crypto/tls.
type tlsTransport struct {
	net.Conn      // unconnected, until Detach gives it one that takes over
	detached      bool
	local, remote net.Addr
	write         func([]byte)
	await         func() bool // during the handshake: waits for input

	input      []byte
	eof        bool
	header     [tlsRecordHeader]byte // of the record being read
	headerSeen int
	bodyLeft   int
}

// All the methods of unconnected fail. A tls.Config's callbacks can reach the transport, but
// closing and deadlines are the loop's business.
var unconnected net.Conn = new(net.TCPConn)

// Read never passes the end of a record.
func (t *tlsTransport) Read(p []byte) (int, error) {
	if t.detached {
		return t.Conn.Read(p)
	}
	for len(t.input) == 0 {
		switch {
		case t.eof:
			return 0, io.EOF
		case t.await == nil:
			return 0, syscall.EAGAIN // bare, or crypto/tls does not see that it is temporary
		case !t.await():
			return 0, net.ErrClosed
		}
	}
	next := t.input[:min(len(t.input), len(p))]
	n := copy(t.header[t.headerSeen:], next)
	t.headerSeen += n
	if t.headerSeen == tlsRecordHeader {
		if n > 0 {
			t.bodyLeft = int(binary.BigEndian.Uint16(t.header[3:]))
		}
		body := min(t.bodyLeft, len(next)-n)
		n += body
		t.bodyLeft -= body
		if t.bodyLeft == 0 {
			t.headerSeen = 0
		}
	}
	t.input = t.input[n:]
	return copy(p, next[:n]), nil
}

// Write takes everything: to crypto/tls any error is final.
func (t *tlsTransport) Write(p []byte) (int, error) {
	if t.detached {
		return t.Conn.Write(p)
	}
	t.write(p)
	return len(p), nil
}

func (t *tlsTransport) LocalAddr() net.Addr  { return t.local }
func (t *tlsTransport) RemoteAddr() net.Addr { return t.remote }
