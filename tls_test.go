package ev_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// eachTLSVersion is eachBackend for TLS 1.2 and 1.3.
func eachTLSVersion(t *testing.T, test func(t *testing.T, l *Loop, server, client *tls.Config)) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			eachBackend(t, func(t *testing.T, l *Loop) {
				server, client := localTLS(version)
				test(t, l, server, client)
			})
		})
	}
}

func tlsEcho(server *tls.Config) *Config {
	return &Config{TLS: server, OnMessage: func(c *Conn, p []byte) { _, _ = c.Write(p) }}
}

// pingOverTLS dials an echo server, and returns the state after one round trip.
func pingOverTLS(t *testing.T, l *Loop, addr string, client *tls.Config) (state *tls.ConnectionState, err error) {
	closed := false
	c := l.Dial("tcp", addr, &Config{
		TLS:       client,
		OnMessage: func(c *Conn, _ []byte) { state, _ = c.TLS(), c.Close() },
		OnClose:   func(_ *Conn, reason error) { closed, err = true, reason },
	})
	_, _ = c.Write([]byte("?"))
	mustEqual(t, c.TLS(), nil)
	runUntil(t, l, func() bool { return closed })
	return state, err
}

func handshakeGoroutines() int {
	stacks := make([]byte, 4<<20)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("(*tlsHandshake).run("))
}

// A shapedConn lets a test decide how a TLS peer's bytes go out.
type shapedConn struct {
	net.Conn
	write func([]byte)
}

func (c *shapedConn) Write(p []byte) (int, error) {
	c.write(p)
	return len(p), nil
}

// A coalescingConn holds its output back until it next reads.
type coalescingConn struct {
	net.Conn
	held bytes.Buffer
}

func (c *coalescingConn) Write(p []byte) (int, error) { return c.held.Write(p) }

func (c *coalescingConn) Read(p []byte) (int, error) {
	if _, err := c.held.WriteTo(c.Conn); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// trickling sends a byte for each iteration of l.
func trickling(l *Loop, nc net.Conn) net.Conn {
	return &shapedConn{nc, func(p []byte) {
		for i := range p {
			_ = nc.SetDeadline(time.Now().Add(patience)) // on a slow machine, all the bytes together take longer
			_, _ = nc.Write(p[i : i+1])
			_ = l.Call(func() {})
		}
	}}
}

func TestTLSClientVerifiesTheDialedHost(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		addr := listenLocally(t, l, tlsEcho(server))
		state, err := pingOverTLS(t, l, addr, client)
		check(t, err)
		mustEqual(t, state.Version, client.MaxVersion)
		mustEqual(t, len(state.VerifiedChains), 1)
		mustEqual(t, client.ServerName, "")

		_, err = pingOverTLS(t, l, addr, &tls.Config{MaxVersion: client.MaxVersion, RootCAs: x509.NewCertPool()})
		if _, ok := errors.AsType[x509.UnknownAuthorityError](err); !ok {
			t.Errorf("an unknown authority gave %v", err)
		}
		_, err = pingOverTLS(t, l, addr, &tls.Config{MaxVersion: client.MaxVersion})
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
			t.Errorf("the default settings gave %v", err)
		}
		client.ServerName = "other.test"
		_, err = pingOverTLS(t, l, addr, client)
		if _, ok := errors.AsType[x509.HostnameError](err); !ok {
			t.Errorf("another name gave %v", err)
		}
	})
}

