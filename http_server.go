package ev

import (
	"cmp"
	"io"
	"math"
	"net"
	"time"
)

// A Request is an HTTP request. It and its bytes are valid only until the function that got
// it returns; copy what a later reply needs.
type Request struct {
	Method string
	Target []byte // the path and query, not decoded; "*" for OPTIONS, a host and port for CONNECT
	Header Header
	Body   []byte // all of it; nil in onHeader
}

const (
	httpIdleTimeout = 60 * time.Second
	// The time for a header is counted in ticks of a second, so that it hardly passes while
	// the process is stopped or the loop is stuck.
	headerTicks = 10
	// Some clients send an empty line after a body. So many do not count as the start of a header.
	freeEmptyLines = 4
)

// HTTPServer returns a Config that serves HTTP/1.1. The handler runs on the connection's
// loop once a request has arrived with its whole body, and answers through w, at once or
// later. A connection's next request waits until then, so pipelined replies keep their order.
//
// The optional onHeader gets every request first, as soon as its header has arrived. At once
// or later, it either answers, and then the body is never read, or calls [Reply.OnBody] to
// take the body in pieces or to pass the request on to the handler. The handler may be nil
// if it gets no requests.
//
// MaxMessage limits a request's body, and IdleTimeout, which is set to 60 s, does not count while
// the client waits for a reply. A header may take 64 KiB and 10 s. Bad input gets a 4xx or 5xx
// status and a close. The server uses Split, OnMessage, OnInput, OnEOF, OnShutdown and
// OnClosing itself, and Listen panics if the caller has set any of them; [Reply] has callbacks in
// their place. The other fields, apart from Protocol, are the caller's to set.
func HTTPServer(handler func(w Reply, r *Request), onHeader ...func(w Reply, r *Request)) *Config {
	if len(onHeader) > 1 {
		panic("ev: HTTPServer takes at most one onHeader")
	}
	server := &httpServer{handler: handler}
	if len(onHeader) == 1 {
		server.onHeader = onHeader[0]
	}
	server.config = Config{
		Protocol:    server,
		IdleTimeout: httpIdleTimeout,
		OnInput:     func(c *Conn, data []byte, seen int) (int, error) { return serverSession(c).input(data, seen) },
		OnEOF:       func(c *Conn) { serverSession(c).eof() },
		OnShutdown:  func(c *Conn) { serverSession(c).shutdown() },
		OnClosing:   func(c *Conn, _ []byte, reason error) { serverSession(c).closing(reason) },
	}
	return new(server.config)
}

// An httpServer is what the connections of one HTTPServer share.
type httpServer struct {
	handler, onHeader func(Reply, *Request)
	config            Config // as it was before the user set any field
}

func (server *httpServer) callbacks() *Config { return &server.config }

func serverSession(c *Conn) *httpSession {
	s := State(c, (*httpSession).release)
	if s.conn == nil {
		s.conn = c
	}
	return s
}

// An httpSession is the server's side of one connection. It is all that an idle one holds.
type httpSession struct {
	conn       *Conn
	call       *httpCall    // nil between requests
	abandoned  *abandonment // of the latest reply that the user did not complete
	draining   *Config      // the copy that watchDrain has made
	number     uint32       // of the present request, or else of the next
	emptyLines int32        // since the last request
}

func (s *httpSession) server() *httpServer { return s.conn.Config().Protocol.(*httpServer) }

func (s *httpSession) reply() Reply { return Reply{s, s.number} }

// input takes the next piece of a request: its head, or some of its body.
func (s *httpSession) input(data []byte, seen int) (int, error) {
	if s.call == nil {
		s.call = httpCalls.Get().(*httpCall)
	}
	call, p := s.call, &s.call.parser
	if call.phase == deciding || call.phase == answering {
		s.conn.SetOwing(true, true) // input is held only once there is some, so that a client that just leaves is noticed
		return 0, nil
	}
	size, piece, err := p.split(data, seen)
	call.pipelined = size < len(data)
	switch {
	case err != nil:
	case size == 0 || size > len(data):
		s.timeHead()
	case call.phase == readingHead:
		err = s.takeHead(piece)
	default:
		err = s.takeBody(piece)
	}
	if err != nil {
		s.refuse(err)
	}
	return size, err
}

