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
	"os"
	"path/filepath"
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
// start and stop on shared workers. A long run is
//
//	go test -run Chaos -timeout 0 -v -chaos.for 7m -chaos.clients 2000 -chaos.seed 2
func TestChaos(t *testing.T) {
	const lanes = 3
	eachConnRig(t, func(r connRig) {
		workers, dir := r.workers(3), socketDir(r.t)
		bulk()
		heap, awaitReturn := liveHeap(), noteResources(r.t)
		var servers, clients, echoed atomic.Int64
		var running sync.WaitGroup
		end := time.Now().Add(*chaosFor)
		for lane := range uint64(lanes) {
			running.Go(func() {
				for n := lane; (n < 4*lanes || time.Now().Before(end)) && !r.t.Failed(); n += lanes {
					e := &chaosEra{t: r.t, number: n, workers: workers}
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
		for _, l := range workers.Loops() {
			check(r.t, l.Call(func() { _ = l.Run(UntilDone) })) // which returns only if nothing is left
		}
		awaitReturn()
		// What stays is the loops' buffers and tables, and the runtime's spare goroutines.
		grown := liveHeap() - heap
		r.require(grown < 2<<20+int64(lanes**chaosClients)*2<<10, "the heap has grown by %d bytes", grown)
		r.t.Logf("seed %d: %d servers, %d clients, %d bytes echoed; the heap has grown by %d", *chaosSeed, servers.Load(), clients.Load(), echoed.Load(), grown)
	})
}

// A chaosEra is the life of one server.
type chaosEra struct {
	t       *testing.T
	number  uint64
	workers *Group
	stop    chaosStop
	clients []*chaosClient
	open    atomic.Int64 // the server's OnOpens less its OnCloses
}

type (
	chaosStop   int
	chaosEnding int
)

const (
	stopsWhenAllAreDone chaosStop = iota
	stopsByShutdown
	stopsByClose
)

const (
	endsByHalfClose chaosEnding = iota
	endsByClose
	endsByReset
)

// A chaosClient is a plan, and both ends' accounts of it.
type chaosClient struct {
	random    *rand.Rand
	stream    []byte // frames, of which the first is its index; the last may be cut short
	whole     int    // the bytes of stream that are whole frames
	ending    chaosEnding
	onLoop    bool // it is a Conn too
	viaPool   bool // the server answers from another goroutine
	throttled bool

	sent, echoed int
	sawEOF       bool // and no error

	received int
	closed   bool
	reason   error
}

func newChaosClient(index int, random *rand.Rand) *chaosClient {
	c := &chaosClient{
		random: rand.New(rand.NewPCG(random.Uint64(), 0)), stream: framed(string(binary.BigEndian.AppendUint32(nil, uint32(index)))),
		ending: chaosEnding(max(random.IntN(5)-2, 0)), onLoop: random.IntN(4) == 0, viaPool: random.IntN(4) == 0, throttled: random.IntN(10) == 0,
	}
	scale := 14
	if random.IntN(20) == 0 {
		scale = 21
	}
	for range random.IntN(20) {
		c.stream = append(c.stream, framed(string(bulk()[random.IntN(1<<20):][:random.IntN(1<<random.IntN(scale))]))...)
	}
	if c.whole = len(c.stream); random.IntN(5) == 0 {
		c.stream = append(c.stream, framed("unfinished")[:1+random.IntN(13)]...)
	}
	return c
}

func (e *chaosEra) run(path string) {
	random := rand.New(rand.NewPCG(*chaosSeed, e.number))
	e.stop = chaosStop(random.IntN(3))
	for i := range 1 + random.IntN(*chaosClients) {
		e.clients = append(e.clients, newChaosClient(i, random))
	}
	cfg := e.serverConfig()
	cfg.HighWater, cfg.MaxConns = []int{0, 1, 5000, -1}[random.IntN(4)], max(random.IntN(200)-100, 0)
	network, address := "tcp", "127.0.0.1:0"
	if random.IntN(3) == 0 {
		network, address = "unix", path
	}
	home := e.workers.Loops()[random.IntN(len(e.workers.Loops()))]
	var s *Server
	var err error
	if _ = home.Call(func() { s, err = home.Listen(network, address, cfg) }); err != nil {
		e.t.Error(err)
		return
	}
	var playing sync.WaitGroup
	for _, c := range e.clients { // all connect before the stop, which frees the port for others
		nc, err := net.Dial(network, s.Addr().String())
		if err != nil {
			e.t.Error(err)
		} else if c.onLoop {
			playing.Go(func() { e.playOnLoop(c, nc) })
		} else {
			playing.Go(func() { e.play(c, nc) })
		}
	}
	pause, timeout := time.Duration(random.IntN(30))*time.Millisecond, time.Duration(random.IntN(50))*time.Millisecond
	if time.Sleep(pause); e.stop == stopsWhenAllAreDone {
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
	if playing.Wait(); e.open.Load() != 0 {
		e.t.Errorf("server %d: %d more opens than closes", e.number, e.open.Load())
	}
}

func (e *chaosEra) serverConfig() *Config {
	rate := NewRate(200 << 20)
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
			if c.received += len(frame); !c.viaPool {
				echoFrames(conn, msg)
				return
			}
			conn.Pause()
			go func() { _, _ = conn.Send(frame), conn.Loop().Post(conn.Resume) }()
		},
		OnClose: func(conn *Conn, reason error) {
			if c, known := conn.Data.(*chaosClient); known {
				c.closed, c.reason = true, reason
			}
			e.open.Add(-1)
		},
	}
}

func (e *chaosEra) checkEcho(c *chaosClient, data []byte) {
	if !bytes.HasPrefix(c.stream[c.echoed:], data) {
		e.t.Errorf("server %d: a wrong echo at %d", e.number, c.echoed)
	}
	c.echoed = min(c.echoed+len(data), len(c.stream))
}

// nextPiece returns what to send next, and how long to stall before that.
func (c *chaosClient) nextPiece() (piece []byte, stall time.Duration) {
	piece = c.stream[c.sent:]
	return piece[:min(len(piece), 1+c.random.IntN(1<<c.random.IntN(19)))], chaosStall(c.random)
}

func chaosStall(random *rand.Rand) time.Duration {
	return time.Duration(max(random.IntN(100)-92, 0)) * time.Millisecond
}

// quits reports whether the client has sent all that it is going to.
func (c *chaosClient) quits() bool {
	return c.sent == len(c.stream) || c.ending != endsByHalfClose && c.random.IntN(10) == 0
}

func (e *chaosEra) play(c *chaosClient, nc net.Conn) {
	defer nc.Close()
	_ = nc.SetDeadline(time.Now().Add(4 * patience))
	random, read := rand.New(rand.NewPCG(c.random.Uint64(), 0)), make(chan error)
	go func() {
		var err error
		for buf, n := make([]byte, 4<<(10+random.IntN(4))), 0; err == nil; time.Sleep(chaosStall(random)) {
			n, err = nc.Read(buf)
			e.checkEcho(c, buf[:n])
		}
		read <- err
	}()
	var err error
	for n := 0; err == nil && !c.quits(); c.sent += n {
		piece, stall := c.nextPiece()
		time.Sleep(stall)
		n, err = nc.Write(piece)
	}
	if tcp, ok := nc.(*net.TCPConn); ok && c.ending == endsByReset {
		_ = tcp.SetLinger(0)
	}
	if c.ending != endsByHalfClose {
		_ = nc.Close()
	} else if err == nil {
		err = nc.(interface{ CloseWrite() error }).CloseWrite()
	}
	readErr := <-read
	if c.sawEOF = readErr == io.EOF && err == nil; errors.Is(readErr, os.ErrDeadlineExceeded) {
		e.t.Errorf("server %d: a client hangs", e.number)
	}
}

func (e *chaosEra) playOnLoop(c *chaosClient, nc net.Conn) {
	l, closed := e.workers.Next(), make(chan struct{})
	var conn *Conn
	step := func(t *Timer) {
		switch piece, stall := c.nextPiece(); {
		case !c.quits():
			n, _ := conn.Write(piece)
			c.sent += n
			if t.Reset(stall); stall > 0 {
				conn.Pause()
				return
			}
		case c.ending == endsByHalfClose:
			_ = conn.CloseWrite()
		case c.ending == endsByClose:
			_ = conn.Close()
		default:
			conn.Abort(nil)
		}
		conn.Resume()
	}
	_ = l.Post(func() {
		timer := l.NewTimer(0, 0, step)
		var err error
		conn, err = l.Adopt(nc.(syscall.Conn), &Config{
			OnOpen:    func(*Conn) { timer.Start() },
			OnMessage: func(_ *Conn, data []byte) { e.checkEcho(c, data) },
			OnClose:   func(_ *Conn, reason error) { timer.Stop(); c.sawEOF = reason == io.EOF; close(closed) },
		})
		if err != nil {
			e.t.Error(err)
			close(closed)
		}
	})
	<-closed
}

// audit compares the two ends' accounts.
func (e *chaosEra) audit(c *chaosClient) {
	wantReason := io.EOF
	if c.whole < len(c.stream) {
		wantReason = io.ErrUnexpectedEOF
	}
	claimsDelivery := c.reason == io.EOF || c.reason == io.ErrUnexpectedEOF ||
		c.reason == net.ErrClosed && (e.stop != stopsByClose || !c.viaPool) // Close does not wait for a pause
	var wrong string
	switch {
	case c.echoed > c.received || c.received > c.sent:
		wrong = "bytes have come from nowhere"
	case c.received > 0 && (!c.closed || c.reason == nil):
		wrong = "no reason for the close"
	case c.sawEOF && claimsDelivery && c.echoed != c.received:
		wrong = "output was lost unreported"
	case c.ending == endsByHalfClose && c.reason == io.EOF && c.sent == len(c.stream) && c.received != c.sent:
		wrong = "input was lost unreported"
	case c.ending == endsByHalfClose && e.stop == stopsWhenAllAreDone && (c.echoed != c.whole || !c.sawEOF || c.reason != wantReason):
		wrong = "an undisturbed exchange is incomplete"
	default:
		return
	}
	e.t.Errorf("seed %d, server %d (stop %d): %s: ending %d, of %d bytes %d sent, %d received, %d echoed; EOF %v; reason %v",
		*chaosSeed, e.number, e.stop, wrong, c.ending, len(c.stream), c.sent, c.received, c.echoed, c.sawEOF, c.reason)
}
