//go:build linux

package main

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ev/ev/bench/harness"
)

var clientTLS = &tls.Config{InsecureSkipVerify: true} // the server makes up its certificate

// expect reads the reply into buf, which has its size.
func (x exchange) expect(r io.Reader, buf []byte) error {
	if _, err := io.ReadFull(r, buf); err != nil {
		return err
	}
	if !x.matches(buf, 0) {
		return errors.New("wrong reply")
	}
	return nil
}

// socketsHold is how much can be written before the reply is read. With more, a server that
// answers as it reads could wait for room for ever.
const socketsHold = 128 << 10

func (x exchange) roundTrip(w io.Writer, r io.Reader, buf []byte) error {
	if len(x.request) > socketsHold {
		go func() { _, _ = w.Write(x.request) }() // if this fails, so does the read
	} else if _, err := w.Write(x.request); err != nil {
		return err
	}
	return x.expect(r, buf)
}

func expectEOF(r io.Reader) error {
	if n, err := r.Read(make([]byte, 1)); err != io.EOF {
		return fmt.Errorf("want EOF, got %d bytes (%v)", n, err)
	}
	return nil
}

// reset closes c so that neither end stays in TIME_WAIT, which would soon use up the ports.
func reset(c net.Conn) {
	_ = c.(*net.TCPConn).SetLinger(0)
	_ = c.Close()
}

func connectTLS(server *harness.Process) driver {
	x, clients, buffers := newExchange(server), make([]*tls.Conn, *conns), make([][]byte, *conns)
	for i := range clients {
		buffers[i] = make([]byte, len(x.reply))
		clients[i] = tls.Client(harness.Must(server.Dial()), clientTLS)
		harness.Check(clients[i].Handshake())
		if speaksWebSocket() {
			upgrade(clients[i])
		}
	}
	if *pinTLS {
		pinAll()
	}
	return func(span time.Duration) int {
		var batches atomic.Int64
		var done sync.WaitGroup
		end := time.Now().Add(span)
		for i, c := range clients {
			done.Go(func() {
				harness.Check(c.SetDeadline(end.Add(10 * time.Second)))
				for ; time.Now().Before(end) || batches.Load() == 0; batches.Add(1) {
					harness.Check(x.roundTrip(c, c, buffers[i]))
				}
			})
		}
		done.Wait()
		return int(batches.Load()) * x.messages
	}
}

// connectShort makes one exchange a connection, and then waits for EOF if the server is to close.
func connectShort(server *harness.Process) driver {
	x, t := newExchange(server), newTally()
	for range *conns {
		buf := make([]byte, len(x.reply))
		go t.repeat(func() error {
			tcp, err := server.Dial()
			if err != nil {
				return err
			}
			defer reset(tcp)
			var c net.Conn = tcp
			if *work == "tls" {
				c = tls.Client(tcp, clientTLS)
			}
			if err := x.roundTrip(c, c, buf); err != nil || *work != "once" {
				return err
			}
			return expectEOF(c)
		})
	}
	return t.drive
}

// connectRedis leaves the load to redis-benchmark. That fails on an error but looks no further
// at a reply, so the value that it stored is checked here.
func connectRedis(server *harness.Process) driver {
	pin(0)
	requests := 6400 * *depth
	args := strings.Fields(fmt.Sprintf("-h 127.0.0.1 -p %d -t set,get -q -n %d -c %d -P %d -d %d", server.Port, requests, *conns, *depth, *size))
	return lasting(func() int {
		if output, err := exec.Command("redis-benchmark", args...).CombinedOutput(); err != nil {
			log.Fatalf("redis-benchmark: %v: %s", err, output)
		}
		c := harness.Must(server.Dial())
		defer reset(c)
		harness.Must(io.WriteString(c, "*2\r\n$3\r\nGET\r\n$16\r\nkey:__rand_int__\r\n"))
		if line := harness.Must(bufio.NewReader(c).ReadString('\n')); line != fmt.Sprintf("$%d\r\n", *size) {
			log.Fatalf("want a value of %d bytes, got %q", *size, line)
		}
		return 2 * requests
	})
}
