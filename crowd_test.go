package ev_test

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// A busyCrowd is many connections that pass a byte to and fro without end. The tests count
// in its messages rather than in time, so that they hold on a machine of any speed.
type busyCrowd struct {
	messages  int
	onMessage func()
}

const busyConns = 5000

func (r connRig) busyCrowd() *busyCrowd {
	requireDescriptors(r.t, busyConns+2000)
	crowd := &busyCrowd{onMessage: func() {}}
	cfg := &Config{Split: Lines, OnOpen: func(c *Conn) { echoBytes(c, []byte("\n")) }, OnMessage: func(c *Conn, _ []byte) {
		crowd.messages++
		crowd.onMessage()
		echoBytes(c, []byte("\n"))
	}}
	for range busyConns / 2 {
		connectedPair(r.t, r.Loop, cfg, cfg)
	}
	r.until(func() bool { return crowd.messages > 2*busyConns })
	return crowd
}

func TestABusyCrowdLeavesRoomForTheRestOfTheLoop(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		crowd := r.busyCrowd()
		within := func(rounds int, what string, done func() bool) {
			r.t.Helper()
			limit := crowd.messages + rounds*busyConns
			r.until(func() bool { return done() || crowd.messages > limit })
			r.require(done(), "%s took more than %d rounds", what, rounds)
		}

		opened := 0
		s := r.listen("tcp", &Config{OnOpen: func(*Conn) { opened++ }})
		clients := map[bool]int{true: 1000, false: 100}[runtime.GOOS == "linux"] // elsewhere the backlog is short
		for range clients {
			r.connect(s.Addr())
		}
		within(3, "accepting", func() bool { return opened == clients })

		sent, received := 0, 0
		_, address := r.listenPacket("127.0.0.1:0", func(*PacketConn, []byte, netip.AddrPort) { received++ })
		sender := r.packetPeer(address)
		crowd.onMessage = func() {
			if crowd.messages%25 == 0 && sent < 1000 { // 2,000 a second, beside messages of 20 µs
				sent++
				sender.say("?")
			}
		}
		within(10, "receiving every datagram", func() bool { return received == 1000 })

		firedAt, startedAt := 0, 0
		crowd.onMessage = func() {
			if time.Sleep(time.Microsecond); startedAt == 0 {
				startedAt = crowd.messages
				r.NewTimer(0, 0, func(*Timer) { firedAt, crowd.onMessage = crowd.messages, func() {} }).Start()
			}
		}
		r.until(func() bool { return firedAt > 0 })
		r.require(firedAt-startedAt < busyConns/2, "a timer waited for %d messages", firedAt-startedAt)
	})
}

func TestFilesForClientsThatNeverReadCostFewDescriptors(t *testing.T) {
	const clients, requests = 20, 500
	eachConnRig(t, func(r connRig) {
		path := bulkFile(r.t).Name()
		conns, peers := r.crowd(clients, Config{Split: Lines, OnMessage: func(c *Conn, _ []byte) {
			f, err := os.Open(path)
			check(r.t, err)
			check(r.t, errors.Join(c.SendFile(f, 0, largeWrite), f.Close()))
		}})
		before := openFDs(r.t)
		for _, peer := range peers {
			peer.say(strings.Repeat("\n", requests))
		}
		r.settle()
		held := openFDs(r.t) - before
		r.require(held <= 4*clients, "%d descriptors are held for %d clients", held, clients)
		widen(conns[0])
		peers[0].receives(bytes.Repeat(bulk()[:largeWrite], requests))
	})
}
