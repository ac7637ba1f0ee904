package ev_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

func TestServersAndClientsShareALoop(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		servers := []*Server{r.listen("tcp", &Config{OnMessage: echoBytes}), r.listen("unix", &Config{OnMessage: echoBytes})}
		first, second := r.dial(servers[0].Addr(), Config{}), r.dial(servers[1].Addr(), Config{})
		first.write([]byte("1"))
		second.write([]byte("2"))
		first.gets("1")
		second.gets("2")
		check(r.t, servers[0].Close())
		mustMatch(r.t, servers[0].Close(), net.ErrClosed)
		first.endsWith(io.EOF)
		second.write([]byte("3"))
		second.gets("2", "3")
		servers[1].Shutdown(patience, nil)
		check(r.t, r.Run(UntilDone))
		r.require(second.closed, "Run returned with a connection open")
	})
}

func TestConnectionsAreSpreadOverWorkersWhichCanDial(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		workers, homes := r.workers(3), make(chan *Loop, 6)
		backend := r.listen("tcp", &Config{OnMessage: echoBytes}).Addr().String()
		s := r.listen("tcp", &Config{Workers: workers, OnMessage: func(front *Conn, msg []byte) {
			echoBytes(front.Loop().Dial("tcp", backend, &Config{OnMessage: func(back *Conn, msg []byte) {
				if back.Loop() == front.Loop() {
					homes <- back.Loop()
				}
				echoBytes(front, msg)
			}}), msg)
		}})
		count := map[*Loop]int{}
		for range cap(homes) {
			r.connect(s.Addr()).pings()
			count[receive(r.t, homes)]++
		}
		for _, l := range workers.Loops() {
			mustEqual(r.t, count[l], 2)
		}
	})
}

func TestGroupCloseEndsItsConnectionsAndMayBeRepeated(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		workers := r.workers(2)
		cfg := &Config{Workers: workers, OnMessage: echoBytes}
		reasons, s := reportCloses(cfg), r.listen("tcp", cfg)
		peer := r.connect(s.Addr())
		peer.pings()
		var closers sync.WaitGroup
		for range 4 {
			closers.Go(func() { _ = workers.Close() })
		}
		closers.Wait()
		mustEqual(r.t, len(reasons), 1)
		mustMatch(r.t, <-reasons, net.ErrClosed)
		peer.receivesAll(nil)
		mustMatch(r.t, workers.Next().Post(func() {}), net.ErrClosed)
		_, err := r.connect(s.Addr()).rest() // there is no one left to serve it
		mustMatch(r.t, err, unix.ECONNRESET)
		r.shutsDownAtOnce(s)

		_, err = NewGroup(2, Options{Backend: "none"})
		mustMatch(r.t, err, errors.ErrUnsupported)
	})
}

func TestMaxConnsLeavesFurtherClientsWaiting(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for _, workers := range []*Group{nil, r.workers(2)} {
			var opened atomic.Int32
			s := r.listen("tcp", &Config{Workers: workers, MaxConns: 2, OnMessage: echoBytes, OnOpen: func(*Conn) { opened.Add(1) }})
			peers := []connPeer{r.connect(s.Addr()), r.connect(s.Addr()), r.connect(s.Addr()), r.connect(s.Addr())}
			for i := range 3 {
				peers[i].pings()
				peers[i+1].pings()
				r.settle()
				mustEqual(r.t, int(opened.Load()), i+2)
				check(r.t, peers[i].Close())
			}
		}
	})
}

func TestShutdownLetsConnectionsFinishUntilItsDeadline(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var probes []*connProbe
		s := r.listen("tcp", &Config{OnOpen: func(c *Conn) {
			p := &connProbe{r: r, Conn: c, opened: true}
			probes = append(probes, p)
			c.SetConfig(p.observe(Config{Split: Lines, OnMessage: echoBytes}))
		}})
		open := func(input string) (*connProbe, connPeer) {
			n, peer := len(probes), r.connect(s.Addr())
			r.until(func() bool { return len(probes) > n })
			if peer.say(input); input != "" {
				probes[n].awaitInput(len(input))
			}
			return probes[n], peer
		}
		idle, idlePeer := open("")
		writing, writingPeer := open("")
		owing, owingPeer := open("")
		halfway, halfwayPeer := open("hal")
		stuck, _ := open("never ends")
		fresh, freshPeer := open("just now\n")
		output := []byte(strings.Repeat(string(bulk()), 4))
		writing.write(output)
		owing.Pause()

		done := 0
		s.Shutdown(time.Hour, func() { done++; r.require(stuck.closed, "done ran before the last OnClose") })
		s.Shutdown(time.Hour, func() { done++ })
		r.addressIsFree(s.Addr())
		r.settle()
		halfwayPeer.say("f\n")
		owing.write([]byte("owed"))
		owing.Resume()
		for peer, want := range map[connPeer]string{idlePeer: "", writingPeer: string(output), owingPeer: "owed", halfwayPeer: "half", freshPeer: "just now"} {
			peer.receivesAll([]byte(want))
			check(r.t, peer.Close())
		}
		for _, p := range []*connProbe{idle, writing, owing, halfway, fresh} {
			p.endsWith(net.ErrClosed)
		}
		r.require(!stuck.closed && done == 0, "it did not wait for the deadline")
		r.freeze()(time.Hour + time.Second)
		check(r.t, r.Run(UntilDone))
		stuck.endsWith(os.ErrDeadlineExceeded)
		mustEqual(r.t, done, 2)
	})
}

