package examples

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

const token = "secret"

var (
	subscribers = flag.Int("subscribers", 30, "how many of the gateway's subscribers read")
	uploadSize  = flag.Int64("upload", 64<<20, "the size of the gateway's upload")
)

type gateway struct {
	*program
	address, directory string
	web                *http.Client
}

// gateway starts the program in front of upstream, which may be nil.
func (t rig) gateway(upstream http.HandlerFunc) gateway {
	server := httptest.NewServer(upstream)
	t.Cleanup(server.Close)
	g := gateway{directory: t.TempDir(), web: &http.Client{Transport: new(http.Transport), Timeout: patience}}
	t.Cleanup(g.web.CloseIdleConnections)
	g.program = t.start("gateway", "127.0.0.1:0", server.URL, g.directory)
	g.address = g.program.address()
	return g
}

func (g gateway) open(method, path string, body io.Reader, status int) *http.Response {
	g.t.Helper()
	request, err := http.NewRequest(method, "http://"+g.address+path, body)
	g.t.check(err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := g.web.Do(request)
	if g.t.check(err); response.StatusCode != status {
		g.t.Fatalf("%s %s: %s", method, path, response.Status)
	}
	return response
}

func (g gateway) ask(method, path string, body io.Reader, status int) string {
	g.t.Helper()
	response := g.open(method, path, body, status)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	g.t.check(err)
	return string(text)
}

func (g gateway) reports(metric string, value int) bool {
	return strings.Contains(g.ask("GET", "/metrics", nil, 200), fmt.Sprintf("gateway_%s %d\n", metric, value))
}

func (g gateway) holdsFiles(n int) func() bool {
	return func() bool { files, _ := os.ReadDir(g.directory); return len(files) == n }
}

func (t rig) eventually(what string, cond func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !cond(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("never true:", what)
		}
	}
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func (t rig) expectNoise(r io.Reader, size int64) {
	t.Helper()
	got, want := sha256.New(), sha256.New()
	n, err := io.Copy(got, r)
	if _, _ = io.Copy(want, noise(size)); err != nil || !bytes.Equal(got.Sum(nil), want.Sum(nil)) {
		t.Fatalf("%d bytes are not the %d that were sent: %v", n, size, err)
	}
}

func TestGatewayRefusesAStrangerBeforeTheBody(t *testing.T) {
	eachBackend(t, func(t rig) {
		g := t.gateway(nil)
		for _, start := range []string{"PUT /upload", "POST /publish?token=wrong", "GET /subscribe?token=", "GET /debug/pprof/"} {
			c := t.dial(g.address).send(start + " HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 1000000000\r\n\r\n")
			c.expect("HTTP/1.1 401")
		}
		for _, target := range []string{"/api/../admin", "/api/%2e%2E/admin"} {
			t.dial(g.address).send("GET " + target + " HTTP/1.1\r\nHost: h\r\n\r\n").expect("HTTP/1.1 400")
		}
		g.ask("POST", "/publish", noise(64<<10+1), 413)
		g.ask("GET", "/subscribe", nil, 400)
		g.ask("GET", "/other", nil, 404)
		if page := g.ask("GET", "/debug/pprof/goroutine?debug=1", nil, 200); !strings.Contains(page, "goroutine profile") {
			t.Error(page)
		}
	})
}

func TestGatewaySubscribersLoseNothingBesideSomeThatNeverRead(t *testing.T) {
	const deaf, size = 20, 32 << 10
	const ping, pong = "\x89\x00", "\x8a\x80mask"
	eachBackend(t, func(t rig) {
		g := t.gateway(nil)
		clients := make([]client, deaf+*subscribers)
		for i := range clients {
			clients[i] = t.webSocket(g.address, "/subscribe?token="+token)
		}
		t.eventually("all have subscribed", func() bool { return g.reports("subscribers", len(clients)) })
		published := 0
		for ; !g.reports("subscribers", *subscribers); published++ {
			message := fmt.Sprintf("%*d", size, published)
			g.ask("POST", "/publish", strings.NewReader(message), 204)
			frame := string(binary.BigEndian.AppendUint16([]byte{finalText, 126}, size)) + message
			for _, c := range clients[deaf:] {
				t.check(c.conn.SetDeadline(time.Now().Add(patience)))
				if first, _ := c.Peek(2); string(first) == ping { // a long run outlasts the time for one
					c.send(pong).expect(ping)
				}
				c.expect(frame)
			}
		}
		t.Logf("%d subscribers got %d messages each", *subscribers, published)
		g.staysUnder(40 << 20)
	})
}

func TestGatewayStoresAnUploadInLittleMemoryAndNoPartOfOne(t *testing.T) {
	eachBackend(t, func(t rig) {
		g := t.gateway(nil)
		name := g.ask("PUT", "/upload", noise(*uploadSize), 201)
		g.staysUnder(40 << 20)
		f, err := os.Open(filepath.Join(g.directory, strings.TrimSpace(name)))
		t.check(err)
		defer f.Close()
		t.expectNoise(f, *uploadSize)

		c := t.dial(g.address).send("PUT /upload?token=" + token + " HTTP/1.1\r\nHost: h\r\nContent-Length: 10\r\n\r\nhalf")
		t.eventually("the upload has begun", g.holdsFiles(2))
		c.closeWrite()
		t.eventually("the part is removed", g.holdsFiles(1))
	})
}

func upstream(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	switch r.URL.Path {
	case "/api/echo":
		_ = control.EnableFullDuplex()
		w.Header().Set("Seen", r.Method+" "+r.RequestURI)
		_, _ = io.Copy(w, r.Body)
	case "/api/cut":
		_, _ = io.WriteString(w, "a part")
		_ = control.Flush()
		panic(http.ErrAbortHandler)
	case "/api/socket":
		conn, _, _ := control.Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nfirst")
		_, _ = io.Copy(conn, conn)
	case "/api/fields":
		fmt.Fprintf(w, "<%s|%s|%s>\n", strings.Join(r.Header["Via"], ","), r.Header.Get("Max-Forwards"), r.Header.Get("Upgrade"))
	case "/api/file":
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("content"))
	default:
		panic(http.ErrAbortHandler)
	}
}

