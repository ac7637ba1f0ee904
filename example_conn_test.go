//nolint:errcheck // the examples leave out the checks that would hide their point
package ev_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// exampleServer listens on a free port of this machine.
func exampleServer(loop *ev.Loop, cfg *ev.Config) *ev.Server {
	server, err := loop.Listen("tcp", "127.0.0.1:0", cfg)
	if err != nil {
		log.Fatal(err)
	}
	return server
}

// exampleClient sends a request and EOF, and runs the loop until it has printed the whole reply.
func exampleClient(loop *ev.Loop, server *ev.Server, request string) {
	c := loop.Dial("tcp", server.Addr().String(), &ev.Config{
		OnMessage: func(_ *ev.Conn, reply []byte) { os.Stdout.Write(reply) },
		OnClose:   func(*ev.Conn, error) { loop.Break(ev.BreakOne) },
	})
	io.WriteString(c, request)
	c.CloseWrite()
	loop.Run(ev.UntilDone)
}

// An echo server on one loop, which drops clients that are silent for a minute.
func ExampleLoop_Listen() {
	loop := exampleLoop()
	defer loop.Close()
	server, err := loop.Listen("tcp", "127.0.0.1:0", &ev.Config{
		OnMessage:   func(c *ev.Conn, data []byte) { c.Write(data) },
		IdleTimeout: 60 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	exampleClient(loop, server, "hello")
	// Output: hello
}

// One loop does the I/O, and a pool of goroutines the slow work. Pause keeps each
// client's replies in order, bounds its jobs, and holds back its EOF.
func ExampleConn_Send_workerPool() {
	jobs := make(chan func(), 1000) // one for each client, so the loop never waits
	defer close(jobs)
	for range 4 {
		go func() {
			for job := range jobs {
				job()
			}
		}()
	}
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{
		Split:    ev.Lines,
		MaxConns: cap(jobs),
		OnMessage: func(c *ev.Conn, line []byte) {
			request := string(line) // line is valid only during this call
			c.Pause()
			jobs <- func() {
				c.Send([]byte(strings.ToUpper(request) + "\n"))
				c.Loop().Post(c.Resume)
			}
		},
	})
	exampleClient(loop, server, "one\ntwo\n")
	// Output:
	// ONE
	// TWO
}

// One loop accepts, and a loop for each processor serves.
func ExampleGroup() {
	workers, err := ev.NewGroup(0, ev.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer workers.Close()
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{
		Workers: workers,
		OnOpen:  func(c *ev.Conn) { fmt.Fprintln(c, "on a worker:", c.Loop() != loop) },
	})
	exampleClient(loop, server, "")
	// Output: on a worker: true
}

// Each of several processes listens on the same port, and Linux spreads the clients over them.
func ExampleLoop_Serve_reusePort() {
	shared := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		return err
	}}
	loop := exampleLoop()
	defer loop.Close()
	process := func(address string) *ev.Server {
		listener, err := shared.Listen(context.Background(), "tcp", address)
		if err != nil {
			log.Fatal(err)
		}
		server, err := loop.Serve(listener, &ev.Config{OnOpen: func(c *ev.Conn) { fmt.Fprint(c, "one of two") }})
		if err != nil {
			log.Fatal(err)
		}
		return server
	}
	first := process("127.0.0.1:0")
	second := process(first.Addr().String())
	exampleClient(loop, second, "")
	// Output: one of two
}

// A parent listens once, and passes the socket to each child in exec.Cmd.ExtraFiles.
func ExampleLoop_Serve_inherited() {
	parent, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	defer parent.Close()
	inherited, _ := parent.File() // in the child: os.NewFile(3, "listener")
	defer inherited.Close()

	listener, err := net.FileListener(inherited)
	if err != nil {
		log.Fatal(err)
	}
	loop := exampleLoop()
	defer loop.Close()
	server, err := loop.Serve(listener, &ev.Config{OnOpen: func(c *ev.Conn) { fmt.Fprint(c, "the child") }})
	if err != nil {
		log.Fatal(err)
	}
	exampleClient(loop, server, "")
	// Output: the child
}

