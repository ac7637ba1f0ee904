package ev_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// describeRequest answers with the request's method, target, host and body.
func describeRequest(w Reply, r *Request) {
	_ = w.Send(200, fmt.Appendf(nil, "%s %s %s %s", r.Method, r.Target, r.Header.Get("host"), r.Body))
}

// holdReplies returns a server that leaves each reply to the test.
func holdReplies() (*Config, <-chan Reply) {
	replies := make(chan Reply, 10)
	return HTTPServer(func(w Reply, _ *Request) { replies <- w }), replies
}

// hearReply reads a response with net/http, and returns it and its body.
func (p wirePeer) hearReply(method string, status int) (*http.Response, string) {
	p.t.Helper()
	r, err := http.ReadResponse(p.in, &http.Request{Method: method})
	check(p.t, err)
	body, err := io.ReadAll(r.Body)
	check(p.t, err)
	mustEqual(p.t, r.StatusCode, status)
	return r, string(body)
}

func (p wirePeer) hearBody(want string) *http.Response {
	p.t.Helper()
	r, body := p.hearReply("GET", 200)
	mustEqual(p.t, body, want)
	return r
}

func getRequest(target string) string { return "GET " + target + " HTTP/1.1\r\nHost: h\r\n\r\n" }

func TestHTTPServerReadsEachFormOfRequest(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		p := dialWire(t, serveInBackground(t, l, HTTPServer(describeRequest)))
		slow, all := newWirePeer(t, trickling(l, p.Conn)), ""
		for _, good := range goodRequests {
			slow.say(good.text)
			p.hearBody(good.want)
			all += good.text
		}
		p.say(all)
		for _, good := range goodRequests {
			date, err := http.ParseTime(p.hearBody(good.want).Header.Get("Date"))
			if err != nil || time.Since(date).Abs() > patience {
				t.Errorf("%s: the date is %v, %v", good.name, date, err)
			}
		}
	})
}

func TestHTTPServerRefusesBadInputAndReadsNoFurther(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg := HTTPServer(describeRequest)
		cfg.MaxMessage = 100
		closes := reportCloses(cfg)
		addr := serveInBackground(t, l, cfg)
		for _, bad := range badRequests {
			t.Run(bad.name, func(t *testing.T) {
				p := dialWire(t, addr)
				p.say("HEAD / HTTP/1.1\r\nHost: h\r\n\r\n" + bad.text + plainGet)
				p.hearReply("HEAD", 200)
				r, why := p.hearReply("GET", bad.status)
				mustEqual(t, r.Close, true)
				p.hearEOF()
				check(t, p.Close())
				reason := receive(t, closes)
				mustEqual(t, reason.Error()+"\n", "ev: HTTP: "+why)
				if bad.status == 413 || bad.status == 414 || bad.status == 431 {
					mustMatch(t, reason, ErrTooLarge)
				}
			})
		}
	})
}

func TestHTTPServerLimitsABodyByDefault(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		p := dialWire(t, serveInBackground(t, l, HTTPServer(describeRequest)))
		p.say(fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", postHead, 16<<20+1, bulk())) // the upload must not cost the reply
		p.hearReply("POST", 413)
		p.hearEOF()
	})
}

