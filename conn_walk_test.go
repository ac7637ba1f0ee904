package ev_test

import (
	"bytes"
	"crypto/tls"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

var (
	walkSeeds = flag.Uint64("walk.seeds", 200, "how many random walks to take through a connection's states")
	walkFirst = flag.Uint64("walk.first", 0, "the seed of the first random walk")
)

// A connWalk does things at random to both ends of a connection, from outside and from
// inside its callbacks, and keeps account of what must follow.
type connWalk struct {
	*connProbe
	peer    *walkPeer
	network string
	secure  bool
	seed    uint64
	random  *rand.Rand
	file    *os.File
	steps   int      // left to take
	trail   []string // the steps so far, for the report of a failure

	delivered, written []byte
	splitsLines        bool
	paused, held       bool // by Pause, and by SetOwing
	working            int  // calls of Go whose result is awaited
	owing              bool
	drainDue           bool
	states             int // that are not released yet

	stopped      bool // so no message may follow
	closeCalled  bool
	outputEnded  bool // in good order, or may have
	cut          bool // so output may be lost
	mustReset    bool // since it was cut in mid-stream
	peerLeft     bool
	shutDown     bool
	serverClosed bool

	detaches int
	detached net.Conn
	unread   []byte
}

func TestRandomWalksThroughAConnectionsStates(t *testing.T) {
	seeds := *walkSeeds
	if testing.Short() {
		seeds /= 4
	}
	eachTransport(t, func(r connRig, network string) {
		address, file := "127.0.0.1:0", bulkFile(r.t)
		if network == "unix" {
			address = filepath.Join(socketDir(r.t), "s")
		}
		r.settle()
		defer noteResources(r.t)()
		for seed := *walkFirst; seed < *walkFirst+seeds && !r.t.Failed(); seed++ {
			w := &connWalk{connProbe: &connProbe{r: r}, network: network, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), file: file}
			w.begin(address)
			for w.steps = w.random.IntN(60); w.steps > 0; {
				w.step(false)
			}
			w.comesToRest()
			w.finish()
			w.audit()
		}
		check(r.t, r.Run(UntilDone)) // which returns only if nothing is left
	})
}

// require does not stop the test, since it is also called where a panic is recovered.
func (w *connWalk) require(ok bool, what string) {
	if !ok && !w.r.t.Failed() {
		w.r.t.Helper()
		w.r.t.Errorf("seed %d: %s; TLS %v, reason %v; %d of %d bytes delivered, %d of %d arrived; after %s", w.seed, what, w.secure,
			w.reason, len(w.delivered), len(w.peer.sent), len(w.peer.arrived), len(w.written), strings.Join(w.trail, " "))
	}
}

// await runs the loop until done, which it asks as often as it can.
func (w *connWalk) await(otherwise string, done func() bool) {
	w.r.t.Helper()
	deadline := time.Now().Add(patience / 2)
	w.r.until(func() bool {
		w.require(time.Now().Before(deadline), otherwise)
		_ = w.r.Post(func() {})
		return done() || w.r.t.Failed()
	})
}

// begin opens the connection. The handshake of TLS is part of the walk.
func (w *connWalk) begin(address string) {
	var serverTLS, clientTLS *tls.Config
	if w.secure = w.random.IntN(3) == 0; w.secure {
		serverTLS, clientTLS = localTLS([]uint16{tls.VersionTLS12, tls.VersionTLS13}[w.random.IntN(2)])
		clientTLS.ServerName = "localhost"
	}
	var err error
	w.server, err = w.r.Listen(w.network, address, &Config{OnOpen: func(c *Conn) {
		w.Conn, w.opened = c, true
		w.reconfigure(serverTLS)
	}})
	check(w.r.t, err)
	nc, err := net.Dial(w.network, w.server.Addr().String())
	check(w.r.t, err)
	w.peer = newWalkPeer(duplicateSocket(w.r.t, nc), clientTLS)
	w.peer.omitsAlert = w.random.IntN(4) == 0
	check(w.r.t, nc.Close())
	w.r.until(func() bool { return w.opened })
	if w.secure && w.random.IntN(4) > 0 {
		w.await("the handshake does not end", func() bool { w.peer.write(); return w.TLS() != nil })
	}
}

func (w *connWalk) inCallback(*Conn) {
	for w.steps > 0 && w.random.IntN(3) == 0 {
		w.step(true)
	}
}

func (w *connWalk) takesInput() bool {
	closeWaits := w.closings > 0 && w.owing
	return !w.paused && !w.held && w.working == 0 && !w.stopped && (!w.closeCalled || closeWaits)
}

func (w *connWalk) deliver(c *Conn, data []byte) {
	w.require(w.takesInput(), "input was delivered")
	w.require(bytes.HasPrefix(w.peer.sent[min(len(w.delivered), len(w.peer.sent)):], data), "the input is garbled")
	w.delivered = append(w.delivered, data...)
	w.inCallback(c)
}

