//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/ev/ev/bench/harness"
)

// A tally counts the messages of goroutines that go on until load exits.
type tally struct {
	messages atomic.Int64
	failed   chan error // only drive reads it, since killing the process makes errors too
}

// newTally also moves all of load to its core.
func newTally() *tally {
	pinAll()
	return &tally{failed: make(chan error)}
}

// repeat counts a message for each step.
func (t *tally) repeat(step func() error) {
	for ; ; t.messages.Add(1) {
		if err := step(); err != nil {
			t.failed <- err
		}
	}
}

func (t *tally) drive(span time.Duration) (messages int) {
	for t.messages.Store(0); messages == 0; messages = int(t.messages.Load()) {
		select {
		case err := <-t.failed:
			log.Fatal(err)
		case <-time.After(span):
		}
	}
	return messages
}

// hostEach repeats, on each connection, the step that begin returns for it.
func hostEach(l net.Listener, begin func(net.Conn) (step func() error)) driver {
	t := newTally()
	go func() {
		for {
			go t.repeat(begin(harness.Must(l.Accept())))
		}
	}()
	return t.drive
}

func content() (x exchange, buf []byte) {
	p := harness.Content()[:*size]
	return exchange{request: p, reply: p}, make([]byte, len(p))
}

func hostDials(l net.Listener, _ *exec.Cmd) driver {
	t := newTally()
	for range *conns {
		x, buf := content()
		go t.repeat(func() error {
			c := harness.Must(l.Accept())
			defer reset(c)
			if err := x.expect(c, buf); err != nil {
				return err
			}
			_, _ = c.Write(buf)
			return expectEOF(c)
		})
	}
	return t.drive
}

func hostFetches(l net.Listener, _ *exec.Cmd) driver {
	reply := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", *size, harness.Content()[:*size])
	return hostEach(l, func(c net.Conn) func() error {
		r := bufio.NewReader(c)
		return func() (err error) {
			for line := []byte(nil); string(line) != "\r\n"; {
				if line, err = r.ReadSlice('\n'); err != nil {
					return err
				}
			}
			_, err = c.Write(reply)
			return err
		}
	})
}

// hostCat passes one message at a time in at stdin, and one back to stdout.
func hostCat(l net.Listener, cmd *exec.Cmd) driver {
	stdin, stdout := harness.Must(cmd.StdinPipe()), harness.Must(cmd.StdoutPipe())
	x, buf := content()
	return hostEach(l, func(c net.Conn) func() error {
		return func() error {
			if err := x.roundTrip(stdin, c, buf); err != nil {
				return err
			}
			return x.roundTrip(c, stdout, buf)
		}
	})
}

func hostCatSend(l net.Listener, cmd *exec.Cmd) driver {
	stdin := harness.Must(cmd.StdinPipe())
	return hostEach(l, func(c net.Conn) func() error { return stream(stdin, c) })
}

func hostCatReceive(l net.Listener, cmd *exec.Cmd) driver {
	stdout := harness.Must(cmd.StdoutPipe())
	return hostEach(l, func(c net.Conn) func() error { return stream(c, stdout) })
}

// stream fills w without end, and returns the step that takes one message from r.
func stream(w io.Writer, r io.Reader) func() error {
	x, buf := content()
	go func() {
		for err := error(nil); err == nil; {
			_, err = w.Write(x.request)
		}
	}()
	return func() error { return x.expect(r, buf) }
}
