package ev

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"strconv"
)

// An RPCError is an error as JSON-RPC sends it. A handler may reply with an *RPCError, and a nil
// *RPCError means success. Any other error is sent as its text, with the code -32000. A peer's
// error that is not of this form arrives with that code too.
type RPCError struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func (e *RPCError) Error() string { return fmt.Sprintf("%s (JSON-RPC error %d)", e.Message, e.Code) }

const codeServerError = -32000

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

// byteOrderMark begins the text that some writers of .NET send. RFC 8259 lets a reader ignore it.
const byteOrderMark = "\uFEFF"

func trimMessage(text []byte) []byte {
	return bytes.Trim(bytes.TrimPrefix(text, []byte(byteOrderMark)), " \t\r\n")
}

// An rpcMessage is a request or a response. Its members are JSON within the input, or nil.
type rpcMessage struct {
	version, id, method, params, result, failure []byte

	size int // of its whole text
}

// parseMessage takes valid JSON. A value that is not an object has no members.
func parseMessage(text []byte) (m rpcMessage) {
	if m.size = len(text); text[0] != '{' {
		return m
	}
	for key, rest := cutValue(text[1:]); len(key) > 0; key, rest = cutValue(rest) {
		var value []byte
		value, rest = cutValue(rest)
		switch name, _ := jsonString(key); string(name) {
		case "jsonrpc":
			m.version = value
		case "id":
			m.id = value
		case "method":
			m.method = value
		case "params":
			m.params = value
		case "result":
			m.result = value
		case "error":
			m.failure = value
		}
	}
	return m
}

// isAbsent also holds for null, which many libraries send for a member that has no value.
func isAbsent(member []byte) bool { return member == nil || string(member) == "null" }

// wholeNumber reads 1, 1.0 and "1" alike, since libraries send ids and codes in all these ways.
func wholeNumber(value []byte) (n int64, ok bool) {
	if text, isString := jsonString(value); isString {
		value = text
	}
	f, err := strconv.ParseFloat(string(value), 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) <= 1<<53
}

// callNumber returns the call of this end that a response's id names, or 0.
func callNumber(id []byte) uint64 {
	if n, ok := wholeNumber(id); ok && n > 0 {
		return uint64(n)
	}
	return 0
}

// outcome returns the error of a response, or nil if it has a result.
func (m *rpcMessage) outcome() error {
	switch {
	case !isAbsent(m.failure) && string(m.failure) != "false":
		return decodeError(m.failure)
	case m.result == nil:
		return errors.New("ev: the RPC response has neither a result nor an error")
	default:
		return nil
	}
}

// decodeError keeps what the peer has said, whatever its form.
func decodeError(text []byte) *RPCError {
	if message, isString := jsonString(text); isString {
		return &RPCError{Code: codeServerError, Message: string(message)}
	}
	var e struct {
		Code, Data json.RawMessage
		Message    string
	}
	err := json.Unmarshal(text, &e)
	code, ok := wholeNumber(e.Code)
	if err != nil || !ok {
		return &RPCError{codeServerError, cmp.Or(e.Message, string(text)), bytes.Clone(text)}
	}
	return &RPCError{int(code), e.Message, e.Data}
}

// decodeParams takes absent params, [] and {} alike for no params at all, since libraries
// differ in which of them they send. Only an array that needs elements refuses them.
func decodeParams[P any](text []byte) (params P, err error) {
	if !isAbsent(text) {
		params, err = decodeValue[P](text)
		if _, wrongKind := errors.AsType[*json.UnmarshalTypeError](err); !wrongKind || countItems(text) > 0 {
			return params, err
		}
	}
	if reflect.TypeFor[P]().Kind() == reflect.Array {
		return decodeValue[P]([]byte("[]"))
	}
	var none P
	return none, nil
}

// encodeRequest returns the start of a request, to which the caller adds any id and the closing brace.
func encodeRequest(method string, params any) ([]byte, error) {
	name, _ := json.Marshal(method)
	value, err := json.Marshal(params)
	if err != nil {
		return nil, err
	}
	const framing = 64
	b := append(append(make([]byte, 0, framing+len(name)+len(value)), `{"jsonrpc":"2.0","method":`...), name...)
	switch {
	case isAbsent(value):
		return b, nil
	case isStructured(value):
		return append(append(b, `,"params":`...), value...), nil
	default:
		return nil, fmt.Errorf("ev: the params of %s are not an object or array: %w", name, os.ErrInvalid)
	}
}

// encodeOutcome returns the member of a response that tells how the call went.
func encodeOutcome(result any, failure error) (member string, value []byte) {
	member = `"result":`
	if failure != nil && failure != (*RPCError)(nil) {
		e, _ := errors.AsType[*RPCError](failure)
		if e == nil {
			e = &RPCError{Code: codeServerError, Message: failure.Error()}
		}
		member, result = `"error":`, e
	}
	value, err := json.Marshal(result)
	if err != nil {
		return encodeOutcome(nil, errInternal.because(err))
	}
	return member, value
}
