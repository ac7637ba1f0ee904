package ev_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ev/ev"
)

const (
	chaosBudget = 24 << 20
	// chaosLongestWait is far more than a loaded machine needs, and far less than a freeze.
	chaosLongestWait = 10 * time.Second
)

// A chaosNeighbour shares the workers with the eras, and repeats an exchange of its own.
type chaosNeighbour struct {
	t       *testing.T
	workers *Group
}

// startChaosNeighbours returns a function that stops them, and logs how they fared.
func startChaosNeighbours(t *testing.T, workers *Group) (stop func()) {
	n := chaosNeighbour{t, workers}
	var running sync.WaitGroup
	var stopping atomic.Bool
	for name, prepare := range map[string]func() (exchange func() error, end func()){
		"hoarders": n.hoarders, "calls": n.calls, "datagrams": n.datagrams, "sleeps": n.sleeps, "WebSockets": n.webSockets,
	} {
		exchange, end := prepare()
		running.Go(func() {
			defer end()
			count, longest := 0, time.Duration(0)
			for ; count == 0 || !stopping.Load(); count++ {
				start := time.Now()
				err := exchange()
				if longest = max(longest, time.Since(start)); err != nil || longest > chaosLongestWait {
					t.Errorf("%s: after %v: %v", name, time.Since(start), err)
					return
				}
				time.Sleep(5 * time.Millisecond)
			}
			t.Logf("%s: %d, of which the slowest took %v", name, count, longest)
		})
	}
	return func() { stopping.Store(true); running.Wait() }
}

// serve returns the address of a new server, and a function that closes it.
func (n chaosNeighbour) serve(cfg *Config) (addr string, end func()) {
	l := n.workers.Next()
	cfg.Workers = n.workers
	s := onLoop(n.t, l, func() *Server { return connRig{l, n.t}.listen("tcp", cfg) })
	return s.Addr().String(), func() { _ = l.Call(func() { _ = s.Close() }) }
}

// hoarders come in waves, ask for twice the budget, and never read.
func (n chaosNeighbour) hoarders() (exchange func() error, end func()) {
	const size, wave = 1 << 20, 2 * chaosBudget >> 20
	var served sync.Map
	var dropped atomic.Int64
	addr, endServer := n.serve(&Config{
		OnMessage: func(c *Conn, _ []byte) { served.Store(c, nil); narrow(c); echoBytes(c, bulk()[:size]) },
		OnClose: func(c *Conn, reason error) {
			if served.Delete(c); errors.Is(reason, ErrOverBudget) {
				dropped.Add(1)
			}
		},
	})
	var clients []net.Conn
	leave := func() {
		for ; len(clients) > 0; clients = clients[1:] {
			_ = clients[0].Close()
		}
	}
	var lastCame time.Time
	exchange = func() error {
		if len(clients) == wave && time.Since(lastCame) < 5*time.Second {
			return nil
		} else if len(clients) == wave {
			leave()
		}
		lastCame = time.Now()
		nc, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		clients = append(clients, nc)
		_, _ = nc.Write([]byte("?")) // a failure only spares the server
		held := 0
		for range served.Range {
			held += size
		}
		if held > chaosBudget*3/2 { // the kernel has a part of each, and the dropped are counted until their OnClose
			return fmt.Errorf("%d bytes are held for them", held)
		}
		return nil
	}
	return exchange, func() {
		leave()
		endServer()
		n.t.Logf("hoarders: %d were dropped", dropped.Load())
	}
}