func TestHTTPServerFramesEachKindOfReply(t *testing.T) {
	send := func(status int, header ...string) func(Reply) {
		return func(w Reply) { _ = w.Send(status, []byte("body"), header...) }
	}
	stream := func(length int64, header ...string) func(Reply) {
		return func(w Reply) {
			_ = w.Start(200, length, header...)
			for _, piece := range []string{"bo", "", "dy"} {
				_, _ = io.WriteString(w, piece)
			}
			_ = w.End()
		}
	}
	const head, old, oldAlive = "HEAD / HTTP/1.1\r\nHost: h\r\n\r\n", "GET / HTTP/1.0\r\n\r\n", "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
	const failure = "500 Internal Server Error|Date|Content-Length: 0||"
	cases := []struct {
		name, request string
		answer        func(Reply)
		want          string // with | for CRLF, and without the date's value
		closes        bool
	}{
		{"whole", plainGet, send(200, "A", "b"), "200 OK|A: b|Date|Content-Length: 4||body", false},
		{"own date", plainGet, send(799, "date", "x"), "799 |date: x|Content-Length: 4||body", false},
		{"own framing", plainGet, send(200, "Content-Length", "9", "Transfer-Encoding", "chunked"), "200 OK|Date|Content-Length: 4||body", false},
		{"chunks", plainGet, stream(-1), "200 OK|Date|Transfer-Encoding: chunked||2|bo|2|dy|0||", false},
		{"known length", plainGet, stream(4), "200 OK|Date|Content-Length: 4||body", false},
		{"HEAD", head, send(200), "200 OK|Date|Content-Length: 4||", false},
		{"HEAD of chunks", head, stream(-1), "200 OK|Date|Transfer-Encoding: chunked||", false},
		{"HEAD with a length", head, func(w Reply) { _ = w.Send(200, nil, "Content-Length", "4096") }, "200 OK|Date|Content-Length: 4096||", false},
		{"HEAD without a length", head, func(w Reply) { _ = w.Send(200, nil) }, "200 OK|Date||", false},
		{"length in a field", plainGet, stream(-1, "Content-Length", "4"), "200 OK|Date|Content-Length: 4||body", false},
		{"reset content", plainGet, send(205), "205 Reset Content|Date|Content-Length: 0||", false},
		{"no content", plainGet, send(204), "204 No Content|Date||", false},
		{"not modified", plainGet, send(304), "304 Not Modified|Date||", false},
		{"client closes", postHead + "Connection: a, CLOSE\r\n\r\n", send(200), "200 OK|Date|Connection: close|Content-Length: 4||body", true},
		{"handler closes", plainGet, send(200, "Connection", "close"), "200 OK|Connection: close|Date|Content-Length: 4||body", true},
		{"HTTP/1.0", old, send(200), "200 OK|Date|Connection: close|Content-Length: 4||body", true},
		{"HTTP/1.0 kept alive", oldAlive, send(200), "200 OK|Date|Connection: keep-alive|Content-Length: 4||body", false},
		{"HTTP/1.0 stream", oldAlive, stream(-1), "200 OK|Date|Connection: close||body", true},
		{"HTTP/1.0 upgrade", oldAlive, func(w Reply) { _ = w.Upgrade(nil) }, "400 Bad Request|Date|Connection: keep-alive|Content-Length: 0||", false},
		{"refused CONNECT", "CONNECT h:1 HTTP/1.1\r\nHost: h\r\n\r\n", send(403), "403 Forbidden|Date|Connection: close|Content-Length: 4||body", true},
		{"line in value", plainGet, send(200, "A", "b\r\nC: d"), failure, false},
		{"line in name", plainGet, send(200, "A: b\nC", "d"), failure, false},
		{"no name", plainGet, send(200, "", "d"), failure, false},
		{"interim status", plainGet, send(100), failure, false},
		{"long status", plainGet, send(1000), failure, false},
	}
	date := regexp.MustCompile(`Date: [^|]*`)
	eachBackend(t, func(t *testing.T, l *Loop) {
		runInBackground(t, l)
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				cfg := HTTPServer(func(w Reply, _ *Request) { c.answer(w) })
				p := dialWire(t, onLoop(t, l, func() string { return listenLocally(t, l, cfg) }))
				want := "HTTP/1.1 " + c.want
				if p.say(c.request + c.request); !c.closes {
					p.halfClose()
					want += want
				}
				got, err := io.ReadAll(p)
				check(t, err)
				mustEqual(t, date.ReplaceAllString(strings.ReplaceAll(string(got), "\r\n", "|"), "Date"), want)
			})
		}
	})
}

func TestHTTPServerKeepsTheOrderOfRepliesMadeLater(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg := HTTPServer(func(w Reply, r *Request) {
			target := []byte(string(r.Target))
			if delay, err := time.ParseDuration(string(target[1:])); err == nil {
				l.NewTimer(delay, 0, func(*Timer) { _ = w.Send(200, target) }).Start()
			} else {
				_ = w.Send(200, target)
			}
		})
		closes := reportCloses(cfg)
		p := dialWire(t, serveInBackground(t, l, cfg))
		targets := []string{"/10ms", "/now", "/1ms", "/again", "/5ms"}
		for _, target := range targets {
			p.say(getRequest(target))
		}
		p.halfClose()
		for _, target := range targets {
			p.hearBody(target)
		}
		p.hearEOF()
		mustEqual(t, receive(t, closes), io.EOF)
	})
}

