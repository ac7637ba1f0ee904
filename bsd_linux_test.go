package ev_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// These tests run the shared code under the rules of macOS and FreeBSD.

const smallCapacity = 100

func newMacOSRig(t *testing.T) connRig { return connRig{NewMacOSLoop(t, smallCapacity), t} }

func resetPeer(peer connPeer) {
	check(peer.t, peer.Conn.(*net.TCPConn).SetLinger(0))
	check(peer.t, peer.Close())
}

func TestOnMacOSAResetIsSeenAfterAHalfClose(t *testing.T) {
	r := newMacOSRig(t)
	p, peer := r.accept("tcp", Config{})
	p.Pause()
	check(t, peer.Conn.(*net.TCPConn).CloseWrite())
	r.settle()
	r.require(!p.closed, "a half-close has ended the connection")
	resetPeer(peer)
	p.endsByReset()
}

func TestOnMacOSDevicesCanBeWatched(t *testing.T) {
	r := newMacOSRig(t)
	null, err := os.Open(os.DevNull)
	check(t, err)
	r.adopt(null, Config{}).endsWith(io.EOF)

	master, slave := r.terminal()
	defer master.Close()
	defer slave.Close()
	var got Events
	r.NewIO(int(slave.Fd()), Read|OneShot, func(_ *IO, ev Events) { got = ev }).Start()
	r.require(r.iterationsIn(50*time.Millisecond) < 50 && got == 0, "the loop spins, or has reported %v", got)
	_, err = master.WriteString("x")
	check(t, err)
	r.until(func() bool { return got != 0 })
	mustEqual(t, got, Read)
}

func TestOnMacOSAFullPollHoldsBackClientsAndServesTheRest(t *testing.T) {
	r := newMacOSRig(t)
	opened, echoed := 0, 0
	server := r.listen("tcp", &Config{OnOpen: func(*Conn) { opened++ }, OnMessage: echoBytes})
	client := &Config{OnMessage: func(*Conn, []byte) { echoed++ }}
	var clients []*Conn
	for range 2 * smallCapacity { // they are on the same loop, so they overfill its poll
		c := r.Dial("tcp", server.Addr().String(), client)
		_, err := c.Write([]byte("x"))
		check(t, err)
		clients = append(clients, c)
	}
	r.until(func() bool { return echoed == smallCapacity-1 })
	r.iterationsIn(30 * time.Millisecond)
	mustEqual(t, opened, smallCapacity-1)
	for _, c := range clients {
		check(t, c.CloseWrite())
	}
	r.until(func() bool { return echoed == len(clients) })
}

func TestPollGoesOnWhenTheLimitOnDescriptorsIsLowered(t *testing.T) {
	t.Setenv("EV_BACKEND", "poll")
	r, calls := connRig{newLoop(t), t}, 0
	for range 20 {
		_, file := wireAndFile(t)
		defer file.Close()
		r.NewIO(int(file.Fd()), Write|OneShot, func(*IO, Events) { calls++ }).Start()
	}
	var usual unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 8, Max: usual.Max})) // poll takes no more than that
	defer func() { check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual)) }()
	check(t, r.Run(UntilDone))
	mustEqual(t, calls, 20)
}

// After a reset, FreeBSD shows no output waiting. Linux shows the same if all of it had arrived.
func TestOnFreeBSDAResetNeverPassesForDelivery(t *testing.T) {
	ImitateFreeBSD(t)
	eachConnRig(t, func(r connRig) {
		for _, closesFirst := range []bool{false, true} {
			p, peer := r.accept("tcp", Config{Linger: -1})
			p.write([]byte("x"))
			peer.receives([]byte("x"))
			r.until(func() bool { return p.undelivered() == 0 })
			resetPeer(peer)
			if p.awaitReset(); closesFirst {
				check(r.t, p.Close())
			}
			p.endsByReset(ErrUnsent)
		}
		p, peer := r.accept("tcp", Config{})
		p.write([]byte("x"))
		check(r.t, p.Close())
		peer.receivesAll([]byte("x"))
		check(r.t, peer.Close())
		p.endsWith()
	})
}