// reconfigure gives the connection a new Config, with one of three ways to take input.
func (w *connWalk) reconfigure(secure *tls.Config) {
	cfg := Config{TLS: secure, Protocol: w.Config().Protocol, HighWater: w.random.IntN(3) - 1, IdleTimeout: time.Duration(w.random.IntN(2)) * time.Hour}
	cfg.OnDrain = func(c *Conn) { w.drainDue = false; w.inCallback(c) }
	cfg.OnClosing = func(*Conn, []byte, error) {
		w.outputEnded = true
	}
	if w.random.IntN(2) == 0 {
		cfg.OnEOF = func(c *Conn) {
			w.require(w.takesInput() && len(w.delivered) == len(w.peer.sent), "EOF was delivered")
			w.inCallback(c)
		}
	}
	style := w.random.IntN(3)
	switch w.splitsLines = style > 0; style {
	case 0:
		cfg.OnMessage = w.deliver
	case 1:
		cfg.Split, cfg.OnMessage = Lines, func(c *Conn, line []byte) { w.deliver(c, fmt.Appendf(nil, "%s\n", line)) }
	case 2:
		cfg.OnInput = func(c *Conn, data []byte, seen int) (int, error) {
			w.require(bytes.IndexByte(data[:seen], '\n') < 0, "OnInput has not seen what it is said to have")
			size := bytes.IndexByte(data, '\n') + 1
			if size > 0 {
				w.deliver(c, data[:size])
			}
			return size, nil
		}
	}
	changes := cfg.Protocol == nil || w.random.IntN(3) == 0
	if changes && !w.closed { // the new protocol hears of the EOF again, and owes nothing
		cfg.Protocol, w.eofs, w.owing, w.held = new(int), 0, false, false
	}
	if w.SetConfig(w.observe(cfg)); changes && !w.closed {
		w.states++
		State(w.Conn, func(*int, error) {
			w.states--
			w.require(!w.closed, "State was released after OnClose")
		})
	}
}

func (w *connWalk) note(format string, args ...any) {
	w.trail = append(w.trail, fmt.Sprintf(format, args...))
}

func (w *connWalk) step(inCallback bool) {
	if w.steps--; inCallback {
		w.note("(")
		defer w.note(")")
	}
	offset := w.random.IntN(1 << 20)
	data := bulk()[offset:][:w.random.IntN(1<<(4*w.random.IntN(6)))]
	switch op := w.random.IntN(100); {
	case op < 20:
		w.output(op/5, offset, data)
	case op < 38:
		w.steer(op - 20)
	case op < 54:
		data = bytes.ReplaceAll(data[:min(len(data), 1<<(5*w.random.IntN(4)))], []byte("\r"), []byte(" "))
		data = append(data, "\n.\n"[:w.random.IntN(4)]...)
		w.note("peerSays:%d", len(data))
		w.peer.say(data)
	case op < 61:
		w.note("peerReads")
		w.peer.read(largestRead)
	case op < 66:
		w.end(w.random.IntN(9), inCallback)
	default:
		w.note("Run")
		check(w.r.t, w.r.Run(NoWait))
	}
}

func (w *connWalk) output(how, offset int, data []byte) {
	w.note("%s:%d", []string{"Write", "WriteString", "SendFile", "Send"}[how], len(data))
	wrote := func(err error) {
		if err == nil {
			w.written, w.drainDue = append(w.written, data...), w.drainDue || len(data) > 0
		}
	}
	switch how {
	case 0:
		_, err := w.Write(data)
		wrote(err)
	case 1:
		_, err := w.WriteString(string(data))
		wrote(err)
	case 2:
		wrote(w.SendFile(w.file, int64(offset), int64(len(data))))
	case 3:
		if len(data) > 0 && w.Send(data) == nil { // an empty message would count as output
			_ = w.r.Post(func() { wrote(nil) })
		}
	}
}

func (w *connWalk) steer(op int) {
	switch {
	case op < 3:
		w.note("Pause")
		w.paused = true
		w.Pause()
	case op < 7:
		w.note("Resume")
		w.paused = false
		w.Resume()
	case op < 10:
		w.owing = w.random.IntN(2) == 0
		w.held = w.owing && w.random.IntN(2) == 0
		w.note("SetOwing:%v,%v", w.owing, w.held)
		w.SetOwing(w.owing, w.held)
	case op < 11:
		w.note("Go")
		w.working++
		_ = w.Go(func() func() { return func() { w.working-- } })
	case op < 13:
		directions, perSecond := []Events{Read, Write, Read | Write}[w.random.IntN(3)], 1<<(24+w.random.IntN(7))
		w.note("Throttle:%d,%d", directions, perSecond)
		w.Throttle(directions, NewRate(perSecond))
	case op < 16:
		w.note("SetConfig")
		w.reconfigure(nil)
	default:
		w.note("BreakNow")
		w.r.Break(BreakNow)
	}
}

func (w *connWalk) end(how int, inCallback bool) {
	w.note("%s", []string{"Close", "CloseWrite", "Abort", "panic", "Server.Close", "Detach", "Shutdown", "peerEOF", "peerLeaves"}[how])
	cuts := func() {
		open := w.fd() >= 0
		w.mustReset = w.mustReset || open && !w.outputEnded && !w.cut
		w.cut, w.stopped = w.cut || open, true
	}
	switch how {
	case 0:
		w.cut = w.cut || w.secure && w.TLS() == nil // which may cancel the handshake
		w.closeCalled, w.outputEnded = true, true
		if w.Close() == nil {
			w.owing = false
		}
	case 1:
		w.outputEnded = true
		_ = w.CloseWrite()
	case 2:
		cuts()
		w.Abort(nil)
	case 3:
		if inCallback {
			cuts()
			panic("the walk stumbles")
		}
	case 4:
		w.cut, w.outputEnded, w.serverClosed = true, true, true
		_ = w.server.Close()
	case 5:
		if w.Detach(func(nc net.Conn, unread []byte, _ error) { w.detached, w.unread = nc, unread; w.detaches-- }) == nil {
			w.detaches++
			w.stopped, w.outputEnded = true, true
		}
	case 6:
		w.shutDown, w.cut = true, w.cut || w.secure && w.TLS() == nil
		w.server.Shutdown(time.Hour, nil)
	case 7:
		w.peer.halfClose()
	case 8:
		w.peerLeft = true
		w.peer.close()
	}
}