// calls are made many at once, and each is answered later with a large result.
func (n chaosNeighbour) calls() (exchange func() error, end func()) {
	const atOnce = 50
	cfg, padding := RPC(), strings.Repeat(".", 8<<10)
	Handle(cfg, "later", func(c *Conn, params []int, reply func(string, error)) {
		c.Loop().NewTimer(time.Duration(params[0]%7)*time.Millisecond, 0, func(*Timer) { reply(fmt.Sprint(params[0], padding), nil) }).Start()
	})
	addr, endServer := n.serve(cfg)
	l := n.workers.Next()
	c := onLoop(n.t, l, func() *Conn { return l.Dial("tcp", addr, RPC()) })
	exchange = func() error {
		var callers sync.WaitGroup
		var failures [atOnce]error
		for i := range atOnce {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				defer cancel()
				if got, err := Await[string](ctx, c, "later", []int{i}); got != fmt.Sprint(i, padding) {
					failures[i] = fmt.Errorf("call %d got %.20q, %v", i, got, err)
				}
			})
		}
		callers.Wait()
		return cmp.Or(failures[:]...)
	}
	return exchange, func() { _ = l.Call(func() { c.Abort(nil) }); endServer() }
}

// datagrams go in bursts that the socket has room for, so none may be lost.
func (n chaosNeighbour) datagrams() (exchange func() error, end func()) {
	const burst = 50
	l := n.workers.Next()
	p := onLoop(n.t, l, func() *PacketConn { p, _ := connRig{l, n.t}.listenPacket("127.0.0.1:0", echoDatagram); return p })
	nc, err := net.Dial("udp", p.Addr().String())
	check(n.t, err)
	exchange = func() error {
		_ = nc.SetDeadline(time.Now().Add(patience))
		for i := range byte(burst) {
			_, _ = nc.Write([]byte{i})
		}
		for i := range byte(burst) {
			var answer [1]byte
			if _, err := nc.Read(answer[:]); err != nil || answer[0] != i {
				return fmt.Errorf("answer %d is %d, %v", i, answer[0], err)
			}
		}
		return nil
	}
	return exchange, func() { _, _ = nc.Close(), l.Call(func() { _ = p.Close() }) }
}

func (chaosNeighbour) sleeps() (exchange func() error, end func()) {
	return func() error { time.Sleep(10 * time.Millisecond); return nil }, func() {}
}

// webSockets send messages to an echo server of their own, which may be cut at any moment.
func (n chaosNeighbour) webSockets() (exchange func() error, end func()) {
	const clients, messages = 10, 20
	random := rand.New(rand.NewPCG(*chaosSeed, 0))
	exchange = func() error {
		var opened, closed sync.WaitGroup
		var written, echoed [clients]atomic.Int64
		var reasons [clients]error
		ws, size, cut := WebSocket{Compress: random.IntN(2) == 0}, 1+random.IntN(1<<random.IntN(16)), random.IntN(2) == 0
		addr, endServer := n.serve(ws.Config(&Config{OnMessage: func(c *Conn, msg []byte) {
			if _, err := c.Write(msg); err == nil {
				written[msg[0]].Add(1)
			}
		}}))
		defer endServer()
		opened.Add(clients)
		closed.Add(clients)
		for i := range byte(clients) {
			msg, l, open := append([]byte{i}, bulk()[:size]...), n.workers.Next(), sync.OnceFunc(opened.Done)
			cfg := &Config{
				OnOpen: func(c *Conn) { open(); echoBytes(c, msg) },
				OnMessage: func(c *Conn, got []byte) {
					if !bytes.Equal(got, msg) {
						c.Abort(errors.New("a wrong echo"))
					} else if echoed[i].Add(1) < messages {
						echoBytes(c, msg)
					} else {
						_ = c.Close()
					}
				},
				OnClose: func(_ *Conn, reason error) { open(); reasons[i] = reason; closed.Done() },
			}
			_ = l.Post(func() { _, _ = ws.Dial(l, "ws://"+addr, cfg) })
		}
		if opened.Wait(); cut {
			time.Sleep(chaosStall(random))
			endServer()
		}
		closed.Wait()
		for i, reason := range reasons {
			got, clean := echoed[i].Load(), reason == nil || errors.Is(reason, io.EOF)
			if clean && got != written[i].Load() || !cut && (!clean || got != messages) || strings.Contains(fmt.Sprint(reason), "wrong echo") {
				return fmt.Errorf("cut %v: %d of %d messages arrived, and then %v", cut, got, written[i].Load(), reason)
			}
		}
		return nil
	}
	return exchange, func() {}
}
