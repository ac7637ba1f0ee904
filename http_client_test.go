package ev_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// A fetched is a copy of what the final callback of a request got.
type fetched struct {
	status int
	header Header
	body   string
	err    error
}

// A fetcher is a client and its loop.
type fetcher struct {
	*HTTPClient
	loop *Loop
}

func newFetcher(l *Loop, cfg *Config) fetcher { return fetcher{l.NewHTTPClient(cfg), l} }

// startFetch makes a request with a client whose loop is in the background.
func startFetch(ctx context.Context, t *testing.T, hc fetcher, f *Fetch) <-chan fetched {
	t.Helper()
	outcome := make(chan fetched, 1)
	check(t, onLoop(t, hc.loop, func() error {
		return hc.Do(ctx, f, func(r *Response, err error) {
			if err != nil {
				outcome <- fetched{err: err}
			} else {
				outcome <- fetched{status: r.Status, header: bytes.Clone(r.Header), body: string(r.Body)}
			}
		})
	}))
	return outcome
}

// mustFetch returns the response, which has to have the status.
func mustFetch(t *testing.T, hc fetcher, f *Fetch, status int) fetched {
	t.Helper()
	got := receive(t, startFetch(t.Context(), t, hc, f))
	check(t, got.err)
	mustEqual(t, got.status, status)
	return got
}

// A clientRig is a client on a loop in the background, whose server the test plays.
type clientRig struct {
	t      *testing.T
	client fetcher
	url    string
	accept func() wirePeer
}

func eachClientRig(t *testing.T, cfg *Config, test func(t *testing.T, r clientRig)) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		addr, accept := acceptWires(t)
		r := clientRig{t, newFetcher(l, cfg), "http://" + addr, accept}
		runInBackground(t, l)
		test(t, r)
	})
}

func (r clientRig) start(f *Fetch) <-chan fetched {
	r.t.Helper()
	f.URL = r.url + f.URL
	return startFetch(r.t.Context(), r.t, r.client, f)
}

// warm returns the server's end of a connection that the client has used and kept.
func (r clientRig) warm() wirePeer {
	r.t.Helper()
	outcome, p := r.start(&Fetch{}), r.accept()
	p.hearRequest()
	p.say(plainOK)
	mustEqual(r.t, receive(r.t, outcome).body, "ok")
	return p
}

func (p wirePeer) hearRequestHead() *http.Request {
	p.t.Helper()
	r, err := http.ReadRequest(p.in)
	check(p.t, err)
	return r
}

// hearRequest reads a request with net/http, and returns its body.
func (p wirePeer) hearRequest() string {
	p.t.Helper()
	body, err := io.ReadAll(p.hearRequestHead().Body)
	check(p.t, err)
	return string(body)
}

// hearEnd waits for EOF or a reset.
func (p wirePeer) hearEnd() {
	p.t.Helper()
	if _, err := io.Copy(io.Discard, p.in); err != nil {
		mustMatch(p.t, err, syscall.ECONNRESET)
	}
}

func TestHTTPClientReadsEachFormOfResponse(t *testing.T) {
	eachClientRig(t, &Config{MaxMessage: 100}, func(t *testing.T, r clientRig) {
		for _, canned := range cannedResponses {
			outcome, p := r.start(&Fetch{Header: []string{"Connection", "close"}}), r.accept()
			p.hearRequest()
			_, _ = io.WriteString(trickling(r.client.loop, p), canned.text)
			check(t, p.Close())
			if got := receive(t, outcome); got.err != nil {
				mustEqual(t, got.err.Error(), canned.want)
			} else {
				mustEqual(t, fmt.Sprintf("%d %s %s", got.status, got.header.Get("x"), got.body), canned.want)
			}
		}
	})
}

