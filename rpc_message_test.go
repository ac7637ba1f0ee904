package ev_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	. "github.com/ev/ev"
)

// sumOfAny is an array that decodes any number of elements by itself.
type sumOfAny [1]int

func (s *sumOfAny) UnmarshalJSON(text []byte) error {
	var terms []int
	err := json.Unmarshal(text, &terms)
	for _, term := range terms {
		s[0] += term
	}
	return err
}

func handleEcho[P any](cfg *Config, method string) {
	Handle(cfg, method, func(_ *Conn, params P, reply func(P, error)) { reply(params, nil) })
}

func TestRPCParamsMustFitTheHandler(t *testing.T) {
	const refused = ""
	cases := []struct{ method, params, result string }{
		{"pair", `[2,3]`, `[2,3]`},
		{"pair", `[2]`, refused},
		{"pair", `[2,3,4]`, refused},
		{"pair", `[]`, refused},
		{"pair", `{}`, refused},
		{"pair", `null`, refused},
		{"texts", `[ "a,\"]" , "\\" ]`, `["a,\"]","\\"]`},
		{"pointer", `[2]`, refused},
		{"pointer", `null`, `null`},
		{"own", `[1,2,3]`, `[6]`},
		{"none", `[]`, `{}`},
		{"none", `[ ]`, `{}`},
		{"none", `{}`, `{}`},
		{"none", `[1]`, refused},
		{"empty", `{}`, `[]`},
		{"slice", `[]`, `[]`},
		{"slice", `{}`, `null`},
		{"slice", `{"a":1}`, refused},
	}
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg := RPC()
		handleEcho[[2]int](cfg, "pair")
		handleEcho[[2]string](cfg, "texts")
		handleEcho[*[2]int](cfg, "pointer")
		handleEcho[sumOfAny](cfg, "own")
		handleEcho[struct{}](cfg, "none")
		handleEcho[[0]int](cfg, "empty")
		handleEcho[[]int](cfg, "slice")
		p := dialWire(t, serveInBackground(t, l, cfg))
		for i, c := range cases {
			outcome := `"result":` + c.result
			if c.result == refused {
				outcome = `"error":{"code":-32602,"message":"Invalid params"}`
			}
			p.say(fmt.Sprintf(`{"jsonrpc":"2.0","method":%q,"params":%s,"id":%d}`+"\n", c.method, c.params, i))
			p.hearJSON(fmt.Sprintf(`{"jsonrpc":"2.0",%s,"id":%d}`, outcome, i))
		}
	})
}

func TestRPCRequestsAtTheEdges(t *testing.T) {
	request := func(method, id string) string { return `{"jsonrpc":"2.0","method":"` + method + `","id":` + id + `}` }
	result := func(value, id string) string { return `{"jsonrpc":"2.0","result":` + value + `,"id":` + id + `}` }
	array := func(n int, entry string) string { return "[" + strings.Repeat(entry+",", n-1) + entry + "]" }
	longestID := strings.Repeat("7", 1024)
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, _ := exampleRPC()
		var none *RPCError
		Handle(cfg, "nil", func(_ *Conn, _ any, reply func(int, error)) { reply(5, none) })
		Handle(cfg, "wrapped", func(_ *Conn, _ any, reply func(int, error)) { reply(5, fmt.Errorf("bad: %w", none)) })
		p := dialWire(t, serveInBackground(t, l, cfg))
		for _, x := range []rpcExchange{
			{"\uFEFF" + request("sum", "1"), result("0", "1")},
			{"\uFEFF" + array(1, request("sum", "1")), array(1, result("0", "1"))},
			{request("nil", "1"), result("5", "1")},
			{request("wrapped", "1"), `{"jsonrpc":"2.0","error":{"code":-32000,"message":"bad: <nil>"},"id":1}`},
			{request("sum", longestID), result("0", longestID)},
			{request("sum", longestID+"7"), rpcInvalid},
			{`{"id":` + longestID + `7}`, rpcInvalid},
			{array(100, "1"), array(100, rpcInvalid)},
			{array(101, "{}"), rpcInvalid},
			{array(64<<10, "1"), rpcInvalid},
			{array(2000, request("sum", "1")), array(2000, result("0", "1"))},
		} {
			p.say(x.request + "\n")
			p.hearJSON(x.response)
		}
	})
}

