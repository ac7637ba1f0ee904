package main

import (
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestBulkComesBackFromTheEchoServer(t *testing.T) {
	eachBackend(t, func(t rig) {
		address := t.echoServer()
		idle := t.dial("tcp", address)
		first, second := t.evcat(address, text(bulk()), nil), t.evcat(address, t.file(bulk()), nil)
		first.exits(0).prints(bulk())
		second.exits(0).prints(bulk())
		t.write(idle, "still served")
		t.expect(idle, "still served")
		t.flood(idle)
	})
}

func TestBulkGoesBothWaysAtOnce(t *testing.T) {
	eachBackend(t, func(t rig) {
		server := t.evcat("-lv 127.0.0.1 0", text(bulk()), nil)
		t.evcat(server.listening(), text(bulk()[1:]), nil).exits(0).prints(bulk())
		server.exits(0).prints(bulk()[1:])
	})
}

func TestReplyFollowsTheHalfClose(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		p := t.evcat("-w 1000 -q 1000 "+peer.address, text("request"), nil) // neither timer delays the exit
		conn := peer.accept()
		t.expectLast(conn, "request")
		t.write(conn, "reply")
		t.check(conn.Close())
		t.same(p.exits(0).prints("reply").stderr.String(), "")
	})
}

func TestSendingGoesOnAfterThePeersEOF(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		stdin, feed := t.pipe()
		printed, stdout := t.pipe()
		p := t.evcat(peer.address, stdin, stdout)
		t.check(stdout.Close())
		conn := peer.accept()
		t.write(conn, "all I have")
		t.check(conn.CloseWrite())
		t.expectLast(printed, "all I have")
		t.write(feed, "late")
		t.check(feed.Close())
		t.expectLast(conn, "late")
		p.exits(0)
	})
}

func TestWriteToAPeerThatHasGoneFails(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		stdin, feed := t.pipe()
		p := t.evcat(peer.address, stdin, nil)
		conn := peer.accept()
		t.write(conn, "bye")
		t.check(conn.Close())
		p.prints("bye")
		t.write(feed, "unheard")
		p.failsWith(1, "broken pipe|reset")
	})
}

func TestDetachedSendsNothingAndEndsWithThePeer(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer, stdin := t.peer(), t.file("unread")
		p := t.evcat("-d "+peer.address, stdin, nil)
		conn := peer.accept()
		t.write(conn, "download")
		p.prints("download")
		t.check(conn.SetReadDeadline(time.Now().Add(20 * time.Millisecond)))
		if n, err := conn.Read(make([]byte, 1)); !os.IsTimeout(err) {
			t.Fatal("it sent data or EOF:", n, err)
		}
		t.check(conn.CloseWrite())
		p.exits(0)
		t.expectLast(stdin, "unread")
	})
}

func TestSlowStdoutHoldsThePeerBackAndLosesNothing(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		printed, stdout := t.pipe()
		p := t.evcat("-d -w 1.5 "+peer.address, nil, stdout)
		t.check(stdout.Close())
		conn := peer.accept()
		sent := t.flood(conn)
		t.check(conn.Close())
		time.Sleep(1500 * time.Millisecond) // a stall that outlasts -w, which must not count it
		t.expectLast(printed, string(make([]byte, sent)))
		p.exits(0)
	})
}

func TestSlowPeerHoldsStdinBack(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		stdin, feed := t.pipe()
		p := t.evcat(peer.address, stdin, nil)
		conn := peer.accept()
		sent := t.flood(feed)
		t.check(feed.Close())
		t.expectLast(conn, string(make([]byte, sent)))
		t.check(conn.Close())
		p.exits(0)
	})
}

func TestQuitDoesNotCutAnUploadToAPeerThatTalks(t *testing.T) {
	eachBackend(t, func(t rig) {
		const piece = 64 << 10
		peer := t.peer()
		p := t.evcat("-q0 "+peer.address, t.file(bulk()), nil)
		conn := peer.accept()
		t.check(conn.SetReadBuffer(piece)) // so that the end of the upload waits on evcat's side
		for rest := bulk(); rest != ""; rest = rest[piece:] {
			t.write(conn, "go on")
			t.expect(conn, rest[:piece])
		}
		t.expectLast(conn, "")
		t.check(conn.Close())
		p.exits(0)
	})
}

func TestTimersEndAConnectionThatThePeerKeeps(t *testing.T) {
	eachBackend(t, func(t rig) {
		for _, flag := range []string{"-q 0.3", "-w 0.3"} {
			peer, began := t.peer(), time.Now()
			p := t.evcat(flag+" "+peer.address, nil, nil)
			conn := peer.accept()
			if p.exits(0); time.Since(began) < 300*time.Millisecond {
				t.Error(flag, "ended it early")
			}
			t.expectLast(conn, "")
		}
	})
}

func TestRateHoldsEachDirectionBack(t *testing.T) {
	eachBackend(t, func(t rig) {
		data := bulk()[:16<<10]
		for _, flags := range [][2]string{{"-rate 64k", ""}, {"", "-rate 64k"}, {"", "-rate 64k -echo"}} {
			server := t.evcat("-lv 127.0.0.1 0 "+flags[1], nil, nil)
			address, began := server.listening(), time.Now()
			receiver := t.evcat(flags[0]+" "+address, text(data), nil).exits(0)
			if !strings.Contains(flags[1], "-echo") {
				receiver = server.exits(0)
			}
			if receiver.prints(data); time.Since(began) < 200*time.Millisecond {
				t.Error(flags, "did not hold it back")
			}
		}
	})
}

