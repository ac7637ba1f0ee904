package ev_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// exampleRPC serves the methods of the specification's examples, and a few more. The
// channel gets the params of the notifications.
func exampleRPC() (*Config, <-chan []int) {
	cfg, notified := RPC(), make(chan []int, 10)
	Handle(cfg, "subtract", func(_ *Conn, raw json.RawMessage, reply func(int, error)) {
		var named struct{ Minuend, Subtrahend int }
		positional := []*int{&named.Minuend, &named.Subtrahend}
		if json.Unmarshal(raw, &positional) != nil {
			_ = json.Unmarshal(raw, &named)
		}
		reply(named.Minuend-named.Subtrahend, nil)
	})
	Handle(cfg, "sum", func(_ *Conn, terms []int, reply func(int, error)) {
		sum := 0
		for _, term := range terms {
			sum += term
		}
		reply(sum, nil)
	})
	for _, name := range []string{"update", "notify_hello", "notify_sum"} {
		Handle(cfg, name, func(_ *Conn, params []int, _ func(any, error)) { notified <- params })
	}
	Handle(cfg, "get_data", func(_ *Conn, _ any, reply func([]any, error)) { reply([]any{"hello", 5}, nil) })
	Handle(cfg, "fail", func(_ *Conn, _ any, reply func(any, error)) { reply(1, errors.New("two\nlines")) })
	Handle(cfg, "unencodable", func(_ *Conn, _ any, reply func(func(), error)) { reply(func() {}, nil) })
	Handle(cfg, "later", func(c *Conn, _ any, reply func(string, error)) {
		c.Loop().NewTimer(time.Millisecond, 0, func(*Timer) { reply("late", nil) }).Start()
	})
	return cfg, notified
}

// holdCalls returns a server that leaves each call of "hold" to the test.
func holdCalls() (*Config, chan func(int, error)) {
	cfg, held := RPC(), make(chan func(int, error), 1000)
	Handle(cfg, "hold", func(_ *Conn, _ any, reply func(int, error)) { held <- reply })
	return cfg, held
}

const holdRequest = `{"jsonrpc":"2.0","method":"hold","id":1}` + "\n"

// hearJSON compares the next line with want, apart from the data of an error.
func (p wirePeer) hearJSON(want string) {
	p.t.Helper()
	line, err := p.in.ReadString('\n')
	check(p.t, err)
	var values [2]any
	for i, text := range []string{line, want} {
		d := json.NewDecoder(strings.NewReader(text))
		d.UseNumber()
		check(p.t, d.Decode(&values[i]))
	}
	response, _ := values[0].(map[string]any)
	failure, _ := response["error"].(map[string]any)
	if delete(failure, "data"); !reflect.DeepEqual(values[0], values[1]) {
		p.t.Fatalf("heard %s, want %s", line, want)
	}
}

func TestRPCAnswersAsSpecified(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, notified := exampleRPC()
		p := dialWire(t, serveInBackground(t, l, cfg))
		for _, x := range slices.Concat(specifiedExchanges, furtherExchanges) {
			if p.say(x.request + "\n"); x.response != "" {
				p.hearJSON(x.response)
			}
		}
		p.halfClose()
		p.hearEOF()
		for _, want := range []string{"[1 2 3 4 5]", "[7]", "[1 2 4]", "[7]"} {
			mustEqual(t, fmt.Sprint(receive(t, notified)), want)
		}
	})
}

func TestRPCMatchesManyCallsWithRepliesInAnyOrder(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		const calls = 1000
		cfg, held := holdCalls()
		c, answered := l.Dial("tcp", listenLocally(t, l, cfg), RPC()), 0
		for i := range calls {
			check(t, Invoke(t.Context(), c, "hold", nil, func(result int, err error) {
				if answered++; result != i || err != nil {
					t.Errorf("call %d got %d, %v", i, result, err)
				}
			}))
		}
		runUntil(t, l, func() bool { return len(held) == calls })
		var replies []func(int, error)
		for range calls {
			replies = append(replies, <-held)
		}
		for i, reply := range slices.Backward(replies) {
			reply(i, nil)
		}
		runUntil(t, l, func() bool { return answered == calls })
	})
}

func TestRPCLetsBothEndsCallOverTLS(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, serverTLS, clientTLS *tls.Config) {
		server := RPC()
		client, notified := exampleRPC()
		server.TLS, client.TLS = serverTLS, clientTLS
		Handle(server, "ask back", func(c *Conn, terms []int, reply func(int, error)) {
			if err := errors.Join(Notify(c, "update", terms), Invoke(t.Context(), c, "sum", terms, reply)); err != nil {
				reply(0, err)
			}
		})
		c := l.Dial("tcp", listenLocally(t, l, server), client)
		runInBackground(t, l)
		sum, err := Await[int](t.Context(), c, "ask back", []int{1, 2})
		check(t, err)
		mustEqual(t, fmt.Sprint(sum, receive(t, notified)), "3 [1 2]")
	})
}

