package ev

import (
	"fmt"
	"net"
	"os"
)

// A Reply answers one HTTP request: with Send; with Start, any writes and End; or with
// Upgrade. It may be copied and kept, and used later on the connection's loop. Once it is
// complete or its connection has closed, its methods fail with [net.ErrClosed].
//
// A header is given as names and values in turn. Date and the framing of the body are
// added; "Connection: close" is obeyed. A status outside 200 to 999, or a field that could
// add a line, is an [os.ErrInvalid], and the client gets a 500 instead.
type Reply struct {
	s      *httpSession
	number uint64
}

func (w Reply) stale() bool { return w.number != w.s.number }

// Conn returns the connection, for its addresses, TLS state, Loop, Buffered and Abort.
func (w Reply) Conn() *Conn { return w.s.conn }

// Send sends a whole reply. The body is left out where HTTP has none, as for HEAD.
func (w Reply) Send(status int, body []byte, header ...string) error {
	b, err := w.head(status, int64(len(body)), header)
	if err != nil {
		return err
	}
	writer := &w.s.reply.body
	if len(body) < smallestChunk && writer.left > 0 && !writer.discard { // one write is cheaper than two
		b, body, writer.left = append(b, body...), nil, 0
	}
	if err := w.s.conn.writeScratch(b); err != nil {
		return err
	}
	if body != nil {
		_ = writer.write(body) // End tells of a failure
	}
	return w.End()
}

// Start sends the header of a reply whose body follows. A negative length means unknown.
// A body of another length than was announced aborts the connection.
func (w Reply) Start(status int, length int64, header ...string) error {
	b, err := w.head(status, length, header)
	if err != nil {
		return err
	}
	return w.s.conn.writeScratch(b)
}

// head returns the status line and the header, and sets up the framing of the body.
func (w Reply) head(status int, length int64, header []string) ([]byte, error) {
	var given userFields
	b, err := w.begin(status, header, &given, status >= 200 && status <= 999)
	if err != nil {
		return nil, err
	}
	s, request := w.s, &w.s.parser.httpHead
	body := &s.reply.body
	*body = bodyWriter{conn: s.conn, left: max(length, -1), discard: request.method == "HEAD"}
	switch {
	case statusHasNoBody(status):
		body.left, body.discard = -1, true
	case request.method == "CONNECT" && status < 300, length < 0 && request.old:
		body.left = -1
		s.last = true // the close ends the body
	default:
		body.chunked = length < 0
	}
	if s.last && !given.close {
		b = append(b, "Connection: close\r\n"...)
	} else if !s.last && request.old {
		b = append(b, "Connection: keep-alive\r\n"...)
	}
	return body.appendFraming(b), nil
}

// begin returns the status line and the fields that every reply has.
func (w Reply) begin(status int, header []string, given *userFields, validStatus bool) (b []byte, err error) {
	s := w.s
	if w.stale() {
		return nil, net.ErrClosed
	}
	if s.reply.started {
		panic("ev: the HTTP reply has been started already")
	}
	if validStatus {
		b, err = given.append(appendStatusLine(s.conn.scratch(), status), header)
	} else {
		err = fmt.Errorf("ev: HTTP status %d: %w", status, os.ErrInvalid)
	}
	if err != nil {
		s.conn.warn("ev: invalid HTTP reply", err)
		_ = w.Send(500, nil)
		return nil, err
	}
	if !given.date {
		b = appendDate(b, s.conn.Loop().Now())
	}
	s.reply.started = true
	s.last = s.last || given.close
	return b, nil
}

// body returns nil for a stale reply.
func (w Reply) body() *bodyWriter {
	if w.stale() {
		return nil
	}
	if !w.s.reply.started {
		panic("ev: the HTTP reply has not been started")
	}
	return &w.s.reply.body
}

// Write sends part of the body. To send much, write a piece at each [Reply.OnDrain].
func (w Reply) Write(p []byte) (int, error) {
	body := w.body()
	if body == nil {
		return 0, net.ErrClosed
	}
	if err := body.write(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// SendFile sends part of the body from a file, as [Conn.SendFile] does.
func (w Reply) SendFile(f *os.File, offset, size int64) error {
	body := w.body()
	if body == nil {
		return net.ErrClosed
	}
	if err := checkSpan(offset, size); err != nil {
		return err
	}
	return body.frame(size, func() error { return w.s.conn.SendFile(f, offset, size) })
}

// End completes the reply, and lets the connection go on to its next request.
func (w Reply) End() error {
	body := w.body()
	if body == nil {
		return net.ErrClosed
	}
	s := w.s
	err := body.end()
	s.retire()
	if s.last {
		_ = s.conn.CloseFor(s.reason)
	} else {
		s.conn.SetOwing(false, false)
		s.conn.Resume()
	}
	return err
}

// Upgrade answers 101, or 200 to CONNECT, and hands the connection over to cfg as
// [Conn.SetConfig] does. The header should name the protocol in an Upgrade field.
func (w Reply) Upgrade(cfg *Config, header ...string) error {
	s, status, ending := w.s, 101, "Connection: Upgrade\r\n\r\n"
	if s.parser.method == "CONNECT" {
		status, ending = 200, "\r\n"
	}
	b, err := w.begin(status, header, new(userFields), status == 200 || !s.parser.old) // HTTP/1.0 has no 101
	if err != nil {
		return err
	}
	err = s.conn.writeScratch(append(b, ending...))
	s.conn.SetConfig(cfg)
	s.conn.Resume()
	return err
}

// OnDrain has fn called, from Start until End, whenever all that was written has been
// handed to the kernel.
func (w Reply) OnDrain(fn func()) {
	if !w.stale() {
		w.s.reply.onDrain = fn
		w.s.wantDrain()
	}
}

// OnEOF has fn called if the client stops sending before the reply is complete. Nearly
// always it has gone, but it may have half-closed, so the reply can still be sent. One that
// is not is given up after IdleTimeout. An EOF behind a pipelined request waits its turn.
func (w Reply) OnEOF(fn func()) {
	if !w.stale() {
		w.s.reply.onEOF = fn
	}
}

// OnClose has fn called if the connection closes before the reply is complete.
func (w Reply) OnClose(fn func(error)) {
	if !w.stale() {
		w.s.reply.onClose = fn
	}
}
