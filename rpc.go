package ev

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
)

// RPC returns a Config that speaks JSON-RPC 2.0, one message a line, for servers and
// clients alike: either end may call what the other has registered with [Handle]. Split,
// OnMessage, OnEOF and OnShutdown are taken; the other fields are the caller's to set.
//
// After the peer's EOF or a shutdown, a connection closes once its calls are answered. It
// serves at most 65,536 at a time, or in one batch, and answers more with an error.
// [Conn.SetConfig] fails this end's calls in flight, as a close does.
func RPC() *Config {
	return &Config{
		Protocol:   &rpcMethods{},
		Split:      Lines,
		OnMessage:  func(c *Conn, text []byte) { rpcSessionOf(c).message(text) },
		OnEOF:      func(c *Conn) { rpcSessionOf(c).inputEnded(io.EOF) },
		OnShutdown: func(c *Conn) { rpcSessionOf(c).closeWhenAnswered(net.ErrClosed) },
		OnClosing: func(c *Conn, _ []byte, reason error) {
			if reason != nil {
				rpcSessionOf(c).inputEnded(reason)
			}
		},
	}
}

func rpcSessionOf(c *Conn) *rpcSession {
	methods := rpcMethodsOf(c)
	s := State(c, (*rpcSession).release)
	if s.conn == nil {
		s.conn, s.methods = c, methods
	}
	return s
}

// innerProtocol looks through a protocol that only carries messages, as WebSocket does.
func innerProtocol(cfg *Config) any {
	if carrier, ok := cfg.Protocol.(interface{ carried() any }); ok {
		return carrier.carried()
	}
	return cfg.Protocol
}

func rpcMethodsOf(c *Conn) rpcMethods {
	methods, ok := innerProtocol(c.Config()).(*rpcMethods)
	if !ok {
		panic("ev: the connection has no Config from RPC")
	}
	return *methods
}

// An rpcSession is one end of a connection.
type rpcSession struct {
	conn     *Conn
	methods  rpcMethods
	replaced bool  // SetConfig has given the connection to another protocol
	owed     int   // the peer's calls that are not yet answered
	batched  int   // bytes of responses that wait for the rest of their batches
	leaving  error // why the connection closes when no call is open

	lastID  uint64
	waiting map[uint64]rpcCallback // this end's calls
	// An error without an id may also be about a notification, or about a call that was given
	// up. This is the call whose response shows that the peer has read all of those, or 0.
	inDoubtUntil uint64
	deaf         bool // no more responses can come
}

func (s *rpcSession) message(text []byte) {
	text = bytes.Trim(bytes.TrimPrefix(text, []byte(byteOrderMark)), " \t\r\n")
	switch {
	case len(text) == 0:
	case !json.Valid(text):
		s.refuse(nil, nil, errParse)
	case text[0] == '[':
		s.receiveBatch(text)
	default:
		s.receive(text, nil)
	}
}

func (s *rpcSession) receive(text []byte, batch *rpcBatch) {
	m := parseMessage(text)
	if m.method == nil && (m.result != nil || m.failure != nil || s.waiting[callNumber(m.id)] != nil) {
		s.settle(&m)
	} else {
		s.serve(&m, batch)
	}
}

// closeWhenAnswered does nothing for a nil reason.
func (s *rpcSession) closeWhenAnswered(reason error) {
	s.leaving = reason
	if reason != nil && s.owed == 0 && len(s.waiting) == 0 {
		_ = s.conn.CloseFor(reason)
	} else if !s.replaced {
		s.conn.SetOwing(s.owed > 0, false)
	}
}

func (s *rpcSession) inputEnded(err error) {
	if errors.Is(err, ErrTooLarge) {
		s.refuse(nil, nil, errInvalidRequest.because(err))
	}
	s.failCalls(err)
	s.closeWhenAnswered(err)
}

func (s *rpcSession) release(closed error) {
	if closed != nil {
		s.failCalls(closed)
		return
	}
	s.deaf, s.replaced, s.leaving = true, true, nil
	_ = s.conn.Loop().Post(func() { s.failCalls(nil) }) // a closed loop has failed them
}