func TestGatewayProxiesBothWaysAtOnce(t *testing.T) {
	eachBackend(t, func(t rig) {
		g := t.gateway(upstream)
		response := g.open("PUT", "/api/echo?a%2Fb", noise(*uploadSize), 200)
		t.expectNoise(response.Body, *uploadSize)
		g.staysUnder(40 << 20)
		if seen := response.Header.Get("Seen"); seen != "PUT /api/echo?a%2Fb" {
			t.Error("the upstream saw", seen)
		}
		if head := g.open("HEAD", "/api/file", nil, 200); head.ContentLength != 7 || g.ask("GET", "/api/file", nil, 200) != "content" {
			t.Error("HEAD gave the length", head.ContentLength)
		}
		g.ask("GET", "/api/broken", nil, 502)

		c := t.webSocket(g.address, "/api/socket").send(", then this")
		c.closeWrite()
		c.expect("first, then this")
		c.expectEOF()

		if all, err := io.ReadAll(t.dial(g.address).send("GET /api/cut HTTP/1.0\r\n\r\n")); err == nil {
			t.Errorf("%q has ended cleanly", all)
		}
	})
}

// The numbers are those of sections of RFC 9110.
func TestGatewayKeepsTheRulesForAnIntermediary(t *testing.T) {
	const target = " /api/fields HTTP/1.1\r\nHost: h\r\n"
	eachBackend(t, func(t rig) {
		g := t.gateway(upstream)
		for request, want := range map[string]string{
			"GET" + target + "Via: 1.0 first\r\nMax-Forwards: 0":                  "<1.0 first,1.1 gateway|0|>", // 7.6.3
			"OPTIONS" + target + "max-forwards: 5":                                "<1.1 gateway|4|>",           // 7.6.2
			"OPTIONS" + target + "Max-Forwards: 0":                                "HTTP/1.1 501",
			"GET" + target + "Connection: upgrade\r\nUpgrade: WebSocket":          "<1.1 gateway||websocket>", // 7.8
			"GET /metrics HTTP/1.1\r\nHost: h\r\nAuthorization: bEARER  " + token: "HTTP/1.1 200",             // 11.1
		} {
			t.dial(g.address).send(request + "\r\n\r\n").find(regexp.QuoteMeta(want))
		}
	})
}

func TestGatewayFinishesItsWorkAfterSIGTERM(t *testing.T) {
	eachBackend(t, func(t rig) {
		g := t.gateway(nil)
		subscriber := t.webSocket(g.address, "/subscribe?token="+token)
		uploader := t.dial(g.address).send("PUT /upload?token=" + token + " HTTP/1.1\r\nHost: h\r\nContent-Length: 8\r\n\r\nhalf")
		t.eventually("the upload has begun", g.holdsFiles(1))
		g.signal(syscall.SIGTERM)
		subscriber.expect("\x88\x02\x03\xe9") // a close frame with the code 1001
		t.check(subscriber.conn.Close())
		uploader.send("done").expect("HTTP/1.1 201")
		t.check(uploader.conn.Close())
		g.succeeds()
	})
}
