package ev_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"strings"
	"time"

	"github.com/ev/ev"
)

// localServer returns a new loop that serves cfg, and the server's address.
func localServer(cfg *ev.Config) (*ev.Loop, string) {
	loop, err := ev.New(ev.Options{})
	if err != nil {
		log.Fatal(err)
	}
	server, err := loop.Listen("tcp", "127.0.0.1:0", cfg)
	if err != nil {
		log.Fatal(err)
	}
	return loop, server.Addr().String()
}

// printPage prints the response to a GET, and closes the loop.
func printPage(loop *ev.Loop, url string) {
	err := loop.NewHTTPClient(nil).Do(context.Background(), &ev.Fetch{URL: url}, func(r *ev.Response, err error) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(r.Status, string(r.Body))
		_ = loop.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	_ = loop.Run(ev.UntilDone)
}

// selfSigned stands in for [tls.LoadX509KeyPair] and a certificate authority.
func selfSigned() (tls.Certificate, *x509.CertPool) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour)}
	der, _ := x509.CreateCertificate(rand.Reader, template, template, public, private)
	leaf, _ := x509.ParseCertificate(der)
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, roots
}

func ExampleConn_TLS() {
	cert, roots := selfSigned()
	loop, addr := localServer(&ev.Config{
		TLS:    &tls.Config{Certificates: []tls.Certificate{cert}},
		OnOpen: func(c *ev.Conn) { fmt.Fprintln(c, "hello") },
	})
	loop.Dial("tcp", addr, &ev.Config{
		TLS:   &tls.Config{RootCAs: roots}, // the certificate must be for the host in addr
		Split: ev.Lines,
		OnMessage: func(c *ev.Conn, line []byte) {
			fmt.Println(string(line), "over", tls.VersionName(c.TLS().Version))
			_ = c.Close()
		},
		OnClose: func(*ev.Conn, error) { _ = loop.Close() },
	})
	_ = loop.Run(ev.UntilDone)
	// Output: hello over TLS 1.3
}

func ExampleHTTPServer() {
	loop, addr := localServer(ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		_ = w.Send(200, fmt.Appendf(nil, "%s of %s", r.Method, r.Target), "Content-Type", "text/plain")
	}))
	printPage(loop, "http://"+addr+"/news?page=2")
	// Output: 200 GET of /news?page=2
}

// A Reply may be kept. The Request may not, so copy what the answer needs.
func ExampleHTTPServer_later() {
	loop, addr := localServer(ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		target := string(r.Target)
		timer := w.Conn().Loop().NewTimer(10*time.Millisecond, 0, func(*ev.Timer) {
			_ = w.Send(200, []byte(target+" has changed"))
		})
		timer.Start()
		w.OnClose(func(error) { timer.Stop() })
	}))
	printPage(loop, "http://"+addr+"/inbox")
	// Output: 200 /inbox has changed
}

// Writing one piece at each OnDrain keeps to the client's pace, however long the body is.
func ExampleHTTPServer_streaming() {
	loop, addr := localServer(ev.HTTPServer(func(w ev.Reply, _ *ev.Request) {
		count := 3
		_ = w.Start(200, -1, "Content-Type", "text/plain")
		w.OnDrain(func() {
			fmt.Fprint(w, count, " ")
			if count--; count == 0 {
				fmt.Fprint(w, "go")
				_ = w.End()
			}
		})
	}))
	printPage(loop, "http://"+addr)
	// Output: 200 3 2 1 go
}

func ExampleReply_Upgrade() {
	shout := &ev.Config{Split: ev.Lines, OnMessage: func(c *ev.Conn, line []byte) {
		fmt.Fprintf(c, "%s!\n", bytes.ToUpper(line))
	}}
	loop, addr := localServer(ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		if string(r.Header.Get("Upgrade")) == "shout" {
			_ = w.Upgrade(shout, "Upgrade", "shout")
		} else {
			_ = w.Send(426, nil, "Upgrade", "shout", "Connection", "Upgrade")
		}
	}))
	client := loop.Dial("tcp", addr, &ev.Config{
		Split: ev.Lines,
		OnMessage: func(_ *ev.Conn, line []byte) {
			if len(line) > 0 && !bytes.Contains(line, []byte(":")) { // all but the header's fields
				fmt.Println(string(line))
			}
		},
		OnClose: func(*ev.Conn, error) { _ = loop.Close() },
	})
	fmt.Fprint(client, "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: shout\r\n\r\nhello\n")
	_ = client.CloseWrite()
	_ = loop.Run(ev.UntilDone)
	// Output:
	// HTTP/1.1 101 Switching Protocols
	// HELLO!
}

func ExampleHTTPClient() {
	loop, addr := localServer(ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		_ = w.Send(201, r.Body, "Location", "/notes/1")
	}))
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	note := &ev.Fetch{Method: "POST", URL: "http://" + addr + "/notes", Header: []string{"Content-Type", "text/plain"}, Body: []byte("buy milk")}
	err := loop.NewHTTPClient(nil).Do(ctx, note, func(r *ev.Response, err error) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s: %s\n", r.Status, r.Header.Get("Location"), r.Body)
		_ = loop.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	_ = loop.Run(ev.UntilDone)
	// Output: 201 /notes/1: buy milk
}

