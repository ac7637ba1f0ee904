// Command serve is ev's side of the benchmarks: the plain code that a user would write,
// with default settings.
//
//	serve WORK PORT
package main

import (
	"log"
	"os"

	"github.com/ev/ev"
	"github.com/ev/ev/bench/harness"
)

func echo(c *ev.Conn, msg []byte) { _, _ = c.Write(msg) }

func echoFrame(c *ev.Conn, msg []byte) { _ = c.WriteFrame(msg) }

var greeting = []byte(harness.Greeting)

func greet(w ev.Reply, _ *ev.Request) { _ = w.Send(200, greeting, "Content-Type", "text/plain") }

func config(work string) *ev.Config {
	switch work {
	case "echo":
		return &ev.Config{OnMessage: echo}
	case "frames":
		return &ev.Config{Split: ev.Frames, OnMessage: echoFrame}
	case "http":
		return ev.HTTPServer(greet)
	case "tls":
		return &ev.Config{TLS: harness.ServerTLS(), OnMessage: echo}
	}
	log.Fatalf("unknown work %q", work)
	return nil
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: serve WORK PORT")
	}
	loop := ev.Default()
	harness.Must(loop.Listen("tcp", "127.0.0.1:"+os.Args[2], config(os.Args[1])))
	log.Fatal(loop.Run(ev.Forever))
}