func TestHTTPServerAsksForAnExpectedBody(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		p := dialWire(t, serveInBackground(t, l, HTTPServer(describeRequest)))
		for framing, body := range map[string]string{"Content-Length: 2": "hi", "Transfer-Encoding: chunked": "2\r\nhi\r\n0\r\n\r\n"} {
			p.say(postHead + "Expect: 100-Continue\r\n" + framing + "\r\n\r\n")
			p.hear("HTTP/1.1 100 Continue\r\n\r\n")
			p.say(body)
			p.hearBody("POST / h hi")
		}
	})
}

func TestHTTPServerDropsAnUnfinishedRequest(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg := HTTPServer(describeRequest)
		closes := reportCloses(cfg)
		addr := serveInBackground(t, l, cfg)
		for _, part := range []string{postHead, postHead + "Content-Length: 2\r\n\r\n", postHead + "Content-Length: 2\r\n\r\na", chunkedHead + "1\r\na\r\n"} {
			p := dialWire(t, addr)
			p.say(part)
			p.halfClose()
			p.hearEOF()
			mustMatch(t, receive(t, closes), io.ErrUnexpectedEOF)
		}
	})
}

func TestHTTPServerLimitsTheTimeOfAHeader(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		cfg := HTTPServer(describeRequest)
		closes, server := reportCloses(cfg), r.listen("unix", cfg)
		idle := r.connect(server.Addr())
		for _, endless := range []string{"a", "\r\n"} {
			p := r.connect(server.Addr())
			for range 18 {
				p.say(endless)
				if pass(time.Second); p.hasInput() {
					break
				}
			}
			r.require(p.hasInput(), "a header of %q may take for ever", endless)
			p.receives([]byte("HTTP/1.1 408"))
			p.halfClose()
			r.until(func() bool { return len(closes) > 0 })
			mustMatch(r.t, <-closes, os.ErrDeadlineExceeded)
		}
		idle.say(plainGet)
		idle.receives([]byte("HTTP/1.1 200"))
	})
}

// hasInput reports whether the kernel holds bytes for the peer.
func (p connPeer) hasInput() (has bool) {
	raw, err := p.Conn.(syscall.Conn).SyscallConn()
	check(p.t, err)
	check(p.t, raw.Control(func(fd uintptr) { n, _ := KernelQueues(int(fd)); has = n > 0 }))
	return has
}

func TestHTTPServerRefusesAFieldThatItHasTaken(t *testing.T) {
	for name, set := range map[string]func(*Config){
		"OnMessage":  func(cfg *Config) { cfg.OnMessage = echoBytes },
		"Split":      func(cfg *Config) { cfg.Split = Lines },
		"OnEOF":      func(cfg *Config) { cfg.OnEOF = nil },
		"OnShutdown": func(cfg *Config) { cfg.OnShutdown = stayOpen },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if text := fmt.Sprint(recover()); !strings.Contains(text, "Config."+name) {
					t.Error(text)
				}
			}()
			cfg := HTTPServer(describeRequest)
			set(cfg)
			listenLocally(t, newLoop(t), cfg)
		})
	}
}

func TestHTTPIdleTimeoutSparesAClientThatWaits(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, replies := holdReplies()
		mustEqual(t, cfg.IdleTimeout, time.Minute)
		cfg.IdleTimeout = 20 * time.Millisecond
		waiting := connectedWire(t, l, cfg)
		waiting.say(plainGet)
		runUntil(t, l, func() bool { return len(replies) == 1 })
		left := connectedWire(t, l, cfg)
		left.say(plainGet)
		left.halfClose()
		runInBackground(t, l)
		left.hearEOF() // by the timeout, which has then passed for both
		w := <-replies
		check(t, onLoop(t, l, func() error { return w.Send(200, []byte("late")) }))
		waiting.hearBody("late")
		waiting.hearEOF()
	})
}

