package ev_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/ev/ev"
)

// The second function of HTTPServer refuses an upload before it is sent, or takes it in pieces.
func ExampleReply_OnBody() {
	loop, addr := localServer(ev.HTTPServer(nil, func(w ev.Reply, r *ev.Request) {
		if string(r.Header.Get("Authorization")) != "Bearer secret" {
			_ = w.Send(401, nil, "WWW-Authenticate", "Bearer")
			return
		}
		size := 0
		w.OnBody(1<<30, func(piece []byte, last bool) {
			if size += len(piece); last {
				_ = w.Send(201, fmt.Append(nil, size, " bytes"))
			}
		})
	}))
	upload := &ev.Fetch{
		Method: "PUT", URL: "http://" + addr, Header: []string{"Authorization", "Bearer secret"},
		Upload: strings.NewReader(strings.Repeat("x", 1000000)),
	}
	_ = loop.NewHTTPClient(nil).Do(context.Background(), upload, func(r *ev.Response, err error) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(r.Status, string(r.Body))
		_ = loop.Close()
	})
	_ = loop.Run(ev.UntilDone)
	// Output: 201 1000000 bytes
}

// A stream that has no end of its own ends in good order when its server shuts down.
func ExampleReply_OnShutdown() {
	loop, err := ev.New(ev.Options{})
	if err != nil {
		log.Fatal(err)
	}
	var server *ev.Server
	server, err = loop.Listen("tcp", "127.0.0.1:0", ev.HTTPServer(func(w ev.Reply, _ *ev.Request) {
		_ = w.Start(200, -1, "Content-Type", "text/event-stream")
		w.OnShutdown(func() {
			fmt.Fprint(w, "data: goodbye\n\n")
			_ = w.End()
		})
		server.Shutdown(time.Minute, nil) // as a signal watcher would
	}))
	if err != nil {
		log.Fatal(err)
	}
	printPage(loop, "http://"+server.Addr().String())
	// Output: 200 data: goodbye
}

func ExampleHeader_Pairs() {
	header := ev.Header("Accept: text/plain\r\nConnection: keep-alive\r\n")
	fmt.Printf("%q\n", append(header.Pairs(), "Via", "1.1 gateway"))
	// Output: ["Accept" "text/plain" "Via" "1.1 gateway"]
}

func ExampleFetch_upgrade() {
	echo := &ev.Config{OnMessage: func(c *ev.Conn, msg []byte) { _, _ = c.Write(msg) }}
	loop, addr := localServer(ev.HTTPServer(func(w ev.Reply, _ *ev.Request) { _ = w.Upgrade(echo, "Upgrade", "echo") }))
	f := &ev.Fetch{URL: "http://" + addr, Header: []string{"Upgrade", "echo"}}
	f.Upgrade = func(_ *ev.Response, c *ev.Conn) {
		c.SetConfig(&ev.Config{Split: ev.Lines, OnMessage: func(_ *ev.Conn, line []byte) {
			fmt.Println(string(line))
			_ = loop.Close()
		}})
		fmt.Fprintln(c, "hello")
	}
	_ = loop.NewHTTPClient(nil).Do(context.Background(), f, func(r *ev.Response, err error) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(r.Status)
	})
	_ = loop.Run(ev.UntilDone)
	// Output:
	// 101
	// hello
}

func ExampleHTTPHandover() {
	listener, handOver := ev.HTTPHandover()
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "net/http serves ", r.URL.Path)
		}))
	}()
	loop, addr := localServer(ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		if string(r.Target) == "/metrics" {
			handOver(w, r)
		} else {
			_ = w.Send(404, nil)
		}
	}))
	printPage(loop, "http://"+addr+"/metrics")
	// Output: 200 net/http serves /metrics
}
