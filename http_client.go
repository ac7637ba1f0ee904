package ev

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"slices"
)

// An HTTPClient makes HTTP/1.1 requests from one loop, and keeps their connections for
// reuse. Those do not keep Run alive, and close after IdleTimeout or with the loop.
type HTTPClient struct {
	loop          *Loop
	plain, secure Config
	idle          map[origin][]*httpClientSession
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

// NewHTTPClient returns a client. Of cfg, which may be nil, it uses TLS for https, Dialer,
// MaxMessage as the limit on a body that is not streamed, and IdleTimeout, where 0 means
// 60 s, as the longest silence of a server.
func (l *Loop) NewHTTPClient(cfg *Config) *HTTPClient {
	cfg = cmp.Or(cfg, &noConfig)
	hc := &HTTPClient{loop: l, idle: map[origin][]*httpClientSession{}}
	hc.plain = Config{
		Dialer: cfg.Dialer, MaxMessage: cfg.MaxMessage, IdleTimeout: cmp.Or(cfg.IdleTimeout, httpIdleTimeout),
		MaxBuffered: math.MaxInt, // only one request is ever queued
		Linger:      -1,
	}
	hc.secure = hc.plain
	hc.secure.TLS = cmp.Or(cfg.TLS, new(tls.Config)).Clone()
	hc.secure.TLS.NextProtos = []string{"http/1.1"}
	return hc
}

// Do sends a request, and calls done once, with the final response or an error. The end of
// ctx cancels it. It is sent again only if it is idempotent, has no Upload, and went out on
// a reused connection that closed before any of a response had come.
//
// If Do itself returns an error, the request is invalid or the loop closed, and no
// callback runs.
func (hc *HTTPClient) Do(ctx context.Context, f *Fetch, done func(*Response, error)) error {
	if hc.loop.closing {
		return net.ErrClosed
	}
	x, err := newExchange(f, done)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	f.exchange = x
	x.stop = hc.loop.whenDone(ctx, x.cancel)
	if s := hc.takeIdle(x.origin); s != nil {
		x.repeatable = x.upload == nil && idempotent(x.method)
		if x.repeatable {
			x.body = slices.Clone(x.body)
		}
		s.begin(x)
	} else {
		hc.dial(x.origin).begin(x)
	}
	return nil
}

func idempotent(method string) bool {
	return slices.Contains([]string{"GET", "HEAD", "PUT", "DELETE", "OPTIONS", "TRACE"}, method)
}

func (hc *HTTPClient) takeIdle(o origin) *httpClientSession {
	for _, s := range slices.Backward(hc.idle[o]) {
		if s.isQuiet() {
			s.leavePool()
			return s
		}
	}
	return nil
}

func (hc *HTTPClient) dial(o origin) *httpClientSession {
	s := &httpClientSession{client: hc, origin: o, cfg: hc.plain}
	if o.secure {
		s.cfg = hc.secure
	}
	s.parser = httpParser{responses: true, limit: int64(s.cfg.maxMessage())}
	s.cfg.OnInput, s.cfg.OnDrain, s.cfg.OnClosing, s.cfg.OnClose = s.receive, s.drained, s.closing, s.closed
	s.conn = hc.loop.Dial("tcp", o.address, &s.cfg)
	return s
}

// An httpClientSession is the client's side of one connection.
type httpClientSession struct {
	client   *HTTPClient
	origin   origin
	conn     *Conn
	cfg      Config
	parser   httpParser
	response Response
	exchange *exchange // nil while idle
	surplus  bool      // more input follows the piece being taken
}

var errUnasked = errors.New("ev: HTTP: a response without a request")

func (s *httpClientSession) begin(x *exchange) {
	s.exchange, x.conn, x.writer.conn = x, s.conn, s.conn
	_, _ = s.conn.Write(x.head) // a failure reaches closed
	_, _ = s.conn.Write(x.body)
	if x.paused {
		s.conn.Pause()
	}
}

// isQuiet reports whether nothing has come from the server, not even an end.
func (s *httpClientSession) isQuiet() bool {
	c := s.conn
	if c.checkWritable() != nil || c.sawEOF() {
		return false
	}
	return c.Loop().depth > 0 || !c.pollsReadable() // outside Run, the poll has not looked
}

func (s *httpClientSession) receive(_ *Conn, data []byte, seen int) (int, error) {
	x := s.exchange
	if x == nil {
		s.conn.Abort(errUnasked) // often a 408 before the server closes, so not worth a warning
		return 0, nil
	}
	x.repeatable = false
	s.parser.bodiless = x.method == "HEAD"
	s.parser.streaming = x.onBody != nil
	size, piece, err := s.parser.split(data, seen)
	if s.surplus = size < len(data); err == nil && size > 0 && size <= len(data) {
		err = s.message(piece)
	}
	return size, err
}

func (s *httpClientSession) message(piece []byte) error {
	p, x := &s.parser, s.exchange
	wasHead := p.stage == atHead
	if err := p.take(piece); err != nil {
		return err
	}
	if p.stage == atHead || p.status < 200 && p.status != 101 { // an empty line, or an interim response
		p.reset()
		return nil
	}
	s.response = Response{Status: p.status, Header: p.header, Body: p.body}
	if x.onBody != nil && (wasHead || len(p.body) > 0) {
		x.onBody(&s.response)
		s.response.Body = nil
	}
	if p.stage == complete && !s.conn.hasEnded() {
		s.succeed()
	}
	return nil
}

func (s *httpClientSession) succeed() {
	x, c, idle := s.exchange, s.conn, s.client.idle
	s.exchange = nil
	c.Resume()
	reusable := !s.surplus && !x.last && s.parser.persistent() && s.parser.status != 101
	switch {
	case x.upload != nil || c.Buffered() > 0: // answered early
		c.Abort(nil)
	case !reusable || len(idle[s.origin]) >= maxIdlePerOrigin:
		_ = c.Close()
	default: // before the callback, which may well make the next request
		idle[s.origin] = append(idle[s.origin], s)
		c.SetRef(false)
	}
	x.finish(&s.response, nil)
	s.response = Response{}
	s.parser.reset()
}

func (s *httpClientSession) leavePool() {
	idle := s.client.idle
	for i, other := range slices.Backward(idle[s.origin]) {
		if other == s {
			idle[s.origin] = slices.Delete(idle[s.origin], i, i+1)
			s.conn.SetRef(true)
			return
		}
	}
}

func (s *httpClientSession) drained(*Conn) {
	if s.exchange != nil {
		s.exchange.pump()
	}
}

func (s *httpClientSession) closing(c *Conn, _ []byte, reason error) {
	switch {
	case s.exchange == nil:
	case s.parser.stage == untilClose && reason == io.EOF: // and not a bare FIN under TLS, which anyone can forge
		s.succeed()
	case errors.Is(reason, io.EOF) || errors.Is(reason, io.ErrUnexpectedEOF):
		c.Abort(io.ErrUnexpectedEOF)
	default:
		c.Abort(reason)
	}
}

func (s *httpClientSession) closed(c *Conn, reason error) {
	hc, x := s.client, s.exchange
	s.exchange = nil
	s.parser.reset()
	s.leavePool()
	if len(hc.idle[s.origin]) == 0 {
		delete(hc.idle, s.origin)
	}
	switch {
	case x == nil:
	case x.repeatable && (c.sawEOF() || c.output == outputFailed) && !hc.loop.closing:
		x.repeatable = false
		hc.dial(x.origin).begin(x)
	default:
		x.finish(nil, closedBy(reason))
	}
}
