package ev_test

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/ev/ev"
)

func (r connRig) listenPacket(address string, fn func(*PacketConn, []byte, netip.AddrPort)) (*PacketConn, netip.AddrPort) {
	p, err := r.ListenPacket("udp", address, fn)
	check(r.t, err)
	return p, p.Addr().(*net.UDPAddr).AddrPort()
}

func (r connRig) packetPeer(to netip.AddrPort) connPeer {
	return r.connect(net.UDPAddrFromAddrPort(to))
}

func (p connPeer) receivesDatagram(want string) {
	p.t.Helper()
	got, n := make([]byte, 1<<16), 0
	check(p.t, p.r.start(func() (err error) { n, err = p.Read(got); return err })())
	mustEqual(p.t, string(got[:n]), want)
}

func echoDatagram(p *PacketConn, msg []byte, from netip.AddrPort) { _ = p.WriteTo(msg, from) }

func TestDatagramsOfEverySizeStayWhole(t *testing.T) {
	requireIPv6(t)
	eachConnRig(t, func(r connRig) {
		var sender netip.AddrPort
		p, own := r.listenPacket(":0", func(p *PacketConn, msg []byte, from netip.AddrPort) { sender = from; echoDatagram(p, msg, from) })
		for i, largest := range []int{65507, 65527} {
			peer := r.packetPeer(netip.AddrPortFrom(loopbacks[i], own.Port()))
			check(r.t, peer.Conn.(*net.UDPConn).SetWriteBuffer(1<<17)) // the BSDs' default is too small
			check(r.t, peer.Conn.(*net.UDPConn).SetReadBuffer(1<<17))
			for _, size := range []int{0, 1, largest} {
				peer.say(string(bulk()[:size]))
				peer.receivesDatagram(string(bulk()[:size]))
			}
			mustEqual(r.t, sender.String(), peer.LocalAddr().String())
			mustMatch(r.t, p.WriteTo(bulk()[:largest+1], sender), ErrTooLarge)
		}
	})
}

func TestSendersAreAnsweredLaterFromAGoroutine(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var answers []func()
		_, own := r.listenPacket("127.0.0.1:0", func(p *PacketConn, msg []byte, from netip.AddrPort) {
			kept := slices.Clone(msg)
			answers = append(answers, func() { echoDatagram(p, kept, from) })
		})
		a, b := r.packetPeer(own), r.packetPeer(own)
		a.say("a")
		b.say("b")
		r.until(func() bool { return len(answers) == 2 })
		for _, answer := range answers {
			go func() { _ = r.Post(answer) }()
		}
		a.receivesDatagram("a")
		b.receivesDatagram("b")
	})
}

func TestABatchOfDatagramsKeepsItsOrder(t *testing.T) {
	for name, interrupt := range map[string]func(connRig){
		"plainly":      func(connRig) {},
		"BreakNow":     func(r connRig) { r.Break(BreakNow) },
		"a nested Run": func(r connRig) { check(r.t, errors.Join(r.Run(NoWait), r.Run(NoWait))) },
		"a panic":      func(connRig) { panic("costs nothing else") },
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				var got, want []string
				_, to := r.listenPacket("127.0.0.1:0", func(_ *PacketConn, msg []byte, _ netip.AddrPort) {
					if got = append(got, string(msg)); string(msg) == "1" {
						interrupt(r)
						got[1] = string(msg)
					}
				})
				sender, _ := r.listenPacket("127.0.0.1:0", nil)
				var buf []byte
				for i := range 65 {
					buf = strconv.AppendInt(buf[:0], int64(i), 10)
					want = append(want, string(buf))
					check(r.t, sender.WriteTo(buf, to))
				}
				check(r.t, sender.Close())
				if r.until(func() bool { return len(got) > 0 }); name == "BreakNow" {
					r.require(len(got) <= 2, "%d callbacks ran", len(got))
				}
				r.until(func() bool { return len(got) == len(want) })
				r.require(slices.Equal(got, want), "got %q", got)
			})
		})
	}
}

func TestAPacketConnSurvivesErrors(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		log := r.recordLog()
		p, own := r.listenPacket("127.0.0.1:0", echoDatagram)
		_, elsewhere := r.listenPacket("127.0.0.1:0", nil)
		peer, deaf := r.packetPeer(own), r.packetPeer(elsewhere).LocalAddr().(*net.UDPAddr).AddrPort() // to p, its port is closed
		r.require(p.WriteTo(nil, netip.AddrPort{}) != nil, "no address was accepted")
		check(r.t, p.WriteTo([]byte("refused"), deaf))
		check(r.t, p.WriteTo([]byte("of the wrong family"), netip.AddrPortFrom(netip.IPv6Loopback(), own.Port())))
		check(r.t, p.WriteTo([]byte("after"), peer.LocalAddr().(*net.UDPAddr).AddrPort()))
		peer.receivesDatagram("after")
		peer.say("still")
		peer.receivesDatagram("still")
		r.settle()
		r.require(strings.Count(log.String(), "cannot send a datagram") == 1, "the log is %q", log)
	})
}