// shutsDownAtOnce checks that s counts no connection as open.
func (r connRig) shutsDownAtOnce(s *Server) {
	r.t.Helper()
	done := false
	s.Shutdown(time.Hour, func() { done = true })
	r.until(func() bool { return done })
}

// addressIsFree checks that addr can be listened on.
func (r connRig) addressIsFree(addr net.Addr) {
	r.t.Helper()
	ln, err := net.Listen(addr.Network(), addr.String())
	check(r.t, err)
	check(r.t, ln.Close())
}

func TestOnShutdownDecidesHowAConnectionEnds(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{OnMessage: echoBytes, OnShutdown: func(c *Conn) { echoBytes(c, []byte("leave")) }})
		p.server.Shutdown(patience, nil)
		peer.receives([]byte("leave"))
		peer.pings()
		peer.halfClose()
		check(r.t, r.Run(UntilDone))
		p.endsWith(io.EOF)
		peer.hearEOF()
	})
}

func TestAServerStopsBeforeRunAndAfterClose(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		closed, shut, done := r.listen("tcp", nil), r.listen("unix", nil), 0
		_, err := r.Listen("tcp", closed.Addr().String(), nil)
		mustMatch(r.t, err, unix.EADDRINUSE)
		check(r.t, closed.Close())
		for _, s := range []*Server{closed, shut} {
			s.Shutdown(time.Hour, func() { done++ })
			r.addressIsFree(s.Addr())
		}
		mustEqual(r.t, done, 0)
		check(r.t, r.Run(UntilDone))
		mustEqual(r.t, done, 2)
		mustMatch(r.t, shut.Close(), net.ErrClosed)

		check(r.t, r.Close())
		_, err = r.Listen("tcp", "127.0.0.1:0", nil)
		mustMatch(r.t, err, net.ErrClosed)
	})
}

func TestStoppingAServerReachesConnectionsOnTheirWayToAWorker(t *testing.T) {
	for name, stop := range map[string]func(*Server, *Loop, *Group){
		"Close":       func(s *Server, _ *Loop, _ *Group) { _ = s.Close() },
		"Shutdown":    func(s *Server, _ *Loop, _ *Group) { s.Shutdown(patience, nil) },
		"Loop.Close":  func(_ *Server, l *Loop, _ *Group) { _ = l.Close() },
		"Group.Close": func(_ *Server, _ *Loop, g *Group) { go g.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				workers, release := r.workers(1), make(chan struct{})
				var open atomic.Int32
				s := r.listen("tcp", &Config{Workers: workers, OnOpen: func(*Conn) { open.Add(1) }, OnClose: func(*Conn, error) { open.Add(-1) }})
				check(r.t, workers.Next().Post(func() { <-release }))
				peers := []connPeer{r.connect(s.Addr()), r.connect(s.Addr())}
				r.settle()
				stop(s, r.Loop, workers)
				close(release)
				for _, peer := range peers {
					peer.hearEOF()
					check(r.t, peer.Close())
				}
				eventually(r.t, "each connection that opened has closed", func() bool { return open.Load() == 0 })
			})
		})
	}
}

