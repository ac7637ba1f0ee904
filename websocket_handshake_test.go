package ev_test

import (
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// eachWayIn runs test with a server that listens for WebSockets alone, with an HTTP server
// that upgrades at once, and with one that upgrades after its handler has returned.
func eachWayIn(t *testing.T, test func(r connRig, serve func(*Config) *Server)) {
	for name, front := range map[string]func(*Config) *Config{
		"Listen":  func(cfg *Config) *Config { return cfg },
		"Upgrade": func(cfg *Config) *Config { return HTTPServer(func(w Reply, _ *Request) { _ = w.Upgrade(cfg) }) },
		"Upgrade later": func(cfg *Config) *Config {
			return HTTPServer(func(w Reply, _ *Request) {
				w.Conn().Loop().NewTimer(time.Millisecond, 0, func(*Timer) { _ = w.Upgrade(cfg) }).Start()
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) { test(r, func(cfg *Config) *Server { return r.listen("tcp", front(cfg)) }) })
		})
	}
}

func TestWebSocketServerJudgesTheHandshake(t *testing.T) {
	changed := func(old, text string) string { return strings.Replace(wsRequest, old, text, 1) }
	with := func(lines ...string) string { return withFields(wsRequest, lines...) }
	cases := []struct {
		name, request string
		status        int
	}{
		{"1.3 the sample", wsRequest, 101},
		{"4.2.1 any case", changed("Upgrade: websocket\r\nConnection: Upgrade", "upgrade: WebSocket\r\nCONNECTION: upgrade"), 101},
		{"4.2.1 Connection is a list", changed("Connection: ", "Connection: keep-alive, "), 101},
		{"4.2.1 Connection on two lines", changed("Connection: ", "Connection: keep-alive\r\nConnection: "), 101},
		{"4.2.1 a whole URL", changed("/chat", "http://example.com/chat"), 101},
		{"4.2.1 unknown fields", with("Cookie: a=b"), 101},
		{"4.2.1 POST", changed("GET", "POST"), 400},
		{"4.2.1 HTTP/1.0", changed("HTTP/1.1", "HTTP/1.0"), 400},
		{"4.2.1 not HTTP", "hello\r\n\r\n", 400},
		{"4.2.1 a body", with("Content-Length: 2") + "hi", 400},
		{"4.2.1 no Host", changed("Host", "Guest"), 400},
		{"4.2.1 no Upgrade", changed("Upgrade:", "Other:"), 400},
		{"4.2.1 another Upgrade", changed("websocket", "h2c"), 400},
		{"4.2.1 no Connection", changed("Connection", "Other"), 400},
		{"4.2.1 another Connection", changed("Connection: Upgrade", "Connection: keep-alive"), 400},
		{"4.2.1 no key", changed("-Key", "-Other"), 400},
		{"4.2.1 a short key", changed(sampleKey, "c2hvcnQ="), 400},
		{"4.2.1 a key that is not base64", changed("dGhl", "d!hl"), 400},
		{"4.2.1 two keys", with("Sec-WebSocket-Key: " + sampleKey), 400},
		{"4.2.1 a subprotocol that is no token", with("Sec-WebSocket-Protocol: a b"), 400},
		{"8.1 a subprotocol that is not UTF-8", with("Sec-WebSocket-Protocol: \xff"), 400},
		{"9.1 a malformed extension", with("Sec-WebSocket-Extensions: a; b=\"c d\""), 400},
		{"4.2.2 no version", changed("-Version", "-Other"), 426},
		{"4.2.2 another version", changed(": 13", ": 8"), 426},
		{"4.2.2 the same origin", with("Origin: http://EXAMPLE.com"), 101},
		{"4.2.2 the same origin, behind a proxy", with("Origin: https://example.com"), 101},
		{"4.2.2 a named origin", with("Origin: https://friend.example"), 101},
		{"4.2.2 a named origin's other scheme", with("Origin: http://friend.example"), 403},
		{"4.2.2 another origin", with("Origin: http://example.com.stranger.example"), 403},
		{"4.2.2 another port", with("Origin: http://example.com:81"), 403},
		{"4.2.2 the null origin", with("Origin: null"), 403},
		{"4.2.2 an empty origin", with("Origin:"), 403},
		{"4.2.2 two origins", with("Origin: http://example.com", "Origin: http://stranger.example"), 403},
		{"a header without end", with("Cookie: " + strings.Repeat("x", 64<<10)), 431},
	}
	eachWayIn(t, func(r connRig, serve func(*Config) *Server) {
		for _, c := range cases {
			p := &connProbe{r: r}
			server := serve(WebSocket{Origins: []string{"https://friend.example"}}.Config(p.observe(wsEcho)))
			peer := r.knock(server, c.request)
			response := peer.response()
			r.require(response.StatusCode == c.status, "%s: got %s, want %d", c.name, response.Status, c.status)
			h := response.Header
			if c.status == 101 {
				mustEqual(r.t, [3]string{h.Get("Upgrade"), h.Get("Connection"), h.Get("Sec-WebSocket-Accept")}, [3]string{"websocket", "Upgrade", sampleAccept})
				peer.echoes("hello")
				continue
			}
			r.require(c.status != 426 || h.Get("Sec-WebSocket-Version") == "13", "%s: no version in %v", c.name, h)
			peer.leaves() // 7.2.2
			gone := false
			server.Shutdown(-1, func() { gone = true })
			r.until(func() bool { return gone })
			r.require(!p.opened && !p.closed, "%s: a refused client had callbacks", c.name)
		}
	})
}