func (s *httpSession) takeHead(head []byte) error {
	call, p := s.call, &s.call.parser
	r := &call.request // it points into the input, so a -race build spoils it after onHeader
	r.Method, r.Target, r.Header = p.method, p.target, p.header
	if err := p.take(head); err != nil {
		return err
	}
	if p.stage == atHead {
		s.skipEmptyLine()
		return nil
	}
	s.emptyLines = 0
	call.stopTimingHead()
	call.last = call.last || !p.persistent() || p.method == "CONNECT" // what follows a CONNECT is for a tunnel
	if s.server().onHeader == nil {
		if err := s.acceptBody(0); err != nil {
			return err
		}
	} else {
		call.phase = deciding
		s.conn.SetOwing(true, false)
		if !s.lend(func() { s.server().onHeader(s.reply(), r) }) {
			return nil
		}
	}
	switch {
	case p.stage != complete:
		p.charge(s.conn)
	case call.phase == readingBody:
		s.deliver()
	default:
		call.shrink(s.conn)
	}
	return nil
}

func (s *httpSession) skipEmptyLine() {
	if s.emptyLines++; s.emptyLines > freeEmptyLines {
		s.timeHead()
	} else {
		s.finish()
	}
}

// timeHead starts the timer for a head that has begun to arrive, unless that is running.
func (s *httpSession) timeHead() {
	call, ticks := s.call, 0
	if call.phase != readingHead || call.headTimer != nil {
		return
	}
	call.headTimer = s.conn.Loop().NewTimer(time.Second, 0, func(t *Timer) {
		if !hasUnreadInput(s.conn) { // or else it is this end that keeps the header waiting
			ticks++
		}
		if ticks < headerTicks {
			t.Start()
		} else {
			s.refuse(errHeaderTimeout)
		}
	})
	call.headTimer.Start()
}

// acceptBody lets the body come. A limit of 0 means MaxMessage, and a negative one means none.
func (s *httpSession) acceptBody(limit int64) error {
	call, p := s.call, &s.call.parser
	call.phase = readingBody
	if p.stage == complete {
		return nil
	}
	p.streaming = call.onBody != nil
	if p.limit = cmp.Or(limit, int64(s.conn.Config().maxMessage())); limit < 0 {
		p.limit = math.MaxInt64
	}
	if err := p.checkLength(); err != nil {
		return err
	}
	if p.expects && !call.started {
		_ = s.conn.writeScratch(append(s.conn.scratch(), "HTTP/1.1 100 Continue\r\n\r\n"...)) // a failure closes the connection
	}
	s.conn.SetOwing(call.endsWithClose(), false) // the client is not waiting, so it must not idle
	return nil
}

func (s *httpSession) takeBody(piece []byte) error {
	call, p := s.call, &s.call.parser
	switch err := p.take(piece); {
	case err != nil:
		return err
	case p.stage == complete:
		s.deliver()
	case call.onBody == nil:
		p.charge(s.conn)
	case len(p.body) > 0:
		s.lend(func() { call.onBody(p.body, false) })
	}
	return nil
}

// deliver passes on a request that is complete, or the last piece of its body.
func (s *httpSession) deliver() {
	call, p := s.call, &s.call.parser
	call.phase = answering
	s.conn.SetOwing(true, false)
	unanswered := s.lend(func() {
		if call.onBody != nil {
			call.onBody(p.body, true)
			return
		}
		r := &call.request
		r.Method, r.Target, r.Header, r.Body = p.method, p.target, p.header, p.body
		s.server().handler(s.reply(), r)
	})
	if unanswered {
		call.shrink(s.conn)
	}
}

