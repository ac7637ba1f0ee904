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
	return &Config{IdleTimeout: httpIdleTimeout, attach: func(c *Conn, cfg *Config) *Config {
		s := &httpSession{conn: c, cfg: *cfg, handler: handler, userClose: cfg.OnClose}
		s.parser.limit = int64(cfg.maxMessage())
		s.cfg.Split, s.cfg.OnMessage, s.cfg.OnDrain = s.split, s.message, s.drained
		s.cfg.OnEOF, s.cfg.OnShutdown, s.cfg.OnClose = s.eof, s.shutdown, s.closed
		s.cfg.MaxMessage = largestMessage // the parser has the limits
		s.cfg.session = s
		return &s.cfg
	}}
}

// An httpSession is the server's side of one connection.
type httpSession struct {
	conn      *Conn
	cfg       Config
	handler   func(Reply, *Request)
	userClose func(*Conn, error)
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

func (s *httpSession) split(data []byte, seen int) (int, []byte, error) {
	if s.reply.owed { // only now, so that a client that just leaves is noticed
		s.conn.Pause()
		return 0, nil, nil
	}
	size, piece, err := s.parser.split(data, seen)
	if size == 0 && s.parser.stage == atHead {
		s.timeHead()
	}
	return size, piece, err
}

func (s *httpSession) timeHead() {
	if s.slowHead == nil {
		s.slowHead = s.conn.Loop().newInternalTimer(func() {
			s.conn.set(hasty)
			s.conn.closeFor(fmt.Errorf("ev: HTTP header: %w", os.ErrDeadlineExceeded))
		})
	}
	if !s.slowHead.Active() {
		s.slowHead.Reset(s.conn.streams.timeouts.header)
	}
}

func (s *httpSession) stopTimingHead() {
	if s.slowHead != nil {
		s.slowHead.Stop()
	}
}

func (s *httpSession) message(c *Conn, piece []byte) {
	p, wasHead := &s.parser, s.parser.stage == atHead
	err := p.take(piece)
	if err == nil && p.stage == atHead { // an empty line, which must not buy more time
		s.timeHead()
		return
	}
	s.stopTimingHead()
	switch {
	case err != nil:
		c.reject(err)
	case p.stage == complete:
		s.reply.owed = true
		s.last = s.last || !p.persistent() || p.method == "CONNECT" // what follows is for a tunnel
		r := &s.request
		r.Method, r.Target, r.Header, r.Body = p.method, p.target, p.header, p.body
		s.handler(Reply{s, s.number}, r)
		*r = Request{}
		p.reset()
	case wasHead && p.expects:
		c.writeScratch(append(c.scratch(), "HTTP/1.1 100 Continue\r\n\r\n"...))
	}
}

func (s *httpSession) reject(err error) {
	s.stopTimingHead()
	if bad, ok := errors.AsType[httpError](err); ok {
		s.reply.owed = true
		s.last, s.reason = true, err
		_ = Reply{s, s.number}.Send(bad.status, []byte(bad.what+"\n"), "Content-Type", "text/plain")
	}
	s.closeAfterReply(err)
}

func (s *httpSession) closeAfterReply(reason error) {
	s.last, s.reason = true, reason
	if !s.reply.owed {
		s.conn.closeFor(reason)
	}
}

// After EOF the client has most likely gone, so the wait for a reply is not endless.
func (s *httpSession) owesReply() bool { return s.reply.owed && !s.conn.is(sawEOF) }

func (s *httpSession) drained(c *Conn) {
	if c.is(broken) { // the requests behind this one will never be answered
		c.closeFor(nil)
	} else if s.reply.started && s.reply.onDrain != nil { // else it is an earlier reply that has drained
		s.reply.onDrain()
	}
}

func (s *httpSession) eof(c *Conn) {
	if s.parser.stage != atHead {
		c.reject(io.ErrUnexpectedEOF)
		return
	}
	s.closeAfterReply(io.EOF)
	if s.reply.onEOF != nil {
		s.reply.onEOF()
	}
}

func (s *httpSession) shutdown(c *Conn) {
	if s.parser.stage == atHead && c.in == nil {
		s.closeAfterReply(net.ErrClosed)
	} else { // a request has begun to arrive
		s.last, s.reason = true, net.ErrClosed
	}
}

func (s *httpSession) closed(c *Conn, reason error) {
	onClose := s.reply.onClose
	s.abandon()
	s.parser.reset()
	if s.userClose != nil {
		defer s.userClose(c, reason)
	}
	if onClose != nil {
		onClose(closedBy(reason))
	}
}

func (s *httpSession) abandon() {
	s.stopTimingHead()
	s.retire()
}

// retire makes the present Reply stale.
func (s *httpSession) retire() {
	s.number++
	s.reply = replyState{}
	s.parser.httpHead = httpHead{}
}
