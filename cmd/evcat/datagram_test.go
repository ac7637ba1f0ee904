package main

import (
	"net"
	"syscall"
	"testing"
)

func TestDatagramsComeBackFromTheEchoServer(t *testing.T) {
	eachBackend(t, func(t rig) {
		server := t.evcat("-luv -echo 127.0.0.1 0", nil, nil)
		data := bulk()[:3*datagramSize+1]
		t.evcat("-u "+server.listening(), t.file(data), nil).prints(data).signal(syscall.SIGINT).exits(130)
		t.evcat("-uz "+server.listening(), nil, nil).exits(0)
		server.signal(syscall.SIGTERM).exits(0)
	})
}

func TestUDPListenerSticksToItsFirstSender(t *testing.T) {
	eachBackend(t, func(t rig) {
		server := t.evcat("-luv 127.0.0.1 0", text("reply"), nil)
		first, stranger := t.dial("udp", server.listening()), t.dial("udp", server.listening())
		t.write(first, "1")
		t.expect(first, "reply")
		t.write(stranger, "x")
		t.write(first, "") // which is no EOF
		t.write(first, "2")
		server.prints("12")
	})
}

func TestUDPKeepHearsAllAndAnswersTheLast(t *testing.T) {
	eachBackend(t, func(t rig) {
		stdin, feed := t.pipe()
		server := t.evcat("-lukv 127.0.0.1 0", stdin, nil)
		for i, flag := range []string{"-w0", "-q 0.01"} {
			t.evcat("-u "+flag+" "+server.listening(), text("ab"[i:i+1]), nil).exits(0)
		}
		t.evcat("-u -w 0.01 "+server.listening(), t.silence(), nil).exits(0)
		last := t.dial("udp", server.listening())
		t.write(last, "c")
		server.prints("abc")
		t.write(feed, "reply")
		t.expect(last, "reply")
	})
}

func TestUDPRefusalIsHeard(t *testing.T) {
	eachBackend(t, func(t rig) {
		// A socket that is connected elsewhere holds its port, and refuses everyone else.
		other, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		address := t.dial("udp", t.keep(other, err).LocalAddr().String()).LocalAddr().String()
		t.evcat("-u "+address, text("anyone?"), nil).failsWith(1, "refused")
		t.evcat("-uzv -w 100 "+address, nil, nil).failsWith(1, "refused")
	})
}
