package ev

import (
	"errors"
	"fmt"
	"net"
	"os"
)

// A Reply answers one HTTP request: with Send; with Start, any writes and End; or with
// Upgrade. It may be copied and kept, and used later on the connection's loop; another
// goroutine must go through [Loop.Post]. Once it is complete or its connection has closed,
// its methods fail with [net.ErrClosed]. If it is complete before the request's body has
// been read, the connection closes after it.
//
// A header is given as names and values in turn. Date and the framing of the body are
// added; "Connection: close" is obeyed. A status outside 200 to 999, or a field that could
// add a line, is an [os.ErrInvalid], and the client gets a 500 instead.
type Reply struct {
	s      *httpSession
	number uint32
}

// Conn returns the connection, for its addresses, TLS state, Loop, Buffered, Pause, Go and Abort.
func (w Reply) Conn() *Conn { return w.s.conn }

// call returns nil for a reply that is complete. The method that asks gives its name.
func (w Reply) call(method string) *httpCall {
	if w.s.conn.Loop().checkOwner(method); w.number != w.s.number {
		return nil
	}
	return w.s.call
}

func (w Reply) unstarted(method string) *httpCall {
	call := w.call(method)
	if call != nil && call.started {
		panic("ev: the HTTP reply has been started already")
	}
	return call
}

func (w Reply) started(method string) *httpCall {
	call := w.call(method)
	if call != nil && !call.started {
		panic("ev: the HTTP reply has not been started")
	}
	return call
}

// Send sends a whole reply. The body is left out where HTTP has none, as for HEAD. A reply
// to HEAD may also give a Content-Length field in place of the body.
func (w Reply) Send(status int, body []byte, header ...string) error {
	call, c := w.unstarted("Reply.Send"), w.s.conn
	if call == nil {
		return net.ErrClosed
	}
	call.last = call.last || call.bodyIsUnread()
	b, err := w.head(status, int64(len(body)), header)
	if err != nil {
		return err
	}
	switch {
	case call.body.discard:
		err = c.writeScratch(b)
	case len(body) < smallestChunk: // one write is cheaper than two
		err = c.writeScratch(append(b, body...))
	default:
		_ = c.writeScratch(b) // if this fails, so does the next
		_, err = c.Write(body)
	}
	if err == nil { // otherwise the connection is closing, and OnClose follows
		w.s.finish()
	}
	return err
}

// Start sends the header of a reply whose body follows. If length is negative, a Content-Length
// field gives the length; without that field, the length is unknown. A body of another length
// than was announced aborts the connection.
//
// Where HTTP has no body, as for HEAD, writes are dropped. If End has not been called by the
// time the header is sent, the server ends such a reply itself, and calls [Reply.OnClose].
func (w Reply) Start(status int, length int64, header ...string) error {
	call, c := w.unstarted("Reply.Start"), w.s.conn
	if call == nil {
		return net.ErrClosed
	}
	call.last = call.last || call.phase == deciding && call.bodyIsUnread()
	b, err := w.head(status, length, header)
	if err == nil {
		err = c.writeScratch(b)
	}
	if err == nil && call.body.discard {
		w.s.watchDrain()
	}
	if err == nil && call.phase == readingBody && call.endsWithClose() {
		c.SetOwing(true, false) // so that a cut is a reset
	}
	return err
}

// head returns the status line and the header, and sets up the framing of the body.
func (w Reply) head(status int, length int64, header []string) ([]byte, error) {
	if status < 200 || status > 999 {
		return nil, w.fail(fmt.Errorf("ev: HTTP status %d: %w", status, os.ErrInvalid))
	}
	var given userFields
	b, err := w.begin(status, header, &given)
	if err != nil {
		return nil, err
	}
	call := w.s.call
	request, body := &call.parser.httpHead, &call.body
	isHead := request.method == "HEAD"
	if given.length >= 0 && (length < 0 || length == 0 && isHead) {
		length = given.length
	}
	call.started, call.last = true, call.last || given.close
	*body = bodyWriter{conn: w.s.conn, left: max(length, -1), discard: isHead}
	switch {
	case statusHasNoBody(status):
		body.left, body.discard = -1, true
	case status == 205: // it has no body either, but clients need to be told so
		body.left, body.discard = 0, true
	case isHead && length == 0 && given.length < 0: // the body of a GET may be longer, so no length is told
		body.left = -1
	case request.method == "CONNECT" && status < 300, length < 0 && request.old:
		body.left = -1
		call.last = true // the close ends the body
	default:
		body.chunked = length < 0
	}
	if call.last && !given.close {
		b = append(b, "Connection: close\r\n"...)
	} else if !call.last && request.old {
		b = append(b, "Connection: keep-alive\r\n"...)
	}
	return body.appendFraming(b), nil
}

