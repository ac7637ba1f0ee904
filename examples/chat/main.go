// Chat is one room for TCP clients, which send and get lines, and for browsers, which send
// and get WebSocket messages. A member that cannot keep up is dropped.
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

// A room holds its members.
type room map[*ev.Conn]bool

func (r room) join(c *ev.Conn) {
	r[c] = true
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
	line := fmt.Sprintf(format+"\n", args...)
	for c := range r {
		_, _ = c.WriteString(line) // a failure goes to leave
	}
}

// printable keeps a member from starting a new line, or steering a terminal.
func printable(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}

// website serves the page, and the WebSocket that the page opens.
func website(member *ev.Config) *ev.Config {
	webSocket := ev.WebSocket{Compress: true}.Config(member)
	return ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		switch r.Method + " " + string(r.Target) {
		case "GET /":
			_ = w.Send(200, page, "Content-Type", "text/html")
		case "GET /chat":
			_ = w.Upgrade(webSocket)
		default:
			_ = w.Send(404, nil)
		}
	})
}

func main() {
	flag.Usage = func() { log.Print("usage: chat [TCP-ADDRESS [HTTP-ADDRESS]]") }
	flag.Parse()
	loop, r := ev.Default(), room{}
	listen := func(address string, cfg *ev.Config) {
		server, err := loop.Listen("tcp", address, cfg)
		if err != nil {
			log.Fatal(err)
		}
		log.Println("listening on", server.Addr())
	}
	member := &ev.Config{
		Split: ev.Lines, OnOpen: r.join, OnMessage: r.say, OnClose: r.leave,
		MaxMessage: maxLine, MaxBuffered: maxBacklog,
	}
	listen(cmp.Or(flag.Arg(0), "127.0.0.1:7001"), member)
	listen(cmp.Or(flag.Arg(1), "127.0.0.1:8080"), website(member))
	if err := loop.Run(ev.UntilDone); err != nil {
		log.Fatal(err)
	}
}