func TestRPCAwaitServesManyGoroutines(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		workers, err := NewGroup(2, Options{})
		check(t, err)
		defer workers.Close()
		cfg, _ := exampleRPC()
		cfg.Workers = workers
		c := l.Dial("tcp", listenLocally(t, l, cfg), RPC())
		runInBackground(t, l)
		var callers sync.WaitGroup
		for i := range 8 {
			callers.Go(func() {
				for j := range 50 {
					if got, err := Await[int](t.Context(), c, "subtract", []int{100 * i, j}); got != 100*i-j || err != nil {
						t.Errorf("%d - %d gave %d, %v", 100*i, j, got, err)
					}
				}
			})
		}
		callers.Wait()
	})
}

func TestRPCCallerGetsEachKindOfError(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, _ := exampleRPC()
		own := &RPCError{Code: 7, Message: "own", Data: json.RawMessage(`{"a":1}`)}
		Handle(cfg, "own", func(_ *Conn, _ any, reply func(any, error)) { reply(nil, fmt.Errorf("wrapped: %w", own)) })
		_, c := connectedPair(t, l, cfg, RPC())
		never := func(any, error) { t.Error("a callback ran") }
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		mustMatch(t, Invoke(ended, c, "sum", nil, never), context.Canceled)
		mustMatch(t, Invoke(t.Context(), c, "sum", 1, never), os.ErrInvalid)
		mustMatch(t, Notify(c, "sum", "text"), os.ErrInvalid)
		runInBackground(t, l)

		_, err := Await[any](t.Context(), c, "own", nil)
		if !reflect.DeepEqual(err, own) || err.Error() != "own (JSON-RPC error 7)" {
			t.Errorf("got %#v", err)
		}
		_, err = Await[string](t.Context(), c, "sum", nil)
		if _, ok := errors.AsType[*json.UnmarshalTypeError](err); !ok {
			t.Errorf("a result of another type gave %v", err)
		}
		_, err = Await[int](t.Context(), c, "sum", func() {})
		if _, ok := errors.AsType[*json.UnsupportedTypeError](err); !ok {
			t.Errorf("params that do not encode gave %v", err)
		}
	})
}

func TestRPCCallEndsWithItsContextAndALateReplyIsDropped(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, held := holdCalls()
		_, c := connectedPair(t, l, cfg, RPC())
		outcomes := make(chan error, 2)
		ctx, cancel := context.WithCancel(t.Context())
		check(t, Invoke(ctx, c, "hold", nil, func(_ int, err error) { outcomes <- err; panic("logged, and no more") }))
		runInBackground(t, l)
		go func() { _, err := Await[int](ctx, c, "hold", nil); outcomes <- err }()
		first, second := receive(t, held), receive(t, held)
		cancel()
		mustEqual(t, receive(t, outcomes), context.Canceled)
		mustEqual(t, receive(t, outcomes), context.Canceled)
		check(t, l.Call(func() { first(1, nil); second(2, nil) }))

		_, err := Await[int](t.Context(), c, "missing", nil)
		mustEqual(t, err.Error(), "Method not found (JSON-RPC error -32601)")
		mustEqual(t, len(outcomes), 0)
		ctx, cancel = context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err = Await[int](ctx, c, "hold", nil)
		mustEqual(t, err, context.DeadlineExceeded)
	})
}

func TestRPCCallsFailWhenTheConnectionCloses(t *testing.T) {
	cause := errors.New("cause")
	for name, end := range map[string]struct {
		how  func(server, client *Conn)
		want error
	}{
		"peer closes": {func(server, _ *Conn) { _ = server.Close() }, net.ErrClosed},
		"abort":       {func(_, client *Conn) { client.Abort(cause) }, cause},
		"loop closes": {func(_, client *Conn) { _ = client.Loop().Close() }, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			eachBackend(t, func(t *testing.T, l *Loop) {
				cfg, held := holdCalls()
				server, c := connectedPair(t, l, cfg, RPC())
				outcomes := make(chan error, 3)
				for range 2 {
					check(t, Invoke(t.Context(), c, "hold", nil, func(_ int, err error) { outcomes <- err; panic("must not strand the rest") }))
				}
				runInBackground(t, l)
				go func() { _, err := Await[int](t.Context(), c, "hold", nil); outcomes <- err }()
				eventually(t, "the calls have arrived", func() bool { return len(held) == 3 })
				check(t, l.Call(func() { end.how(server, c) }))
				for range 3 {
					err := receive(t, outcomes)
					mustMatch(t, err, end.want)
					mustMatch(t, err, net.ErrClosed)
				}
				_, err := Await[int](t.Context(), c, "hold", nil)
				mustMatch(t, err, net.ErrClosed)
			})
		})
	}
}

