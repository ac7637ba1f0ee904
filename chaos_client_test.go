package ev_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	. "github.com/ev/ev"
)

type chaosEnding int

const (
	endsByHalfClose chaosEnding = iota
	endsByClose
	endsByReset
)

// A chaosReply is how the server answers a client.
type chaosReply int

const (
	repliesAtOnce chaosReply = iota
	repliesByGo
	repliesBySend // from another goroutine, during a Pause
	repliesHalfAndPanics
	repliesHalfAndAborts
)

// A chaosClient is a plan, and both ends' accounts of it.
type chaosClient struct {
	random    *rand.Rand
	stream    []byte // frames, of which the first is its index; the last may be cut short
	whole     int    // the bytes of stream that are whole frames
	ending    chaosEnding
	onLoop    bool // it is a Conn too
	reply     chaosReply
	throttled bool
	relayed   bool

	sent, echoed int
	sawEOF       bool // and no error

	received int
	written  atomic.Int64
	closed   bool
	reason   error
}

func newChaosClient(index int, random *rand.Rand) *chaosClient {
	c := &chaosClient{
		random: rand.New(rand.NewPCG(random.Uint64(), 0)), stream: framed(string(binary.BigEndian.AppendUint32(nil, uint32(index)))),
		ending: chaosEnding(max(random.IntN(5)-2, 0)), onLoop: random.IntN(4) == 0, throttled: random.IntN(10) == 0,
		relayed: random.IntN(5) == 0,
	}
	if random.IntN(2) == 0 {
		c.reply = []chaosReply{repliesByGo, repliesByGo, repliesBySend, repliesBySend, repliesHalfAndPanics, repliesHalfAndAborts}[random.IntN(6)]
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
	select {
	case <-closed:
	case <-time.After(4 * patience):
		e.t.Errorf("server %d: a client on a loop hangs", e.number)
	}
}
