package ev

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// A Request is an HTTP request with its whole body. It and its bytes are valid only until
// the handler returns; copy what a later reply needs.
type Request struct {
	Method string
	Target []byte // the path and query, not decoded; "*" for OPTIONS, a host and port for CONNECT
	Header Header
	Body   []byte
}

const httpIdleTimeout = 60 * time.Second

// HTTPServer returns a Config that serves HTTP/1.1. The handler runs on the connection's
// loop, and answers through w, at once or later. A connection's next request waits until
// then, so pipelined replies keep their order.
//
// MaxMessage limits a request's body, and IdleTimeout, which is set to 60 s, does not
// count while a reply is being waited for. A header may take 64 KiB and 10 s. Bad input
// gets a 4xx or 5xx status and a close. Split, OnMessage, OnDrain, OnEOF and OnShutdown are
// taken; the other fields are the caller's to set.
func HTTPServer(handler func(w Reply, r *Request)) *Config {
	return &Config{
		IdleTimeout: httpIdleTimeout,
		Protocol:    &httpService{handler: handler},
		OnInput:     func(c *Conn, data []byte, seen int) (int, error) { return httpSessionOf(c).receive(data, seen) },
		OnEOF:       func(c *Conn) { httpSessionOf(c).eof() },
		OnShutdown:  func(c *Conn) { httpSessionOf(c).shutdown() },
		OnClosing:   func(c *Conn, _ []byte, reason error) { httpSessionOf(c).closing(reason) },
	}
}

// An httpService is what the connections of a server share.
type httpService struct{ handler func(Reply, *Request) }

func httpSessionOf(c *Conn) *httpSession {
	s := State(c, (*httpSession).release)
	if s.conn == nil {
		s.conn, s.handler = c, c.Config().Protocol.(*httpService).handler
		s.parser.limit = int64(c.Config().maxMessage())
	}
	return s
}

// An httpSession is the server's side of one connection.
type httpSession struct {
	conn      *Conn
	handler   func(Reply, *Request)
	streaming bool // the connection has a Config of its own, with an OnDrain
	partial   bool // part of a request has arrived
	parser    httpParser
	request   Request
	slowHead  *Timer // runs while a header is incomplete

	number uint64 // of the request being answered, or else of the next
	reply  replyState
	last   bool  // the connection closes after this reply
	reason error // for that close
}

type replyState struct {
	owed, started  bool
	body           bodyWriter
	onDrain, onEOF func()
	onClose        func(error)
}

func (s *httpSession) receive(data []byte, seen int) (int, error) {
	if s.reply.owed { // only now, so that a client that just leaves is noticed
		s.conn.SetOwing(true, true)
		return 0, nil
	}
	size, piece, err := s.parser.split(data, seen)
	if size == 0 && s.parser.stage == atHead {
		s.timeHead()
	}
	if s.partial = size == 0 || size > len(data); err == nil && !s.partial {
		err = s.message(piece)
	}
	return size, err
}

func (s *httpSession) timeHead() {
	if s.slowHead == nil {
		s.slowHead = s.conn.Loop().newInternalTimer(func() {
			_ = s.conn.CloseFor(fmt.Errorf("ev: HTTP header: %w", os.ErrDeadlineExceeded))
		})
	}
	if !s.slowHead.Active() {
		s.slowHead.Reset(s.conn.streams().timeouts.header)
	}
}

func (s *httpSession) stopTimingHead() {
	if s.slowHead != nil {
		s.slowHead.Stop()
	}
}

func (s *httpSession) message(piece []byte) error {
	c, p, wasHead := s.conn, &s.parser, s.parser.stage == atHead
	err := p.take(piece)
	if err == nil && p.stage == atHead { // an empty line, which must not buy more time
		s.timeHead()
		return nil
	}
	s.stopTimingHead()
	switch {
	case err != nil:
	case p.stage == complete:
		s.reply.owed = true
		c.SetOwing(true, false)
		s.last = s.last || !p.persistent() || p.method == "CONNECT" // what follows is for a tunnel
		r := &s.request
		r.Method, r.Target, r.Header, r.Body = p.method, p.target, p.header, p.body
		s.handler(Reply{s, s.number}, r)
		*r = Request{}
		p.reset()
	case wasHead && p.expects:
		_ = c.writeScratch(append(c.scratch(), "HTTP/1.1 100 Continue\r\n\r\n"...))
	}
	return err
}

// closing answers bad input.
func (s *httpSession) closing(reason error) {
	s.stopTimingHead()
	s.last, s.reason = true, reason
	if bad, ok := errors.AsType[httpError](reason); ok {
		s.reply.owed = true
		_ = Reply{s, s.number}.Send(bad.status, []byte(bad.what+"\n"), "Content-Type", "text/plain")
	}
}

func (s *httpSession) closeAfterReply(reason error) {
	s.last, s.reason = true, reason
	if !s.reply.owed {
		_ = s.conn.CloseFor(reason)
	}
}

// wantDrain gives the connection an OnDrain, which a reply that is sent whole need not pay for.
func (s *httpSession) wantDrain() {
	if !s.streaming {
		s.streaming = true
		cfg := *s.conn.Config()
		cfg.OnDrain = func(*Conn) {
			if s.reply.started && s.reply.onDrain != nil { // else it is an earlier reply that has drained
				s.reply.onDrain()
			}
		}
		s.conn.SetConfig(&cfg)
	}
}

func (s *httpSession) eof() {
	if s.parser.stage != atHead {
		s.closeAfterReply(io.ErrUnexpectedEOF)
		return
	}
	s.closeAfterReply(io.EOF)
	if s.reply.onEOF != nil {
		s.reply.onEOF()
	}
}

func (s *httpSession) shutdown() {
	if s.parser.stage == atHead && !s.partial {
		s.closeAfterReply(net.ErrClosed)
	} else { // a request has begun to arrive
		s.last, s.reason = true, net.ErrClosed
	}
}

func (s *httpSession) release(closed error) {
	onClose := s.reply.onClose
	s.stopTimingHead()
	s.retire()
	if closed == nil { // it is upgraded, perhaps by a handler that still has the request
		return
	}
	s.parser.reset()
	if onClose != nil {
		onClose(closed)
	}
}

// retire makes the present Reply stale.
func (s *httpSession) retire() {
	s.number++
	s.reply = replyState{}
	s.parser.httpHead = httpHead{}
}
