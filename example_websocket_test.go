package ev_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"

	"github.com/ev/ev"
)

// greet sends a message to a WebSocket, prints the reply, and closes the loop.
func greet(loop *ev.Loop, url string) {
	c, err := ev.WebSocket{}.Dial(loop, url, &ev.Config{
		OnMessage: func(c *ev.Conn, msg []byte) { fmt.Println(string(msg)); _ = c.Close() },
		OnClose:   func(*ev.Conn, error) { _ = loop.Close() },
	})
	if err != nil {
		log.Fatal(err)
	}
	_, _ = c.WriteString("hello") // it waits for the handshake
	_ = loop.Run(ev.UntilDone)
}

func ExampleWebSocket() {
	echo := ev.WebSocket{Compress: true}.Config(&ev.Config{
		OnMessage: func(c *ev.Conn, msg []byte) {
			_, binary := c.WebSocket()
			c.SetBinary(binary)
			_, _ = c.Write(msg)
		},
	})
	loop, address := localServer(echo)
	greet(loop, "ws://"+address)
	// Output: hello
}

// A handler checks the request before it upgrades, and a client learns why it was refused or closed.
func ExampleWebSocket_Dial() {
	member := ev.WebSocket{}.Config(&ev.Config{
		OnOpen: func(c *ev.Conn) { _ = c.CloseFor(&ev.CloseError{Code: 4000, Reason: "the room is full"}) },
	})
	loop, address := localServer(ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		if string(r.Header.Get("Authorization")) == "Bearer secret" {
			_ = w.Upgrade(member)
		} else {
			_ = w.Send(401, nil, "WWW-Authenticate", "Bearer")
		}
	}))
	defer loop.Close()
	client := &ev.Config{OnClose: func(_ *ev.Conn, reason error) {
		if status, ok := errors.AsType[*ev.CloseError](reason); ok {
			fmt.Println(status.Code)
		}
		loop.Break(ev.BreakOne)
	}}
	for _, token := range []string{"guess", "secret"} {
		if _, err := (ev.WebSocket{}).Dial(loop, "ws://"+address, client, "Authorization", "Bearer "+token); err != nil {
			log.Fatal(err)
		}
		_ = loop.Run(ev.UntilDone)
	}
	// Output:
	// 401
	// 4000
}

// A net/http server keeps its router and middleware, and hands its WebSockets to a loop.
func ExampleWebSocket_netHTTP() {
	loop, err := ev.New(ev.Options{})
	if err != nil {
		log.Fatal(err)
	}
	echo := ev.WebSocket{}.Config(&ev.Config{OnMessage: func(c *ev.Conn, msg []byte) { _, _ = c.Write(msg) }})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, _ := httputil.DumpRequest(r, false)
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close() // in case it is not adopted
		behind, _ := rw.Peek(rw.Reader.Buffered())
		_ = loop.Call(func() { _, _ = loop.Adopt(conn.(*net.TCPConn), echo, request, behind) })
	}))
	defer server.Close()
	greet(loop, "ws://"+server.Listener.Addr().String())
	// Output: hello
}

func ExampleWebSocket_rpc() {
	methods := ev.RPC()
	ev.Handle(methods, "add", func(_ *ev.Conn, p [2]int, reply func(int, error)) { reply(p[0]+p[1], nil) })
	loop, address := localServer(ev.WebSocket{}.Config(methods))
	c, err := ev.WebSocket{}.Dial(loop, "ws://"+address, ev.RPC())
	if err != nil {
		log.Fatal(err)
	}
	_ = ev.Invoke(context.Background(), c, "add", []int{1, 2}, func(sum int, err error) {
		fmt.Println(sum, err)
		_ = loop.Close()
	})
	_ = loop.Run(ev.UntilDone)
	// Output: 3 <nil>
}