func TestHTTPHandlerLearnsThatItsClientHasGone(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		replies, events := make(chan Reply, 1), make(chan error, 2)
		addr := serveInBackground(t, l, HTTPServer(func(w Reply, _ *Request) {
			w.OnEOF(func() { events <- io.EOF })
			w.OnClose(func(err error) { events <- err })
			replies <- w
		}))
		p := dialWire(t, addr)
		p.say(plainGet)
		p.halfClose()
		mustEqual(t, receive(t, events), io.EOF)
		w := receive(t, replies)
		check(t, onLoop(t, l, func() error { return w.Send(200, []byte("still there")) }))
		p.hearBody("still there")
		p.hearEOF()

		for _, requests := range []string{plainGet, plainGet + plainGet} {
			p = dialWire(t, addr)
			p.say(requests)
			w = receive(t, replies)
			p.reset()
			mustMatch(t, receive(t, events), net.ErrClosed)
			mustMatch(t, onLoop(t, l, func() error { return w.Send(200, nil) }), net.ErrClosed)
			mustEqual(t, len(replies), 0)
		}
	})
}

func TestHTTPReplyIsStaleOnceComplete(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, replies := holdReplies()
		p := connectedWire(t, l, cfg)
		p.say(plainGet + plainGet)
		runUntil(t, l, func() bool { return len(replies) > 0 })
		first := <-replies
		check(t, first.Send(200, []byte("first")))
		runUntil(t, l, func() bool { return len(replies) > 0 })
		second := <-replies
		first.OnDrain(func() { t.Error("a stale reply took the next one's callback") })
		_, err := first.Write(nil)
		for _, err := range []error{err, first.Send(200, nil), first.SendFile(nil, 0, 0), first.End(), first.Upgrade(nil)} {
			mustEqual(t, err, net.ErrClosed)
		}
		check(t, second.Start(200, 0))
		mustMatch(t, second.SendFile(nil, -1, 0), os.ErrInvalid)
		runInBackground(t, l)
		p.hearBody("first")
		p.hearBody("")
	})
}

func TestHTTPHandlersMistakeClosesOnlyItsConnection(t *testing.T) {
	mistakes := map[string]func(Reply){
		"the body is not of the announced length": func(w Reply) { _ = w.Start(200, 1); _, _ = w.Write([]byte("ab")) },
		"not of the announced length":             func(w Reply) { _ = w.Start(200, 1); _ = w.End() },
		"has not been started":                    func(w Reply) { _ = w.End() },
		"has been started already":                func(w Reply) { _ = w.Start(200, 1); _ = w.Start(200, 1) },
		"needs a value for each name":             func(w Reply) { _ = w.Send(200, nil, "A") },
	}
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg := HTTPServer(func(w Reply, r *Request) { mistakes[string(r.Header.Get("Mistake"))](w) })
		closes := reportCloses(cfg)
		addr := serveInBackground(t, l, cfg)
		for want := range mistakes {
			dialWire(t, addr).say(postHead + "Mistake: " + want + "\r\n\r\n")
			if reason := receive(t, closes); !strings.Contains(fmt.Sprint(reason), want) {
				t.Errorf("got %v, want %q", reason, want)
			}
		}
	})
}

func TestHTTPReplyStreamsAtThePaceOfItsClient(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		const pieces = 4
		file := bulkFile(t)
		p := dialWire(t, serveInBackground(t, l, HTTPServer(func(w Reply, r *Request) {
			if string(r.Target) == "/small" {
				_ = w.Send(200, nil)
				return
			}
			sent := 0
			w.OnDrain(func() {
				if n := w.Conn().Buffered(); n > 0 {
					t.Errorf("OnDrain with %d bytes waiting", n)
				}
				switch sent++; {
				case sent > pieces:
					_ = w.End()
				case sent%2 == 0:
					_ = w.SendFile(file, 0, int64(len(bulk())))
				default:
					_, _ = w.Write(bulk())
				}
			})
			l.NewTimer(time.Millisecond, 0, func(*Timer) { _ = w.Start(200, -1) }).Start() // after the small one has drained
		})))
		p.say(getRequest("/small") + "HEAD / HTTP/1.1\r\nHost: h\r\n\r\n" + plainGet)
		p.hearBody("")
		p.hearReply("HEAD", 200)
		p.hearBody(strings.Repeat(string(bulk()), pieces))
	})
}