func TestHTTPClientWritesEachFormOfRequest(t *testing.T) {
	eachClientRig(t, nil, func(t *testing.T, r clientRig) {
		p, host := r.warm(), strings.TrimPrefix(r.url, "http://")
		for want, f := range map[string]*Fetch{ // with | for CRLF, and @ for the host
			"GET / HTTP/1.1|Host: @|User-Agent: ev||":                           {URL: "http://@"},
			"GET /a%20b?c%20d=%C3%A9 HTTP/1.1|A: b|host: x|User-Agent: ev||":    {URL: "HTTP://@/a b?c d=é#e", Header: []string{"A", "b", "host", "x"}},
			"GET / HTTP/1.1|Host: @|User-Agent: ev|Authorization: Basic dTpw||": {URL: "http://u:p@@/"},
			"GET / HTTP/1.1|Authorization: own|Host: @|User-Agent: ev||":        {URL: "http://u:p@@/", Header: []string{"Authorization", "own"}},
			"GET /a%2F..%2Fb%5E? HTTP/1.1|user-agent: own|Host: @||":            {URL: "http://@/a%2F..%2Fb^?", Header: []string{"user-agent", "own"}},
			"POST / HTTP/1.1|Host: @|User-Agent: ev|Content-Length: 0||":        {URL: "http://@", Method: "POST"},
			"DELETE / HTTP/1.1|Host: @|User-Agent: ev|Content-Length: 2||hi":    {URL: "http://@", Method: "DELETE", Body: []byte("hi"), Header: []string{"Content-Length", "9"}},
			"PUT / HTTP/1.1|Host: @|User-Agent: ev|Transfer-Encoding: chunked||1|h|1|i|0||": {
				URL: "http://@", Method: "PUT", Upload: iotest.OneByteReader(strings.NewReader("hi")),
			},
		} {
			at := strings.LastIndex(f.URL, "@")
			f.URL = f.URL[:at] + host + f.URL[at+1:]
			outcome := startFetch(t.Context(), t, r.client, f)
			p.hear(strings.NewReplacer("|", "\r\n", "@", host).Replace(want))
			p.say(plainOK)
			mustEqual(t, receive(t, outcome).body, "ok")
		}
		outcome := r.start(&Fetch{Method: "HEAD"})
		p.hearRequest()
		p.say(strings.TrimSuffix(plainOK, "ok"))
		mustEqual(t, string(receive(t, outcome).header.Get("Content-Length")), "2")
	})
}

func TestHTTPClientLeavesTheZoneOutOfHost(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		server, err := l.Listen("tcp", "[::1]:0", HTTPServer(describeRequest))
		if err != nil {
			t.Skip(err)
		}
		hc, port := newFetcher(l, nil), server.Addr().(*net.TCPAddr).Port
		runInBackground(t, l)
		got := mustFetch(t, hc, &Fetch{URL: fmt.Sprintf("http://[::1%%251]:%d/", port)}, 200)
		mustEqual(t, got.body, fmt.Sprintf("GET / [::1]:%d ", port))
	})
}

func TestHTTPClientReadsAsLargeAHeaderAsCurl(t *testing.T) {
	eachClientRig(t, nil, func(t *testing.T, r clientRig) {
		p := r.warm()
		for _, step := range []struct {
			size int
			want error
		}{{299 << 10, nil}, {300 << 10, ErrTooLarge}} {
			outcome := r.start(&Fetch{})
			p.hearRequest()
			_, _ = io.WriteString(p, okHead+"Content-Length: 0\r\nX: "+strings.Repeat("a", step.size)+"\r\n\r\n")
			mustMatch(t, receive(t, outcome).err, step.want)
		}
	})
}

func TestHTTPClientRefusesARequestThatCouldAddALine(t *testing.T) {
	l := newLoop(t)
	addr, _ := acceptWires(t)
	hc, url := newFetcher(l, nil), "http://"+addr
	never := func(*Response, error) { t.Error("a callback ran") }
	for _, f := range []Fetch{
		{URL: url + "/\r\nA: b"}, {URL: url + "?\nA: b"}, {URL: url + "\n"}, {URL: "ftp://" + addr}, {URL: "http:///path"},
		{URL: url, Method: "GET / HTTP/1.1\r\nA:"}, {URL: url, Method: "CONNECT"},
		{URL: url, Header: []string{"A", "b\nC: d"}}, {URL: url, Header: []string{"A", "b\r"}}, {URL: url, Header: []string{"A:", "b"}},
	} {
		if hc.Do(t.Context(), &f, never) == nil {
			t.Fatalf("%+v was taken", f)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	mustMatch(t, hc.Do(ctx, &Fetch{URL: url}, never), context.Canceled)
	check(t, l.Close())
	mustMatch(t, hc.Do(t.Context(), &Fetch{URL: url}, never), net.ErrClosed)
}

func TestHTTPClientReusesAConnectionThatDoesNotKeepRunAlive(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		f := &Fetch{URL: "http://" + serveInBackground(t, newLoop(t), HTTPServer(func(w Reply, _ *Request) {
			_ = w.Send(200, []byte(w.Conn().RemoteAddr().String()))
		}))}
		hc, seen := newFetcher(l, nil), map[string]int{}
		note := func(r *Response, err error) {
			check(t, err)
			seen[string(r.Body)]++
		}
		for range 2 {
			check(t, hc.Do(t.Context(), f, func(r *Response, err error) {
				note(r, err)
				check(t, hc.Do(t.Context(), f, note))
			}))
			check(t, l.Run(UntilDone))
		}
		mustEqual(t, len(seen), 1)
		for _, requests := range seen {
			mustEqual(t, requests, 4)
		}
	})
}

