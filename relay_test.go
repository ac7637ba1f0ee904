package ev_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// relayed returns two connections that are joined, and the peers at their far ends.
func (r connRig) relayed(network string, cfg Config) (a, b *connProbe, left, right connPeer) {
	r.t.Helper()
	a, left = r.accept(network, cfg)
	b, right = r.accept(network, cfg)
	Relay(a.Conn, b.Conn)
	return a, b, left, right
}

func (p connPeer) isReset() {
	p.t.Helper()
	_, err := p.rest()
	mustMatch(p.t, err, unix.ECONNRESET)
}

func TestARelayPassesBulkAndHalfClosesEachWay(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		a, b, left, right := r.relayed(network, Config{Split: Lines, OnEOF: stayOpen})
		for _, ends := range [][2]connPeer{{left, right}, {right, left}} {
			sent := r.start(func() error {
				_, err := ends[0].Write(bulk())
				ends[0].halfClose()
				return err
			})
			ends[1].receivesAll(bulk())
			check(r.t, sent())
		}
		a.endsWith(io.EOF)
		b.endsWith(io.EOF)
		mustEqual(r.t, a.received+b.received+a.eofs+b.eofs, 0)
	})
}

func TestARelayTakesOverInputAndAnEOFThatHaveComeAlready(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		address, next := acceptWires(r.t)
		a, left := r.accept("tcp", Config{Split: Lines, OnMessage: func(c *Conn, line []byte) {
			Relay(c, r.Dial("tcp", string(line), nil))
		}})
		left.say(address + "\nearly\ndata")
		left.halfClose()
		a.gets(address)
		right := r.peer(next().Conn)
		right.receivesAll([]byte("early\ndata"))

		b, other := r.accept("tcp", Config{OnEOF: stayOpen})
		other.halfClose()
		r.until(func() bool { return b.eofs == 1 })
		Relay(b.Conn, r.Dial("tcp", address, nil))
		r.peer(next().Conn).receivesAll(nil)
	})
}

func TestARelayHoldsBackOnlyTheDirectionThatIsFull(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, b, left, right := r.relayed("tcp", Config{IdleTimeout: time.Hour})
		flood := bytes.Repeat(bulk(), 4)
		sent := left.startSending(flood)
		r.until(func() bool { return b.Buffered() > 256<<10 })
		r.settle()
		r.require(b.Buffered() <= 256<<10+1<<20, "%d bytes are buffered", b.Buffered())
		right.say("upstream")
		left.receives([]byte("upstream"))
		right.receives(flood)
		check(r.t, sent())
	})
}

func TestARelayCopiesWhereSpliceIsRefused(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, b, left, right := r.relayed("tcp", Config{})
		_, err := unix.FcntlInt(uintptr(b.fd()), unix.F_SETFL, unix.O_NONBLOCK|unix.O_APPEND) // splice(2) gives EINVAL for this
		check(r.t, err)
		sent := left.startSending(bulk())
		right.receives(bulk())
		check(r.t, sent())
	})
}

func TestARelayPassesOnEveryCutAsAReset(t *testing.T) {
	for name, cut := range map[string]func(r connRig, a *connProbe, left connPeer){
		"a reset":      func(_ connRig, _ *connProbe, left connPeer) { left.reset() },
		"Abort":        func(_ connRig, a *connProbe, _ connPeer) { a.Abort(nil) },
		"Server.Close": func(_ connRig, a *connProbe, left connPeer) { _ = a.server.Close(); left.isReset() },
		"a deadline":   func(_ connRig, a *connProbe, left connPeer) { a.server.Shutdown(time.Millisecond, nil); left.isReset() },
		"idleness": func(_ connRig, a *connProbe, left connPeer) {
			a.SetConfig(a.observe(Config{IdleTimeout: time.Millisecond}))
			left.isReset()
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				a, b, left, right := r.relayed("tcp", Config{})
				sent := left.startSending(bulk()) // enough for it to splice
				right.receives(bulk())
				check(r.t, sent())
				cut(r, a, left)
				right.isReset()
				r.until(func() bool { return a.closed && b.closed })
				r.require(b.reason != nil && b.reason != io.EOF, "the other side closed with %v", b.reason)
			})
		})
	}
}