func TestWebSocketRefusesAHEADWithoutABody(t *testing.T) { // RFC 9110, 9.3.2
	eachWayIn(t, func(r connRig, serve func(*Config) *Server) {
		for _, request := range []string{"HEAD / HTTP/1.1\r\nHost: h\r\n\r\n", "HEAD / HTTP/1.1\r\n\r\n"} {
			got, err := r.knock(serve(WebSocket{}.Config(nil)), request).rest()
			r.require(err == nil && strings.HasSuffix(string(got), "\r\n\r\n"), "got %q, %v", got, err)
		}
	})
}

func TestWebSocketUpgradeMayBeToldTheProtocolsName(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		cfg := WebSocket{}.Config(nil)
		server := r.listen("tcp", HTTPServer(func(w Reply, _ *Request) { _ = w.Upgrade(cfg, "upgrade", "websocket", "A", "b") }))
		h := r.knock(server, wsRequest).response().Header
		mustEqual(r.t, strings.Join(append(h["Upgrade"], h["A"]...), ","), "websocket,b")
	})
}

func TestWebSocketOriginsCanAllowAll(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		r.join(r.listen("tcp", WebSocket{Origins: []string{"*"}}.Config(nil)), "Origin: null")
	})
}

// Section 4.2.2, and section 7.1 of RFC 7692.
func TestWebSocketServerAgreesOnlyToWhatWasOffered(t *testing.T) {
	const protocol, extensions = "Sec-WebSocket-Protocol", "Sec-WebSocket-Extensions"
	const deflate = "permessage-deflate"
	const agreed = deflate + "; server_no_context_takeover; client_no_context_takeover"
	cases := []struct{ field, offer, want string }{
		{protocol, "v1", "v1"},
		{protocol, "v1, v2", "v2"},
		{protocol, "v0\r\n" + protocol + ": v1", "v1"},
		{protocol, "V1, v3", ""},
		{extensions, deflate, agreed},
		{extensions, "other; a=\"b\"\r\n" + extensions + ": " + deflate + " ; client_max_window_bits", agreed},
		{extensions, deflate + "; client_max_window_bits=9", agreed},
		{extensions, deflate + `; server_max_window_bits="1\0"`, agreed + "; server_max_window_bits=10"},
		{extensions, deflate + "; unknown, " + deflate, agreed},
		{extensions, "other", ""},
		{extensions, deflate + "; unknown", ""},
		{extensions, deflate + "; server_no_context_takeover=1", ""},
		{extensions, deflate + "; client_no_context_takeover; client_no_context_takeover", ""},
		{extensions, deflate + "; server_max_window_bits", ""},
		{extensions, deflate + "; server_max_window_bits=7", ""},
		{extensions, deflate + "; server_max_window_bits=09", ""},
		{extensions, deflate + "; client_max_window_bits=16", ""},
	}
	eachWayIn(t, func(r connRig, serve func(*Config) *Server) {
		server := serve(WebSocket{Subprotocols: []string{"v2", "v1"}, Compress: true}.Config(&Config{OnOpen: func(c *Conn) {
			subprotocol, _ := c.WebSocket()
			_, _ = c.WriteString(subprotocol)
		}}))
		for _, c := range cases {
			peer := r.knock(server, withFields(wsRequest, c.field+": "+c.offer))
			h := peer.response().Header
			r.require(h.Get(c.field) == c.want && len(h.Values(protocol))+len(h.Values(extensions)) == min(len(c.want), 1), "%q got %v", c.offer, h)
			peer.gets(textFrame(h.Get(protocol)))
		}
		byDefault := r.knock(serve(WebSocket{}.Config(nil)), withFields(wsRequest, deflateField, protocol+": v1")).response().Header
		mustEqual(r.t, byDefault.Get(extensions)+byDefault.Get(protocol), "")
	})
}

