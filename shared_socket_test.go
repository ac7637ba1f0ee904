package ev_test

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ev/ev"
)

// A descriptor that goes to a child shares its flags with the loop's own, and os/exec makes
// it block. If the loop rested on that flag, these tests would hang.

func TestAListenerThatWentToAChildKeepsServing(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		ln := r.netListener(network, net.ListenConfig{})
		f, err := ln.(interface{ File() (*os.File, error) }).File()
		check(r.t, err)
		defer f.Close()
		s, err := r.Serve(ln, &Config{OnMessage: echoBytes})
		check(r.t, err)
		r.connect(s.Addr()).pings()
		child := exec.Command("true")
		child.ExtraFiles = []*os.File{f}
		check(r.t, errors.Join(child.Run(), unix.SetNonblock(int(f.Fd()), false)))
		for range 3 {
			r.connect(s.Addr()).pings()
			runtime.GC()
		}

		// The other owner takes a client between the poll and the accept.
		r.connect(s.Addr())
		thief := r.NewIO(int(f.Fd()), Read, func(w *IO, _ Events) {
			w.Stop()
			if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(w.Fd()), Events: unix.POLLIN}}, 0); n == 1 {
				fd, _, _ := unix.Accept(w.Fd())
				_ = unix.Close(fd)
			}
		})
		thief.SetPriority(2)
		thief.Start()
		r.settle()
		thief.Stop()
		r.connect(s.Addr()).pings()
		check(r.t, s.Close())
		check(r.t, r.Run(UntilDone))
	})
}

func TestAStreamThatWentToAChildDoesNotBlockTheLoop(t *testing.T) {
	for name, write := range map[string]func(*connProbe){
		"Write":       func(p *connProbe) { p.write(bulk()) },
		"WriteString": func(p *connProbe) { p.write(bulk()[:1]); _, _ = p.WriteString(bulkText()[1:len(bulk())]) },
		"SendFile":    func(p *connProbe) { check(p.r.t, p.SendFile(bulkFile(p.r.t), 0, int64(len(bulk())))) },
	} {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(r connRig, network string) {
				ln := r.netListener(network, net.ListenConfig{})
				peer := r.connect(ln.Addr())
				nc, err := ln.Accept()
				check(r.t, err)
				shared := os.NewFile(uintptr(duplicateSocket(r.t, nc)), "shared")
				defer nc.Close()
				p := r.adopt(shared, Config{OnOpen: widen})
				check(r.t, unix.SetNonblock(p.fd(), false))
				peer.say("?")
				p.gets("?")
				write(p)
				r.settle()
				check(r.t, p.Close())
				peer.receivesAll(bulk())
				peer.halfClose()
				p.endsWith()
			})
		})
	}
}

func TestAPipeThatWentToAChildDoesNotBlockTheLoop(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		out, in, err := os.Pipe()
		check(r.t, err)
		shared := []int{duplicateSocket(r.t, out), duplicateSocket(r.t, in)}
		reader, writer := r.adopt(out, Config{OnOpen: (*Conn).Pause}), r.adopt(in, Config{})
		for _, fd := range shared {
			check(r.t, errors.Join(unix.SetNonblock(fd, false), unix.Close(fd)))
		}
		writer.write(bulk())
		r.settle()
		reader.Resume()
		r.until(func() bool { return reader.received == len(bulk()) })
		r.settle()
	})
}

func (r connRig) netListener(network string, lc net.ListenConfig) net.Listener {
	address := "127.0.0.1:0"
	if network == "unix" {
		address = filepath.Join(socketDir(r.t), "s")
	}
	ln, err := lc.Listen(r.t.Context(), network, address)
	check(r.t, err)
	r.t.Cleanup(func() { _ = ln.Close() })
	return ln
}

// servedOptions has a client connect before Serve and one after, and returns their options.
func (r connRig) servedOptions(ln net.Listener) (queued, later [5]int) {
	var all [][5]int
	r.connect(ln.Addr())
	_, err := r.Serve(ln, &Config{OnOpen: func(c *Conn) { all = append(all, socketOptions(DescriptorOf(c))) }})
	check(r.t, err)
	r.until(func() bool { return len(all) == 1 })
	r.connect(ln.Addr())
	r.until(func() bool { return len(all) == 2 })
	return all[0], all[1]
}

func TestClientsThatWereQueuedBeforeServeGetTheUsualOptions(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		usual, _ := r.accept("tcp", Config{})
		queued, later := r.servedOptions(r.netListener("tcp", net.ListenConfig{}))
		mustEqual(r.t, queued, socketOptions(usual.fd()))
		mustEqual(r.t, later, socketOptions(usual.fd()))
	})
}

func TestServeKeepsAListenersOwnKeepAliveTime(t *testing.T) {
	lc := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, KeepAliveIdle, 77)
		})
	}}
	lc.SetMultipathTCP(false)
	eachConnRig(t, func(r connRig) {
		queued, later := r.servedOptions(r.netListener("tcp", lc))
		const noDelay, keepAliveTime = 0, 2
		r.require(queued == later && later[noDelay] != 0 && later[keepAliveTime] == 77, "the options are %v and %v", queued, later)
	})
}

func TestServeOfAWrappedListenerTellsTheTrueCause(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		server, _ := localTLS(0)
		ln := r.netListener("tcp", net.ListenConfig{})
		_, err := r.Serve(tls.NewListener(ln, server), nil)
		mustMatch(r.t, err, errors.ErrUnsupported)
		r.require(strings.Contains(err.Error(), "tls.listener") && !strings.Contains(err.Error(), "not a stream"), "the error is %q", err)
		check(r.t, ln.Close()) // which is still the caller's
	})
}
