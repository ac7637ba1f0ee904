//go:build linux

// Command serve is ev's side of the benchmarks: the plain code that a user would write,
// with default settings. ../README.md says what each work is.
//
//	serve WORK PORT
package main

import (
	"log"
	"net/netip"
	"os"

	"github.com/ev/ev"
	"github.com/ev/ev/bench/harness"
)

var works = map[string]func() *ev.Config{
	"echo":      func() *ev.Config { return &ev.Config{OnMessage: echo} },
	"frames":    func() *ev.Config { return &ev.Config{Split: ev.Frames, OnMessage: echoFrame} },
	"http":      func() *ev.Config { return ev.HTTPServer(greet) },
	"tls":       func() *ev.Config { return &ev.Config{TLS: harness.ServerTLS(), OnMessage: echo} },
	"lines":     func() *ev.Config { return &ev.Config{Split: ev.Lines, OnMessage: echoLine} },
	"once":      func() *ev.Config { return &ev.Config{OnMessage: echoAndClose} },
	"offload":   func() *ev.Config { return &ev.Config{OnMessage: echoOffLoop} },
	"file":      func() *ev.Config { return &ev.Config{Split: ev.Frames, OnMessage: sendFile} },
	"download":  func() *ev.Config { return ev.HTTPServer(download) },
	"upload":    func() *ev.Config { return ev.HTTPServer(upload) },
	"broadcast": broadcast,
	"relay":     relay,

	"ws": func() *ev.Config { return ev.WebSocket{}.Config(&ev.Config{OnMessage: echoWithType}) },
	"wss": func() *ev.Config {
		return ev.WebSocket{}.Config(&ev.Config{TLS: harness.ServerTLS(), OnMessage: echoWithType})
	},
	"ws-broadcast": broadcastToWebSockets,

	"workers": func() *ev.Config {
		return &ev.Config{Workers: harness.Must(ev.NewGroup(2, ev.Options{})), OnMessage: echo}
	},
}

func echo(c *ev.Conn, msg []byte) { _, _ = c.Write(msg) }

func echoFrame(c *ev.Conn, msg []byte) { _ = c.WriteFrame(msg) }

func echoWithType(c *ev.Conn, msg []byte) {
	_, isBinary := c.WebSocket()
	c.SetBinary(isBinary)
	_, _ = c.Write(msg)
}

func echoLine(c *ev.Conn, msg []byte) {
	_, _ = c.Write(msg)
	_, _ = c.Write([]byte("\n"))
}

func echoAndClose(c *ev.Conn, msg []byte) {
	_, _ = c.Write(msg)
	_ = c.Close()
}

func echoOffLoop(c *ev.Conn, msg []byte) { harness.Offload(msg, func(p []byte) { _ = c.Send(p) }) }

func echoPacket(copies int) func(*ev.PacketConn, []byte, netip.AddrPort) {
	return func(p *ev.PacketConn, msg []byte, from netip.AddrPort) {
		for range copies {
			_ = p.WriteTo(msg, from)
		}
	}
}

func sendFile(c *ev.Conn, msg []byte) {
	_ = c.SendFile(harness.ContentFile(), 0, harness.FileSize(msg))
}

func relay() *ev.Config {
	upstream := harness.Upstream()
	return &ev.Config{OnOpen: func(c *ev.Conn) { ev.Relay(c, c.Loop().Dial("tcp", upstream, nil)) }}
}

// room returns a Config that keeps its open connections in members.
func room(members map[*ev.Conn]bool, onMessage func(*ev.Conn, []byte)) *ev.Config {
	return &ev.Config{
		Split:     ev.Frames,
		OnOpen:    func(c *ev.Conn) { members[c] = true },
		OnClose:   func(c *ev.Conn, _ error) { delete(members, c) },
		OnMessage: onMessage,
	}
}

func broadcast() *ev.Config {
	members := map[*ev.Conn]bool{}
	return room(members, func(_ *ev.Conn, msg []byte) {
		for c := range members {
			_ = c.WriteFrame(msg)
		}
	})
}

func broadcastToWebSockets() *ev.Config {
	members := map[*ev.Conn]bool{}
	return ev.WebSocket{}.Config(room(members, func(_ *ev.Conn, msg []byte) {
		shared := string(msg)
		for c := range members {
			_, _ = c.WriteString(shared)
		}
	}))
}

var greeting = []byte(harness.Greeting)

func reply(w ev.Reply, body []byte) { _ = w.Send(200, body, "Content-Type", "text/plain") }

func greet(w ev.Reply, _ *ev.Request)    { reply(w, greeting) }
func download(w ev.Reply, r *ev.Request) { reply(w, harness.Download(r.Target)) }
func upload(w ev.Reply, r *ev.Request)   { reply(w, harness.Receipt(r.Body)) }

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: serve WORK PORT")
	}
	loop, work, addr := ev.Default(), os.Args[1], "127.0.0.1:"+os.Args[2]
	if harness.UsesDatagrams(work) {
		harness.Must(loop.ListenPacket("udp", addr, echoPacket(harness.Copies(work))))
	} else {
		harness.Must(loop.Listen("tcp", addr, harness.Pick(works, work)()))
	}
	log.Fatal(loop.Run(ev.Forever))
}