func TestWebSocketLosesNothingBehindTheHandshake(t *testing.T) {
	eachWayIn(t, func(r connRig, serve func(*Config) *Server) {
		stream := wsRequest + string(encodeFrames(true, textFrame("one"), textFrame("two")))
		for _, cut := range []int{1, len(wsRequest) - 1, len(wsRequest), len(wsRequest) + 1, len(stream)} {
			p := &connProbe{r: r}
			peer := r.knock(serve(WebSocket{}.Config(p.observe(Config{OnOpen: func(c *Conn) { _, _ = c.WriteString("welcome") }, OnMessage: echoBytes}))), stream[:cut])
			r.settle()
			peer.say(stream[cut:])
			mustEqual(r.t, peer.response().StatusCode, 101)
			peer.gets(textFrame("welcome"), textFrame("one"), textFrame("two"))
		}
	})
}

func TestWebSocketOnOpenIsACallbackLikeAnyOther(t *testing.T) {
	eachWayIn(t, func(r connRig, serve func(*Config) *Server) {
		open := func(onOpen func(*Conn)) (*connProbe, wsPeer) {
			p := &connProbe{r: r}
			peer := r.knock(serve(WebSocket{}.Config(p.observe(Config{OnOpen: onOpen}))), wsRequest+string(encodeFrames(true, textFrame("one"))))
			mustEqual(r.t, peer.response().StatusCode, 101)
			return p, peer
		}
		p, _ := open((*Conn).Pause)
		r.settle()
		p.gets()
		p.Resume()
		p.gets("one")

		p, peer := open(func(c *Conn) { _ = c.Close() })
		peer.gets(closeFrame(1000, ""))
		peer.sends(closeFrame(1000, ""))
		peer.leaves()
		p.endsWith()
		p.gets()

		p, _ = open(func(*Conn) { panic("boom") })
		p.endsWithCode(1006)
	})
}

func TestWebSocketClosedRightAfterUpgradeNeverOpens(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p := &connProbe{r: r}
		cfg := WebSocket{}.Config(p.observe(Config{Linger: 2 * patience}))
		peer := r.join(r.listen("tcp", HTTPServer(func(w Reply, _ *Request) {
			_ = w.Upgrade(cfg)
			_ = w.Conn().CloseFor(&CloseError{Code: 4001})
		})))
		peer.getsClose(4001)
		peer.sends(textFrame("crossed"), closeFrame(4001, ""))
		peer.leaves()
		r.settle()
		r.require(!p.opened && !p.closed, "opened %v, closed %v", p.opened, p.closed)
	})
}

