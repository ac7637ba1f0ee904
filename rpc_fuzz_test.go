package ev_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/ev/ev"
)

// modelRPCAnswer is a second, plain reading of the specification, for a server whose one
// method is "echo". It sums up the answer to a message, or returns "" if there is none.
func modelRPCAnswer(text []byte) string {
	var m map[string]json.RawMessage
	_ = json.Unmarshal(text, &m) // what is no object has no members
	var version, method any
	_, _ = json.Unmarshal(m["jsonrpc"], &version), json.Unmarshal(m["method"], &method)
	_, named := method.(string)
	id, params := string(m["id"]), string(m["params"])
	begins := func(value, firsts string) bool { return value == "" || strings.Contains(firsts, value[:1]) }
	switch {
	case m["method"] == nil && (m["result"] != nil || m["error"] != nil):
		return ""
	case len(id) > 1024 || !begins(id, `"n-0123456789`):
		return "null:-32600"
	case version != "2.0" || !named || !begins(params, "[{n"):
		if id == "" {
			id = "null"
		}
		return id + ":-32600"
	case id == "":
		return ""
	case method != "echo":
		return id + ":-32601"
	default:
		return id + ":" + canonicalJSON(m["params"])
	}
}

// canonicalJSON returns a value as encoding/json would send it. An absent one is null.
func canonicalJSON(value json.RawMessage) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func modelRPCLine(line []byte) string {
	var batch []json.RawMessage
	switch line = bytes.Trim(bytes.TrimPrefix(line, []byte("\uFEFF")), " \t\r\n"); {
	case len(line) == 0:
		return ""
	case !json.Valid(line):
		return "null:-32700"
	case line[0] != '[':
		return modelRPCAnswer(line)
	case json.Unmarshal(line, &batch) != nil || len(batch) == 0:
		return "null:-32600"
	}
	var answers []string
	scraps := 0
	for _, request := range batch {
		if len(request) < len(`{"jsonrpc":"2.0","method":""}`) {
			scraps++
		}
		if answer := modelRPCAnswer(request); answer != "" {
			answers = append(answers, answer)
		}
	}
	if scraps > 100 {
		return "null:-32600"
	}
	if answers == nil {
		return ""
	}
	return fmt.Sprint(answers)
}

// sumUpRPCAnswer checks the form of an answer, and sums it up as the model does.
func sumUpRPCAnswer(t *testing.T, text []byte) string {
	if text[0] == '[' {
		var batch []json.RawMessage
		check(t, json.Unmarshal(text, &batch))
		var answers []string
		for _, answer := range batch {
			answers = append(answers, sumUpRPCAnswer(t, answer))
		}
		return fmt.Sprint(answers)
	}
	var m struct {
		JSONRPC    string
		ID, Result json.RawMessage
		Error      RPCError
	}
	if err := json.Unmarshal(text, &m); err != nil || m.JSONRPC != "2.0" || (m.Result == nil) == (m.Error.Code == 0) {
		t.Fatalf("%s is no response: %v", text, err)
	}
	if m.Result != nil {
		return fmt.Sprintf("%s:%s", m.ID, m.Result)
	}
	return fmt.Sprintf("%s:%d", m.ID, m.Error.Code)
}

func FuzzRPCReader(f *testing.F) {
	for _, x := range slices.Concat(specifiedExchanges, furtherExchanges) {
		f.Add([]byte(strings.ReplaceAll(x.request, "subtract", "echo")))
	}
	f.Add([]byte(`{"jsonrpc":"2.0","result":[1],"id":1}` + "\r\n" + `[{"jsonrpc":"2.0","error":{"code":1,"message":"m"},"id":1}]`))
	f.Add([]byte(`[ {"jsonrpc" : "2.0", "\u0069d" : "\\" , "method":"echo","params":{"]":["\"}",{}, -1e3]}} , true]`))
	l, cfg := newLoop(f), RPC()
	Handle(cfg, "echo", func(_ *Conn, params json.RawMessage, reply func(json.RawMessage, error)) { reply(params, nil) })
	var lines [][]byte
	_, far := connectedPair(f, l, cfg, &Config{Split: Lines, OnMessage: func(_ *Conn, line []byte) {
		lines = append(lines, bytes.Clone(line))
	}})
	f.Fuzz(func(t *testing.T, input []byte) {
		input = append(input[:min(len(input), 32<<10):min(len(input), 32<<10)], "\n"+`{"jsonrpc":"2.0","method":"echo","id":"end"}`+"\n"...)
		var want []string
		for line := range bytes.Lines(input) {
			if answer := modelRPCLine(line); answer != "" {
				want = append(want, answer)
			}
		}
		lines = nil
		_, _ = far.Write(input)
		runUntil(t, l, func() bool { return len(lines) >= len(want) })
		var got []string
		for _, line := range lines {
			got = append(got, sumUpRPCAnswer(t, line))
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

// FuzzRPCResponse answers a call with any two members, and compares with encoding/json's reading of them.
func FuzzRPCResponse(f *testing.F) {
	f.Add(`[1,{"a":"]\\"}]`, `null`)
	f.Add(`1`, `{"code":7.0,"message":"m","data":[]}`)
	f.Add(`null`, `"disk full"`)
	l := newLoop(f)
	var members string
	near, _ := connectedPair(f, l, RPC(), &Config{Split: Lines, OnMessage: func(c *Conn, line []byte) {
		var request struct{ ID int }
		_ = json.Unmarshal(line, &request)
		fmt.Fprintf(c, `{%s,"id":%d}`+"\n", members, request.ID)
	}})
	f.Fuzz(func(t *testing.T, result, failure string) {
		if !json.Valid([]byte(result)) || !json.Valid([]byte(failure)) || strings.Contains(result+failure, "\n") {
			return
		}
		members = `"result":` + result + `,"error":` + failure
		var cause any
		fails := json.Unmarshal([]byte(failure), &cause) != nil || cause != nil && cause != false
		ended := false
		check(t, Invoke(t.Context(), near, "ask", nil, func(got json.RawMessage, err error) {
			ended = true
			if _, isRPCError := errors.AsType[*RPCError](err); isRPCError != fails || !fails && string(got) != strings.TrimSpace(result) {
				t.Errorf("%s gave %s, %v", members, got, err)
			}
		}))
		runUntil(t, l, func() bool { return ended })
	})
}
