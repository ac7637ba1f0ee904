package ev

import (
	"net"
	"slices"
	"sync"
	"unicode/utf8"
)

// This file turns frames into messages, and messages into frames.

// input is the connection's OnInput. It takes the head of the handshake, and then one frame at a time.
func (p *wsProtocol) input(c *Conn, data []byte, seen int) (size int, err error) {
	switch s := wsOf(c); {
	case s.stage == wsShaking:
		if size, err = p.shake(c, s, data, seen); err != nil && s.client {
			c.Abort(err) // a refusal is no bad input, and nothing is owed to such a server
			return len(data), nil
		}
	case s.passage == nil:
		size, err = p.receive(c, s, data)
	case p.finishUpgrade(c, s): // the new Config is asked about the same bytes, unless OnOpen has paused
	case s.passage.received != nil: // nothing may follow a close frame
		size = len(data)
	default:
		size, err = p.receive(c, s, data)
	}
	if err != nil {
		wsOf(c).stopWaiting(c)
	}
	return size, err
}

// receive delivers a message from where it was read, unless it must be joined or inflated.
func (p *wsProtocol) receive(c *Conn, s *wsState, data []byte) (size int, err error) {
	h, err := parseWSHead(data)
	if err != nil || h.size == 0 {
		return 0, err
	}
	if err := s.check(h, c.Config().maxMessage()); err != nil {
		return 0, err
	}
	if size = h.size + int(h.length); size > len(data) {
		return size, nil
	}
	payload := data[h.size:size:size]
	if h.masked {
		applyMask(payload, data[h.size-wsMaskSize:])
	}
	switch h.kind {
	case wsFinal | wsText, wsFinal | wsBinary:
		s.incoming = h.kind
		err = p.deliver(c, s, payload)
	case wsFinal | wsPing:
		s.write(c, wsPong, payload)
	case wsFinal | wsPong: // to have come at all has shown that the peer is alive
	case wsFinal | wsClose:
		err = p.receiveClose(c, s, payload)
	default:
		err = p.gather(c, s, h.kind, payload)
	}
	return size, err
}

// inMessage reports whether a message has begun whose last frame is still to come.
func (s *wsState) inMessage() bool { return s.incoming != 0 && s.incoming&wsFinal == 0 }

// check judges a frame by its head, so that no bad payload is waited for.
func (s *wsState) check(h wsHead, limit int) error {
	opcode, first := h.kind.opcode(), h.kind
	switch {
	case h.masked == s.client:
		return wsViolation("a frame with the wrong masking")
	case h.kind&wsReserved != 0, h.kind&wsCompressed != 0 && (s.windowBits == 0 || opcode != wsText && opcode != wsBinary):
		return wsViolation("a reserved bit")
	case opcode > wsBinary && (opcode < wsClose || opcode > wsPong):
		return wsViolation("a reserved opcode")
	case opcode >= wsClose && (h.kind&wsFinal == 0 || h.length > wsLargestShort):
		return wsViolation("a long or fragmented control frame")
	case opcode >= wsClose:
		return nil
	case (opcode == wsContinuation) != s.inMessage():
		return wsViolation("a fragment out of order")
	case opcode == wsContinuation:
		first = s.incoming
	}
	if first&wsCompressed != 0 { // noise grows when it is deflated, by a bit for each byte at most
		limit = min(limit+limit/8+64, largestMessage-wsLargestHead)
	}
	if h.length > uint64(limit-len(s.fragments.bytes())) || len(s.fragments.bytes()) > limit {
		return wsTooLarge()
	}
	return nil
}

func wsTooLarge() error { return both(&CloseError{Code: closeTooLarge}, ErrTooLarge) }

// gather takes a frame of a message that is fragmented or compressed.
func (p *wsProtocol) gather(c *Conn, s *wsState, kind wsKind, payload []byte) (err error) {
	if kind.opcode() != wsContinuation {
		s.incoming = kind
	}
	before := len(s.fragments.bytes())
	s.fragments = s.fragments.append(payload)
	if kind&wsFinal == 0 {
		c.charge(len(payload))
		return nil
	}
	c.charge(-before)
	whole := s.fragments
	s.fragments, s.incoming = nil, s.incoming|wsFinal
	if s.incoming&wsCompressed != 0 {
		if whole, err = inflate(whole, c.Config().maxMessage()); err != nil {
			return err
		}
	}
	err = p.deliver(c, s, slices.Clip(whole.bytes()))
	spoil(whole.bytes())
	whole.drop()
	return err
}