func TestWebSocketUpgradeLeavesTheHandlerInCharge(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var upgraded error
		p := &connProbe{r: r}
		cfg := WebSocket{}.Config(p.observe(wsEcho))
		server := r.listen("tcp", HTTPServer(func(w Reply, request *Request) {
			if string(request.Target) != "/chat" {
				_ = w.Send(404, nil) // 4.2.2, the resource name
				return
			}
			upgraded = w.Upgrade(cfg, "Set-Cookie", "a=b")
			r.require(!p.opened, "OnOpen ran inside Upgrade")
			if upgraded == nil {
				_, _ = w.Conn().WriteString("first")
			}
		}))
		r.knock(server, withFields(wsRequest, "Origin: null")).response()
		refusal, _ := errors.AsType[*CloseError](upgraded)
		r.require(refusal != nil && refusal.Code == 403, "Upgrade returned %v", upgraded)

		peer := r.knock(server, strings.Replace(wsRequest, "/chat", "/other", 1)+wsRequest)
		mustEqual(r.t, peer.response().StatusCode, 404)
		mustEqual(r.t, peer.response().Header.Get("Set-Cookie"), "a=b")
		check(r.t, upgraded)
		peer.gets(textFrame("first"))
		peer.echoes("hello")
	})
}

func TestWebSocketFromANetHTTPHandler(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		cfg := WebSocket{}.Config(&wsEcho)
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		check(r.t, err)
		defer ln.Close()
		go http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { //nolint:errcheck // it ends with ln
			conn, rw, _ := http.NewResponseController(w).Hijack()
			head, _ := httputil.DumpRequest(request, false)
			behind, _ := rw.Peek(rw.Reader.Buffered())
			_ = r.Post(func() {
				c, _ := r.Adopt(conn.(*net.TCPConn), cfg, head, behind)
				_, _ = c.WriteString("early")
			})
		}))
		peer := wsPeer{r.connect(ln.Addr()), true}
		peer.say(withFields(wsRequest, "Origin: http://example.com") + string(encodeFrames(true, textFrame("behind"))))
		mustEqual(r.t, peer.response().StatusCode, 101)
		peer.gets(textFrame("early"), textFrame("behind"))
		peer.echoes("hello")
	})
}

func TestWebSocketServerDropsASlowHandshake(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		server := r.listen("tcp", WebSocket{}.Config(&wsEcho))
		slow, quick := r.knock(server, wsRequest[:20]), r.join(server)
		pass(9 * time.Second)
		slow.say(wsRequest[20:30])
		pass(2 * time.Second)
		got, _ := slow.rest()
		mustEqual(r.t, string(got), "")
		quick.echoes("hello")
	})
}

// Section 4.1.
func TestWebSocketClientSendsAValidRequest(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		keys := map[string]bool{}
		for target, want := range map[string]string{"": "/", "?a=b": "/?a=b", "/a%23b/c d?e": "/a%23b/c%20d?e"} {
			p, peer := r.wsDialing(WebSocket{Subprotocols: []string{"v2", "v1"}}, Config{}, target, "Authorization", "Bearer x")
			request := peer.answers(withFields(wsResponse, "Sec-WebSocket-Protocol: v1"))
			mustEqual(r.t, request.Method+" "+request.RequestURI+" "+request.Proto, "GET "+want+" HTTP/1.1")
			mustEqual(r.t, request.Host, peer.LocalAddr().String())
			for name, want := range map[string]string{
				"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13", "Sec-WebSocket-Protocol": "v2, v1",
				"Authorization": "Bearer x", "Sec-WebSocket-Extensions": "", "Origin": "",
			} {
				mustEqual(r.t, strings.Join(request.Header.Values(name), "|"), want)
			}
			key, err := base64.StdEncoding.DecodeString(request.Header.Get("Sec-WebSocket-Key"))
			r.require(err == nil && len(key) == 16 && !keys[string(key)], "the key %x: %v", key, err)
			keys[string(key)] = true
			r.until(func() bool { return p.opened })
			subprotocol, _ := p.WebSocket()
			mustEqual(r.t, subprotocol, "v1")
		}
	})
}