func TestOutOfDescriptorsAServerWaitsAndRecovers(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		log := r.recordLog()
		s := r.listen("tcp", &Config{OnMessage: echoBytes})
		served := r.connect(s.Addr())
		served.pings()
		waiting := []connPeer{r.connect(s.Addr()), r.connect(s.Addr())}

		// Every number under the limit is taken, while poll, which obeys it too, has enough.
		var limit unix.Rlimit
		check(r.t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		low := limit
		low.Cur = 64
		check(r.t, unix.Setrlimit(unix.RLIMIT_NOFILE, &low))
		defer func() { check(r.t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
		var hoard []int
		free := func() {
			for ; len(hoard) > 0; hoard = hoard[1:] {
				_ = unix.Close(hoard[0])
			}
		}
		defer free()
		for fd, err := unix.Dup(ListenerOf(s)); err == nil; fd, err = unix.Dup(ListenerOf(s)) {
			hoard = append(hoard, fd)
		}
		start := time.Now()
		r.until(func() bool { return strings.Contains(log.String(), "too many open files") })
		r.settle()
		served.pings()
		warnings := strings.Count(log.String(), "too many open files")
		r.require(warnings >= 1 && warnings <= 1+int(time.Since(start).Seconds()), "the log is %q", log)
		free()
		for _, peer := range waiting {
			peer.pings()
		}
	})
}

func TestAListenerThatThePollHasDroppedComesBack(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		s := r.listen("tcp", &Config{OnMessage: echoBytes})
		DropFromPoll(r.Loop, ListenerOf(s))
		check(r.t, r.Run(NoWait))
		r.connect(s.Addr()).pings()
	})
}

func requireIPv6(t testing.TB) {
	ln, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skip(err)
	}
	check(t, ln.Close())
}

func TestAddressesAreThoseOfPackageNet(t *testing.T) {
	requireIPv6(t)
	interfaces, err := net.Interfaces()
	check(t, err)
	eachConnRig(t, func(r connRig) {
		for _, network := range []string{"tcp", "tcp4", "tcp6"} {
			for _, host := range []string{"", "0.0.0.0", "::", "127.0.0.1", "::1", "::ffff:127.0.0.1", "::1%1", "::1%" + interfaces[0].Name} {
				var gone *Conn
				address := net.JoinHostPort(host, "0")
				s, err := r.Listen(network, address, &Config{OnClose: func(c *Conn, _ error) { gone = c }})
				model, modelErr := net.Listen(network, address)
				if mustEqual(r.t, fmt.Sprint(err), fmt.Sprint(modelErr)); err != nil {
					continue
				}
				own, modelled := s.Addr().(*net.TCPAddr).AddrPort(), model.Addr().(*net.TCPAddr).AddrPort()
				mustEqual(r.t, own.Addr(), modelled.Addr())
				check(r.t, model.Close())
				for _, to := range []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()} {
					ip := own.Addr().WithZone("").Unmap()
					if served := ip == to || ip.IsUnspecified() && (network == "tcp" || ip.Is4() == to.Is4()); !served {
						continue
					}
					client := r.dial(net.TCPAddrFromAddrPort(netip.AddrPortFrom(to, own.Port())), Config{OnOpen: func(c *Conn) { _ = c.Close() }})
					gone = nil
					r.until(func() bool { return client.closed && gone != nil })
					mustEqual(r.t, gone.RemoteAddr().String(), client.LocalAddr().String())
					mustEqual(r.t, gone.LocalAddr().String(), client.RemoteAddr().String())
				}
				check(r.t, s.Close())
			}
		}
	})
}

func TestListenRemovesOnlyADeadSocket(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		dir := socketDir(r.t)
		at := func(name string) string { return filepath.Join(dir, name) }
		opened := 0
		live, err := r.Listen("unix", at("Live%20"), &Config{OnMessage: echoBytes, OnOpen: func(*Conn) { opened++ }})
		check(r.t, err)
		datagrams, err := net.ListenPacket("unixgram", at("datagrams"))
		check(r.t, err)
		defer datagrams.Close()
		dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: at("dead")})
		check(r.t, err)
		dead.SetUnlinkOnClose(false)
		check(r.t, errors.Join(dead.Close(), os.WriteFile(at("file"), nil, 0o600), os.Mkdir(at("dir"), 0o700), os.Symlink(at("dead"), at("link"))))

		for _, name := range []string{"Live%20", "datagrams", "file", "dir", "link"} {
			_, err := r.Listen("unix", at(name), nil)
			_, statErr := os.Lstat(at(name))
			r.require(err != nil && statErr == nil, "%s: %v, %v", name, err, statErr)
		}
		r.connect(live.Addr()).pings()
		mustEqual(r.t, opened, 1)
		_, err = r.Listen("unix", at(strings.Repeat("x", 200)), nil)
		mustMatch(r.t, err, unix.EINVAL)

		first, err := r.Listen("unix", at("dead"), nil)
		check(r.t, errors.Join(err, os.Remove(at("dead"))))
		successor, err := r.Listen("unix", at("dead"), &Config{OnMessage: echoBytes})
		check(r.t, errors.Join(err, first.Close()))
		r.connect(successor.Addr()).pings()
		check(r.t, successor.Close())
		_, err = os.Lstat(at("dead"))
		mustMatch(r.t, err, fs.ErrNotExist)
	})
}

