package ev_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

func switchOn(socket syscall.RawConn, level, option int) (err error) {
	controlErr := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, option, 1) })
	return errors.Join(controlErr, err)
}

// The peers are connected, so they hear only what comes from the address that they asked at.
func TestRepliesComeFromTheAddressThatWasAsked(t *testing.T) {
	for _, network := range []string{"udp", "udp4"} {
		eachConnRig(t, func(r connRig) {
			var askers []netip.AddrPort
			p, err := r.ListenPacket(network, ":0", func(p *PacketConn, msg []byte, from netip.AddrPort) {
				echoDatagram(p, msg, from)
				askers = append(askers, from)
			})
			check(r.t, err)
			socket, _ := p.SyscallConn()
			check(r.t, switchOn(socket, unix.SOL_SOCKET, unix.SO_TIMESTAMP)) // comes before the address
			var peers []connPeer
			for host := range byte(100) {
				peer := r.packetPeer(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1 + host}), p.Addr().(*net.UDPAddr).AddrPort().Port()))
				peer.say("now")
				peers = append(peers, peer)
			}
			for _, peer := range peers {
				peer.receivesDatagram("now")
			}
			for _, to := range askers {
				check(r.t, errors.Join(p.Send([]byte("later"), to), p.Send([]byte("again"), to)))
			}
			for _, peer := range peers {
				peer.receivesDatagram("later")
				peer.receivesDatagram("again")
			}
		})
	}
}

func TestDatagramsOfOneSizeAreSentAsSegments(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, own := r.listenPacket("127.0.0.1:0", nil)
		peer := r.packetPeer(own)
		socket, _ := peer.Conn.(*net.UDPConn).SyscallConn()
		if err := switchOn(socket, unix.SOL_UDP, unix.UDP_GRO); err != nil { // the peer gets each send in one piece
			r.t.Skip(err)
		}
		for range 2 { // the second time, the output buffer has grown large enough
			for _, msg := range []string{"one", "two", "3", "four"} {
				check(r.t, p.WriteTo([]byte(msg), peer.LocalAddr().(*net.UDPAddr).AddrPort()))
			}
			var pieces []string
			for buf := make([]byte, 100); len(pieces) == 0 || pieces[len(pieces)-1] != "four"; {
				check(r.t, r.Run(NoWait))
				n, err := peer.Read(buf)
				check(r.t, err)
				pieces = append(pieces, string(buf[:n]))
			}
			if pieces[0] == "onetwo3" {
				return
			}
		}
		r.t.Error("they were sent one by one")
	})
}

func TestPlainSendsTakeOverWhereSegmentsAreRefused(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		sender, _ := r.listenPacket("127.0.0.1:0", nil)
		socket, _ := sender.SyscallConn()
		check(r.t, switchOn(socket, unix.SOL_SOCKET, unix.SO_NO_CHECK)) // segments need checksums
		r.burstsArriveAsWritten(sender)
	})
}

func TestWorkersShareAPortForDatagrams(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		lc := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
			return switchOn(socket, unix.SOL_SOCKET, unix.SO_REUSEPORT)
		}}
		addr := netip.MustParseAddrPort("127.0.0.1:0")
		var served [2]atomic.Int32
		for i, l := range r.workers(len(served)).Loops() {
			udp, err := lc.ListenPacket(context.Background(), "udp", addr.String())
			check(r.t, err)
			addr = udp.LocalAddr().(*net.UDPAddr).AddrPort()
			check(r.t, l.Call(func() {
				_, err = l.ServePacket(udp.(*net.UDPConn), func(p *PacketConn, msg []byte, from netip.AddrPort) {
					served[i].Add(1)
					echoDatagram(p, msg, from)
				})
			}))
			check(r.t, err)
		}
		for range 100 {
			peer := r.packetPeer(addr)
			peer.say("ping")
			peer.receivesDatagram("ping")
		}
		r.require(served[0].Load() > 0 && served[1].Load() > 0, "one loop served all")
	})
}

// The poll reports a socket for as long as its error queue holds anything.
func TestAnErrorQueueDoesNotMakeTheLoopSpin(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		r.recordLog()
		gone, address := r.listenPacket("127.0.0.1:0", nil)
		p, _ := r.listenPacket("127.0.0.1:0", nil)
		socket, _ := p.SyscallConn()
		check(r.t, errors.Join(gone.Close(), switchOn(socket, unix.SOL_IP, unix.IP_RECVERR)))
		for size := range 50 {
			check(r.t, p.WriteTo(make([]byte, size), address))
		}
		r.settle()
	})
}

func TestTheUsersControlMessagesLeaveRoomForTheReplyAddress(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, own := r.listenPacket(":0", echoDatagram)
		socket, _ := p.SyscallConn()
		check(r.t, switchOn(socket, unix.SOL_SOCKET, unix.SO_TIMESTAMP))
		check(r.t, socket.Control(func(fd uintptr) {
			check(r.t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_TIMESTAMPING, unix.SOF_TIMESTAMPING_SOFTWARE|unix.SOF_TIMESTAMPING_RX_SOFTWARE))
		}))
		peer := r.packetPeer(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 2}), own.Port()))
		peer.say("ping")
		peer.receivesDatagram("ping")
	})
}