func TestRPCAnswersItsOpenCallsBeforeItCloses(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		runInBackground(t, l)
		for want, end := range map[error]func(*Server, wirePeer){
			io.EOF:              func(_ *Server, p wirePeer) { p.halfClose() },
			io.ErrUnexpectedEOF: func(_ *Server, p wirePeer) { p.say(holdRequest[:20]); p.halfClose(); p.hearJSON(rpcParseError) },
			net.ErrClosed:       func(s *Server, _ wirePeer) { check(t, l.Call(func() { s.Shutdown(time.Hour, nil) })) },
			ErrTooLarge:         func(_ *Server, p wirePeer) { p.say(strings.Repeat(" ", 200)); p.hearJSON(rpcInvalid) },
		} {
			cfg, held := holdCalls()
			cfg.MaxMessage = 100
			conns, closes := make(chan *Conn, 1), reportCloses(cfg)
			cfg.OnOpen = func(c *Conn) { conns <- c }
			server := onLoop(t, l, func() *Server { s, _ := l.Listen("tcp", "127.0.0.1:0", cfg); return s })
			p := dialWire(t, server.Addr().String())
			p.say(holdRequest)
			c, reply := receive(t, conns), receive(t, held)
			end(server, p)
			if want != net.ErrClosed { // no response could come
				eventually(t, "the end is noticed", func() bool {
					return errors.Is(onLoop(t, l, func() error { return Invoke(t.Context(), c, "back", nil, func(any, error) {}) }), net.ErrClosed)
				})
			}
			check(t, l.Call(func() { reply(5, nil) }))
			for next, _ := p.in.Peek(35); strings.Contains(string(next), `"back"`); next, _ = p.in.Peek(35) {
				_, _ = p.in.ReadString('\n') // a call that was made before the end was noticed
			}
			p.hearJSON(`{"jsonrpc":"2.0","result":5,"id":1}`)
			p.hearEOF()
			check(t, p.Close())
			mustMatch(t, receive(t, closes), want)
		}
	})
}

func TestRPCIdleTimeoutSparesACallerThatWaits(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, held := holdCalls()
		cfg.IdleTimeout = 10 * time.Millisecond
		waiting := connectedWire(t, l, cfg)
		waiting.say(holdRequest)
		runUntil(t, l, func() bool { return len(held) == 1 })
		idle := connectedWire(t, l, cfg)
		runInBackground(t, l)
		idle.hearEOF()
		check(t, l.Call(func() { (<-held)(5, nil) }))
		waiting.hearJSON(`{"jsonrpc":"2.0","result":5,"id":1}`)
	})
}

func TestRPCLimitsTheEntriesOfABatch(t *testing.T) {
	l := newLoop(t)
	cfg, held := holdCalls()
	p := dialWire(t, serveInBackground(t, l, cfg))
	p.say("[" + strings.Repeat(strings.TrimSpace(holdRequest)+",", 1<<16) + "1]\n")
	p.hearJSON(`{"jsonrpc":"2.0","error":{"code":-32001,"message":"Too many calls"},"id":null}`)
	mustEqual(t, len(held), 0)
}

func TestRPCMisusePanics(t *testing.T) {
	l := newLoop(t)
	cfg, held := holdCalls()
	_, plain := connectedPair(t, l, cfg, nil)
	echoBytes(plain, []byte(holdRequest))
	runUntil(t, l, func() bool { return len(held) == 1 })
	reply := <-held
	reply(1, nil)
	for want, misuse := range map[string]func(){
		"ev: an RPC was answered twice":             func() { reply(2, nil) },
		"ev: Handle needs a Config from RPC":        func() { Handle(new(Config), "m", func(*Conn, any, func(any, error)) {}) },
		"ev: the connection has no Config from RPC": func() { _, _ = Await[any](t.Context(), plain, "m", nil) },
	} {
		func() {
			defer func() { mustEqual(t, fmt.Sprint(recover()), want) }()
			misuse()
		}()
	}
}

func TestRPCCallsFailWhenTheProtocolChanges(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, held := holdCalls()
		c := l.Dial("tcp", listenLocally(t, l, cfg), RPC())
		var failure error
		check(t, Invoke(t.Context(), c, "hold", nil, func(_ int, err error) { failure = err }))
		runUntil(t, l, func() bool { return len(held) == 1 })
		if c.SetConfig(nil); failure != nil {
			t.Fatal("the callback ran inside SetConfig")
		}
		runUntil(t, l, func() bool { return failure != nil })
		if _, err := c.Write(nil); err != nil || !errors.Is(failure, net.ErrClosed) {
			t.Errorf("the call got %v, and the connection %v", failure, err)
		}
	})
}

func TestSetConfigAfterBadInputCloses(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		cfg := RPC()
		cfg.MaxMessage = 100
		var c *Conn
		Handle(cfg, "wait", func(conn *Conn, _ any, _ func(any, error)) { c = conn })
		peer := r.connect(r.listen("tcp", cfg).Addr())
		peer.say(fmt.Sprintf(`{"jsonrpc":"2.0","method":"wait","id":1}`+"\n%200s\n", ""))
		peer.receives([]byte(`{"jsonrpc":"2.0","error"`))
		next := new(Config)
		reasons := reportCloses(next)
		c.SetConfig(next)
		peer.halfClose()
		r.settle()
		r.require(len(reasons) == 1 && errors.Is(<-reasons, ErrTooLarge), "the connection is stranded")
	})
}
