package ev_test

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

var walkSeeds = flag.Uint64("walk.seeds", 150, "how many random walks to take through a connection's states")

// A connWalk does things at random to both ends of a connection, from outside and from
// inside its callbacks, and keeps account of what must follow.
type connWalk struct {
	*connProbe
	seed   uint64
	random *rand.Rand
	cfg    *Config
	file   *os.File
	steps  int // left to take

	written  []byte
	paused   bool
	stopped  bool // so no message may follow
	violent  bool // so output may be lost
	detached net.Conn
	unread   []byte

	peer          int
	sent, arrived []byte
	peerSawEOF    bool
}

func TestRandomWalksThroughAConnectionsStates(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		var w *connWalk
		s, file := r.listen(network, &Config{OnOpen: func(c *Conn) { w.Conn, w.opened = c, true; c.SetConfig(w.cfg) }}), bulkFile(r.t)
		defer noteResources(r.t)()
		for seed := range *walkSeeds {
			w = &connWalk{connProbe: &connProbe{r: r}, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), file: file}
			w.take(s.Addr())
		}
	})
}

func (w *connWalk) require(ok bool, what string) {
	if !ok {
		w.r.t.Helper()
		w.r.t.Fatalf("seed %d: %s; reason %v", w.seed, what, w.reason)
	}
}

func (w *connWalk) take(addr net.Addr) {
	inCallback := func(*Conn) {
		for w.steps > 0 && w.random.IntN(3) == 0 {
			w.step()
		}
	}
	cfg := Config{Split: Lines, HighWater: w.random.IntN(3) - 1, OnDrain: inCallback, OnMessage: func(c *Conn, _ []byte) {
		w.require(!w.paused && !w.stopped, "a message was delivered")
		inCallback(c)
	}}
	if w.random.IntN(2) == 0 {
		cfg.OnEOF = func(c *Conn) { w.require(!w.paused && !w.stopped, "EOF was delivered"); inCallback(c) }
	}
	w.cfg = w.observe(cfg)
	nc, err := net.Dial(addr.Network(), addr.String())
	check(w.r.t, err)
	w.peer = duplicateSocket(w.r.t, nc)
	check(w.r.t, nc.Close())
	w.r.until(func() bool { return w.opened })
	for w.steps = w.random.IntN(60); w.steps > 0; {
		w.step()
	}
	w.comesToRest()
	w.finish()
}

func (w *connWalk) step() {
	w.steps--
	offset := w.random.IntN(1 << 20)
	data := bulk()[offset:][:w.random.IntN(1<<(4*w.random.IntN(6)))]
	wrote := func(err error) {
		if err == nil {
			w.written = append(w.written, data...)
		}
	}
	switch op := w.random.IntN(100); {
	case op < 10:
		_, err := w.Write(data)
		wrote(err)
	case op < 14:
		wrote(w.SendFile(w.file, int64(offset), int64(len(data))))
	case op < 19:
		if w.Send(data) == nil {
			_ = w.r.Post(func() { wrote(nil) })
		}
	case op < 24:
		w.paused = true
		w.Pause()
	case op < 30:
		w.paused = false
		w.Resume()
	case op < 32:
		w.Throttle(Read|Write, NewRate(1<<30))
	case op < 34 && w.eofs == 0:
		w.SetConfig(w.cfg)
	case op < 37:
		w.r.Break(BreakNow)
	case op < 53:
		w.peerSays(append(bytes.ReplaceAll(data, []byte("\r"), nil)[:min(len(data)/2, 1<<(5*w.random.IntN(4)))], "\n.\n"[:w.random.IntN(4)]...))
	case op < 60:
		w.peerReads()
	case op < 66:
		w.end(op - 60)
	default:
		check(w.r.t, w.r.Run(NoWait))
	}
}

func (w *connWalk) end(how int) {
	switch how {
	case 0:
		_ = w.Close()
		w.stopped = true
	case 1:
		_ = w.CloseWrite()
	case 2:
		w.violent, w.stopped = w.violent || w.fd() >= 0, true
		w.Abort(nil)
	case 3:
		if w.Detach(func(nc net.Conn, unread []byte, _ error) { w.detached, w.unread = nc, unread }) == nil {
			w.stopped = true
		}
	case 4:
		_ = unix.Shutdown(w.peer, unix.SHUT_WR)
	case 5:
		_ = unix.Close(w.peer)
		w.peer, w.violent = -1, true
	}
}

func (w *connWalk) peerSays(data []byte) {
	if len(data) > 0 {
		n := sendNow(w.peer, data)
		w.sent = append(w.sent, data[:n]...)
	}
}

func (w *connWalk) peerReads() {
	w.arrived = slices.Grow(w.arrived, largestRead)
	n, err := unix.Read(w.peer, w.arrived[len(w.arrived):][:largestRead])
	w.arrived, w.peerSawEOF = w.arrived[:len(w.arrived)+max(n, 0)], n <= 0 && err != unix.EAGAIN
}

// comesToRest checks that the connection, left alone, does not spin.
func (w *connWalk) comesToRest() {
	busy := true
	for i := 0; busy; i++ {
		w.require(i < 1000, "it spins")
		check(w.r.t, w.r.Run(NoWait))
		busy = HasCallbacksDue(w.r.Loop) || HasPosts(w.r.Loop)
	}
}

// finish has the peer end in good order, and compares the accounts.
func (w *connWalk) finish() {
	w.paused = false
	w.Resume()
	_ = unix.Shutdown(w.peer, unix.SHUT_WR)
	var rest []byte
	deadline := time.Now().Add(patience / 2)
	w.r.until(func() bool {
		w.require(time.Now().Before(deadline), "it does not end")
		if w.peerReads(); w.eofs > 0 {
			_ = w.Close()
		}
		if w.closed && w.detached != nil {
			rest, _ = io.ReadAll(w.detached)
			w.detached, _ = nil, w.detached.Close()
			rest = append(append(w.unread, rest...), 0)
		}
		if !w.closed || !w.peerSawEOF {
			_ = w.r.Post(func() {}) // the peer reads on at once
		}
		return w.closed && w.peerSawEOF
	})
	_ = unix.Close(w.peer)
	delivered := []byte(strings.Join(append(w.messages, ""), "\n"))
	w.require(bytes.HasPrefix(w.sent, delivered) && bytes.HasPrefix(w.written, w.arrived), "a stream is garbled")
	if w.violent {
		return
	}
	w.require(len(w.arrived) == len(w.written) && !errors.Is(w.reason, ErrUnsent), "output was lost")
	switch left := w.sent[len(delivered):]; {
	case rest != nil:
		w.require(bytes.Equal(left, rest[:len(rest)-1]), "Detach lost input")
	case w.reason == io.EOF:
		w.require(len(left) == 0, "input was lost")
	case w.reason == io.ErrUnexpectedEOF:
		w.require(len(left) > 0 && !bytes.Contains(left, []byte("\n")), "input was lost")
	default:
		w.require(w.reason == nil, "a wrong reason")
	}
}