func TestTLSNegotiatesNameProtocolCertificateAndResumption(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		server.NextProtos, client.NextProtos = []string{"a", "b"}, []string{"c", "b"}
		server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, client.RootCAs
		var seen []string
		cfg := tlsEcho(server)
		cfg.OnOpen = func(c *Conn) {
			s := c.TLS()
			seen = append(seen, fmt.Sprintf("%s %s %s %v", s.ServerName, s.NegotiatedProtocol, s.PeerCertificates[0].Subject, s.DidResume))
		}
		addr := strings.Replace(listenLocally(t, l, cfg), "127.0.0.1", "localhost", 1)
		if state, err := pingOverTLS(t, l, addr, client); state != nil || err == nil {
			t.Fatalf("a client without a certificate got %v, %v", state, err)
		}
		client.Certificates, client.ClientSessionCache = server.Certificates, tls.NewLRUClientSessionCache(1)
		for _, resumed := range []bool{false, true} {
			state, err := pingOverTLS(t, l, addr, client)
			check(t, err)
			mustEqual(t, state.NegotiatedProtocol, "b")
			mustEqual(t, state.DidResume, resumed)
		}
		mustEqual(t, strings.Join(seen, ", "), "localhost b CN=local false, localhost b CN=local true")
	})
}

func TestTLSServerTakesItsInputInAnyPieces(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		addr := serveInBackground(t, l, tlsEcho(server))
		client.ClientSessionCache = tls.NewLRUClientSessionCache(1) // resuming, a TLS 1.2 client has the last flight too
		for _, shape := range []func(net.Conn) net.Conn{
			func(nc net.Conn) net.Conn { return trickling(l, nc) },
			func(nc net.Conn) net.Conn { return &coalescingConn{Conn: nc} },
		} {
			p := newWirePeer(t, shape(dialWire(t, addr).Conn)).secured(client)
			p.say("first")
			p.say("second")
			p.hear("firstsecond")
		}
	})
}

func TestTLSClientTakesItsInputInAnyPieces(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		addr, accept := acceptWires(t)
		runInBackground(t, l)
		for _, shape := range []func(net.Conn) net.Conn{
			func(nc net.Conn) net.Conn { return trickling(l, nc) },
			func(nc net.Conn) net.Conn { return &coalescingConn{Conn: nc} },
		} {
			check(t, l.Call(func() { l.Dial("tcp", addr, tlsEcho(client)) }))
			p := newWirePeer(t, tls.Server(shape(accept().Conn), server))
			p.say("greeting")
			p.hear("greeting")
		}
	})
}

func TestTLSHandshakeWithASilentPeerTimesOutWithoutSpinning(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		server, client := localTLS(0)
		*HandshakeTimeoutOf(l) = 100 * time.Millisecond
		addr := serveInBackground(t, l, tlsEcho(server))
		silent, halting := dialWire(t, addr), dialWire(t, addr)
		halting.say("\x16\x03\x01")
		mute, _ := acceptWires(t)
		cfg := tlsEcho(client)
		closes := reportCloses(cfg)
		check(t, l.Call(func() { l.Dial("tcp", mute, cfg) }))
		silent.hearEOF()
		halting.hearEOF()
		mustMatch(t, receive(t, closes), os.ErrDeadlineExceeded)
		if n := onLoop(t, l, l.Stats).Iterations; n > 60 {
			t.Errorf("waiting took %d iterations", n)
		}
		eventually(t, "the handshakes have ended", func() bool { return handshakeGoroutines() == 0 })
	})
}

func TestTLSHandshakeFailsOnEOFAndOnOtherProtocols(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		_, client := localTLS(0)
		addr, accept := acceptWires(t)
		cfg := tlsEcho(client)
		closes := reportCloses(cfg)
		runInBackground(t, l)
		check(t, l.Call(func() { l.Dial("tcp", addr, cfg) }))
		accept().halfClose()
		mustMatch(t, receive(t, closes), io.ErrUnexpectedEOF)
		check(t, l.Call(func() { l.Dial("tcp", addr, cfg) }))
		accept().say(plainOK)
		if _, ok := errors.AsType[tls.RecordHeaderError](receive(t, closes)); !ok {
			t.Error("plain text was not reported as such")
		}
	})
}