// Any client that can write a line of JSON can call a method.
func ExampleHandle() {
	cfg := ev.RPC()
	ev.Handle(cfg, "divide", func(_ *ev.Conn, p struct{ A, B int }, reply func(int, error)) {
		if p.B == 0 {
			reply(0, &ev.RPCError{Code: 1, Message: "division by zero"})
		} else {
			reply(p.A/p.B, nil)
		}
	})
	loop, addr := localServer(cfg)
	client := loop.Dial("tcp", addr, &ev.Config{
		OnMessage: func(_ *ev.Conn, text []byte) { fmt.Print(string(text)) },
		OnClose:   func(*ev.Conn, error) { _ = loop.Close() },
	})
	fmt.Fprintln(client, `{"jsonrpc": "2.0", "method": "divide", "params": {"A": 6, "B": 3}, "id": 1}`)
	fmt.Fprintln(client, `{"jsonrpc": "2.0", "method": "divide", "params": {"A": 6, "B": 0}, "id": 2}`)
	_ = client.CloseWrite()
	_ = loop.Run(ev.UntilDone)
	// Output:
	// {"jsonrpc":"2.0","result":2,"id":1}
	// {"jsonrpc":"2.0","error":{"code":1,"message":"division by zero"},"id":2}
}

// adder serves the method "add".
func adder() *ev.Config {
	cfg := ev.RPC()
	ev.Handle(cfg, "add", func(_ *ev.Conn, p [2]int, reply func(int, error)) { reply(p[0]+p[1], nil) })
	return cfg
}

func ExampleInvoke() {
	loop, addr := localServer(adder())
	c := loop.Dial("tcp", addr, ev.RPC())
	err := ev.Invoke(context.Background(), c, "add", []int{1, 2}, func(sum int, err error) {
		fmt.Println(sum, err)
		_ = loop.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	_ = loop.Run(ev.UntilDone)
	// Output: 3 <nil>
}

func ExampleAwait() {
	loop, addr := localServer(adder())
	c := loop.Dial("tcp", addr, ev.RPC())
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		fmt.Println(ev.Await[int](ctx, c, "add", []int{1, 2}))
		_ = loop.Post(func() { _ = loop.Close() })
	}()
	_ = loop.Run(ev.UntilDone)
	// Output: 3 <nil>
}

// Either end may call the other. Here the server tells each new client of something.
func ExampleNotify() {
	server, client := ev.RPC(), ev.RPC()
	server.OnOpen = func(c *ev.Conn) { _ = ev.Notify(c, "news", []string{"welcome"}) }
	ev.Handle(client, "news", func(c *ev.Conn, items []string, _ func(any, error)) {
		fmt.Println(items)
		_ = c.Loop().Close()
	})
	loop, addr := localServer(server)
	loop.Dial("tcp", addr, client)
	_ = loop.Run(ev.UntilDone)
	// Output: [welcome]
}

func ExampleDecode() {
	type point struct{ X, Y int }
	loop, addr := localServer(&ev.Config{
		Split: ev.Lines,
		OnMessage: ev.Decode(json.Unmarshal, func(c *ev.Conn, p *point) {
			fmt.Printf("%+v\n", *p)
			_ = c.Loop().Close()
		}),
	})
	_ = json.NewEncoder(loop.Dial("tcp", addr, nil)).Encode(point{1, 2}) // it writes one line
	_ = loop.Run(ev.UntilDone)
	// Output: {X:1 Y:2}
}

// Each frame is a gob stream of its own, so that it can be read without the earlier ones.
func ExampleDecode_gob() {
	type point struct{ X, Y int }
	unmarshal := func(frame []byte, v any) error { return gob.NewDecoder(bytes.NewReader(frame)).Decode(v) }
	loop, addr := localServer(&ev.Config{
		Split: ev.Frames,
		OnMessage: ev.Decode(unmarshal, func(c *ev.Conn, p *point) {
			fmt.Printf("%+v\n", *p)
			_ = c.Loop().Close()
		}),
	})
	var frame bytes.Buffer
	_ = gob.NewEncoder(&frame).Encode(point{1, 2})
	_ = loop.Dial("tcp", addr, nil).WriteFrame(frame.Bytes())
	_ = loop.Run(ev.UntilDone)
	// Output: {X:1 Y:2}
}

func ExampleFetch_streaming() {
	loop, _ := ev.New(ev.Options{})
	defer loop.Close()
	server, _ := loop.Listen("tcp", "127.0.0.1:0", ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		_ = w.Send(200, bytes.ToUpper(r.Body))
	}))

	var received bytes.Buffer
	fetch := &ev.Fetch{
		Method: "POST",
		URL:    "http://" + server.Addr().String(),
		Upload: strings.NewReader("any reader, of any length"),
		OnBody: func(r *ev.Response) { received.Write(r.Body) }, // piece by piece
	}
	_ = loop.NewHTTPClient(nil).Do(context.Background(), fetch, func(_ *ev.Response, err error) {
		fmt.Println(received.String(), err)
		_ = server.Close()
	})
	_ = loop.Run(ev.UntilDone)
	// Output: ANY READER, OF ANY LENGTH <nil>
}
