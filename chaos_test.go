package ev_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/ev/ev"
)

var (
	chaosFor     = flag.Duration("chaos.for", 0, "how long TestChaos goes on starting servers, on each backend")
	chaosSeed    = flag.Uint64("chaos.seed", 1, "decides what TestChaos's servers and clients do")
	chaosClients = flag.Int("chaos.clients", 100, "the most clients of each of TestChaos's three servers at a time")
)

// TestChaos has clients split, stall, half-close and reset at random, while echo servers
// start on shared workers and are stopped by every means. Neighbours on the same workers
// hoard output, make calls, send datagrams and speak WebSocket. It holds that
//
//   - a peer that saw a clean end has every byte,
//   - only a peer that is at fault is dropped,
//   - what peers make the process hold is within the budget, and
//   - datagrams are answered and sleeps end, however busy the loops are.
//
// A long run is
//
//	go test -run Chaos -timeout 0 -v -chaos.for 7m -chaos.clients 2000 -chaos.seed 2
func TestChaos(t *testing.T) {
	const lanes = 3
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	eachConnRig(t, func(r connRig) {
		options := Options{MaxBuffered: chaosBudget, Logger: *LoggerOf(r.Loop)}
		workers, err := NewGroup(3, options)
		check(r.t, err)
		defer workers.Close()
		dir := socketDir(r.t)
		bulk()
		heap, awaitReturn := liveHeap(), noteResources(r.t)
		stopNeighbours := startChaosNeighbours(r.t, workers)
		var servers, clients, echoed atomic.Int64
		var running sync.WaitGroup
		end := time.Now().Add(*chaosFor)
		for lane := range uint64(lanes) {
			running.Go(func() {
				for n := lane; (n < 5*lanes || time.Now().Before(end)) && !r.t.Failed(); n += lanes {
					e := &chaosEra{t: r.t, number: n, workers: workers, options: options}
					e.run(filepath.Join(dir, fmt.Sprint(n)))
					servers.Add(1)
					for _, c := range e.clients {
						e.audit(c)
						clients.Add(1)
						echoed.Add(int64(c.echoed))
					}
				}
			})
		}
		running.Wait()
		stopNeighbours()
		for _, l := range workers.Loops() {
			check(r.t, l.Call(func() { _ = l.Run(UntilDone) })) // which returns only if nothing is left
		}
		awaitReturn()
		// What stays is the loops' buffers and tables, and the runtime's spare goroutines.
		grown := liveHeap() - heap
		r.require(grown < 3<<20+int64(lanes**chaosClients)*2<<10, "the heap has grown by %d bytes", grown)
		r.t.Logf("seed %d: %d servers, %d clients, %d bytes echoed; the heap has grown by %d", *chaosSeed, servers.Load(), clients.Load(), echoed.Load(), grown)
	})
}

// A chaosEra is the life of one server.
type chaosEra struct {
	t       *testing.T
	number  uint64
	workers *Group
	options Options
	network string
	stop    chaosStop
	clients []*chaosClient
	sending sync.WaitGroup
	open    atomic.Int64 // the server's OnOpens less its OnCloses
}

type chaosStop int

const (
	stopsWhenAllAreDone chaosStop = iota
	stopsByShutdown
	stopsByClose
	stopsByIdleTimeout
	stopsByClosingItsLoops
	chaosStops
)

func (e *chaosEra) run(path string) {
	random := rand.New(rand.NewPCG(*chaosSeed, e.number))
	e.stop = chaosStop(e.number % uint64(chaosStops))
	for i := range 1 + random.IntN(*chaosClients) {
		e.clients = append(e.clients, newChaosClient(i, random))
	}
	cfg := e.serverConfig()
	cfg.HighWater, cfg.MaxConns = []int{0, 1, 5000, -1}[random.IntN(4)], max(random.IntN(200)-100, 0)
	address := "127.0.0.1:0"
	if e.network = "tcp"; random.IntN(4) == 0 {
		e.network, address = "unix", path
	}
	var err error
	switch e.stop {
	case stopsByIdleTimeout:
		cfg.IdleTimeout = 5 * time.Millisecond
	case stopsByClosingItsLoops:
		if cfg.Workers, err = NewGroup(2, e.options); err != nil {
			e.t.Error(err)
			return
		}
		defer cfg.Workers.Close()
	}
	home := e.workers.Loops()[random.IntN(len(e.workers.Loops()))]
	var s *Server
	if _ = home.Call(func() { s, err = home.Listen(e.network, address, cfg) }); err != nil {
		e.t.Error(err)
		return
	}
	var playing sync.WaitGroup
	for _, c := range e.clients { // all connect before the stop, which frees the port for others
		nc, err := net.Dial(e.network, s.Addr().String())
		if err == nil && c.relayed {
			nc, err = e.relayTo(nc)
		}
		if err != nil {
			e.t.Error(err)
		} else if c.onLoop {
			playing.Go(func() { e.playOnLoop(c, nc) })
		} else {
			playing.Go(func() { e.play(c, nc) })
		}
	}
	pause, timeout := time.Duration(random.IntN(30))*time.Millisecond, time.Duration(random.IntN(50))*time.Millisecond
	if time.Sleep(pause); e.stop == stopsByClosingItsLoops {
		_ = cfg.Workers.Close()
	} else if e.stop == stopsWhenAllAreDone || e.stop == stopsByIdleTimeout {
		playing.Wait()
		timeout = time.Hour
	}
	done := make(chan struct{})
	_ = home.Post(func() {
		if e.stop == stopsByClose {
			_ = s.Close()
		}
		s.Shutdown(timeout, func() { close(done) })
	})
	select {
	case <-done:
	case <-time.After(patience):
		e.t.Errorf("server %d has not ended", e.number)
	}
	e.sending.Wait()
	if playing.Wait(); e.open.Load() != 0 {
		e.t.Errorf("server %d: %d more opens than closes", e.number, e.open.Load())
	}
}