func TestHTTPServerHoldsBackAPipelineThatIsNotRead(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		const requests = 16
		cfg := HTTPServer(func(w Reply, _ *Request) { _ = w.Send(200, bulk()) })
		cfg.MaxBuffered = 2 * len(bulk())
		p := dialWire(t, serveInBackground(t, l, cfg))
		p.say(strings.Repeat(plainGet, requests))
		for range requests {
			p.hearBody(string(bulk()))
		}
	})
}

func TestHTTPUpgradeHandsOverTheBytesThatFollow(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		lines := &Config{Split: Lines, OnMessage: func(c *Conn, line []byte) { _, _ = fmt.Fprintf(c, "<%s>", line) }}
		addr := serveInBackground(t, l, HTTPServer(func(w Reply, r *Request) {
			if upgrade := func() { _ = w.Upgrade(lines, "Upgrade", "lines", "Date", "d") }; string(r.Target) == "/later" {
				_ = l.Post(upgrade)
			} else {
				upgrade()
			}
		}))
		const offer = " HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: lines\r\n\r\n"
		const switched = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: lines\r\nDate: d\r\nConnection: Upgrade\r\n\r\n"
		for request, want := range map[string]string{
			"GET /" + offer:                             switched,
			"GET /later" + offer:                        switched,
			"CONNECT h:1 HTTP/1.1\r\nHost: h:1\r\n\r\n": "HTTP/1.1 200 OK\r\nUpgrade: lines\r\nDate: d\r\n\r\n",
		} {
			p := dialWire(t, addr)
			p.say(request + "early\nhal")
			p.hear(want + "<early>")
			p.say("f\n")
			p.halfClose()
			p.hear("<half>")
			p.hearEOF()
		}
	})
}

func TestHTTPShutdownFinishesTheRequestsThatHaveBegun(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, replies := holdReplies()
		server, err := l.Listen("tcp", "127.0.0.1:0", cfg)
		check(t, err)
		runInBackground(t, l)
		addr, done := server.Addr().String(), make(chan bool, 1)
		idle, uploading, waiting := dialWire(t, addr), dialWire(t, addr), dialWire(t, addr)
		uploading.say(postHead + "Expect: 100-continue\r\nContent-Length: 1\r\n\r\n")
		uploading.hearReply("POST", 100)
		waiting.say(plainGet + plainGet)
		eventually(t, "the handler has run", func() bool { return len(replies) == 1 })
		check(t, l.Call(func() { server.Shutdown(time.Hour, func() { done <- true }) }))
		idle.hearEOF()
		check(t, idle.Close())
		uploading.say("a")
		for _, p := range []wirePeer{waiting, uploading} {
			w := receive(t, replies)
			mustEqual(t, len(done), 0)
			check(t, onLoop(t, l, func() error { return w.Send(200, []byte("last")) }))
			mustEqual(t, p.hearBody("last").Close, true)
			p.hearEOF()
			check(t, p.Close())
		}
		receive(t, done)
		mustEqual(t, len(replies), 0)
	})
}

func TestHTTPServerRunsOverTLSOnWorkers(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		workers, err := NewGroup(2, Options{})
		check(t, err)
		defer workers.Close()
		cfg := HTTPServer(func(w Reply, r *Request) {
			_ = w.Send(200, fmt.Append(nil, w.Conn().TLS().Version, w.Conn().Loop() != l, len(r.Body)))
		})
		cfg.TLS, cfg.Workers = server, workers
		addr := serveInBackground(t, l, cfg)
		for range workers.Loops() {
			p := dialWire(t, addr).secured(client)
			p.say(fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", postHead, len(bulk()), bulk()))
			p.hearBody(fmt.Sprint(client.MaxVersion, true, len(bulk())))
		}
	})
}