func TestWebSocketDialRefusesWhatIsInvalid(t *testing.T) {
	l := newLoop(t)
	refused := func(ws WebSocket, url string, header ...string) {
		t.Helper()
		_, err := ws.Dial(l, url, nil, header...)
		mustMatch(t, err, os.ErrInvalid)
	}
	for _, url := range []string{"", "localhost:1", "http://localhost:1/", "ws:///path", "ws://localhost:1/#part", "ws://localhost:1/#"} {
		refused(WebSocket{}, url)
	}
	for _, subprotocols := range [][]string{{""}, {"a,b"}, {"é"}, {"a", "a"}} {
		refused(WebSocket{Subprotocols: subprotocols}, "ws://localhost:1/")
	}
	refused(WebSocket{}, "ws://localhost:1/", "Cookie", "a\r\nb: c")
	refused(WebSocket{}, "ws://localhost:1/", "sec-websocket-protocol", "v1")
}

// Section 4.1, and section 7 of RFC 7692.
func TestWebSocketClientJudgesTheResponse(t *testing.T) {
	changed := func(old, text string) string { return strings.Replace(wsResponse, old, text, 1) }
	with := func(lines ...string) string { return withFields(wsResponse, lines...) }
	plain, offering := WebSocket{}, WebSocket{Subprotocols: []string{"v1", "v2"}, Compress: true}
	cases := []struct {
		ws       WebSocket
		response string
		code     int // 0 for success
	}{
		{offering, wsResponse, 0},
		{plain, changed("Upgrade: websocket\r\nConnection: Upgrade", "UPGRADE: WebSocket\r\nconnection: a, upgrade"), 0},
		{plain, "HTTP/1.1 103 Early Hints\r\n\r\n" + wsResponse, 0},
		{offering, with(deflateField + "; client_no_context_takeover; client_max_window_bits=8; server_max_window_bits=12"), 0},
		{plain, "HTTP/1.1 401 Unauthorized\r\nContent-Length: 100\r\n\r\n", 401},
		{plain, changed("101", "200"), 200},
		{plain, "HTTP/1.1 302 Found\r\nLocation: /other\r\n\r\n", 302},
		{plain, "hello\r\n\r\n", 1002},
		{plain, changed("Upgrade:", "Other:"), 1002},
		{plain, changed("websocket", "websocket, h2c"), 1002},
		{plain, changed("Connection", "Other"), 1002},
		{plain, changed("Connection: Upgrade", "Connection: close"), 1002},
		{plain, changed("-Accept", "-Other"), 1002},
		{plain, changed("PROOF", sampleAccept), 1002},
		{plain, with("Sec-WebSocket-Protocol: v1"), 1002},
		{offering, with("Sec-WebSocket-Protocol: v3"), 1002},
		{offering, with("Sec-WebSocket-Protocol:"), 1002},
		{offering, with("Sec-WebSocket-Protocol: v1", "Sec-WebSocket-Protocol: v2"), 1002},
		{plain, with(deflateField), 1002},
		{offering, with("Sec-WebSocket-Extensions: other"), 1002},
		{offering, with("Sec-WebSocket-Extensions: ;"), 1002},
		{offering, with("Sec-WebSocket-Extensions:"), 1002},
		{offering, with("Sec-WebSocket-Extensions: permessage-deflate"), 1002},
		{offering, with(deflateField, deflateField), 1002},
		{offering, with(deflateField + "; unknown"), 1002},
		{offering, with(deflateField + "; server_no_context_takeover"), 1002},
		{offering, with(deflateField + "; client_max_window_bits"), 1002},
		{offering, with(deflateField + "; server_max_window_bits=16"), 1002},
	}
	eachConnRig(t, func(r connRig) {
		for _, c := range cases {
			p, peer := r.wsDialing(c.ws, Config{}, "/")
			peer.answers(c.response + string(encodeFrames(false, textFrame("behind"))))
			r.until(func() bool { return p.opened || p.closed })
			r.require(p.opened == (c.code == 0), "%q: opened %v, %v", c.response, p.opened, p.reason)
			if c.code == 0 {
				p.gets("behind")
			} else {
				p.endsWithCode(c.code)
			}
		}
	})
}