func TestTLSCallbacksCannotHoldUpOrEndTheLoop(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		server, client := localTLS(0)
		entered, release := make(chan net.Conn), make(chan struct{})
		server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			switch hello.ServerName {
			case "slow":
				entered <- hello.Conn
				<-release
			case "panic":
				panic("no certificate")
			case "exit":
				runtime.Goexit()
			}
			return nil, nil
		}
		addr := serveInBackground(t, l, tlsEcho(server))
		as := func(name string, p wirePeer) error {
			return tls.Client(p.Conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
		}
		slow, outcome := dialWire(t, addr), make(chan error)
		go func() { outcome <- as("slow", slow) }()
		transport := receive(t, entered)
		mustEqual(t, transport.RemoteAddr().String(), slow.LocalAddr().String())
		mustEqual(t, transport.LocalAddr().String(), addr)
		if as("panic", dialWire(t, addr)) == nil || as("exit", dialWire(t, addr)) == nil {
			t.Error("a handshake outlived its callback")
		}
		p := dialWire(t, addr).secured(client)
		p.say("meanwhile")
		p.hear("meanwhile")
		close(release)
		check(t, receive(t, outcome))
	})
}

func TestTLSKeepsNoGoroutineAfterTheHandshakeOrTheLoop(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		before, opened := runtime.NumGoroutine(), 0
		count := func(*Conn) { opened++ }
		addr := listenLocally(t, l, &Config{TLS: server, OnOpen: count})
		for range 10 {
			l.Dial("tcp", addr, &Config{TLS: client, OnOpen: count})
		}
		runUntil(t, l, func() bool { return opened == 20 && runtime.NumGoroutine() <= before })

		dialWire(t, addr).say("\x16")
		runUntil(t, l, func() bool { return handshakeGoroutines() == 1 })
		check(t, l.Close())
		eventually(t, "the handshake has ended", func() bool { return handshakeGoroutines() == 0 })
	})
}

func TestTLSDeliversBufferedFramesAfterAPause(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		var got [][]byte
		client.ServerName, client.DynamicRecordSizingDisabled = "localhost", true
		near, far := connectedPair(t, l, &Config{TLS: server, Split: Frames, HighWater: 100, OnMessage: func(c *Conn, msg []byte) {
			if got = append(got, bytes.Clone(msg)); len(got) == 1 {
				c.Pause()
			}
		}}, &Config{TLS: client})
		for i := range 100 { // gathered into one record
			check(t, far.WriteFrame(bulk()[:i]))
		}
		runUntil(t, l, func() bool { return len(got) > 0 })
		for range 10 {
			check(t, l.Run(NoWait))
		}
		mustEqual(t, len(got), 1)
		near.Resume()
		runUntil(t, l, func() bool { return len(got) == 100 })
		for i, msg := range got {
			mustEqual(t, string(msg), string(bulk()[:i]))
		}
		check(t, far.WriteFrame(bulk()))
		runUntil(t, l, func() bool { return len(got) == 101 })
		mustEqual(t, bytes.Equal(got[100], bulk()), true)
	})
}

func TestTLSTellsACloseFromATruncation(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		cfg := tlsEcho(server)
		closes := reportCloses(cfg)
		addr := serveInBackground(t, l, cfg)
		for _, end := range []struct {
			how  func(secure, raw wirePeer)
			want error
		}{
			{func(secure, _ wirePeer) { secure.halfClose() }, io.EOF},
			{func(_, raw wirePeer) { raw.halfClose() }, io.EOF},
			{func(_, raw wirePeer) { raw.say("\x17\x03"); raw.halfClose() }, io.ErrUnexpectedEOF},
			{func(_, raw wirePeer) { raw.say("\x17\x03\x03\x00\x40half"); raw.halfClose() }, io.ErrUnexpectedEOF},
		} {
			raw := dialWire(t, addr)
			p := raw.secured(client)
			p.say("last words")
			end.how(p, raw)
			p.hear("last words")
			mustEqual(t, receive(t, closes), end.want)
		}
		raw := dialWire(t, addr)
		raw.secured(client)
		raw.say("\x17\x03\x03\x00\x20" + strings.Repeat("?", 0x20))
		if reason := receive(t, closes); !strings.Contains(fmt.Sprint(reason), "bad record MAC") {
			t.Errorf("a damaged record gave %v", reason)
		}
	})
}