func (p *wsProtocol) deliver(c *Conn, s *wsState, msg []byte) error {
	if s.incoming.opcode() == wsText && !utf8.Valid(msg) {
		return &CloseError{closeBadData, "text that is not UTF-8"}
	}
	if p.user.OnMessage != nil && s.stage == wsOpen && !s.leaving() {
		p.user.OnMessage(c, msg)
	}
	return nil
}

// frame is the connection's Frame.
func (p *wsProtocol) frame(c *Conn, msg []byte, shared bool) (head, body []byte, err error) {
	s := wsOf(c)
	switch {
	case s.writing == wsVerbatim:
		return nil, msg, nil
	case s.writing != 0:
		return s.encode(c, wsFinal|s.writing, msg)
	case msg == nil:
		return s.lastFrame(c)
	case s.passage != nil && s.passage.closeSent:
		return nil, nil, net.ErrClosed
	case shared && len(msg) >= smallestDeflated:
		kind, payload := s.prepareShared(msg)
		return s.encode(c, kind, payload)
	}
	kind, deflated := s.prepare(msg)
	if deflated != nil {
		msg = deflated.bytes()
		c.freeAfterFrame(deflated)
	}
	return s.encode(c, kind, msg)
}

// write writes a control frame, or bytes that are to go as they are.
func (s *wsState) write(c *Conn, what wsKind, payload []byte) {
	s.writing = what
	_, _ = c.Write(payload) // a failure closes the connection
	s.writing = 0
}

// prepare returns the kind of frame for msg, and its payload if that is not msg itself.
func (s *wsState) prepare(msg []byte) (kind wsKind, deflated *chunk) {
	kind = wsFinal | wsBinary
	if !s.sendsBinary && utf8.Valid(msg) {
		kind = wsFinal | wsText
	}
	if s.windowBits != 0 && len(msg) >= smallestDeflated {
		if deflated = deflate(msg, s.windowBits); deflated != nil {
			kind |= wsCompressed
		}
	}
	return kind, deflated
}

// A wsBroadcast is the string that was written last, in each form that a receiver has needed.
// It waits in a pool, so that loops need no lock and the collector lets go of the string.
type wsBroadcast struct {
	msg   []byte
	forms []wsForm
}

type wsForm struct {
	sendsBinary bool // with windowBits, the connections that it is for
	windowBits  uint8
	kind        wsKind
	payload     []byte
}

var wsBroadcasts = sync.Pool{New: func() any { return new(wsBroadcast) }}

// prepareShared is prepare for a string, which may well be written to many connections.
func (s *wsState) prepareShared(msg []byte) (kind wsKind, payload []byte) {
	b := wsBroadcasts.Get().(*wsBroadcast)
	defer wsBroadcasts.Put(b)
	if len(b.msg) != len(msg) || &b.msg[0] != &msg[0] {
		clear(b.forms)
		b.msg, b.forms = msg, b.forms[:0]
	}
	for _, form := range b.forms {
		if form.sendsBinary == s.sendsBinary && form.windowBits == s.windowBits {
			return form.kind, form.payload
		}
	}
	kind, deflated := s.prepare(msg)
	if payload = msg; deflated != nil {
		payload = slices.Clone(deflated.bytes()) // it may be kept for any length of time
		deflated.free()
	}
	b.forms = append(b.forms, wsForm{s.sendsBinary, s.windowBits, kind, payload})
	return kind, payload
}

// encode returns a frame as Config.Frame does. A client's is all head, since it is a masked copy.
func (s *wsState) encode(c *Conn, kind wsKind, payload []byte) (head, body []byte, err error) {
	head, body = appendWSHead(s.head[:0], kind, len(payload)), payload
	if s.client {
		k := newChunk(wsLargestHead + len(payload))
		head, body = appendMasked(k.room()[:0], head, payload), nil
		c.freeAfterFrame(k)
	}
	if s.stage == wsShaking {
		return s.holdEarly(c, head, body)
	}
	return head, body, nil
}