func TestAFloodOfDatagramsIsSentRatherThanHoarded(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, own := r.listenPacket("127.0.0.1:0", func(*PacketConn, []byte, netip.AddrPort) {})
		datagram, before := bulk()[:8000], liveHeap()
		for range 32 << 20 / len(datagram) {
			check(r.t, p.WriteTo(datagram, own))
		}
		kept := liveHeap() - before
		r.require(kept < 8<<20, "%d bytes are waiting", kept)
		r.settle()
	})
}

func TestNoDatagramFollowsClose(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		calls := 0
		p, own := r.listenPacket("127.0.0.1:0", func(p *PacketConn, msg []byte, from netip.AddrPort) {
			calls++
			echoDatagram(p, msg, from)
			check(r.t, p.Close())
		})
		peer := r.packetPeer(own)
		peer.say("first")
		peer.say("second")
		check(r.t, r.Run(UntilDone))
		mustEqual(r.t, calls, 1)
		peer.hear("first")
		mustMatch(r.t, p.WriteTo(nil, own), net.ErrClosed)
		mustMatch(r.t, p.Close(), net.ErrClosed)
	})
}

func TestAConnectedSocketIsTakenOver(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		server, addr := r.listenPacket("127.0.0.1:0", echoDatagram)
		udp, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(addr))
		check(r.t, err)
		var got []string
		p, err := r.ServePacket(udp, func(_ *PacketConn, msg []byte, from netip.AddrPort) {
			mustEqual(r.t, from, addr)
			got = append(got, string(msg))
		})
		check(r.t, err)
		mustMatch(r.t, udp.Close(), net.ErrClosed)
		check(r.t, errors.Join(p.WriteTo([]byte("a"), netip.AddrPort{}), p.WriteTo([]byte("b"), addr)))
		mustMatch(r.t, p.WriteTo(nil, netip.AddrPortFrom(addr.Addr(), addr.Port()^1)), net.ErrWriteToConnected)
		r.until(func() bool { return len(got) == 2 })

		log := r.recordLog()
		check(r.t, errors.Join(server.Close(), p.WriteTo([]byte("lost"), addr)))
		r.until(func() bool { return strings.Contains(log.String(), "connection refused") })
		r.settle()
		r.listenPacket(addr.String(), echoDatagram)
		check(r.t, p.WriteTo([]byte("c"), addr))
		r.until(func() bool { return len(got) == 3 })
		mustEqual(r.t, strings.Join(got, ""), "abc")
	})
}

func TestDatagramsAreSentFromAnyGoroutineWithinABound(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, own := r.listenPacket("127.0.0.1:0", nil)
		peer := r.packetPeer(own)
		to := peer.LocalAddr().(*net.UDPAddr).AddrPort()
		sent := r.start(func() error {
			msg := []byte("a")
			err := p.Send(msg, to)
			msg[0] = 'b'
			return errors.Join(err, p.Send(msg, to))
		})
		peer.receivesDatagram("a")
		peer.receivesDatagram("b")
		check(r.t, sent())
		mustMatch(r.t, p.Send(bulk()[:1<<16], to), ErrTooLarge)

		var err error
		for i := 0; i < 1000 && err == nil; i++ { // the loop is not running
			err = p.Send(bulk()[:8000], to)
		}
		mustMatch(r.t, err, ErrOverflow)
		r.settle()
		check(r.t, errors.Join(p.Send(nil, to), p.Close()))
		mustMatch(r.t, p.Send(nil, to), net.ErrClosed)
		r.settle()
	})
}

// burstsArriveAsWritten sends runs of datagrams, of a few sizes, to two peers in turn.
func (r connRig) burstsArriveAsWritten(sender *PacketConn) {
	var got, want [2][]string
	var peers [2]netip.AddrPort
	for i := range peers {
		_, peers[i] = r.listenPacket("127.0.0.1:0", func(_ *PacketConn, msg []byte, _ netip.AddrPort) {
			got[i] = append(got[i], string(msg))
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		got, want = [2][]string{}, [2][]string{}
		for room := 100_000; room > 0; { // of the receivers' buffers
			peer, size := random.IntN(2), []int{0, 1, 2, 1199, 1200, 9000}[random.IntN(6)]
			for run := 1 << random.IntN(8); run > 0 && room > 0; run-- {
				msg := bulk()[random.IntN(1000):][:size]
				check(r.t, sender.WriteTo(msg, peers[peer]))
				want[peer] = append(want[peer], string(msg))
				room -= size + 1000
			}
		}
		r.until(func() bool { return len(got[0])+len(got[1]) >= len(want[0])+len(want[1]) })
		r.require(slices.Equal(got[0], want[0]) && slices.Equal(got[1], want[1]), "the datagrams differ")
	}
}

func TestBurstsOfDatagramsArriveAsWritten(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		sender, _ := r.listenPacket("127.0.0.1:0", nil)
		r.burstsArriveAsWritten(sender)
	})
}

func TestAKeptDatagramIsSpoiledUnderTheRaceDetector(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var kept []byte
		_, own := r.listenPacket("127.0.0.1:0", func(_ *PacketConn, msg []byte, _ netip.AddrPort) { kept = msg })
		r.packetPeer(own).say("kept")
		r.until(func() bool { return kept != nil })
		mustEqual(r.t, string(kept) != "kept", RaceEnabled)
	})
}