func ExampleLoop_Dial() {
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{
		Split:     ev.Frames,
		OnMessage: func(c *ev.Conn, msg []byte) { c.WriteFrame(bytes.ToUpper(msg)) },
	})
	loop.Dial("tcp", server.Addr().String(), &ev.Config{
		Split:  ev.Frames,
		OnOpen: func(c *ev.Conn) { c.WriteFrame([]byte("hello")) },
		OnMessage: func(c *ev.Conn, msg []byte) {
			fmt.Printf("%s\n", msg)
			c.Close()
		},
		OnClose: func(_ *ev.Conn, reason error) { // also if the dial fails
			fmt.Println("closed:", reason)
			server.Close()
		},
	})
	loop.Run(ev.UntilDone)
	// Output:
	// HELLO
	// closed: <nil>
}

// A packet here is one byte of length, and then the message.
func ExampleSplitter() {
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{
		Split: func(data []byte, _ int) (size int, msg []byte, err error) {
			if size = 1 + int(data[0]); size <= len(data) {
				msg = data[1:size]
			}
			return size, msg, nil
		},
		OnMessage: func(c *ev.Conn, msg []byte) { fmt.Fprintf(c, "[%s]", msg) },
	})
	exampleClient(loop, server, "\x02to\x00\x05three")
	// Output: [to][][three]
}

// A relay in constant memory: each side reads only while the other keeps up.
func ExampleConn_Pause_relay() {
	loop := exampleLoop()
	defer loop.Close()
	backend := exampleServer(loop, &ev.Config{OnMessage: func(c *ev.Conn, data []byte) { c.Write(data) }})

	other := func(c *ev.Conn) *ev.Conn { return c.Data.(*ev.Conn) }
	side := ev.Config{
		OnMessage: func(c *ev.Conn, data []byte) {
			if other(c).Write(data); other(c).Buffered() > 64<<10 {
				c.Pause()
			}
		},
		OnDrain:   func(c *ev.Conn) { other(c).Resume() },
		OnEOF:     func(c *ev.Conn) { other(c).CloseWrite() },
		OnClose:   func(c *ev.Conn, _ error) { other(c).Close() },
		HighWater: -1, // the two directions must not wait for each other
	}
	front := side
	front.OnOpen = func(c *ev.Conn) {
		back := c.Loop().Dial("tcp", backend.Addr().String(), &side)
		c.Data, back.Data = back, c
	}
	exampleClient(loop, exampleServer(loop, &front), "there and back")
	// Output: there and back
}

func ExampleConn_Throttle() {
	loop := exampleLoop()
	defer loop.Close()
	everyone := ev.NewRate(1_000_000)
	server := exampleServer(loop, &ev.Config{OnOpen: func(c *ev.Conn) {
		c.Throttle(ev.Write, ev.NewRate(100)) // its own limit
		c.Throttle(ev.Read|ev.Write, everyone)
		fmt.Fprintln(c, "slowly does it")
	}})
	start := time.Now()
	exampleClient(loop, server, "")
	fmt.Println(time.Since(start) > 100*time.Millisecond)
	// Output:
	// slowly does it
	// true
}

func ExampleServer_Shutdown() {
	loop := exampleLoop()
	defer loop.Close()
	var server *ev.Server
	server = exampleServer(loop, &ev.Config{
		OnOpen: func(*ev.Conn) { // usually a signal's callback does this
			server.Shutdown(30*time.Second, func() { fmt.Println("all have gone") })
		},
		OnShutdown: func(c *ev.Conn) { // without it, a connection closes between two messages
			fmt.Fprintln(c, "closing time")
			c.Close()
		},
	})
	loop.Dial("tcp", server.Addr().String(), &ev.Config{OnMessage: func(_ *ev.Conn, data []byte) { os.Stdout.Write(data) }})
	loop.Run(ev.UntilDone)
	// Output:
	// closing time
	// all have gone
}

