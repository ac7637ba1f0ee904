package ev

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"syscall"
	"time"
)

// An HTTPClient makes HTTP/1.1 requests from one loop, and keeps their connections for reuse.
// Idle connections do not keep Run alive, and close after IdleTimeout or with the loop.
type HTTPClient struct {
	loop          *Loop
	plain, secure Config
	maxConns      int
	pools         map[origin]*httpPool
}

type origin struct {
	address string
	secure  bool
}

// A Response is an HTTP response. It and its bytes are valid only during the callback.
type Response struct {
	Status int
	Header Header
	Body   []byte
}

const maxIdlePerOrigin = 256

// NewHTTPClient returns a client. It uses five fields of cfg, which may be nil. Dialer makes the
// connections, and TLS applies to https. MaxMessage limits a body that is not streamed.
// IdleTimeout is the longest that a server may be silent; 0 means 60 s. MaxConns limits the
// connections to each origin; further requests wait their turn.
func (l *Loop) NewHTTPClient(cfg *Config) *HTTPClient {
	cfg = cmp.Or(cfg, new(Config))
	hc := &HTTPClient{loop: l, maxConns: cfg.MaxConns, pools: map[origin]*httpPool{}}
	hc.plain = Config{
		Dialer: cfg.Dialer, MaxMessage: cfg.MaxMessage, IdleTimeout: cmp.Or(cfg.IdleTimeout, httpIdleTimeout),
		MaxBuffered: math.MaxInt, // only one request is ever queued
		Linger:      -1,
		Protocol:    hc,
		OnInput:     func(c *Conn, data []byte, seen int) (int, error) { return clientSession(c).input(data, seen) },
		OnDrain:     func(c *Conn) { clientSession(c).drained() },
		OnClosing:   func(c *Conn, _ []byte, reason error) { clientSession(c).closing(reason) },
	}
	hc.secure = hc.plain
	hc.secure.TLS = cmp.Or(cfg.TLS, new(tls.Config)).Clone()
	hc.secure.TLS.NextProtos = []string{"http/1.1"}
	return hc
}

// Do sends a request, and calls done once, with the final response or an error. The end of ctx
// cancels the request. A request is sent again only if it is idempotent, has no Upload, and went
// out on a reused connection that closed before any of a response had come.
//
// If Do itself returns an error, the request is invalid or the loop closed, and no
// callback runs.
func (hc *HTTPClient) Do(ctx context.Context, f *Fetch, done func(*Response, error)) error {
	x, err := newExchange(f, done)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	pool := hc.pools[x.origin]
	if pool == nil {
		pool = &httpPool{client: hc, origin: x.origin}
		hc.pools[x.origin] = pool
	}
	switch {
	case pool.reuse(x):
	case pool.isFull():
		pool.waiting = append(pool.waiting, x)
	case !pool.dial(x):
		return net.ErrClosed
	}
	f.exchange, x.stop = x, hc.loop.whenDone(ctx, x.cancel)
	if x.repeatable || x.conn == nil { // the body will be needed after Do has returned
		x.body = slices.Clone(x.body)
	}
	return nil
}

func idempotent(method string) bool {
	return slices.Contains([]string{"GET", "HEAD", "PUT", "DELETE", "OPTIONS", "TRACE"}, method)
}

// An httpPool is a client's connections to one origin, and the requests that wait for one.
type httpPool struct {
	client  *HTTPClient
	origin  origin
	conns   int // the idle ones included
	idle    []*httpClientSession
	waiting []*exchange
}

// reuse sends x on an idle connection, or returns false if none is left that the server has kept open.
func (pool *httpPool) reuse(x *exchange) bool {
	for len(pool.idle) > 0 {
		s := pool.idle[len(pool.idle)-1]
		s.leavePool()
		justUsed := s.idleSince.Equal(s.conn.Loop().Now())
		if _, err := s.conn.Write(nil); err == nil && (justUsed || !hasUnreadInput(s.conn)) {
			x.repeatable = x.upload == nil && idempotent(x.method)
			s.begin(x)
			return true
		}
		s.conn.Abort(nil)
	}
	return false
}