// begin returns the status line, the user's fields and the date.
func (w Reply) begin(status int, header []string, given *userFields) ([]byte, error) {
	c, head := w.s.conn, w.s.call.lastHead
	if err := head.set(status, header); err != nil {
		return nil, w.fail(err)
	}
	b := append(c.scratch(), head.text...)
	if *given = head.given; !given.date {
		b = appendDate(b, c.Loop().Now())
	}
	return b, nil
}

// fail sends a 500 in place of a reply that is invalid, and returns err.
func (w Reply) fail(err error) error {
	w.s.conn.warn("ev: invalid HTTP reply", err)
	_ = w.Send(500, nil)
	return err
}

// Write sends part of the body. To send much, write a piece at each [Reply.OnDrain].
func (w Reply) Write(p []byte) (int, error) {
	call := w.started("Reply.Write")
	if call == nil {
		return 0, net.ErrClosed
	}
	if err := call.body.write(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// SendFile sends part of the body from a file, as [Conn.SendFile] does.
func (w Reply) SendFile(f *os.File, offset, size int64) error {
	call := w.started("Reply.SendFile")
	if call == nil {
		return net.ErrClosed
	}
	if err := w.s.conn.SendFile(f, offset, min(size, 0)); err != nil { // this only checks the numbers
		return err
	}
	return call.body.frame(size, func() error { return w.s.conn.SendFile(f, offset, size) })
}

// End completes the reply, and lets the connection go on to its next request.
func (w Reply) End() error {
	call := w.started("Reply.End")
	if call == nil {
		return net.ErrClosed
	}
	err := call.body.end()
	w.s.finish()
	return err
}

var errNotOffered = errors.New("ev: HTTP: the request does not offer that upgrade")

// Upgrade answers 101, or 200 to CONNECT, and hands the connection over to cfg as
// [Conn.SetConfig] does. An Upgrade field in header names the protocol; without that field, the
// protocol is the client's first choice. If the request has not offered that protocol, or its
// body has not been read, the client gets a 426 or a 400 instead, and Upgrade returns an error.
//
// With a Config from [WebSocket.Config], Upgrade makes that handshake, and the Config's OnOpen
// follows. If it refuses the request, the error is a [*CloseError] with the status that it sent.
func (w Reply) Upgrade(cfg *Config, header ...string) error {
	call := w.unstarted("Reply.Upgrade")
	if call == nil {
		return net.ErrClosed
	}
	if cfg != nil {
		if p, ok := cfg.Protocol.(*wsProtocol); ok {
			return p.upgrade(w, &call.parser.httpHead, cfg, header)
		}
	}
	return w.switchTo(cfg, header)
}

func (w Reply) switchTo(cfg *Config, header []string) error {
	call, c, status := w.s.call, w.s.conn, 101
	if call.parser.method == "CONNECT" {
		status = 200
	}
	var given userFields
	b, err := w.begin(status, header, &given)
	switch protocol := chooseUpgrade(&call.parser.httpHead, given.upgrade); {
	case err != nil:
		return err
	case status == 101 && protocol == nil && given.upgrade != "":
		_ = w.Send(426, nil, "Upgrade", given.upgrade, "Connection", "Upgrade")
		return errNotOffered
	case status == 101 && protocol == nil, call.bodyIsUnread():
		_ = w.Send(400, nil)
		return errNotOffered
	case status == 101 && given.upgrade == "":
		b = fmt.Appendf(b, "Upgrade: %s\r\nConnection: Upgrade\r\n", protocol)
	case status == 101:
		b = append(b, "Connection: Upgrade\r\n"...)
	}
	if err := c.writeScratch(append(b, "\r\n"...)); err != nil {
		return err
	}
	w.s.retire()
	c.SetOwing(false, false)
	c.SetConfig(cfg)
	return nil
}

// chooseUpgrade returns the first of the client's offers that the server's list names, or nil.
// An empty list takes any.
func chooseUpgrade(request *httpHead, list string) []byte {
	if !request.upgrade || request.old { // HTTP/1.0 has no 101
		return nil
	}
	for offer := range listItems(request.header.joined("Upgrade")) {
		if list == "" || hasToken([]byte(list), string(offer)) {
			return offer
		}
	}
	return nil
}

// OnBody accepts the body of a request that the onHeader of [HTTPServer] has got, and sends 100
// Continue if the client waits for that. The body may have up to limit bytes, where 0 means
// MaxMessage and a negative number means no limit.
//
// If fn is nil, the body is gathered, and the server's handler then gets the request. Otherwise
// fn gets each piece as it arrives, valid only during the call. The last piece may be empty, and
// a request without a body has only that piece. To hold the client back while a piece is being
// stored, use [Conn.Go], or [Conn.Pause] and Resume. The reply may start at any time.
//
// If the body is too large, malformed or cut short, no piece arrives with last set. The server
// then ends the reply itself, and calls the function given to [Reply.OnClose].
func (w Reply) OnBody(limit int64, fn func(piece []byte, last bool)) {
	call := w.call("Reply.OnBody")
	switch {
	case call == nil:
		return
	case call.phase != deciding:
		panic("ev: Reply.OnBody is to be called once, for a request that the onHeader of HTTPServer has got")
	case fn == nil && w.s.server().handler == nil:
		panic("ev: Reply.OnBody needs a function, since HTTPServer was given no handler")
	}
	call.onBody = fn
	if err := w.s.acceptBody(limit); err != nil {
		w.s.refuse(err)
	} else if call.parser.stage == complete && !call.lent { // no input is to come that would deliver it
		w.inNextTurn(w.s.deliver)
	}
}

// inNextTurn runs fn as a callback of the connection, unless the reply is complete by then.
func (w Reply) inNextTurn(fn func()) {
	then := func() {
		if w.number == w.s.number {
			fn()
		}
	}
	_ = w.s.conn.Go(func() func() { return then }) // if it is closing, OnClose follows
}

// OnDrain has fn called, from Start until End, whenever all that was written has been
// handed to the kernel.
func (w Reply) OnDrain(fn func()) {
	if call := w.call("Reply.OnDrain"); call != nil {
		if call.started && call.onDrain == nil {
			_, _ = w.s.conn.Write(nil) // the output may have drained already, and this brings another notice
		}
		call.onDrain = fn
		w.s.watchDrain()
	}
}

// OnEOF has fn called if the client stops sending, or has done so, before the reply is complete.
// Such a client has nearly always gone, but it may only have half-closed, so the reply can still
// be sent. If the reply is not sent within IdleTimeout, the connection closes. An EOF behind a
// pipelined request waits its turn.
func (w Reply) OnEOF(fn func()) {
	if call := w.call("Reply.OnEOF"); call != nil {
		w.await(&call.eof, fn)
	}
}

// OnShutdown has fn called if [Server.Shutdown] begins, or has begun, before the reply is
// complete. The shutdown waits for the reply, so an endless stream should call End.
func (w Reply) OnShutdown(fn func()) {
	if call := w.call("Reply.OnShutdown"); call != nil {
		w.await(&call.shutdown, fn)
	}
}

func (w Reply) await(event *replyEvent, fn func()) {
	if event.fn = fn; event.occurred && fn != nil {
		w.inNextTurn(fn)
	}
}

// OnClose has fn called if the reply ends, or has ended, without the user's completing it: because
// the connection has closed, or as [Reply.OnBody] and [Reply.Start] say. The error matches [net.ErrClosed].
func (w Reply) OnClose(fn func(error)) {
	if call := w.call("Reply.OnClose"); call != nil {
		call.onClose = fn
	} else if a := w.s.abandoned; a != nil && a.number == w.number {
		w.s.tellAbandoned(fn)
	}
}