func TestServeTakesOverAnInheritedListener(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		original, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(socketDir(r.t), "s")})
		check(r.t, err)
		f, err := original.File()
		check(r.t, err)
		f.Fd() // makes the socket block, as os/exec does
		s, err := r.Serve(original, &Config{OnMessage: echoBytes})
		check(r.t, errors.Join(err, f.Close()))
		mustMatch(r.t, original.Close(), net.ErrClosed)
		liveHeap() // runs finalizers
		r.connect(s.Addr()).pings()
		check(r.t, s.Close())
		_, err = os.Lstat(s.Addr().String())
		check(r.t, err)

		_, err = r.Serve(struct{ net.Listener }{original}, nil)
		mustMatch(r.t, err, errors.ErrUnsupported)
	})
}

// socketOptions returns NODELAY, and whether, when, how often and how many times to probe.
func socketOptions(fd int) (values [5]int) {
	for i, o := range [][2]int{
		{unix.IPPROTO_TCP, unix.TCP_NODELAY}, {unix.SOL_SOCKET, unix.SO_KEEPALIVE},
		{unix.IPPROTO_TCP, KeepAliveIdle}, {unix.IPPROTO_TCP, unix.TCP_KEEPINTVL}, {unix.IPPROTO_TCP, unix.TCP_KEEPCNT},
	} {
		values[i], _ = unix.GetsockoptInt(fd, o[0], o[1])
	}
	return values
}

func TestConnectionsHaveTheSocketOptionsOfPackageNet(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		served, peer := r.accept("tcp", Config{})
		dialed := r.dial(r.listen("tcp", nil).Addr(), Config{})
		r.until(func() bool { return dialed.opened })
		model := duplicateSocket(r.t, peer.Conn)
		defer unix.Close(model)
		mustEqual(r.t, socketOptions(served.fd()), socketOptions(model))
		mustEqual(r.t, socketOptions(dialed.fd()), socketOptions(model))
	})
}

func TestShortLivesLeakNothing(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		defer noteResources(r.t)()
		for range 10 {
			r := connRig{newLoop(r.t), r.t}
			s, closes := r.listen("unix", &Config{OnMessage: echoBytes}), 0
			cfg := &Config{OnMessage: func(c *Conn, _ []byte) { _ = c.Close() }, OnClose: func(*Conn, error) { closes++ }}
			for range 100 {
				echoBytes(r.Dial("unix", s.Addr().String(), cfg), []byte("x"))
			}
			r.Dial("unix", s.Addr().String()+"-missing", cfg)
			_, err := r.Listen("unix", s.Addr().String(), nil)
			mustMatch(r.t, err, unix.EADDRINUSE)
			r.until(func() bool { return closes == 101 })
			r.shutsDownAtOnce(s)
			check(r.t, r.Run(UntilDone)) // which returns only if nothing is left
			r.Dial("unix", s.Addr().String(), cfg)
			check(r.t, r.Close())
			mustEqual(r.t, closes, 102)
		}
	})
}

func TestAChildProcessInheritsNoDescriptor(t *testing.T) {
	inherited := func(t testing.TB) string {
		out, err := exec.Command("ls", "/dev/fd/").Output()
		check(t, err)
		return string(out)
	}
	before := inherited(t)
	eachConnRig(t, func(r connRig) {
		served, _ := r.accept("tcp", Config{})
		dialed := r.dial(r.listen("unix", nil).Addr(), Config{})
		r.until(func() bool { return dialed.opened })
		_, err := r.ListenPacket("udp", "127.0.0.1:0", nil)
		check(r.t, errors.Join(err, served.SendFile(bulkFile(r.t), 0, 1<<20)))
		mustEqual(r.t, inherited(r.t), before)
	})
}

func TestShutdownTimeoutIsTheReasonOfAStalledClose(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, _ := r.accept("tcp", Config{HighWater: -1})
		p.write(bulk())
		p.server.Shutdown(50*time.Millisecond, nil)
		r.until(func() bool { return p.closed })
		mustMatch(r.t, p.reason, os.ErrDeadlineExceeded)
	})
}

func TestASecondShutdownCanShortenTheFirst(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, _ := r.accept("tcp", Config{OnShutdown: stayOpen})
		p.server.Shutdown(-1, nil)
		p.server.Shutdown(0, nil)
		r.settle()
		r.require(p.closed, "the connection is still open")
		p.endsWith(os.ErrDeadlineExceeded)
	})
}
