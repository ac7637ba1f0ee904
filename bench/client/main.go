//go:build linux

// Command client is the process under test where that one dials. It keeps 64 operations in
// flight until it is killed, and exits at a wrong reply.
//
//	client LIBRARY dial|fetch PORT
//
// A dial connects, has 64 bytes echoed and closes. A fetch is a GET on a connection that is kept.
package main

import (
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/valyala/fasthttp"

	"github.com/ev/ev"
	"github.com/ev/ev/bench/harness"
)

const inFlight = 64

var clients = map[string]func(addr string){
	"ev dial": evDial, "net dial": netDial,
	"ev fetch": evFetch, "nethttp fetch": netHTTPFetch, "fasthttp fetch": fastHTTPFetch,
}

var hello = harness.Content()[:64]

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: client LIBRARY dial|fetch PORT")
	}
	harness.Pick(clients, os.Args[1]+" "+os.Args[2])("127.0.0.1:" + os.Args[3])
}

func checkReply(reply []byte) {
	if len(reply) < len(hello) || !bytes.HasPrefix(harness.Content(), reply) {
		log.Fatalf("wrong reply of %d bytes", len(reply))
	}
}

func onLoop(start func()) {
	for range inFlight {
		start()
	}
	log.Fatal(ev.Default().Run(ev.Forever))
}

// onGoroutines gives each goroutine a buffer to keep.
func onGoroutines(operation func(buf *bytes.Buffer)) {
	for range inFlight {
		go func() {
			for buf := new(bytes.Buffer); ; buf.Reset() {
				operation(buf)
				checkReply(buf.Bytes())
			}
		}()
	}
	select {}
}

func evDial(addr string) {
	var cfg ev.Config
	dial := func() { _, _ = ev.Default().Dial("tcp", addr, &cfg).Write(hello) }
	cfg.OnMessage = func(c *ev.Conn, msg []byte) {
		checkReply(msg)
		c.Data = true
		_ = c.Close()
	}
	cfg.OnClose = func(c *ev.Conn, reason error) {
		if c.Data == nil {
			log.Fatal("no reply: ", reason)
		}
		dial()
	}
	onLoop(dial)
}

func netDial(addr string) {
	onGoroutines(func(buf *bytes.Buffer) {
		c := harness.Must(net.Dial("tcp", addr))
		defer c.Close()
		harness.Must(c.Write(hello))
		harness.Must(buf.ReadFrom(io.LimitReader(c, int64(len(hello)))))
	})
}

func evFetch(addr string) {
	client, url := ev.Default().NewHTTPClient(nil), "http://"+addr+"/"
	var done func(*ev.Response, error)
	fetch := func() { harness.Check(client.Do(context.Background(), &ev.Fetch{URL: url}, done)) }
	done = func(r *ev.Response, err error) {
		checkReply(harness.Must(r, err).Body)
		fetch()
	}
	onLoop(fetch)
}

func netHTTPFetch(addr string) {
	transport := &http.Transport{MaxIdleConnsPerHost: inFlight, MaxConnsPerHost: inFlight}
	client, url := &http.Client{Transport: transport}, "http://"+addr+"/"
	onGoroutines(func(buf *bytes.Buffer) {
		r := harness.Must(client.Get(url))
		defer r.Body.Close()
		harness.Must(buf.ReadFrom(r.Body))
	})
}

func fastHTTPFetch(addr string) {
	client, url := &fasthttp.HostClient{Addr: addr}, "http://"+addr+"/"
	onGoroutines(func(buf *bytes.Buffer) {
		_, body, err := client.Get(buf.AvailableBuffer(), url)
		*buf = *bytes.NewBuffer(harness.Must(body, err)) // the same memory, once that is large enough
	})
}
