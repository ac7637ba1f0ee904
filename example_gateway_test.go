//nolint:errcheck // the examples leave out the checks that would hide their point
package ev_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ev/ev"
)

// Blocking work runs on a goroutine. The replies keep their order, and survive the client's half-close.
func ExampleConn_Go() {
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{Split: ev.Lines, OnMessage: func(c *ev.Conn, msg []byte) {
		word := string(msg) // msg is valid only during this call
		c.Go(func() func() {
			time.Sleep(time.Duration(len(word)) * time.Millisecond)
			return func() { fmt.Fprintln(c, strings.ToUpper(word)) }
		})
	}})
	exampleClient(loop, server, "the slow one\nquick\n")
	// Output:
	// THE SLOW ONE
	// QUICK
}

// A TCP proxy.
func ExampleRelay() {
	loop := exampleLoop()
	defer loop.Close()
	backend := exampleServer(loop, &ev.Config{OnMessage: func(c *ev.Conn, data []byte) { c.Write(data) }})
	proxy := exampleServer(loop, &ev.Config{OnOpen: func(c *ev.Conn) {
		ev.Relay(c, c.Loop().Dial("tcp", backend.Addr().String(), nil))
	}})
	exampleClient(loop, proxy, "there and back")
	// Output: there and back
}

// Each packet has a type byte, and a two-byte length that counts only the body.
func ExampleLengthField() {
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{
		Split:     ev.LengthField(1, 2, binary.LittleEndian, 3),
		OnMessage: func(c *ev.Conn, packet []byte) { fmt.Fprintf(c, "%c: %s\n", packet[0], packet[3:]) },
	})
	exampleClient(loop, server, "A\x05\x00helloB\x03\x00you")
	// Output:
	// A: hello
	// B: you
}

// A protocol with state of its own, which answers bad input before it closes.
func ExampleState() {
	type tally struct{ sum int }
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{
		Split: ev.Lines,
		OnMessage: func(c *ev.Conn, line []byte) {
			n, err := strconv.Atoi(string(line))
			if err != nil {
				c.CloseFor(err)
				return
			}
			t := ev.State[tally](c, nil)
			t.sum += n
			fmt.Fprintln(c, t.sum)
		},
		OnClosing: func(c *ev.Conn, _ []byte, reason error) {
			if reason != io.EOF {
				fmt.Fprintln(c, "ERROR", reason)
			}
		},
	})
	exampleClient(loop, server, "1\n2\nthree\n4\n")
	// Output:
	// 1
	// 3
	// ERROR strconv.Atoi: parsing "three": invalid syntax
}

// The server's own ping does not keep a silent client's connection open.
func ExampleConfig_maxSilence() {
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{
		MaxSilence: 20 * time.Millisecond,
		OnSilence:  func(c *ev.Conn) { fmt.Println("ping"); io.WriteString(c, "PING\n") },
		OnClose:    func(_ *ev.Conn, reason error) { fmt.Println(reason); loop.Break(ev.BreakOne) },
	})
	loop.Dial("tcp", server.Addr().String(), nil)
	loop.Run(ev.UntilDone)
	// Output:
	// ping
	// ev: the peer is silent: i/o timeout
}

func ExampleConn_SyscallConn() {
	loop := exampleLoop()
	defer loop.Close()
	server := exampleServer(loop, &ev.Config{OnOpen: func(c *ev.Conn) {
		raw, _ := c.SyscallConn()
		raw.Control(func(fd uintptr) {
			on, _ := syscall.GetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_NODELAY)
			fmt.Fprintln(c, "TCP_NODELAY:", on != 0)
		})
	}})
	exampleClient(loop, server, "")
	// Output: TCP_NODELAY: true
}

func ExampleStats_Counters() {
	loop := exampleLoop()
	defer loop.Close()
	exampleClient(loop, exampleServer(loop, nil), "hello")
	counters := maps.Collect(loop.Stats().Counters())
	fmt.Println(counters["accepted"], "accepted,", counters["bytes_in"], "bytes in")
	// Output: 1 accepted, 5 bytes in
}
