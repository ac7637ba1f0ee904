package ev

import (
	"errors"
	"slices"
	"sync"
)

// An httpCall is one request and its reply, from the first byte of the one to the last of the other.
type httpCall struct {
	phase     callPhase
	parser    httpParser
	request   Request
	lent      bool   // a callback is looking at the request's bytes
	pipelined bool   // more input has arrived behind it
	headTimer *Timer // nil unless the head is arriving in pieces

	started bool // the reply's header has been written
	body    bodyWriter
	last    bool  // the connection closes after the reply
	reason  error // for that close

	onBody        func(piece []byte, last bool)
	onDrain       func()
	onClose       func(error)
	eof, shutdown replyEvent

	lastHead *replyHead // outlasts the call
}

// A replyHead is a status line and the user's fields, checked and ready to send. Most replies
// have the same ones as the reply before.
type replyHead struct {
	status int
	header []string
	given  userFields
	text   []byte
}

func (h *replyHead) set(status int, header []string) (err error) {
	if status == h.status && slices.Equal(header, h.header) {
		return nil
	}
	h.status, h.given = 0, userFields{}
	if h.text, err = h.given.append(appendStatusLine(h.text[:0], status), header); err == nil {
		h.status, h.header = status, append(h.header[:0], header...)
	}
	return err
}

// A callPhase says how far a request has come. Its reply may start in any phase but the first.
type callPhase uint8

const (
	readingHead callPhase = iota
	deciding              // onHeader has the request, and has not called OnBody
	readingBody
	answering // the request has been delivered
)

// A replyEvent happens at most once, before or after the user asks to hear of it.
type replyEvent struct {
	occurred bool
	fn       func()
}

func (e *replyEvent) occur() {
	if e.occurred = true; e.fn != nil {
		e.fn()
	}
}

var errNoBodyWanted = errors.New("ev: HTTP: the reply is complete without a body")

var httpCalls = sync.Pool{New: func() any { return &httpCall{lastHead: new(replyHead)} }}

func (call *httpCall) free(c *Conn) {
	call.clear(c)
	httpCalls.Put(call)
}

func (call *httpCall) clear(c *Conn) {
	call.stopTimingHead()
	call.parser.reset()
	call.parser.charge(c)
	*call = httpCall{lastHead: call.lastHead}
}

func (call *httpCall) stopTimingHead() {
	if call.headTimer != nil {
		call.headTimer.Stop()
		call.headTimer = nil
	}
}

// shrink follows a callback that has got a complete request and left the reply for later. The
// head is kept only while the handler or Upgrade may still need it, since a reply may last for days.
func (call *httpCall) shrink(c *Conn) {
	p := &call.parser
	if p.dropBody(); !call.started && (call.phase == deciding || p.upgrade) {
		p.keepHead()
	} else {
		p.dropHead()
	}
	call.request = Request{}
	p.charge(c)
}

func (call *httpCall) bodyIsUnread() bool {
	return (call.phase == deciding || call.phase == readingBody) && call.parser.stage != complete
}

// endsWithClose reports whether a reply has started whose body has no framing of its own.
func (call *httpCall) endsWithClose() bool {
	return call.started && call.body.left < 0 && !call.body.chunked && !call.body.discard
}