func TestHTTPClientGivesUpAConnectionThatIsUnfitForReuse(t *testing.T) {
	eachClientRig(t, nil, func(t *testing.T, r clientRig) {
		for _, response := range append([]string{
			"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok",
			"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok",
			plainOK + plainOK,
		}, doubtfulResponses...) {
			p, outcome := r.warm(), r.start(&Fetch{})
			p.hearRequest()
			p.say(response)
			mustEqual(t, receive(t, outcome).body, "ok")
			p.hearEnd()
		}
		p := r.warm()
		p.say("HTTP/1.1 408 Request Timeout\r\n\r\n")
		p.hearEnd()
		p = r.warm()
		p.halfClose()
		p.hearEnd()
		r.warm() // which waits for a new connection
	})
}

func TestHTTPClientRetriesOnlyAnIdempotentRequestOnADeadReusedConnection(t *testing.T) {
	eachClientRig(t, nil, func(t *testing.T, r clientRig) {
		hangUp := func(p wirePeer) { p.halfClose() }
		for _, die := range []func(wirePeer){hangUp, wirePeer.reset} {
			body := []byte("same")
			p, outcome := r.warm(), r.start(&Fetch{Method: "PUT", Body: body})
			clear(body)
			p.hearRequest()
			die(p)
			p = r.accept()
			mustEqual(t, p.hearRequest(), "same")
			p.say("HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
			mustEqual(t, receive(t, outcome).status, 200)
		}
		// A retry would wait for an answer that never comes.
		fails := func(outcome <-chan fetched, p wirePeer, lastWords string) {
			p.hearRequest()
			p.say(lastWords)
			hangUp(p)
			mustMatch(t, receive(t, outcome).err, io.ErrUnexpectedEOF)
		}
		fails(r.start(&Fetch{}), r.accept(), "")
		p := r.warm()
		fails(r.start(&Fetch{Method: "POST"}), p, "")
		p = r.warm()
		fails(r.start(&Fetch{Method: "PUT", Upload: strings.NewReader("once")}), p, "")
		p = r.warm()
		fails(r.start(&Fetch{}), p, "H")
		p, outcome := r.warm(), r.start(&Fetch{})
		p.hearRequest()
		hangUp(p)
		fails(outcome, r.accept(), "")
	})
}

func TestHTTPClientEndsARequestWithItsContextOrItsLoop(t *testing.T) {
	eachClientRig(t, nil, func(t *testing.T, r clientRig) {
		ctx, cancel := context.WithCancel(t.Context())
		p, outcome := r.warm(), startFetch(ctx, t, r.client, &Fetch{URL: r.url})
		p.hearRequest()
		cancel()
		mustMatch(t, receive(t, outcome).err, context.Canceled)
		p.hearEnd()

		p, outcome = r.warm(), r.start(&Fetch{})
		p.hearRequest()
		check(t, r.client.loop.Post(func() { _ = r.client.loop.Close() }))
		mustMatch(t, receive(t, outcome).err, net.ErrClosed)
	})
}

func TestHTTPClientTimesOutOrIsRefused(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		silent, _ := acceptWires(t)
		failure := func(ctx context.Context, cfg *Config, addr string) (err error) {
			err = newFetcher(l, cfg).Do(ctx, &Fetch{URL: "http://" + addr}, func(_ *Response, e error) { err = e })
			check(t, l.Run(UntilDone))
			return err
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		mustMatch(t, failure(ctx, nil, silent), context.DeadlineExceeded)
		mustMatch(t, failure(t.Context(), &Config{IdleTimeout: 10 * time.Millisecond}, silent), os.ErrDeadlineExceeded)
		refusing := &net.Dialer{Control: func(_, _ string, _ syscall.RawConn) error { return syscall.ECONNREFUSED }}
		mustMatch(t, failure(t.Context(), &Config{Dialer: refusing}, silent), syscall.ECONNREFUSED)
	})
}

