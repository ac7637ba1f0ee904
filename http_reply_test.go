package ev_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/ev/ev"
)

const plainHead = "HEAD / HTTP/1.1\r\nHost: h\r\n\r\n"

// holdReply returns a new client of server, and the reply to its request.
func (r connRig) holdReply(server *Server, replies <-chan Reply, request string) (connPeer, Reply) {
	r.t.Helper()
	peer := r.connect(server.Addr())
	peer.say(request)
	r.until(func() bool { return len(replies) > 0 })
	return peer, <-replies
}

func TestAReplyWithoutABodyEndsWithItsHeader(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		ends := make(chan error, 1)
		p := dialWire(t, serveInBackground(t, l, HTTPServer(func(w Reply, r *Request) {
			status := map[string]int{"/": 200, "/silent": 200, "/204": 204}[string(r.Target)]
			_ = w.Start(status, -1)
			w.OnClose(func(err error) { ends <- err })
			if string(r.Target) != "/silent" {
				w.OnDrain(func() { _, _ = w.Write([]byte("endless")) })
			}
		})))
		for request, status := range map[string]int{plainHead: 200, strings.Replace(plainHead, "/", "/silent", 1): 200, getRequest("/204"): 204} {
			p.say(request)
			p.hearReply("HEAD", status)
			mustMatch(t, receive(t, ends), net.ErrClosed)
		}
	})
}

func TestABodyThatEndsWithTheCloseIsResetWhenItIsCut(t *testing.T) {
	for name, cut := range map[string]func(connRig, *Server, Reply){
		"Shutdown":     func(_ connRig, s *Server, _ Reply) { s.Shutdown(time.Millisecond, nil) },
		"Server.Close": func(_ connRig, s *Server, _ Reply) { _ = s.Close() },
		"Loop.Close":   func(r connRig, _ *Server, _ Reply) { _ = r.Close() },
		"Conn.Close":   func(_ connRig, _ *Server, w Reply) { _ = w.Conn().Close() },
		"panic": func(_ connRig, _ *Server, w Reply) {
			w.OnDrain(func() { panic("in a reply") })
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				cfg, replies := holdReplies()
				closes, server := reportCloses(cfg), r.listen("tcp", cfg)
				peer, w := r.holdReply(server, replies, "GET / HTTP/1.0\r\n\r\n")
				check(r.t, w.Start(200, -1, "Date", "d"))
				_, _ = io.WriteString(w, "one row")
				peer.receives([]byte("HTTP/1.1 200 OK\r\nDate: d\r\nConnection: close\r\n\r\none row"))
				if cut(r, server, w); len(closes) == 0 {
					r.until(func() bool { return len(closes) > 0 })
				}
				_, err := io.ReadAll(peer)
				mustMatch(r.t, err, syscall.ECONNRESET)
			})
		})
	}
}

func TestACallbackThatIsSetLateStillRuns(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		cfg, replies := holdReplies()
		server := r.listen("tcp", cfg)
		runsLater := func(set func(func())) {
			r.t.Helper()
			r.settle()
			calls := 0
			set(func() { calls++ })
			mustEqual(r.t, calls, 0)
			r.until(func() bool { return calls > 0 })
			r.settle()
			mustEqual(r.t, calls, 1)
		}
		peer, w := r.holdReply(server, replies, plainGet)
		peer.reset()
		runsLater(func(fn func()) { w.OnClose(func(error) { fn() }) })

		peer, w = r.holdReply(server, replies, plainGet)
		check(r.t, w.Start(200, -1))
		runsLater(w.OnDrain)
		peer.halfClose()
		runsLater(w.OnEOF)
		server.Shutdown(time.Hour, nil)
		runsLater(w.OnShutdown)
		check(r.t, w.End())
		w.OnClose(func(error) { r.t.Error("a complete reply has heard of a close") })
		_, err := peer.rest()
		check(r.t, err)
		r.settle()
	})
}

func TestAnEventStreamEndsAtShutdown(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		server, err := l.Listen("tcp", "127.0.0.1:0", HTTPServer(func(w Reply, _ *Request) {
			_ = w.Start(200, -1)
			w.OnShutdown(func() {
				_, _ = io.WriteString(w, "bye")
				_ = w.End()
			})
		}))
		check(t, err)
		runInBackground(t, l)
		peers, done := make([]wirePeer, 200), make(chan bool, 1)
		for i := range peers {
			peers[i] = dialWire(t, server.Addr().String())
			peers[i].say(plainGet)
			_, err := peers[i].in.Peek(1)
			check(t, err)
		}
		check(t, l.Call(func() { server.Shutdown(time.Hour, func() { done <- true }) }))
		for _, p := range peers {
			p.hearBody("bye")
			p.hearEOF()
			check(t, p.Close())
		}
		receive(t, done)
	})
}