func TestARelayToAFailedDialResetsItsClient(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		gone := r.listen("tcp", nil)
		check(r.t, gone.Close())
		a, left := r.accept("tcp", Config{})
		Relay(a.Conn, r.Dial("tcp", gone.Addr().String(), nil))
		left.isReset()
		a.endsWith(unix.ECONNREFUSED)
	})
}

func TestAShutdownLetsARelayFinish(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		a, _, left, right := r.relayed("tcp", Config{})
		done := false
		a.server.Shutdown(-1, func() { done = true })
		r.settle()
		left.say("still here")
		left.halfClose()
		right.receivesAll([]byte("still here"))
		right.halfClose()
		r.until(func() bool { return done })
		a.endsWith(io.EOF)
	})
}

func TestARelayObeysARate(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, b, left, right := r.relayed("tcp", Config{})
		b.Throttle(Write, NewRate(4<<20))
		began := time.Now()
		sent := left.startSending(bulk()[:512<<10])
		right.receives(bulk()[:512<<10])
		check(r.t, sent())
		r.require(time.Since(began) > 70*time.Millisecond, "it took only %v", time.Since(began))
	})
}

func TestAnIdleRelayHoldsNoPipe(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, _, left, right := r.relayed("tcp", Config{})
		before := openFDs(r.t)
		sent := left.startSending(bulk())
		right.receives(bulk())
		check(r.t, sent())
		r.until(func() bool { return openFDs(r.t) <= before })
	})
}

func TestRelayRefusesWhatItCannotJoin(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		a, b, _, _ := r.relayed("tcp", Config{})
		c, _ := r.accept("tcp", Config{})
		address := c.server.Addr().String()
		for name, other := range map[string]*Conn{
			"itself": c.Conn, "a relayed one": a.Conn, "RPC": r.Dial("tcp", address, RPC()),
			"another loop's": newLoop(r.t).Dial("tcp", b.server.Addr().String(), nil),
		} {
			r.require(strings.Contains(panicOf(func() { Relay(c.Conn, other) }), "Relay needs"), "it was joined to %s", name)
		}
		c.server.Shutdown(0, nil)
	})
}

// Each client echoes a stream of its own through the relay. Some stall for good, and some leave.
func TestRelaysInACrowd(t *testing.T) {
	clients := 1000
	if testing.Short() || RaceEnabled {
		clients = 150
	}
	eachConnRig(t, func(r connRig) {
		serverTLS, clientTLS := localTLS(0)
		clientTLS.ServerName = "localhost"
		backend := r.listen("tcp", &Config{OnMessage: echoBytes}).Addr().String()
		join := func(c *Conn) { Relay(c, c.Loop().Dial("tcp", backend, nil)) }
		workers := r.workers(2)
		plain := r.listen("tcp", &Config{OnOpen: join, Workers: workers}).Addr().String()
		secure := r.listen("tcp", &Config{OnOpen: join, Workers: workers, TLS: serverTLS}).Addr().String()
		failures := make([]error, clients)
		check(r.t, r.start(func() error {
			var all sync.WaitGroup
			for i := range clients {
				all.Go(func() {
					dial := func() (net.Conn, error) { return net.Dial("tcp", plain) }
					if i%10 == 0 {
						dial = func() (net.Conn, error) { return tls.Dial("tcp", secure, clientTLS) }
					}
					failures[i] = echoThroughRelay(r.t, dial, rand.New(rand.NewPCG(uint64(i), 0)))
				})
			}
			all.Wait()
			return errors.Join(slices.Compact(failures)...)
		})())
	})
}

func echoThroughRelay(t *testing.T, dial func() (net.Conn, error), random *rand.Rand) error {
	nc, err := dial()
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = nc.Close() })
	_ = nc.SetDeadline(time.Now().Add(4 * Patience))
	stream := bulk()[random.IntN(1000):][:random.IntN(1<<random.IntN(21))]
	go func() {
		_, _ = nc.Write(stream) // the reader sees a failure
		_ = nc.(interface{ CloseWrite() error }).CloseWrite()
	}()
	switch random.IntN(10) {
	case 0:
		return nil // it never reads
	case 1:
		_ = nc.Close()
		return nil
	}
	got, err := io.ReadAll(nc)
	if err == nil && !bytes.Equal(got, stream) {
		err = fmt.Errorf("%d bytes of %d came back: %w", len(got), len(stream), os.ErrInvalid)
	}
	return err
}