// An rpcCaller calls a peer that the test plays.
type rpcCaller struct {
	wirePeer
	conn     *Conn
	outcomes chan string
}

func newRPCCaller(t *testing.T, l *Loop) rpcCaller {
	p, other := wireAndFile(t)
	return rpcCaller{p, onLoop(t, l, func() *Conn { return mustAdopt(t, l, other, RPC()) }), make(chan string, 10)}
}

// call returns once the request has arrived. The ids of a connection's calls are 1, 2, and so on.
func (c rpcCaller) call(ctx context.Context) {
	go func() {
		pair, err := Await[[2]int](ctx, c.conn, "pair", nil)
		if e, ok := errors.AsType[*RPCError](err); ok {
			c.outcomes <- fmt.Sprintf("%d|%s|%s", e.Code, e.Message, e.Data)
		} else if err != nil {
			c.outcomes <- err.Error()
		} else {
			c.outcomes <- fmt.Sprint(pair)
		}
	}()
	c.skipLine()
}

func (c rpcCaller) skipLine() {
	_, err := c.in.ReadString('\n')
	check(c.t, err)
}

// respond sends messages, given by their members, and checks how the next call ends.
func (c rpcCaller) respond(want string, messages ...string) {
	c.t.Helper()
	for _, members := range messages {
		c.say(`{"jsonrpc":"2.0",` + members + "}\n")
	}
	mustEqual(c.t, receive(c.t, c.outcomes), want)
}

func TestRPCReadsTheResponsesOfOtherLibraries(t *testing.T) {
	const neither = "ev: the RPC response has neither a result nor an error"
	eachBackend(t, func(t *testing.T, l *Loop) {
		runInBackground(t, l)
		for members, want := range map[string]string{
			`"id":1.0,"result":[1,2]`:                              "[1 2]",
			`"id":"1","result":[1,2]`:                              "[1 2]",
			`"id":1e0,"result":[1,2],"error":null`:                 "[1 2]",
			`"id":1,"result":[1,2],"error":false`:                  "[1 2]",
			`"id":1,"result":[1,2,3]`:                              "ev: an array of length 3 does not fit [2]int",
			`"id":1,"error":null`:                                  neither,
			`"id":1`:                                               neither,
			`"id":1,"result":null,"error":"disk full"`:             "-32000|disk full|",
			`"id":1,"error":{"code":7.0,"message":"m","data":[1]}`: "7|m|[1]",
			`"id":1,"error":{"code":"7","message":"m"}`:            "7|m|",
			`"id":1,"error":{"code":"E1","message":"m"}`:           `-32000|m|{"code":"E1","message":"m"}`,
			`"id":1,"error":[4,"full"]`:                            `-32000|[4,"full"]|[4,"full"]`,
			`"id":null,"error":{"code":-32700,"message":"m"}`:      "-32700|m|",
			`"error":"no id"`:                                      "-32000|no id|",
		} {
			c := newRPCCaller(t, l)
			c.call(t.Context())
			c.respond(want, `"id":1.5,"result":[0,0]`, `"id":"x","error":"other"`, `"id":null,"result":[0,0]`, members)
		}
	})
}

func TestRPCErrorWithoutAnIDFailsOnlyTheCallThatItMustBeAbout(t *testing.T) {
	const stray, failed = `"id":null,"error":"bad"`, "-32000|bad|"
	eachBackend(t, func(t *testing.T, l *Loop) {
		runInBackground(t, l)
		c := newRPCCaller(t, l)
		c.call(t.Context())
		c.call(t.Context())
		c.respond("[2 2]", stray, `"id":2,"result":[2,2]`)
		c.respond(failed, stray)

		check(t, onLoop(t, l, func() error { return Notify(c.conn, "news", nil) }))
		c.skipLine()
		c.call(t.Context())
		c.respond("[3 3]", stray, `"id":3,"result":[3,3]`)
		c.call(t.Context())
		c.respond(failed, stray)

		ctx, cancel := context.WithCancel(t.Context())
		c.call(ctx)
		cancel()
		c.respond(context.Canceled.Error())
		c.call(t.Context())
		c.respond("[6 6]", stray, `"id":6,"result":[6,6]`)
	})
}
