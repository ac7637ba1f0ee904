package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// socketPath is short enough for a unix socket, which t.TempDir may not be.
func (t rig) socketPath() string {
	dir, err := os.MkdirTemp("", "evcat")
	t.check(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "socket")
}

func (t rig) missing(path string) {
	t.Helper()
	if _, err := os.Lstat(path); !os.IsNotExist(err) {
		t.Fatal(path, "is still there:", err)
	}
}

func TestListenerServesOneClientAndFreesItsAddress(t *testing.T) {
	eachBackend(t, func(t rig) {
		server := t.evcat("-lvU "+t.socketPath(), text("down"), nil)
		stdin, feed := t.pipe()
		client := t.evcat("-U "+server.listening(), stdin, nil).prints("down")
		t.missing(server.listening())
		t.write(feed, "up")
		t.check(feed.Close())
		client.exits(0)
		server.exits(0).prints("up")
	})
}

func TestKeepServesClientsInTurn(t *testing.T) {
	eachBackend(t, func(t rig) {
		for _, stdin := range []*os.File{t.silence(), t.file("")} {
			server := t.evcat("-lkv 127.0.0.1 0", stdin, nil)
			first := t.dial("tcp", server.listening())
			t.write(first, "1")
			server.prints("1")
			second := t.dial("tcp", server.listening())
			t.write(second, "3")
			t.write(first, "2")
			t.check(first.Close())
			server.prints("123").signal(syscall.SIGINT).exits(0)
			t.expectLast(second, "")
			if want := "Connection received on " + strings.Replace(second.LocalAddr().String(), ":", " ", 1); !strings.Contains(server.stderr.String(), want) {
				t.Errorf("no %q in %q", want, &server.stderr)
			}
		}
	})
}

func TestKeepOutlivesAResetAndAnIdleClient(t *testing.T) {
	eachBackend(t, func(t rig) {
		server := t.evcat("-lkvd -w 0.5 127.0.0.1 0", nil, nil)
		rude := t.dial("tcp", server.listening()).(*net.TCPConn)
		t.check(rude.SetLinger(0))
		t.check(rude.Close())
		t.expectLast(t.dial("tcp", server.listening()), "")
		server.signal(syscall.SIGTERM).exits(0)
	})
}

func TestSignalRemovesTheSocketFile(t *testing.T) {
	eachBackend(t, func(t rig) {
		for flags, status := range map[string]int{"-lvU": 143, "-lkvU": 0, "-echo -lvU": 0} {
			server := t.evcat(flags+" "+t.socketPath(), nil, nil)
			path := server.listening()
			server.signal(syscall.SIGTERM).exits(status)
			t.missing(path)
		}
	})
}

func TestEchoServerClosesItsClientsAtASignal(t *testing.T) {
	eachBackend(t, func(t rig) {
		server := t.evcat("-lv -echo 127.0.0.1 0", nil, nil)
		conn := t.dial("tcp", server.listening())
		t.write(conn, "ping")
		t.expect(conn, "ping")
		server.signal(syscall.SIGINT)
		t.expectLast(conn, "")
		t.check(conn.Close())
		server.exits(0)
	})
}

func TestIPv6(t *testing.T) {
	ln, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skip(err)
	}
	_ = ln.Close()
	eachBackend(t, func(t rig) {
		address := t.evcat("-6lv -echo ::1 0", nil, nil).listening()
		t.evcat("-6n "+address, text("six"), nil).exits(0).prints("six")
	})
}

func TestScan(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		_, open, _ := net.SplitHostPort(peer.address)
		_, closed, _ := net.SplitHostPort(t.closedPort())
		t.same(t.evcat("-z 127.0.0.1 "+closed, nil, nil).exits(1).stderr.String(), "")
		t.evcat("-zv 127.0.0.1 "+closed, nil, nil).failsWith(1, "refused")
		report := t.evcat("-zv 127.0.0.1 "+open+"-"+open+" "+closed, text("unsent"), nil).exits(0).stderr.String()
		if want := "Connection to 127.0.0.1 " + open + " port [tcp/*] succeeded!\nevcat: "; !strings.HasPrefix(report, want) {
			t.Errorf("got %q, want %q", report, want)
		}
		t.expectLast(peer.accept(), "")
	})
}