func TestAStrayLineEndStartsNoHeaderTimer(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		peer := r.connect(r.listen("unix", HTTPServer(func(w Reply, _ *Request) { _ = w.Send(204, nil, "Date", "d") })).Addr())
		for range 6 {
			peer.say(postOf(1) + "a\r")
			peer.receives([]byte("HTTP/1.1 204 No Content\r\nDate: d\r\n\r\n"))
			peer.say("\n")
			for range 20 {
				pass(time.Second)
			}
		}
	})
}

func TestTheTimeForAHeaderStandsStillWhileTheServerDoes(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		cfg := HTTPServer(func(w Reply, _ *Request) { _ = w.Send(204, nil) })
		var c *Conn
		cfg.OnOpen = func(opened *Conn) { c = opened }
		peer := r.connect(r.listen("unix", cfg).Addr())
		peer.say(postHead)
		r.until(func() bool { return c != nil })
		pass(0)
		pass(30 * time.Second)
		c.Pause()
		peer.say("\r\n")
		for range 20 {
			pass(time.Second)
		}
		c.Resume()
		peer.receives([]byte("HTTP/1.1 204"))
	})
}

func TestUpgradeNeedsARequestThatOffersTheProtocol(t *testing.T) {
	nowAndLater(t, func(t *testing.T, l *Loop, decide func(func())) {
		results := make(chan error, 1)
		addr := serveInBackground(t, l, HTTPServer(func(w Reply, _ *Request) {
			decide(func() { results <- w.Upgrade(&Config{}, "Upgrade", "lines") })
		}))
		for request, status := range map[string]int{
			plainGet:                            426,
			postHead + "Upgrade: lines\r\n\r\n": 426,
			postHead + "Connection: upgrade\r\nUpgrade: other\r\n\r\n":                            426,
			"GET / HTTP/1.0\r\nConnection: upgrade\r\nUpgrade: lines\r\n\r\n":                     426,
			postHead + "Connection: a, Upgrade\r\nUpgrade: other\r\nUpgrade: more, LINES\r\n\r\n": 101,
		} {
			p := dialWire(t, addr)
			p.say(request)
			r, _ := p.hearReply("GET", status)
			mustEqual(t, r.Header.Get("Upgrade"), "lines")
			mustEqual(t, receive(t, results) == nil, status == 101)
		}
	})
}

func TestReplyPanicsOnAnotherGoroutine(t *testing.T) {
	if !RaceEnabled {
		t.Skip("only a -race build is sure to notice")
	}
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, replies := holdReplies()
		p := dialWire(t, serveInBackground(t, l, cfg))
		p.say(plainGet)
		w := receive(t, replies)
		for name, call := range map[string]func(){
			"Send":    func() { _ = w.Send(200, nil) },
			"Write":   func() { _, _ = w.Write(nil) },
			"End":     func() { _ = w.End() },
			"OnClose": func() { w.OnClose(nil) },
		} {
			func() {
				defer func() {
					if text := fmt.Sprint(recover()); !strings.Contains(text, "Reply."+name) || !strings.Contains(text, "Loop.Post") {
						t.Errorf("%s: %s", name, text)
					}
				}()
				call()
			}()
		}
		check(t, onLoop(t, l, func() error { return w.Send(200, []byte("unharmed")) }))
		p.hearBody("unharmed")
	})
}

func TestARaceBuildSpoilsARequestThatIsKept(t *testing.T) {
	if !RaceEnabled {
		t.Skip("only a -race build does")
	}
	eachBackend(t, func(t *testing.T, l *Loop) {
		var kept Request
		p := dialWire(t, serveInBackground(t, l, HTTPServer(func(w Reply, r *Request) { kept = *r; _ = w.Send(200, nil) })))
		for _, request := range []string{getRequest("/path"), postOf(4) + "body", chunkedHead + "4\r\nbody\r\n0\r\n\r\n"} {
			p.say(request)
			p.hearBody("")
			left := onLoop(t, l, func() string { return fmt.Sprintf("%s %s %s", kept.Target, kept.Header, kept.Body) })
			if strings.Contains(left, "path") || strings.Contains(left, "Host") || strings.Contains(left, "body") {
				t.Errorf("%q is left of %q", left, request)
			}
		}
	})
}
