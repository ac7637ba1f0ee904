package ev

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
)

// RPC returns a Config that speaks JSON-RPC 2.0, one message a line, for servers and
// clients alike: either end may call what the other has registered with [Handle]. Split,
// OnMessage, OnEOF and OnShutdown are taken; the other fields are the caller's to set.
//
// After the peer's EOF or a shutdown, a connection closes once its calls are answered. It
// serves at most 65,536 at a time, or in one batch, and answers more with an error.
// [Conn.SetConfig] fails this end's calls in flight, as a close does.
func RPC() *Config {
	return &Config{shared: rpcMethods{}, attach: func(c *Conn, cfg *Config) *Config {
		s := &rpcSession{conn: c, cfg: *cfg, methods: cfg.shared.(rpcMethods), userClose: cfg.OnClose}
		s.cfg.Split, s.cfg.OnMessage, s.cfg.OnClose, s.cfg.session = Lines, s.message, s.closed, s
		s.cfg.OnEOF = func(*Conn) { s.reject(io.EOF) }
		s.cfg.OnShutdown = func(*Conn) { s.closeWhenAnswered(net.ErrClosed) }
		return &s.cfg
	}}
}

// An RPCError is an error as JSON-RPC sends it. A handler may reply with one; any other
// error is sent as its text, with the code -32000.
type RPCError struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func (e *RPCError) Error() string { return fmt.Sprintf("%s (JSON-RPC error %d)", e.Message, e.Code) }

var (
	errParse          = &RPCError{Code: -32700, Message: "Parse error"}
	errInvalidRequest = &RPCError{Code: -32600, Message: "Invalid Request"}
	errNoMethod       = &RPCError{Code: -32601, Message: "Method not found"}
	errInvalidParams  = &RPCError{Code: -32602, Message: "Invalid params"}
	errInternal       = &RPCError{Code: -32603, Message: "Internal error"}
	errTooManyCalls   = &RPCError{Code: -32001, Message: "Too many calls"}
)

// because returns e with the text of cause as its data.
func (e *RPCError) because(cause error) *RPCError {
	text, _ := json.Marshal(cause.Error())
	return &RPCError{e.Code, e.Message, text}
}

// An rpcSession is one end of a connection.
type rpcSession struct {
	conn      *Conn
	cfg       Config
	methods   rpcMethods
	userClose func(*Conn, error)
	owed      int   // the peer's calls that are not yet answered
	batched   int   // bytes of responses that wait for the rest of their batches
	leaving   error // why the connection closes when no call is open

	lastID  uint64
	waiting map[uint64]rpcCallback // this end's calls
	deaf    bool                   // no more responses can come
}

// An rpcMessage is a request or a response. Absent members stay empty.
type rpcMessage struct {
	// encoding/json gives a name in the wrong case to the first field that it resembles.
	// JSON-RPC's names are case-sensitive, so these come first and catch them.
	WrongVersion json.RawMessage `json:"JSONRPC"`
	WrongID      json.RawMessage `json:"ID"`
	WrongMethod  json.RawMessage `json:"METHOD"`
	WrongParams  json.RawMessage `json:"PARAMS"`
	WrongResult  json.RawMessage `json:"RESULT"`
	WrongError   json.RawMessage `json:"ERROR"`

	Version json.RawMessage `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Method  json.RawMessage `json:"method"`
	Params  json.RawMessage `json:"params"`
	Result  json.RawMessage `json:"result"`
	Error   json.RawMessage `json:"error"`
}

var rpcMessages = sync.Pool{New: func() any { return new(rpcMessage) }} // for their buffers

func (s *rpcSession) message(_ *Conn, line []byte) {
	line = bytes.Trim(line, " \t\r")
	switch {
	case len(line) == 0:
	case line[0] == '[':
		s.receiveBatch(line)
	default:
		s.receive(line, nil)
	}
}

func (s *rpcSession) receive(text []byte, batch *rpcBatch) {
	m := rpcMessages.Get().(*rpcMessage)
	defer rpcMessages.Put(m)
	*m = rpcMessage{
		Version: m.Version[:0], ID: m.ID[:0], Method: m.Method[:0], Params: m.Params[:0], Result: m.Result[:0], Error: m.Error[:0],
	}
	err := json.Unmarshal(text, m)
	if _, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		s.refuse(nil, batch, errParse)
	} else if len(m.Method) == 0 && len(m.Result)+len(m.Error) > 0 {
		s.settle(m)
	} else {
		s.serve(m, batch)
	}
}

// closeWhenAnswered does nothing for a nil reason.
func (s *rpcSession) closeWhenAnswered(reason error) {
	s.leaving = reason
	if reason != nil && s.owed == 0 && len(s.waiting) == 0 {
		s.conn.closeFor(reason)
	}
}

func (s *rpcSession) reject(err error) {
	if errors.Is(err, ErrTooLarge) {
		s.refuse(nil, nil, errInvalidRequest.because(err))
	}
	s.failCalls(err)
	s.closeWhenAnswered(err)
}

func (s *rpcSession) owesReply() bool { return s.owed > 0 && !s.deaf }

func (s *rpcSession) abandon() {
	s.deaf, s.leaving = true, nil
	_ = s.conn.Loop().Post(func() { s.failCalls(nil) }) // a closed loop has failed them
}

func (s *rpcSession) closed(c *Conn, reason error) {
	if s.userClose != nil {
		defer s.userClose(c, reason)
	}
	s.failCalls(reason)
}