// relayTo returns a new connection that one of the workers relays to back.
func (e *chaosEra) relayTo(back net.Conn) (net.Conn, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer ln.Close()
	client, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		return nil, err
	}
	front, err := ln.Accept()
	if err != nil {
		return nil, err
	}
	l := e.workers.Next()
	return client, l.Post(func() {
		cfg := &Config{OnClose: func(_ *Conn, reason error) {
			if errors.Is(reason, ErrOverBudget) {
				e.t.Errorf("server %d: a relay between healthy peers ended with %v", e.number, reason)
			}
		}}
		a, errFront := l.Adopt(front.(syscall.Conn), cfg)
		b, errBack := l.Adopt(back.(syscall.Conn), cfg)
		if err := errors.Join(errFront, errBack); err != nil {
			e.t.Error(err)
			return
		}
		Relay(a, b)
	})
}

func (e *chaosEra) serverConfig() *Config {
	rate := NewRate(20 << 20)
	return &Config{
		Workers: e.workers, Split: Frames, IdleTimeout: time.Hour,
		OnOpen: func(*Conn) { e.open.Add(1) },
		OnMessage: func(conn *Conn, msg []byte) {
			if conn.Data == nil {
				conn.Data = e.clients[binary.BigEndian.Uint32(msg)]
			}
			c := conn.Data.(*chaosClient)
			if c.throttled && c.received == 0 {
				conn.Throttle(Read|Write, rate)
			}
			frame := framed(string(msg))
			if !bytes.HasPrefix(c.stream[c.received:], frame) || c.closed {
				e.t.Errorf("server %d: a wrong message at %d", e.number, c.received)
			}
			c.received += len(frame)
			e.answer(conn, c, frame)
		},
		OnClose: func(conn *Conn, reason error) {
			if c, known := conn.Data.(*chaosClient); known {
				c.closed, c.reason = true, reason
			}
			e.open.Add(-1)
		},
	}
}

func (e *chaosEra) answer(conn *Conn, c *chaosClient, frame []byte) {
	write := func(p []byte) {
		n, _ := conn.Write(p)
		c.written.Add(int64(n))
	}
	switch betrays := c.received > c.whole/2; {
	case c.reply == repliesByGo:
		_ = conn.Go(func() func() { return func() { write(frame) } })
	case c.reply == repliesBySend:
		conn.Pause()
		e.sending.Go(func() {
			if conn.Send(frame) == nil {
				c.written.Add(int64(len(frame)))
			}
			_ = conn.Loop().Post(conn.Resume)
		})
	case c.reply == repliesHalfAndPanics && betrays:
		write(frame[:len(frame)/2])
		panic("chaos")
	case c.reply == repliesHalfAndAborts && betrays:
		write(frame[:len(frame)/2])
		conn.Abort(io.ErrNoProgress)
	default:
		write(frame)
	}
}

// audit compares the two ends' accounts.
func (e *chaosEra) audit(c *chaosClient) {
	wantReason := io.EOF
	if c.whole < len(c.stream) {
		wantReason = io.ErrUnexpectedEOF
	}
	owed := c.received
	if c.reply == repliesBySend { // a pause does not tell the connection that a reply is owed
		owed = int(c.written.Load())
	}
	undisturbed := c.ending == endsByHalfClose && e.stop == stopsWhenAllAreDone && c.reply < repliesHalfAndPanics
	var wrong string
	switch {
	case c.echoed > c.received || c.received > c.sent:
		wrong = "bytes have come from nowhere"
	case c.received > 0 && (!c.closed || c.reason == nil):
		wrong = "no reason for the close"
	case c.sawEOF && e.network == "tcp" && c.echoed != owed: // a unix socket has no reset
		wrong = "a cut stream had a clean end"
	case c.sawEOF && !errors.Is(c.reason, ErrUnsent) && c.echoed != int(c.written.Load()):
		wrong = "output was lost unreported"
	case c.ending == endsByHalfClose && c.reason == io.EOF && c.sent == len(c.stream) && c.received != c.sent:
		wrong = "input was lost unreported"
	case undisturbed && (c.echoed != c.whole || !c.sawEOF || !errors.Is(c.reason, wantReason)):
		wrong = "an undisturbed exchange is incomplete"
	default:
		return
	}
	e.t.Errorf("seed %d, server %d (stop %d, %s): %s: ending %d, reply %d, on a loop %v, relayed %v, of %d bytes %d sent, %d received, %d echoed; EOF %v; reason %v",
		*chaosSeed, e.number, e.stop, e.network, wrong, c.ending, c.reply, c.onLoop, c.relayed, len(c.stream), c.sent, c.received, c.echoed, c.sawEOF, c.reason)
}
