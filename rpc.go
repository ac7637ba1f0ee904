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
func RPC() *Config {
	return &Config{shared: rpcMethods{}, attach: func(c *Conn, cfg *Config) *Config {
		s := &rpcSession{conn: c, cfg: *cfg, methods: cfg.shared.(rpcMethods), userClose: cfg.OnClose}
		s.cfg.Split, s.cfg.OnMessage, s.cfg.OnClose, s.cfg.session = Lines, s.message, s.closed, s
		s.cfg.OnEOF = func(*Conn) { s.reject(io.EOF) }
		s.cfg.OnShutdown = func(*Conn) { s.closeWhenAnswered(net.ErrClosed) }
		return &s.cfg
	}}
}

const maxCallsInFlight = 1 << 16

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

type rpcMethods map[string]func(c *Conn, params json.RawMessage, call *rpcCall)

// Handle registers a method in a Config from [RPC], before that is in use. The params are
// decoded into P: a struct or map for named ones, a slice or array for positional ones. The
// handler calls reply once, on the connection's loop, at once or later. For a notification
// it need not.
func Handle[P, R any](cfg *Config, method string, handler func(c *Conn, params P, reply func(R, error))) {
	methods, ok := cfg.shared.(rpcMethods)
	if !ok {
		panic("ev: Handle needs a Config from RPC")
	}
	methods[method] = func(c *Conn, raw json.RawMessage, call *rpcCall) {
		var params P
		if len(raw) > 0 {
			if err := json.Unmarshal(raw, &params); err != nil {
				call.answer(nil, errInvalidParams.because(err))
				return
			}
		}
		handler(c, params, func(result R, err error) { call.answer(result, err) })
	}
}

// An rpcSession is one end of a connection.
type rpcSession struct {
	conn      *Conn
	cfg       Config
	methods   rpcMethods
	userClose func(*Conn, error)
	owed      int   // the peer's calls that are not yet answered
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
	switch line = bytes.Trim(line, " \t\r"); {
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

func (s *rpcSession) serve(m *rpcMessage, batch *rpcBatch) {
	if string(m.Params) == "null" { // against the specification, but commonly sent
		m.Params = m.Params[:0]
	}
	version, _ := jsonString(m.Version)
	name, isString := jsonString(m.Method)
	switch method := s.methods[string(name)]; {
	case len(m.ID) > 0 && (isStructured(m.ID) || m.ID[0] == 't' || m.ID[0] == 'f'):
		s.refuse(nil, batch, errInvalidRequest)
	case string(version) != "2.0" || !isString || len(m.Params) > 0 && !isStructured(m.Params):
		s.refuse(m.ID, batch, errInvalidRequest)
	case method == nil:
		s.newCall(m.ID, batch).answer(nil, errNoMethod)
	case s.owed >= maxCallsInFlight && len(m.ID) > 0:
		s.refuse(m.ID, batch, errTooManyCalls)
	default:
		method(s.conn, m.Params, s.newCall(m.ID, batch))
	}
}

func isStructured(value []byte) bool { return value[0] == '{' || value[0] == '[' }

// jsonString returns the text of a valid JSON value, if that is a string.
func jsonString(value []byte) ([]byte, bool) {
	if len(value) == 0 || value[0] != '"' {
		return nil, false
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1], true
	}
	var text string
	err := json.Unmarshal(value, &text)
	return []byte(text), err == nil
}

// An rpcBatch gathers the responses to a batch of requests.
type rpcBatch struct {
	responses []byte
	owed      int
}

func (s *rpcSession) receiveBatch(text []byte) {
	if !json.Valid(text) {
		s.refuse(nil, nil, errParse)
		return
	}
	var requests []json.RawMessage
	list := json.NewDecoder(bytes.NewReader(text))
	for _, _ = list.Token(); list.More() && len(requests) <= maxCallsInFlight; {
		requests = append(requests, nil)
		_ = list.Decode(&requests[len(requests)-1]) // the text is valid
	}
	switch {
	case len(requests) == 0:
		s.refuse(nil, nil, errInvalidRequest)
	case len(requests) > maxCallsInFlight:
		s.refuse(nil, nil, errTooManyCalls)
	default:
		batch := &rpcBatch{owed: 1} // for this loop, so that the first answer is not taken for the last
		s.owed++
		for i := 0; i < len(requests) && !s.conn.is(closing|ended); i++ {
			s.receive(requests[i], batch)
		}
		s.answered(batch)
	}
}

// An rpcCall is a request from the peer.
type rpcCall struct {
	session *rpcSession
	id      []byte // empty for a notification
	batch   *rpcBatch
	done    bool
	short   [16]byte // holds most ids
}

func (s *rpcSession) newCall(id []byte, batch *rpcBatch) *rpcCall {
	call := &rpcCall{session: s, batch: batch}
	if call.id = append(call.short[:0], id...); len(id) > 0 {
		if s.owed++; batch != nil {
			batch.owed++
		}
	}
	return call
}

// refuse answers a request with an error, even if it has no id.
func (s *rpcSession) refuse(id []byte, batch *rpcBatch, err *RPCError) {
	if len(id) == 0 {
		id = []byte("null")
	}
	s.newCall(id, batch).answer(nil, err)
}

func (call *rpcCall) answer(result any, err error) {
	if call.done {
		panic("ev: an RPC was answered twice")
	}
	if call.done = true; len(call.id) == 0 {
		return
	}
	member, value := encodeOutcome(result, err)
	s, batch := call.session, call.batch
	appendResponse := func(b []byte) []byte {
		b = append(append(append(b, `{"jsonrpc":"2.0",`...), member...), value...)
		return append(append(append(b, `,"id":`...), call.id...), '}')
	}
	if batch == nil {
		s.conn.writeScratch(append(appendResponse(s.conn.scratch()), '\n'))
	} else if s.conn.admit(len(batch.responses)+len(value)) == nil {
		batch.responses = appendResponse(append(batch.responses, ','))
	}
	s.answered(batch)
}

func encodeOutcome(result any, failure error) (member string, value []byte) {
	if member = `"result":`; failure != nil {
		e, ok := errors.AsType[*RPCError](failure)
		if !ok {
			e = &RPCError{Code: -32000, Message: failure.Error()}
		}
		member, result = `"error":`, e
	}
	value, err := json.Marshal(result)
	if err != nil {
		return encodeOutcome(nil, errInternal.because(err))
	}
	return member, value
}

func (s *rpcSession) answered(batch *rpcBatch) {
	if s.owed--; batch != nil {
		if batch.owed--; batch.owed == 0 && len(batch.responses) > 0 {
			batch.responses[0] = '['
			_, _ = s.conn.Write(append(batch.responses, "]\n"...)) // a failure closes the connection
		}
	}
	s.closeWhenAnswered(s.leaving)
}

// closeWhenAnswered does nothing for a nil reason.
func (s *rpcSession) closeWhenAnswered(reason error) {
	if s.leaving = reason; reason != nil && s.owed == 0 && len(s.waiting) == 0 {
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

func (s *rpcSession) closed(c *Conn, reason error) {
	if s.userClose != nil {
		defer s.userClose(c, reason)
	}
	s.failCalls(reason)
}
