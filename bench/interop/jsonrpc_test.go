package interop

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/channel"
	"github.com/creachadair/jrpc2/handler"
	"github.com/ev/ev"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// eachBackend runs test with a loop in the background, and a context that bounds its waits.
func eachBackend(t *testing.T, test func(ctx context.Context, t *testing.T, l *ev.Loop)) {
	for _, backend := range []string{"io_uring", "epoll", "poll"} {
		t.Run(backend, func(t *testing.T) {
			group, err := ev.NewGroup(1, ev.Options{Backend: backend})
			if err != nil && backend != "poll" {
				t.Skip(err)
			}
			defer must(group, err).Close()
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			test(ctx, t, group.Next())
		})
	}
}

// onLoop returns the value of fn, which it runs on l.
func onLoop[T any](l *ev.Loop, fn func() T) (value T) {
	err := l.Call(func() { value = fn() })
	return must(value, err)
}

func receive[T any](ctx context.Context, c <-chan T) (value T) {
	select {
	case value = <-c:
	case <-ctx.Done():
	}
	return value
}

type pair struct{ A, B int }

func TestJRPC2AsClient(t *testing.T) {
	eachBackend(t, func(ctx context.Context, t *testing.T, l *ev.Loop) {
		cfg, notes := ev.RPC(), make(chan pair, 2)
		ev.Handle(cfg, "add", func(_ *ev.Conn, p pair, reply func(int, error)) { reply(p.A+p.B, nil) })
		ev.Handle(cfg, "note", func(_ *ev.Conn, p pair, _ func(any, error)) { notes <- p })
		ev.Handle(cfg, "ask back", func(c *ev.Conn, _ any, reply func(string, error)) {
			if err := ev.Invoke(ctx, c, "name", nil, reply); err != nil {
				reply("", err)
			}
		})
		server := onLoop(l, func() *ev.Server { return must(l.Listen("tcp", "127.0.0.1:0", cfg)) })
		nc := must(net.Dial("tcp", server.Addr().String()))
		client := jrpc2.NewClient(channel.Line(nc, nc), &jrpc2.ClientOptions{
			OnCallback: func(_ context.Context, r *jrpc2.Request) (any, error) { return "my " + r.Method(), nil },
		})
		defer client.Close()

		if got := must(client.Call(ctx, "add", pair{1, 2})).ResultString(); got != "3" {
			t.Errorf("add gave %s", got)
		}
		if got := must(client.Call(ctx, "ask back", nil)).ResultString(); got != `"my name"` {
			t.Errorf("the call back gave %s", got)
		}
		if _, err := client.Call(ctx, "add", []int{1}); jrpc2.ErrorCode(err) != jrpc2.InvalidParams {
			t.Errorf("bad params gave %v", err)
		}
		if err := client.Notify(ctx, "note", pair{3, 4}); err != nil || receive(ctx, notes) != (pair{3, 4}) {
			t.Errorf("the notification was lost: %v", err)
		}
		batch := must(client.Batch(ctx, []jrpc2.Spec{
			{Method: "add", Params: pair{5, 6}}, {Method: "note", Params: pair{7, 8}, Notify: true}, {Method: "missing"},
		}))
		if len(batch) != 2 || batch[0].ResultString() != "11" || batch[1].Error().Code != jrpc2.MethodNotFound || receive(ctx, notes) != (pair{7, 8}) {
			t.Errorf("the batch gave %v", batch)
		}
	})
}

func TestJRPC2AsServer(t *testing.T) {
	eachBackend(t, func(ctx context.Context, t *testing.T, l *ev.Loop) {
		ln, cfg, notes := must(net.Listen("tcp", "127.0.0.1:0")), ev.RPC(), make(chan pair, 1)
		defer ln.Close()
		ev.Handle(cfg, "name", func(_ *ev.Conn, _ any, reply func(string, error)) { reply("ev", nil) })
		c := onLoop(l, func() *ev.Conn { return l.Dial("tcp", ln.Addr().String(), cfg) })
		nc := must(ln.Accept())
		server := jrpc2.NewServer(handler.Map{
			"add":  handler.New(func(_ context.Context, p pair) int { return p.A + p.B }),
			"note": handler.New(func(_ context.Context, p pair) error { notes <- p; return nil }),
			"fail": handler.New(func(context.Context) error { return jrpc2.Errorf(7, "own").WithData([]int{1}) }),
			"ask back": handler.New(func(ctx context.Context) (*jrpc2.Response, error) {
				return jrpc2.ServerFromContext(ctx).Callback(ctx, "name", nil)
			}),
		}, &jrpc2.ServerOptions{AllowPush: true}).Start(channel.Line(nc, nc))
		defer server.Stop()

		if got := must(ev.Await[int](ctx, c, "add", pair{1, 2})); got != 3 {
			t.Errorf("add gave %d", got)
		}
		if got := must(ev.Await[struct{ Result string }](ctx, c, "ask back", nil)); got.Result != "ev" {
			t.Errorf("the call back gave %v", got)
		}
		_, err := ev.Await[any](ctx, c, "fail", nil)
		if e, ok := errors.AsType[*ev.RPCError](err); !ok || e.Code != 7 || e.Message != "own" || string(e.Data) != "[1]" {
			t.Errorf("fail gave %v", err)
		}
		if err := onLoop(l, func() error { return ev.Notify(c, "note", pair{3, 4}) }); err != nil || receive(ctx, notes) != (pair{3, 4}) {
			t.Errorf("the notification was lost: %v", err)
		}
	})
}