func TestPlainHTTPRequestAllocatesNothing(t *testing.T) {
	if RaceEnabled {
		t.Skip("the race detector allocates")
	}
	eachBackend(t, func(t *testing.T, l *Loop) {
		body, served := []byte("hello"), false
		p := connectedWire(t, l, HTTPServer(func(w Reply, r *Request) {
			served = r.Header.Get("Host") != nil && w.Send(200, body, "Content-Type", "text/plain") == nil
		}))
		request, reply := []byte(plainGet+postHead+"Content-Length: 2\r\nConnection: keep-alive\r\n\r\nhi"), make([]byte, 1000)
		mustEqual(t, testing.AllocsPerRun(200, func() {
			_, _ = p.Write(request)
			for served = false; !served; {
				check(t, l.Run(Once))
			}
			_, err := p.Read(reply)
			check(t, err)
		}), 0)
	})
}

func TestHTTPServerMovesTrickledInputOnlyAFewTimes(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		size := 5000
		if testing.Short() { // under emulation, a longer header could meet the server's time limit
			size = 500
		}
		p := connectedWire(t, l, HTTPServer(func(w Reply, r *Request) { _ = w.Send(200, r.Body) }))
		long := strings.Repeat("a", size)
		input := fmt.Appendf(nil, "%sA: %s\r\nContent-Length: %d\r\n\r\n%s", postHead, long, size, long)
		input = append(input, chunkedHead+strings.Repeat("1\r\na\r\n", size)+"0\r\n\r\n"...)
		liveHeap() // with the pools empty, each move of the bytes is an allocation
		allocated := bytesAllocatedBy(func() {
			for i := range input {
				_, _ = p.Write(input[i : i+1])
				check(t, l.Run(Once))
			}
		})
		p.hearBody(long)
		p.hearBody(long)
		if allocated > 1<<20 && !RaceEnabled { // under the race detector, pools drop buffers
			t.Errorf("%d bytes of input allocated %d", len(input), allocated)
		}
	})
}

func TestHTTPHeaderTimeoutSparesTheRepliesBeforeIt(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		body := bulk()[:200<<10] // less than HighWater
		var c *Conn
		peer := r.connect(r.listen("unix", HTTPServer(func(w Reply, _ *Request) {
			c = w.Conn()
			check(r.t, unix.SetsockoptInt(DescriptorOf(c), unix.SOL_SOCKET, unix.SO_SNDBUF, 16<<10))
			check(r.t, w.Send(200, body))
		})).Addr())
		peer.say("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nxG")
		r.until(func() bool { return c != nil })
		for range 12 {
			pass(time.Second)
		}
		got, err := peer.rest()
		r.require(err == nil && bytes.Contains(got, []byte(string(body)+"HTTP/1.1 408")), "got %d bytes of over %d, %v", len(got), len(body), err)
	})
}

func TestHTTPServerHonoursTheUsersOnDrain(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		drains := 0
		cfg := HTTPServer(func(w Reply, _ *Request) {
			_ = w.Start(200, 0)
			w.OnDrain(func() { _ = w.End() })
		})
		cfg.OnDrain = func(*Conn) { drains++ }
		peer := r.connect(r.listen("tcp", cfg).Addr())
		peer.say(plainGet + "GET / HTTP/1.0\r\n\r\n")
		got, err := peer.rest()
		r.require(err == nil && bytes.Count(got, []byte("200 OK")) == 2 && drains >= 2, "%q, %v after %d drains", got, err, drains)
	})
}

func TestTheProtocolAfterAFinishedReplyHearsOfItsDrain(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		drained := false
		server := r.listen("tcp", HTTPServer(func(w Reply, _ *Request) {
			check(r.t, w.Send(200, nil))
			w.Conn().SetConfig(&Config{OnDrain: func(*Conn) { drained = true }})
		}))
		r.connect(server.Addr()).say("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		r.until(func() bool { return drained })
	})
}

func TestAReplyThatCannotBeSentHearsOfTheClose(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var sent, closed error
		server := r.listen("tcp", HTTPServer(func(w Reply, _ *Request) {
			w.OnClose(func(err error) { closed = err })
			w.Conn().Abort(nil)
			sent = w.Send(200, []byte("late"))
		}))
		r.connect(server.Addr()).say("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		r.until(func() bool { return closed != nil })
		r.require(errors.Is(sent, net.ErrClosed) && errors.Is(closed, net.ErrClosed), "Send: %v; OnClose: %v", sent, closed)
	})
}