// hasUnreadInput reports whether the kernel holds bytes or an end that the loop has not come round to.
func hasUnreadInput(c *Conn) (has bool) {
	raw, _ := c.SyscallConn()
	_ = raw.Control(func(socket uintptr) {
		_, _, err := syscall.Recvfrom(int(socket), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		has = err != syscall.EAGAIN && err != syscall.ENOTSOCK
	})
	return has
}

// startWaiting follows whatever may have made room for another request.
func (pool *httpPool) startWaiting() {
	for ; len(pool.waiting) > 0; pool.waiting = pool.waiting[1:] {
		switch x := pool.waiting[0]; {
		case x.done == nil || pool.reuse(x):
		case pool.isFull():
			return
		case !pool.dial(x):
			x.finish(nil, net.ErrClosed)
		}
		pool.waiting[0] = nil
	}
	if pool.conns == 0 {
		delete(pool.client.pools, pool.origin)
	}
}

func (pool *httpPool) isFull() bool {
	return pool.client.maxConns > 0 && pool.conns >= pool.client.maxConns
}

// dial sends x on a new connection, or returns false if the loop is closed.
func (pool *httpPool) dial(x *exchange) bool {
	cfg := &pool.client.plain
	if pool.origin.secure {
		cfg = &pool.client.secure
	}
	c := pool.client.loop.Dial("tcp", pool.origin.address, cfg)
	if _, err := c.Write(nil); err != nil {
		return false
	}
	s := clientSession(c)
	s.pool, s.conn, s.parser.responses = pool, c, true
	pool.conns++
	s.begin(x)
	return true
}

// An httpClientSession is the client's side of one connection.
type httpClientSession struct {
	pool      *httpPool
	conn      *Conn
	parser    httpParser
	response  Response
	exchange  *exchange // nil while idle
	idleSince time.Time
	surplus   bool // more input follows the piece being taken
}

func clientSession(c *Conn) *httpClientSession { return State(c, (*httpClientSession).release) }

var errUnasked = errors.New("ev: HTTP: a response without a request")

func (s *httpClientSession) begin(x *exchange) {
	p := &s.parser
	s.exchange, x.conn, x.writer.conn = x, s.conn, s.conn
	p.bodiless, p.streaming, p.limit = x.method == "HEAD", x.onBody != nil, math.MaxInt64
	if !p.streaming {
		p.limit = int64(s.conn.Config().maxMessage())
	}
	_, _ = s.conn.Write(x.head) // a failure reaches release
	_, _ = s.conn.Write(x.body)
	if x.paused {
		s.conn.Pause()
	}
}

func (s *httpClientSession) input(data []byte, seen int) (int, error) {
	if s.exchange == nil {
		s.conn.Abort(errUnasked) // often a 408 before the server closes, so not worth a warning
		return 0, nil
	}
	s.exchange.repeatable = false
	size, piece, err := s.parser.split(data, seen)
	if s.surplus = size < len(data); err == nil && size > 0 && size <= len(data) {
		err = s.take(piece)
	}
	return size, err
}

func (s *httpClientSession) take(piece []byte) error {
	p, x := &s.parser, s.exchange
	wasHead := p.stage == atHead
	if err := cmp.Or(p.take(piece), p.checkLength()); err != nil {
		return err
	}
	if p.stage == atHead || p.status < 200 && p.status != 101 { // an empty line, or an interim response
		p.reset()
		return nil
	}
	p.charge(s.conn)
	s.response = Response{Status: p.status, Header: p.header, Body: p.body}
	if p.status == 101 && x.onUpgrade != nil {
		return s.upgrade()
	}
	if x.onBody != nil && (wasHead || len(p.body) > 0) {
		x.onBody(&s.response)
		s.response.Body = nil
	}
	if p.stage == complete && s.exchange == x {
		s.succeed()
	}
	return nil
}

func (s *httpClientSession) succeed() {
	x, c, pool := s.exchange, s.conn, s.pool
	s.exchange = nil
	c.Resume()
	reusable := !s.surplus && !x.last && s.parser.persistent() && s.parser.status != 101
	switch {
	case x.upload != nil || c.Buffered() > 0: // answered early
		c.Abort(nil)
	case !reusable || len(pool.idle) >= maxIdlePerOrigin:
		_ = c.Close()
	default: // before the callback, which may well make the next request
		pool.idle, s.idleSince = append(pool.idle, s), c.Loop().Now()
		c.SetRef(false)
		pool.startWaiting()
	}
	x.finish(&s.response, nil)
	s.response = Response{}
	s.parser.reset()
	s.parser.charge(c)
}

var errEarlyUpgrade = errors.New("ev: HTTP: the server has switched protocols before the end of the upload")

// upgrade gives the connection to the user.
func (s *httpClientSession) upgrade() error {
	x, c, response := s.exchange, s.conn, s.response
	if x.upload != nil {
		return errEarlyUpgrade
	}
	s.exchange, x.conn = nil, nil
	c.Resume()
	c.SetConfig(nil)
	defer x.finish(&response, nil) // also after a panic, since done is always called
	x.onUpgrade(&response, c)
	return nil
}

func (s *httpClientSession) leavePool() {
	idle := &s.pool.idle
	for i, other := range slices.Backward(*idle) {
		if other == s {
			*idle = slices.Delete(*idle, i, i+1)
			s.conn.SetRef(true)
			return
		}
	}
}

func (s *httpClientSession) drained() {
	if s.exchange != nil {
		s.exchange.pump()
	}
}

func (s *httpClientSession) closing(reason error) {
	switch {
	case s.exchange == nil:
	case s.parser.stage == untilClose && reason == io.EOF: // and not a bare FIN under TLS, which anyone can forge
		s.succeed()
	case errors.Is(reason, io.EOF) || errors.Is(reason, io.ErrUnexpectedEOF):
		s.conn.Abort(io.ErrUnexpectedEOF)
	default:
		s.conn.Abort(reason)
	}
}

// release follows the close of the connection, or, without an error, its upgrade.
func (s *httpClientSession) release(closed error) {
	pool, x := s.pool, s.exchange
	s.exchange = nil
	s.parser.reset()
	s.leavePool()
	pool.conns--
	_, socketFailed := errors.AsType[*os.SyscallError](closed)
	if x != nil && x.repeatable && (socketFailed || errors.Is(closed, io.ErrUnexpectedEOF)) && pool.dial(x) {
		x.repeatable = false
		return
	}
	pool.startWaiting()
	if x != nil {
		x.finish(nil, closed)
	}
}
