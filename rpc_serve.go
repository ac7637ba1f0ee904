package ev

import (
	"fmt"
	"runtime"
)

const (
	maxBatchEntries = 1 << 16
	maxID           = 1 << 10

	// An entry of two bytes draws an error of eighty, so a batch may have only a few entries
	// that are too short to be a message.
	maxScraps       = 100
	shortestMessage = len(`{"jsonrpc":"2.0","method":""}`)
)

type rpcMethods map[string]rpcMethod

type rpcMethod struct {
	serve func(c *Conn, params []byte, call *rpcCall)
	habit *rpcHabit
}

// Handle registers a method in a Config from [RPC]. Call it before the Config is in use. The
// params are decoded into P: a struct or map for named ones, a slice or array for positional
// ones, by the rules of [encoding/json.Unmarshal]. An array needs exactly its number of params.
//
// The handler calls reply once, on the connection's loop, at once or later, with a result or an
// error: see [RPCError]. For a notification, calling reply is optional. But a handler that
// finishes the work of a notification later should call reply at that time, so that a peer which
// sends notifications too fast is held back.
func Handle[P, R any](cfg *Config, method string, handler func(c *Conn, params P, reply func(R, error))) {
	methods := rpcMethodsOf(cfg)
	if methods == nil {
		panic("ev: Handle needs a Config from RPC")
	}
	serve := func(c *Conn, text []byte, call *rpcCall) {
		params, err := decodeParams[P](text)
		if err != nil {
			call.answer(nil, errInvalidParams.because(err))
			return
		}
		handler(c, params, func(result R, err error) { call.answer(result, err) })
	}
	methods[method] = rpcMethod{serve, new(rpcHabit)}
}

func (s *rpcSession) serve(m *rpcMessage, batch *rpcBatch) {
	version, _ := jsonString(m.version)
	name, isString := jsonString(m.method)
	switch method := s.methods[string(name)]; {
	case len(m.id) > maxID:
		s.refuse(nil, batch, errInvalidRequest.because(fmt.Errorf("the id is longer than %d bytes", maxID)))
	case m.id != nil && (isStructured(m.id) || m.id[0] == 't' || m.id[0] == 'f'):
		s.refuse(nil, batch, errInvalidRequest)
	case string(version) != "2.0" || !isString || !isAbsent(m.params) && !isStructured(m.params):
		s.refuse(m.id, batch, errInvalidRequest)
	case method.serve == nil:
		s.newCall(m.id, batch).answer(nil, errNoMethod)
	case s.hasRoomFor(leastRequestWeight):
		s.dispatch(method, m, batch)
	case m.id != nil:
		s.refuse(m.id, batch, errTooManyCalls)
	default: // there is no way to refuse a notification, and to drop it in silence would hide the loss
		s.overflow("the open RPC requests")
	}
}

func (s *rpcSession) dispatch(method rpcMethod, m *rpcMessage, batch *rpcBatch) {
	call := s.newCall(m.id, batch)
	call.weight = max(m.size, leastRequestWeight)
	s.load.bytes += call.weight
	method.serve(s.conn, m.params, call)
	if m.id == nil && !call.done {
		s.followNotification(call, method.habit)
	}
}

func (s *rpcSession) overflow(what string) {
	err := fmt.Errorf("%w: %s take more than MaxBuffered", ErrOverflow, what)
	s.conn.warn("ev: too much is owed to an RPC peer", err)
	s.conn.Abort(err)
}

// An rpcBatch gathers the responses to a batch of requests.
type rpcBatch struct {
	responses []byte
	owed      int
}

func (s *rpcSession) receiveBatch(text []byte) {
	entries, refusal := splitBatch(text)
	if refusal != nil {
		s.refuse(nil, nil, refusal)
		return
	}
	batch := new(rpcBatch)
	s.owe(batch) // until all entries are served, so that an early answer is not taken for the last
	couldWrite := s.canWrite()
	for _, entry := range entries {
		if s.receive(entry, batch); couldWrite && !s.canWrite() { // a handler has closed the connection
			break
		}
	}
	s.answered(batch)
}

// canWrite asks by sending no bytes of a file. An empty Write would be a message on a WebSocket.
func (s *rpcSession) canWrite() bool { return s.conn.SendFile(nil, 0, 0) == nil }

// splitBatch returns the entries of a batch, or the error that answers it as a whole.
func splitBatch(text []byte) (entries [][]byte, refusal *RPCError) {
	scraps := 0
	for entry, rest := cutValue(text[1:]); len(entry) > 0; entry, rest = cutValue(rest) {
		if len(entry) < shortestMessage {
			scraps++
		}
		switch {
		case scraps > maxScraps:
			return nil, errInvalidRequest.because(fmt.Errorf("more than %d entries of the batch are not requests", maxScraps))
		case len(entries) == maxBatchEntries:
			return nil, errTooManyCalls
		}
		entries = append(entries, entry)
	}
	if entries == nil {
		return nil, errInvalidRequest
	}
	return entries, nil
}

// An rpcCall is a request from the peer.
type rpcCall struct {
	session   *rpcSession
	id        []byte // empty for a notification
	batch     *rpcBatch
	weight    int             // what it adds to the session's load
	ifDropped runtime.Cleanup // of a notification that is followed
	done      bool
	short     [16]byte // holds most ids without another allocation
}

func (s *rpcSession) newCall(id []byte, batch *rpcBatch) *rpcCall {
	call := &rpcCall{session: s, batch: batch}
	call.id = append(call.short[:0], id...)
	if len(id) > 0 {
		s.owe(batch)
		s.load.briskCalls++
	}
	return call
}

// owe comes before the handler runs, so that a Close in the handler has the last word.
func (s *rpcSession) owe(batch *rpcBatch) {
	s.owed++
	if batch != nil {
		batch.owed++
	}
	if !s.released {
		s.setOwing(true, s.holding)
	}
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
	s := call.session
	s.load.bytes -= call.weight
	if len(call.id) == 0 {
		call.ifDropped.Stop()
	} else {
		call.respond(encodeOutcome(result, err))
		s.answered(call.batch)
	}
	s.update()
}

func (call *rpcCall) respond(member string, value []byte) {
	s, batch := call.session, call.batch
	s.load.noteResult(len(value))
	appendResponse := func(b []byte) []byte {
		b = append(append(append(b, `{"jsonrpc":"2.0",`...), member...), value...)
		return append(append(append(b, `,"id":`...), call.id...), '}')
	}
	switch {
	case batch == nil:
		_ = s.conn.writeScratch(append(appendResponse(s.conn.scratch()), '\n')) // a failure closes the connection
	case !s.canWrite(): // the batch can no longer be sent
	case s.hasRoomFor(len(value)):
		before := len(batch.responses)
		batch.responses = appendResponse(append(batch.responses, ','))
		s.load.bytes += len(batch.responses) - before
	default:
		s.overflow("the responses to RPC batches")
	}
}

// answered undoes owe, and sends a batch's responses once it has them all.
func (s *rpcSession) answered(batch *rpcBatch) {
	s.owed--
	if batch == nil {
		return
	}
	if batch.owed--; batch.owed == 0 && len(batch.responses) > 0 {
		s.load.bytes -= len(batch.responses)
		batch.responses[0] = '['
		_, _ = s.conn.Write(append(batch.responses, "]\n"...)) // a failure closes the connection
	}
}