func ExampleConfig_closeReasons() {
	loop := exampleLoop()
	defer loop.Close()
	silent := exampleServer(loop, nil)
	loop.Dial("tcp", silent.Addr().String(), &ev.Config{
		IdleTimeout: 10 * time.Millisecond,
		OnClose: func(_ *ev.Conn, reason error) {
			switch {
			case errors.Is(reason, ev.ErrUnsent):
				fmt.Println("output was lost:", reason)
			case errors.Is(reason, os.ErrDeadlineExceeded):
				fmt.Println("timed out")
			case reason == nil || errors.Is(reason, io.EOF):
				fmt.Println("closed in good order")
			default:
				fmt.Println(reason)
			}
			silent.Close()
		},
	})
	loop.Run(ev.UntilDone)
	// Output: timed out
}

func ExampleLoop_Lookup() {
	hostsFileOnly := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.ErrUnsupported
	}}
	loop := exampleLoop()
	defer loop.Close()
	loop.Lookup(context.Background(), hostsFileOnly, "localhost", func(addrs []netip.Addr, err error) {
		fmt.Println(err == nil && addrs[0].IsLoopback())
	})
	loop.Run(ev.UntilDone)
	// Output: true
}

func ExampleLoop_ListenPacket() {
	loop := exampleLoop()
	defer loop.Close()
	server, err := loop.ListenPacket("udp", "127.0.0.1:0", func(p *ev.PacketConn, msg []byte, from netip.AddrPort) {
		p.WriteTo(bytes.ToUpper(msg), from)
	})
	if err != nil {
		log.Fatal(err)
	}
	client, err := loop.ListenPacket("udp", "127.0.0.1:0", func(_ *ev.PacketConn, msg []byte, _ netip.AddrPort) {
		fmt.Printf("%s\n", msg)
		loop.Break(ev.BreakOne)
	})
	if err != nil {
		log.Fatal(err)
	}
	client.WriteTo([]byte("ping"), server.Addr().(*net.UDPAddr).AddrPort())
	loop.Run(ev.UntilDone)
	// Output: PING
}

func ExampleConn_SendFile() {
	file, err := os.CreateTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	file.WriteString("a part of a file")

	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{OnOpen: func(c *ev.Conn) {
		fmt.Fprint(c, "<")
		c.SendFile(file, 2, 4)
		fmt.Fprint(c, ">")
	}})
	exampleClient(loop, server, "")
	// Output: <part>
}

// A pipe is read as a connection is. So is a terminal, or a connection from package net.
func ExampleLoop_Adopt() {
	r, w, err := os.Pipe()
	if err != nil {
		log.Fatal(err)
	}
	w.WriteString("one\ntwo\n")
	w.Close()

	loop := exampleLoop()
	defer loop.Close()
	_, err = loop.Adopt(r, &ev.Config{
		Split:     ev.Lines,
		OnMessage: func(_ *ev.Conn, line []byte) { fmt.Printf("%q\n", line) },
	})
	if err != nil {
		log.Fatal(err)
	}
	loop.Run(ev.UntilDone)
	// Output:
	// "one"
	// "two"
}

// After its first line, a connection goes to code that blocks.
func ExampleConn_Detach() {
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{
		Split: ev.Lines,
		OnMessage: func(c *ev.Conn, line []byte) {
			fmt.Fprintf(c, "the loop got %s\n", line)
			c.Detach(func(nc net.Conn, unread []byte, err error) {
				if err != nil {
					return
				}
				go func() {
					defer nc.Close()
					rest, _ := io.ReadAll(io.MultiReader(bytes.NewReader(unread), nc))
					fmt.Fprintf(nc, "a goroutine got %s\n", rest)
				}()
			})
		},
	})
	exampleClient(loop, server, "the head\nthe rest")
	// Output:
	// the loop got the head
	// a goroutine got the rest
}

// A line of text turns the connection over to frames, which may have arrived with it.
func ExampleConn_SetConfig() {
	frames := &ev.Config{
		Split:     ev.Frames,
		OnMessage: func(c *ev.Conn, msg []byte) { fmt.Fprintf(c, "frame %q\n", msg) },
	}
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{
		Split: ev.Lines,
		OnMessage: func(c *ev.Conn, line []byte) {
			if fmt.Fprintf(c, "line %q\n", line); string(line) == "binary" {
				c.SetConfig(frames)
			}
		},
	})
	exampleClient(loop, server, "binary\n\x00\x00\x00\x03a\nb")
	// Output:
	// line "binary"
	// frame "a\nb"
}