// Section 4.1: the client must wait for the response before it sends more.
func TestWebSocketClientHoldsEarlyWrites(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.wsDialing(WebSocket{}, Config{}, "/")
		p.write([]byte("one"))
		check(r.t, p.Send([]byte("two")))
		check(r.t, p.Close())
		request := peer.request()
		r.settle()
		mustEqual(r.t, peer.in.Buffered()+peer.waiting(), 0)
		peer.say(withProof(wsResponse, request))
		peer.gets(textFrame("one"), textFrame("two"), closeFrame(1000, ""))
		peer.sends(closeFrame(1000, ""))
		peer.leaves()
		p.endsWith()

		p, peer = r.wsDialing(WebSocket{}, Config{}, "/")
		p.write([]byte("lost"))
		peer.answers("HTTP/1.1 403 Forbidden\r\n\r\n")
		p.endsWithCode(403, ErrUnsent)

		p, _ = r.wsDialing(WebSocket{}, Config{MaxBuffered: 1000}, "/")
		var err error
		for i := 0; i < 1000 && err == nil; i++ {
			_, err = p.Write([]byte("x"))
		}
		mustMatch(r.t, err, ErrOverflow)
		p.endsWith(ErrOverflow, ErrUnsent)
	})
}

// waiting returns how many bytes the kernel holds for the peer.
func (p wsPeer) waiting() int {
	fd := duplicateSocket(p.t, p.Conn)
	defer os.NewFile(uintptr(fd), "").Close()
	n, _ := KernelQueues(fd)
	return n
}

func TestWebSocketDialFails(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.wsDialing(WebSocket{}, Config{}, "/")
		peer.answers(wsResponse[:30])
		peer.halfClose()
		p.endsWith(io.ErrUnexpectedEOF)

		p, peer = r.wsDialing(WebSocket{}, Config{}, "/")
		peer.request()
		check(r.t, p.Close())
		p.endsWith(net.ErrClosed)

		pass := r.freeze()
		p, peer = r.wsDialing(WebSocket{}, Config{Dialer: &net.Dialer{Timeout: 40 * time.Second}}, "/")
		peer.request()
		pass(39 * time.Second)
		r.require(!p.closed, "closed early with %v", p.reason)
		pass(time.Second)
		p.endsWith(os.ErrDeadlineExceeded)
		r.require(!p.opened, "it opened")
	})
}

// Sections 4.1 and 4.2.2.
func TestWebSocketOverTLS(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		serverTLS, clientTLS := localTLS(0)
		serverTLS.NextProtos, clientTLS.NextProtos = []string{"h2", "http/1.1"}, []string{"h2"}
		server := r.listen("tcp", WebSocket{}.Config(&Config{TLS: serverTLS, OnMessage: func(c *Conn, _ []byte) {
			_, _ = c.WriteString(c.TLS().ServerName + " " + c.TLS().NegotiatedProtocol)
		}}))
		_, port, _ := net.SplitHostPort(server.Addr().String())
		dial := func(trust *tls.Config, header ...string) *connProbe {
			p := &connProbe{r: r}
			var err error
			p.Conn, err = WebSocket{}.Dial(r.Loop, "WSS://localhost:"+port, p.observe(Config{TLS: trust}), header...)
			check(r.t, err)
			return p
		}
		p := dial(clientTLS, "Origin", "https://localhost:"+port)
		p.write(nil)
		p.gets("localhost http/1.1")
		check(r.t, p.Close())
		p.endsWith()

		dial(clientTLS, "Origin", "http://localhost:"+port).endsWithCode(403)

		p = dial(nil)
		r.until(func() bool { return p.closed })
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](p.reason)
		r.require(untrusted && !p.opened, "closed with %v", p.reason)
	})
}

func TestWebSocketDialOnAClosedLoopDoesNothing(t *testing.T) {
	l := newLoop(t)
	check(t, l.Close())
	c, err := WebSocket{}.Dial(l, "ws://127.0.0.1:1", &Config{OnClose: func(*Conn, error) { t.Error("OnClose ran") }})
	check(t, err)
	mustMatch(t, c.Send(nil), net.ErrClosed)
}