// An eofWatcher notes whether its reader has come to the socket's own EOF.
type eofWatcher struct {
	net.Conn
	reached bool
}

func (c *eofWatcher) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.reached = err == io.EOF
	return n, err
}

func TestTLSCloseSendsDataThenCloseNotifyThenFIN(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		file := bulkFile(t)
		cfg := &Config{TLS: server, OnOpen: func(c *Conn) {
			_, _ = c.Write(bulk())
			_ = c.SendFile(file, 1, int64(len(bulk())-1))
			_ = c.Send([]byte("end"))
			_ = c.Close()
		}}
		closes := reportCloses(cfg)
		raw := dialWire(t, serveInBackground(t, l, cfg))
		socket := &eofWatcher{Conn: raw.Conn}
		p := newWirePeer(t, socket).secured(client)
		p.hear(string(bulk()) + string(bulk()[1:]) + "end")
		p.hearEOF()
		mustEqual(t, socket.reached, false)
		raw.hearEOF()
		check(t, raw.Close())
		check(t, receive(t, closes))
	})
}

func TestTLSHalfCloseLeavesTheOtherDirectionOpen(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		var request, answer []byte
		addr := listenLocally(t, l, &Config{
			TLS:       server,
			OnMessage: func(_ *Conn, p []byte) { request = append(request, p...) },
			OnEOF: func(c *Conn) {
				l.NewTimer(time.Millisecond, 0, func(*Timer) { _, _ = c.Write(request); _ = c.CloseWrite() }).Start()
			},
		})
		cfg := &Config{TLS: client, OnMessage: func(_ *Conn, p []byte) { answer = append(answer, p...) }}
		closes := reportCloses(cfg)
		c := l.Dial("tcp", addr, cfg)
		_, _ = c.Write(bulk())
		check(t, c.CloseWrite())
		runUntil(t, l, func() bool { return len(closes) > 0 })
		mustEqual(t, <-closes, io.EOF)
		mustEqual(t, bytes.Equal(answer, bulk()), true)
	})
}

func TestTLSHoldsBackAClientThatDoesNotRead(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		const requests, size = 64, 256 << 10
		served, peak := 0, 0
		p := dialWire(t, serveInBackground(t, l, &Config{TLS: server, Split: Lines, HighWater: size, OnMessage: func(c *Conn, _ []byte) {
			_, _ = c.Write(bulk()[:size])
			served, peak = served+1, max(peak, c.Buffered())
		}})).secured(client)
		p.say(strings.Repeat("\n", requests))
		eventually(t, "the server has begun", func() bool { return onLoop(t, l, func() bool { return served > 0 }) })
		for range requests {
			p.hear(string(bulk()[:size]))
		}
		if peak := onLoop(t, l, func() int { return peak }); peak > 2*size {
			t.Errorf("%d bytes were waiting", peak)
		}
	})
}

func TestTLSObeysAThrottle(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		const size, perSecond = 64 << 10, 1 << 20
		for _, direction := range []Events{Read, Write} {
			var got []byte
			began := time.Now()
			c := l.Dial("tcp", listenLocally(t, l, tlsEcho(server)), &Config{TLS: client, OnMessage: func(_ *Conn, p []byte) { got = append(got, p...) }})
			c.Throttle(direction, NewRate(perSecond))
			_, _ = c.Write(bulk()[:size])
			runUntil(t, l, func() bool { return len(got) == size })
			if took := time.Since(began); took < size*time.Second/perSecond-rateBurst || !bytes.Equal(got, bulk()[:size]) {
				t.Errorf("direction %v took %v, or changed the bytes", direction, took)
			}
		}
	})
}