func TestHTTPClientStreamsAResponseAndCanPauseIt(t *testing.T) {
	eachClientRig(t, &Config{MaxMessage: 100}, func(t *testing.T, r clientRig) {
		for _, response := range []string{
			fmt.Sprintf("HTTP/1.0 200 OK\r\nX: y\r\nContent-Length: %d\r\n\r\n%s", len(bulk()), bulk()),
			fmt.Sprintf("HTTP/1.1 200 OK\r\nX: y\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(bulk()), bulk()),
			fmt.Sprintf("HTTP/1.1 200 OK\r\nX: y\r\n\r\n%s", bulk()),
		} {
			var body []byte
			f, calls, paused := new(Fetch), 0, false
			f.OnBody = func(piece *Response) {
				if calls++; paused || string(piece.Header.Get("X")) != "y" || (calls == 1) != (len(piece.Body) == 0) {
					t.Errorf("call %d: paused %v, header %q, %d bytes", calls, paused, piece.Header, len(piece.Body))
				}
				body, paused = append(body, piece.Body...), true
				f.Pause()
				r.client.loop.NewTimer(time.Millisecond, 0, func(*Timer) { paused = false; f.Resume() }).Start()
			}
			outcome, p := r.start(f), r.accept()
			p.hearRequest()
			p.say(response)
			check(t, p.Close())
			got := receive(t, outcome)
			check(t, got.err)
			mustEqual(t, got.body, "")
			mustEqual(t, bytes.Equal(body, bulk()), true)
		}
	})
}

func TestHTTPClientStreamsAnUpload(t *testing.T) {
	eachClientRig(t, nil, func(t *testing.T, r clientRig) {
		length := []string{"Content-Length", fmt.Sprint(len(bulk()))}
		outcome, p := r.start(&Fetch{Method: "PUT", Header: length, Upload: bytes.NewReader(bulk())}), r.accept()
		mustEqual(t, p.hearRequest(), string(bulk()))
		p.say("HTTP/1.0 201 Created\r\nContent-Length: 0\r\n\r\n")
		mustEqual(t, receive(t, outcome).status, 201)

		stalled, feed := io.Pipe()
		defer feed.Close()
		outcome, p = r.start(&Fetch{Method: "PUT", Upload: stalled}), r.accept()
		p.hearRequestHead()
		p.say("HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\n\r\n")
		mustEqual(t, receive(t, outcome).status, 413)
		p.hearEnd()

		broken := errors.New("broken")
		mustMatch(t, receive(t, r.start(&Fetch{Upload: iotest.ErrReader(broken)})).err, broken)
		short := receive(t, r.start(&Fetch{Header: length, Upload: strings.NewReader("short")}))
		mustEqual(t, fmt.Sprint(short.err), "ev: HTTP: the body is not of the announced length")
	})
}

func TestHTTPClientVerifiesAnHTTPSServer(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		server.NextProtos, client.NextProtos = []string{"h2", "http/1.1"}, []string{"h2"}
		cfg := HTTPServer(func(w Reply, _ *Request) { _ = w.Send(200, []byte(w.Conn().TLS().NegotiatedProtocol)) })
		cfg.TLS = server
		trusting, wary := newFetcher(l, &Config{TLS: client}), newFetcher(l, nil)
		f := &Fetch{URL: "https://" + serveInBackground(t, l, cfg)}
		mustEqual(t, mustFetch(t, trusting, f, 200).body, "http/1.1")
		err := receive(t, startFetch(t.Context(), t, wary, f)).err
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
			t.Errorf("an unknown certificate gave %v", err)
		}
	})
}

func TestHTTPClientNoticesWhatHappenedBetweenRuns(t *testing.T) {
	for name, farewell := range map[string]string{"close": "", "408": "HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				var served *Conn
				far := newLoop(r.t)
				addr := serveInBackground(r.t, far, HTTPServer(func(w Reply, _ *Request) { served = w.Conn(); _ = w.Send(200, nil) }))
				socket := 0
				hc := r.NewHTTPClient(&Config{Dialer: &net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
					return raw.Control(func(fd uintptr) {
						own, _ := unix.Dup(int(fd))
						socket = own
						r.t.Cleanup(func() { _ = unix.Close(own) })
					})
				}}})
				post := func() {
					check(r.t, hc.Do(context.Background(), &Fetch{Method: "POST", URL: "http://" + addr}, func(got *Response, err error) {
						if err != nil || got.Status != 200 {
							r.t.Errorf("got %v, %v", got, err)
						}
					}))
					check(r.t, r.Run(UntilDone))
				}
				post()
				check(r.t, far.Call(func() { _, _ = served.Write([]byte(farewell)); _ = served.Close() }))
				_, _ = unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLIN}}, int(patience.Milliseconds()))
				post()
			})
		})
	}
}

