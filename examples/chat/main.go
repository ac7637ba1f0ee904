// Chat is one room for TCP clients, which send and get lines, and for browsers, which post
// theirs and get server-sent events. A member that cannot keep up is dropped.
//
//	chat [TCP-ADDRESS [HTTP-ADDRESS]]
package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"
	"unicode"

	"github.com/ev/ev"
)

const (
	maxLine    = 4 << 10
	maxBacklog = 4 << 20 // a write that would pass it aborts that member's connection
)

//go:embed page.html
var page []byte

// A room holds the way to deliver a line to each member.
type room map[*ev.Conn]func(line []byte)

func (r room) join(c *ev.Conn, deliver func(line []byte)) {
	r[c] = deliver
	r.broadcast("* %s joined", c.RemoteAddr())
}

func (r room) leave(c *ev.Conn, reason error) {
	if delete(r, c); errors.Is(reason, ev.ErrOverflow) {
		r.broadcast("* %s was too slow", c.RemoteAddr())
	} else {
		r.broadcast("* %s left", c.RemoteAddr())
	}
}

func (r room) say(c *ev.Conn, text []byte) {
	r.broadcast("%s: %s", c.RemoteAddr(), bytes.Map(printable, text))
}

// broadcast may range over the room while members are dropped, as their OnClose comes later.
func (r room) broadcast(format string, args ...any) {
	line := fmt.Appendf(nil, format, args...)
	for _, deliver := range r {
		deliver(line)
	}
}

// printable keeps a member from starting a new line or event, or steering a terminal.
func printable(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}

func (r room) openTCP(c *ev.Conn) {
	r.join(c, func(line []byte) { _, _ = fmt.Fprintf(c, "%s\n", line) })
}

func (r room) serveHTTP(w ev.Reply, req *ev.Request) {
	switch c := w.Conn(); req.Method + " " + string(req.Target) {
	case "GET /":
		_ = w.Send(200, page, "Content-Type", "text/html")
	case "POST /say":
		r.say(c, req.Body)
		_ = w.Send(204, nil)
	case "GET /events":
		_ = w.Start(200, -1, "Content-Type", "text/event-stream", "Cache-Control", "no-store")
		w.OnEOF(func() { c.Abort(nil) }) // the browser has gone
		w.OnClose(func(reason error) { r.leave(c, reason) })
		r.join(c, func(line []byte) { _, _ = fmt.Fprintf(w, "data: %s\n\n", line) })
	default:
		_ = w.Send(404, nil)
	}
}

func main() {
	flag.Usage = func() { log.Print("usage: chat [TCP-ADDRESS [HTTP-ADDRESS]]") }
	flag.Parse()
	loop, r := ev.Default(), room{}
	listen := func(address string, cfg *ev.Config) {
		cfg.MaxMessage, cfg.MaxBuffered = maxLine, maxBacklog
		server, err := loop.Listen("tcp", address, cfg)
		if err != nil {
			log.Fatal(err)
		}
		log.Println("listening on", server.Addr())
	}
	listen(cmp.Or(flag.Arg(0), "127.0.0.1:7001"), &ev.Config{Split: ev.Lines, OnOpen: r.openTCP, OnMessage: r.say, OnClose: r.leave})
	listen(cmp.Or(flag.Arg(1), "127.0.0.1:8080"), ev.HTTPServer(r.serveHTTP))
	if err := loop.Run(ev.UntilDone); err != nil {
		log.Fatal(err)
	}
}