func TestTLSGoesOnAfterDetach(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		detached := make(chan net.Conn, 1)
		raw := dialWire(t, serveInBackground(t, l, &Config{TLS: server, Split: Lines, OnMessage: func(c *Conn, _ []byte) {
			_, _ = c.Write([]byte("bye\n"))
			_ = c.Detach(func(nc net.Conn, unread []byte, err error) {
				if err != nil || string(unread) != "unread" {
					t.Errorf("Detach gave %q, %v", unread, err)
				}
				detached <- nc
			})
		}}))
		socket := &shapedConn{raw.Conn, func(p []byte) { raw.say(string(p)) }}
		p, send := newWirePeer(t, socket).secured(client), socket.write
		var held []byte
		socket.write = func(p []byte) { held = append(held, p...) }
		p.say("detach\nunread")
		p.say("a record cut in two")
		socket.write = func(p []byte) { _, _ = raw.Write(p) }
		send(held[:len(held)-10])
		own := newWirePeer(t, receive(t, detached))
		send(held[len(held)-10:])
		own.hear("a record cut in two")
		own.say("blocking\n")
		p.hear("bye\nblocking\n")

		check(t, own.SetReadDeadline(time.Now()))
		_, err := own.Read(make([]byte, 1))
		mustMatch(t, err, os.ErrDeadlineExceeded)
		check(t, own.Close())
		p.hearEOF()
		raw.hearEOF()
	})
}

func TestTLSServesOnWorkers(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		workers, err := NewGroup(2, Options{})
		check(t, err)
		defer workers.Close()
		loops := make(chan *Loop, 2)
		cfg := tlsEcho(server)
		cfg.Workers, cfg.OnOpen = workers, func(c *Conn) { loops <- c.Loop() }
		addr := listenLocally(t, l, cfg)
		for _, worker := range workers.Loops() {
			_, err := pingOverTLS(t, l, addr, client)
			check(t, err)
			mustEqual(t, receive(t, loops), worker)
		}
	})
}

func TestSetConfigStartsTLSInMidStream(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		secure := tlsEcho(server)
		closes := reportCloses(secure)
		addr := serveInBackground(t, l, &Config{Split: Lines, OnMessage: func(c *Conn, _ []byte) {
			_, _ = c.Write([]byte("go ahead\n"))
			c.SetConfig(secure)
		}})

		p := dialWire(t, addr) // plain text behind the command must not pass for encrypted
		p.say("STARTTLS\nnot encrypted\n")
		p.hear("go ahead\n")
		p.hearEOF()
		if _, ok := errors.AsType[tls.RecordHeaderError](receive(t, closes)); !ok {
			t.Error("plain text did not fail the handshake")
		}

		echoed := make(chan string, 1)
		check(t, l.Call(func() {
			_, _ = l.Dial("tcp", addr, &Config{Split: Lines, OnMessage: func(c *Conn, _ []byte) {
				c.SetConfig(&Config{TLS: client, Split: Lines, OnMessage: func(c *Conn, line []byte) {
					echoed <- fmt.Sprint(string(line), " ", c.TLS().HandshakeComplete)
				}})
				_, _ = c.Write([]byte("secret\n"))
			}}).Write([]byte("STARTTLS\n"))
		}))
		mustEqual(t, receive(t, echoed), "secret true")
	})
}

func TestWhatIsWrittenBeforeSetConfigGoesInTheClearEvenBeforeOnOpen(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, _ *tls.Config) {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer ln.Close()
		p := dialWire(t, ln.Addr().String())
		nc, err := ln.Accept()
		check(t, err)
		c, err := l.Adopt(nc.(*net.TCPConn), nil)
		check(t, err)
		_, _ = c.Write([]byte("go ahead\n"))
		c.SetConfig(tlsEcho(server))
		runInBackground(t, l)
		p.hear("go ahead\n")
	})
}