func TestHTTPClientRefusesABodyThatTLSDidNotEnd(t *testing.T) { // RFC 9112, 9.8
	eachConnRig(t, func(r connRig) {
		server, client := localTLS(0)
		addr, next := acceptWires(r.t)
		var outcome error
		done := false
		check(r.t, r.NewHTTPClient(&Config{TLS: client}).Do(context.Background(), &Fetch{URL: "https://" + addr},
			func(_ *Response, err error) { done, outcome = true, err }))
		raw := next()
		peer := r.peer(tls.Server(raw.Conn, server))
		peer.receives([]byte("GET"))
		peer.say("HTTP/1.1 200 OK\r\n\r\nthe first hal")
		raw.halfClose()
		r.until(func() bool { return done })
		mustMatch(r.t, outcome, io.ErrUnexpectedEOF)
	})
}

func TestHTTPClientKeepsToMaxConns(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		open, most, answers := 0, 0, 0
		cfg := HTTPServer(func(w Reply, req *Request) {
			if req.Body[0]%5 == 0 {
				_ = w.Send(200, req.Body, "Connection", "close")
				open--
			} else {
				_ = w.Send(200, req.Body)
			}
		})
		cfg.OnOpen = func(*Conn) { open++; most = max(most, open) }
		url := "http://" + r.listen("tcp", cfg).Addr().String()
		hc, body := r.NewHTTPClient(&Config{MaxConns: 2}), []byte{0}
		for i := range byte(50) {
			body[0] = i
			check(r.t, hc.Do(r.t.Context(), &Fetch{Method: "POST", URL: url, Body: body}, func(got *Response, err error) {
				if answers++; err != nil || got.Body[0] != i {
					r.t.Errorf("request %d: %v, %v", i, got, err)
				}
			}))
		}
		r.until(func() bool { return answers == 50 })
		mustEqual(r.t, most, 2)
	})
}

func TestARequestThatWaitsForAConnectionEndsWithItsContextOrItsLoop(t *testing.T) {
	eachClientRig(t, &Config{MaxConns: 1}, func(t *testing.T, r clientRig) {
		ctx, cancel := context.WithCancel(t.Context())
		first, p := r.start(&Fetch{}), r.accept()
		cancelled := startFetch(ctx, t, r.client, &Fetch{URL: r.url + "/cancelled"})
		sent, waiting := r.start(&Fetch{URL: "/sent"}), r.start(&Fetch{})
		cancel()
		mustMatch(t, receive(t, cancelled).err, context.Canceled)
		p.hearRequest()
		p.say(plainOK)
		mustEqual(t, receive(t, first).body, "ok")
		mustEqual(t, p.hearRequestHead().RequestURI, "/sent")
		check(t, r.client.loop.Post(func() { _ = r.client.loop.Close() }))
		mustMatch(t, receive(t, sent).err, net.ErrClosed)
		mustMatch(t, receive(t, waiting).err, net.ErrClosed)
	})
}

func TestHTTPClientUpgradesAndLosesNoByte(t *testing.T) {
	eachClientRig(t, &Config{MaxConns: 1}, func(t *testing.T, r clientRig) {
		upgrade := func() *Fetch {
			return &Fetch{Header: []string{"Upgrade", "echo"}, Upgrade: func(got *Response, c *Conn) {
				_, _ = c.Write(got.Header.Get("X"))
				c.SetConfig(&Config{OnMessage: echoBytes})
			}}
		}
		p, outcome := r.warm(), r.start(upgrade())
		mustEqual(t, p.hearRequestHead().Header.Get("Connection"), "Upgrade")
		p.say(plainOK)
		mustEqual(t, receive(t, outcome).body, "ok")

		outcome = r.start(upgrade())
		p.hearRequest()
		p.say("HTTP/1.1 101 Switching Protocols\r\nX: y\r\n\r\nearly")
		mustEqual(t, receive(t, outcome).status, 101)
		r.warm() // the upgraded connection no longer counts
		p.say(", late")
		p.halfClose()
		p.hear("yearly, late")
		p.hearEOF()

		unnamed := &Fetch{URL: r.url, Upgrade: func(*Response, *Conn) {}}
		mustMatch(t, onLoop(t, r.client.loop, func() error { return r.client.Do(t.Context(), unnamed, nil) }), os.ErrInvalid)
	})
}