func TestFailuresAreOneLine(t *testing.T) {
	eachBackend(t, func(t rig) {
		stdin := t.file("unread")
		t.evcat(t.closedPort(), stdin, nil).failsWith(1, "refused")
		t.expectLast(stdin, "unread")
		t.evcat("-l "+t.peer().address, nil, nil).failsWith(1, "in use")
		t.evcat("-6 "+t.peer().address, nil, nil).failsWith(1, "no suitable address")
		t.evcat("-U "+t.socketPath(), nil, nil).failsWith(1, "no such file")

		peer := t.peer()
		p := t.evcat(peer.address, t.silence(), nil)
		conn := peer.accept()
		t.write(conn, "half")
		p.prints("half")
		t.check(conn.SetLinger(0))
		t.check(conn.Close())
		p.failsWith(1, "reset")

		t.evcat(peer.address, t.own(os.Open(t.TempDir())), nil).failsWith(1, "read stdin")
		if _, err := io.ReadAll(peer.accept()); err == nil {
			t.Error("the peer took a failed transfer for whole")
		}

		printed, stdout := t.pipe()
		t.check(printed.Close())
		t.evcat(t.echoServer(), text(bulk()), stdout).failsWith(1, "write stdout: broken pipe")
	})
}

func TestSignalsEndATransfer(t *testing.T) {
	eachBackend(t, func(t rig) {
		for sig, status := range map[os.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
			peer := t.peer()
			p := t.evcat(peer.address, t.silence(), nil)
			conn := peer.accept()
			t.write(conn, "so far")
			t.same(p.prints("so far").signal(sig).exits(status).stderr.String(), "")
			t.expectLast(conn, "")
		}
	})
}

func TestSignalEndsItThoughStdoutIsStuck(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		_, stdout := t.pipe()
		p := t.evcat("-d "+peer.address, nil, stdout)
		conn := peer.accept()
		t.write(conn, "x")
		t.flood(conn)
		p.signal(syscall.SIGTERM).exits(143)
	})
}

func TestSourcePort(t *testing.T) {
	eachBackend(t, func(t rig) {
		// A socket that is bound with SO_REUSEADDR keeps the port from strangers, but not from evcat.
		holder := t.peer()
		t.dial("tcp", holder.address)
		holder.accept()
		t.check(holder.Close())
		_, port, _ := net.SplitHostPort(holder.address)
		peer := t.peer()
		t.evcat("-p "+port+" "+peer.address, nil, nil)
		t.same(peer.accept().RemoteAddr().String(), holder.address)
	})
}

func TestSourceAddress(t *testing.T) {
	eachBackend(t, func(t rig) {
		other, err := net.ListenPacket("udp", "127.0.0.2:0")
		if err != nil {
			t.Skip(err)
		}
		defer other.Close()
		peer := t.peer()
		t.evcat("-s 127.0.0.2 "+peer.address, nil, nil)
		t.same(peer.accept().RemoteAddr().(*net.TCPAddr).IP.String(), "127.0.0.2")

		t.evcat("-u -s 127.0.0.3 "+other.LocalAddr().String(), text("x"), nil)
		t.check(other.SetDeadline(time.Now().Add(patience)))
		_, from, err := other.ReadFrom(make([]byte, 1))
		t.check(err)
		t.same(from.(*net.UDPAddr).IP.String(), "127.0.0.3")
	})
}

func TestCRLFIsNotDoubled(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		stdin, typed := t.pipe()
		t.evcat("-C "+peer.address, stdin, nil)
		conn := peer.accept()
		t.write(typed, "\na\n\nb\r\nc\r")
		t.expect(conn, "\r\na\r\n\r\nb\r\nc\r")
		t.write(typed, "\nd")
		t.check(typed.Close())
		t.expectLast(conn, "\nd")
	})
}

func TestNoShutdownSendsNoEOFUntilThePeerHas(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		p := t.evcat("-no-shutdown "+peer.address, t.file("request"), nil)
		conn := peer.accept()
		t.expect(conn, "request")
		t.write(conn, "reply")
		p.prints("reply")
		t.check(conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond)))
		if _, err := conn.Read(make([]byte, 1)); !os.IsTimeout(err) {
			t.Fatal("the server read", err)
		}
		t.check(conn.CloseWrite())
		p.exits(0)

		stdin, typed := t.pipe()
		p = t.evcat("-no-shutdown "+peer.address, stdin, nil)
		conn = peer.accept()
		t.check(conn.CloseWrite())
		t.write(typed, "late")
		t.check(typed.Close())
		t.expectLast(conn, "late")
		p.exits(0)
	})
}

func TestAnInterruptedTransferFailsAtBothEnds(t *testing.T) {
	eachBackend(t, func(t rig) {
		receiver := t.evcat("-lv 127.0.0.1 0", nil, nil)
		stdin, feed := t.pipe()
		sender := t.evcat(receiver.listening(), stdin, nil)
		t.write(feed, "the first half")
		receiver.prints("the first half")
		sender.signal(syscall.SIGTERM).exits(143)
		receiver.exits(1)

		printed, stdout := t.pipe()
		t.check(printed.Close())
		receiver = t.evcat("-dlv 127.0.0.1 0", nil, stdout)
		t.evcat("-no-shutdown "+receiver.listening(), text("lost"), nil).failsWith(1, "reset")
		receiver.exits(1)
	})
}

func TestATimeoutThatCutsATransferFailsAtBothEnds(t *testing.T) {
	eachBackend(t, func(t rig) {
		printed, stdout := t.pipe()
		receiver := t.evcat("-dlv 127.0.0.1 0", nil, stdout)
		t.evcat("-w 0.5 "+receiver.listening(), t.file(bulk()+bulk()), nil).failsWith(1, "not delivered")
		go func() { _, _ = io.Copy(io.Discard, printed) }()
		if why := receiver.exits(1).stderr.String(); !strings.Contains(why, "reset") {
			t.Error(why)
		}
	})
}
