package ev

import (
	"encoding/json"
	"errors"
	"io"
	"net"
)

// rpcMaxBuffered leaves room for the results of calls that were taken before their size was known.
const rpcMaxBuffered = 512 << 20

// RPC returns a Config that speaks JSON-RPC 2.0, one message a line, for servers and
// clients alike: either end may call what the other has registered with [Handle].
//
// The protocol uses Split, OnMessage, OnEOF, OnShutdown and OnClosing itself, and using a Config
// in which any of them has been replaced panics. The other fields are the caller's to set.
// MaxBuffered starts as 512 MiB, since many results may be ready at once.
//
// A connection stops reading while it owes too many replies, unless it is itself waiting for
// a response. After the peer's EOF or a shutdown, it closes once its calls are answered.
// [Conn.SetConfig] to another protocol, or to the Config of another call of RPC, fails this
// end's calls in flight, as a close does.
func RPC() *Config {
	service := &rpcService{methods: rpcMethods{}}
	service.config = Config{
		Protocol:    service,
		MaxBuffered: rpcMaxBuffered,
		Split:       Lines,
		OnMessage:   func(c *Conn, text []byte) { rpcSessionOf(c).message(text) },
		OnEOF:       func(c *Conn) { rpcSessionOf(c).inputEnded(nil, io.EOF) },
		OnShutdown:  func(c *Conn) { rpcSessionOf(c).closeWhenAnswered(net.ErrClosed) },
		OnClosing: func(c *Conn, rest []byte, reason error) {
			if reason != nil {
				rpcSessionOf(c).inputEnded(rest, reason)
			}
		},
	}
	return new(service.config)
}

// An rpcService is what the connections of one Config from RPC share.
type rpcService struct {
	methods rpcMethods
	config  Config // as it was before the user set any field
}

func (service *rpcService) callbacks() *Config { return &service.config }

// rpcMethodsOf returns nil unless cfg is from RPC. It looks through a protocol that only
// carries messages, as WebSocket does.
func rpcMethodsOf(cfg *Config) rpcMethods {
	protocol := cfg.Protocol
	if carrier, ok := protocol.(interface{ carried() any }); ok {
		protocol = carrier.carried()
	}
	if service, ok := protocol.(*rpcService); ok {
		return service.methods
	}
	return nil
}

func mustSpeakRPC(c *Conn) {
	if rpcMethodsOf(c.Config()) == nil {
		panic("ev: the connection has no Config from RPC")
	}
}

// An rpcSession is one end of a connection.
type rpcSession struct {
	conn     *Conn
	methods  rpcMethods
	released bool  // the connection has closed, or SetConfig has given it to another protocol
	leaving  error // why the connection closes when no call is open

	owed           int // the peer's calls and batches that are not yet answered
	load           rpcLoad
	owing, holding bool // what SetOwing was last told

	*rpcIDs
	waiting map[uint64]rpcCallback // this end's calls
	deaf    bool                   // no more responses can come
}

func rpcSessionOf(c *Conn) *rpcSession {
	s := State(c, (*rpcSession).release)
	if s.conn == nil {
		s.conn, s.methods, s.rpcIDs = c, rpcMethodsOf(c.Config()), State[rpcIDs](c, nil)
		s.load.resultSize = guessedResultSize
	}
	return s
}

func (s *rpcSession) message(text []byte) {
	switch text = trimMessage(text); {
	case len(text) == 0:
	case !json.Valid(text):
		s.refuse(nil, nil, errParse)
	case text[0] == '[':
		s.receiveBatch(text)
	default:
		s.receive(text, nil)
	}
	s.update()
}

func (s *rpcSession) receive(text []byte, batch *rpcBatch) {
	m := parseMessage(text)
	if m.method == nil && (m.result != nil || m.failure != nil || s.waiting[callNumber(m.id)] != nil) {
		s.settle(&m)
	} else {
		s.serve(&m, batch)
	}
}

// update tells the connection what is owed, and closes it if that was all it was waiting for.
// It follows every change of the calls that are open in either direction.
func (s *rpcSession) update() {
	if s.released {
		return
	}
	if s.leaving != nil && s.owed == 0 && len(s.waiting) == 0 {
		_ = s.conn.CloseFor(s.leaving)
	}
	s.setOwing(s.owed > 0, s.mustHoldInput())
}

// setOwing passes on only changes, so that it does not renew a debt that Close has forgiven.
func (s *rpcSession) setOwing(owing, holding bool) {
	if owing != s.owing || holding != s.holding {
		s.owing, s.holding = owing, holding
		s.conn.SetOwing(owing, holding)
	}
}

func (s *rpcSession) closeWhenAnswered(reason error) {
	s.leaving = reason
	s.update()
}

// inputEnded takes the input that made no whole line, and the reason why no more will come.
func (s *rpcSession) inputEnded(rest []byte, reason error) {
	switch rest = trimMessage(rest); {
	case s.deaf: // the input had ended before
	case errors.Is(reason, ErrTooLarge):
		s.refuse(nil, nil, errInvalidRequest.because(reason))
	case errors.Is(reason, io.ErrUnexpectedEOF) && len(rest) > 0:
		if json.Valid(rest) { // only the newline is missing
			reason = io.EOF
		}
		s.leaving = reason
		s.message(rest)
	}
	s.failCalls(reason)
	s.closeWhenAnswered(reason)
}

func (s *rpcSession) release(closed error) {
	s.released, s.deaf = true, true
	s.load.release(s.conn)
	if closed != nil {
		s.failCalls(closed)
		return
	}
	s.inDoubtUntil = s.lastID + 1
	s.conn.Loop().soon(func() { s.failCalls(nil) }) // callbacks must not run inside SetConfig
}
