package ev

import (
	"bytes"
	"encoding/json"
	"errors"
)

const maxCallsInFlight = 1 << 16

type rpcMethods map[string]func(c *Conn, params json.RawMessage, call *rpcCall)

// Handle registers a method in a Config from [RPC], before that is in use. The params are
// decoded into P: a struct or map for named ones, a slice or array for positional ones, by
// the rules of [json.Unmarshal]. The handler calls reply once, on the connection's loop, at
// once or later, with a result or an error: see [RPCError]. For a notification it need not.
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
	_, _ = list.Token() // the opening bracket
	for list.More() && len(requests) <= maxCallsInFlight {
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
	call.id = append(call.short[:0], id...)
	if len(id) > 0 {
		s.owed++
		if batch != nil {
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
	call.done = true
	if len(call.id) == 0 {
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
	} else if s.conn.admit(s.batched+len(value)) == nil {
		before := len(batch.responses)
		batch.responses = appendResponse(append(batch.responses, ','))
		s.batched += len(batch.responses) - before
	}
	s.answered(batch)
}

// encodeOutcome returns the member of a response that tells how the call went.
func encodeOutcome(result any, failure error) (member string, value []byte) {
	member = `"result":`
	if failure != nil {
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
	s.owed--
	if batch != nil {
		batch.owed--
		if batch.owed == 0 && len(batch.responses) > 0 {
			s.batched -= len(batch.responses)
			batch.responses[0] = '['
			_, _ = s.conn.Write(append(batch.responses, "]\n"...)) // a failure closes the connection
		}
	}
	s.closeWhenAnswered(s.leaving)
}