// lend runs fn, which shows the user bytes of the present call. They stay valid until fn
// returns, even if it completes the reply. The result is false if it has.
func (s *httpSession) lend(fn func()) (unanswered bool) {
	call := s.call
	call.lent = true
	fn()
	call.lent = false
	switch {
	case s.call == call:
		return true
	case call.pipelined && s.call == nil: // the next request takes it over
		call.clear(s.conn)
		s.call = call
	default:
		call.free(s.conn)
	}
	return false
}

// refuse answers a request that cannot be served, if it still can, and closes the connection.
func (s *httpSession) refuse(err error) {
	call := s.call
	call.last, call.reason = true, err
	s.abandon(err)
	if bad, ok := err.(httpError); ok && !call.started {
		_ = s.reply().Send(bad.status, []byte(bad.what+"\n"), "Content-Type", "text/plain")
	} else {
		s.closing(err)
		s.finish()
	}
}

// watchDrain gives the connection a Config with an OnDrain. The shared one has none, because that
// would cost every whole reply another turn.
func (s *httpSession) watchDrain() {
	given := s.conn.Config()
	if given == s.draining {
		return
	}
	s.draining = new(*given)
	s.draining.OnDrain = func(c *Conn) {
		if s.drained(); given.OnDrain != nil {
			given.OnDrain(c)
		}
	}
	s.conn.SetConfig(s.draining)
}

func (s *httpSession) drained() {
	switch call := s.call; {
	case call == nil || !call.started: // it is an earlier reply that has drained
	case call.body.discard && call.phase != readingBody: // writes cost nothing, so an endless stream would spin
		s.abandon(errNoBodyWanted)
		s.finish()
	case call.onDrain != nil && !call.body.discard:
		call.onDrain()
	}
}

func (s *httpSession) eof() {
	switch call := s.call; {
	case call == nil || call.phase == readingHead:
		_ = s.conn.CloseFor(io.EOF)
	case call.bodyIsUnread():
		s.refuse(io.ErrUnexpectedEOF)
	default:
		call.last, call.reason = true, io.EOF
		call.eof.occur()
	}
}

func (s *httpSession) shutdown() {
	if call := s.call; call == nil {
		_ = s.conn.CloseFor(net.ErrClosed)
	} else {
		call.last, call.reason = true, net.ErrClosed
		call.shutdown.occur()
	}
}

// closing resets the connection where a close would pass for the end of an unfinished body.
func (s *httpSession) closing(reason error) {
	if s.call != nil && s.call.endsWithClose() {
		s.conn.Abort(reason)
	}
}

// finish goes on to the next request, or closes the connection after its last.
func (s *httpSession) finish() {
	last, reason := s.call.last || s.call.bodyIsUnread(), s.call.reason
	s.retire()
	if last {
		_ = s.conn.CloseFor(reason)
	}
	s.conn.SetOwing(false, false)
}

// retire ends the present call, and makes its Reply stale.
func (s *httpSession) retire() {
	call := s.call
	s.call = nil
	s.number++
	if !call.lent {
		call.free(s.conn)
	}
}

// An abandonment is kept for a Reply.OnClose that is set too late to hear of it.
type abandonment struct {
	number uint32
	reason error
}

// abandon has the user told that the server is about to end the present reply itself.
func (s *httpSession) abandon(reason error) {
	s.abandoned = &abandonment{s.number, closedBy(reason)}
	s.tellAbandoned(s.call.onClose)
	s.call.onClose = nil // or release would call it again, should the last write fail
}

func (s *httpSession) tellAbandoned(onClose func(error)) {
	if reason := s.abandoned.reason; onClose != nil {
		s.conn.Loop().soon(func() { onClose(reason) })
	}
}

// release follows the close of the connection, or, without an error, a change of its protocol.
func (s *httpSession) release(closed error) {
	if s.call == nil {
		return
	}
	number, onClose := s.number, s.call.onClose
	if s.retire(); closed == nil {
		return
	}
	if s.abandoned = (&abandonment{number, closed}); onClose != nil {
		onClose(closed)
	}
}
