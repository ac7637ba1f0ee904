package ev

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
)

// The closing handshake. The connection calls closing, waits for any replies that are owed, and
// then asks lastFrame for the close frame. If the peer's is yet to come, lastFrame makes the
// connection wait for that as well.

// receiveClose acts on the peer's close frame. It returns io.EOF to close the connection.
func (p *wsProtocol) receiveClose(c *Conn, s *wsState, payload []byte) error {
	status, err := parseClose(payload)
	if err != nil {
		return err
	}
	w := s.pass()
	w.received, w.peerClosedFirst = status, !w.closing
	if p.user.OnEOF == nil || w.closing {
		return io.EOF
	}
	if p.user.OnEOF(c); w.closeSent && !w.closing {
		return io.EOF
	}
	return nil
}

// eof is the end of the stream underneath, which is a clean one only after a close frame.
func (p *wsProtocol) eof(c *Conn) {
	if wsOf(c).pass().received == nil {
		_ = c.CloseFor(io.ErrUnexpectedEOF)
	}
}

func (p *wsProtocol) closing(c *Conn, _ []byte, reason error) {
	s := wsOf(c)
	w := s.pass()
	w.closing, w.reason = true, reason
	if s.client && s.stage == wsShaking && w.early == nil { // there is nothing to wait for
		c.Abort(reason)
	}
	if p.user.OnClosing != nil {
		p.user.OnClosing(c, nil, reason)
	}
}

// farewell returns what the close frame says, or nil if there is to be none.
func (w *wsPassage) farewell() *CloseError {
	switch own, found := errors.AsType[*CloseError](w.reason); {
	case found:
		return own
	case w.received != nil && (w.reason == nil || errors.Is(w.reason, io.EOF)):
		return w.received
	case errors.Is(w.reason, io.ErrUnexpectedEOF):
		return nil
	case w.reason == nil || errors.Is(w.reason, io.EOF):
		return &CloseError{Code: closeNormal}
	case errors.Is(w.reason, net.ErrClosed):
		return &CloseError{Code: closeGoingAway}
	case errors.Is(w.reason, errUndecodable):
		return &CloseError{Code: closeBadData}
	default: // the error's text is not for strangers
		return &CloseError{Code: closeFailure}
	}
}

// lastFrame is called whenever the connection is about to end its output.
func (s *wsState) lastFrame(c *Conn) (head, body []byte, err error) {
	w := s.pass()
	status := w.farewell()
	switch {
	case status == nil:
		return nil, nil, nil
	case s.stage == wsShaking && w.closing: // open goes on with the close
		c.SetOwing(w.early != nil && !w.waitIsOver, false)
		return nil, nil, nil
	case w.closing && w.received == nil && !w.waitIsOver && c.Config().Linger >= 0:
		s.awaitAnswer(c)
	}
	if w.closeSent {
		return nil, nil, net.ErrClosed
	}
	w.closeSent = true
	return s.encode(c, wsFinal|wsClose, status.payload())
}

// awaitAnswer holds the close until the peer's close frame has come, or until the peer has
// taken no output for as long as Linger.
func (s *wsState) awaitAnswer(c *Conn) {
	c.SetOwing(true, false)
	c.Resume()
	linger, left := c.Config().linger(), c.Buffered()
	s.passage.startTimer(c, linger, func(t *Timer) {
		if c.Buffered() == left {
			s.stopWaiting(c)
		} else {
			left = c.Buffered()
			t.Reset(linger)
		}
	})
}

// stopWaiting lets a close go on without waiting for the peer any longer.
func (s *wsState) stopWaiting(c *Conn) {
	w := s.pass()
	w.waitIsOver = true
	if w.stopTimer(); s.leaving() || s.stage == wsShaking {
		c.SetOwing(false, false)
	}
}

func (p *wsProtocol) closed(c *Conn, reason error) {
	s := wsOf(c)
	w := s.pass()
	w.stopTimer()
	s.fragments = s.fragments.drop()
	switch {
	case p.user.OnClose == nil, s.stage != wsOpen && !s.client:
	case s.stage != wsShaking:
		p.user.OnClose(c, w.explain(reason, c.Config().Linger >= 0))
	case w.early != nil && !errors.Is(reason, ErrUnsent):
		p.user.OnClose(c, both(cmp.Or(reason, net.ErrClosed), ErrUnsent))
	default:
		p.user.OnClose(c, reason)
	}
}

// explain adds the close code to the reason for which an open connection has closed.
func (w *wsPassage) explain(reason error, awaitedAnswer bool) error {
	_, hasCode := errors.AsType[*CloseError](reason)
	switch {
	case hasCode:
		return reason
	case w.peerClosedFirst && (reason == nil || errors.Is(reason, io.EOF)):
		if code := w.received.Code; code == closeNormal || code == closeGoingAway || code == closeNoStatus {
			return both(w.received, io.EOF)
		}
		return w.received
	case reason == nil && (w.received != nil || !w.closing || !awaitedAnswer):
		return nil
	case w.received != nil:
		return both(w.received, reason)
	case reason == nil || errors.Is(reason, io.EOF):
		reason = io.ErrUnexpectedEOF
	}
	return both(&CloseError{Code: closeAbnormal}, reason)
}

func both(err, detail error) error { return fmt.Errorf("%w (%w)", err, detail) }
