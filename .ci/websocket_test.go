package ci

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"

	"github.com/ev/ev"
)

// These tests hold one conversation between ev and other people's WebSocket libraries. The
// client sends messages, which the server echoes. Then the client closes with 4000, or else
// its last message is "close" and the server closes with 4001.

const patience = time.Minute

type message struct {
	Binary bool
	Data   []byte
}

// kind is the opcode, which both Go libraries use for a message's type.
func (m message) kind() int {
	if m.Binary {
		return 2
	}
	return 1
}

func (m message) checkEcho(kind int, data []byte) error {
	if kind != m.kind() || !bytes.Equal(data, m.Data) {
		return fmt.Errorf("the echo of %.40q, of type %d, is %.40q, of type %d", m.Data, m.kind(), data, kind)
	}
	return nil
}

const repetitive = 1 << 20 // about so many bytes of the conversation compress well

var conversation = []message{
	{false, []byte("héllo, 世界")},
	{true, []byte{0, 0xff, 0x80}},
	{false, []byte{}},
	{true, bytes.Repeat([]byte{1, 2, 0xfe}, 100)},
	{false, bytes.Repeat([]byte("ça va?\n"), repetitive/8)},
	{false, bytes.Repeat([]byte("ça va?\n"), 100)},
}

// A setting is one way to hold the conversation.
type setting struct {
	*testing.T
	compress             bool
	serverTLS, clientTLS *tls.Config // or nil
	pem                  string      // the path of the same certificate and key, or ""
}

func eachSetting(t *testing.T, test func(s setting)) {
	identity := httptest.NewTLSServer(nil) // for its certificate, which is good for 127.0.0.1
	identity.Close()
	cert, roots := identity.TLS.Certificates[0], x509.NewCertPool()
	roots.AddCert(identity.Certificate())
	path := filepath.Join(t.TempDir(), "identity.pem")
	must(0, os.WriteFile(path, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(cert.PrivateKey))}),
	), 0o600))
	for _, compress := range []bool{false, true} {
		t.Run(fmt.Sprint("plain,compress=", compress), func(t *testing.T) { test(setting{T: t, compress: compress}) })
		t.Run(fmt.Sprint("tls,compress=", compress), func(t *testing.T) {
			test(setting{t, compress, &tls.Config{Certificates: []tls.Certificate{cert}}, &tls.Config{RootCAs: roots}, path})
		})
	}
}

type (
	// A server reports the code and reason with which each conversation ended.
	server func(s setting, endings chan<- string) (address string)
	// A client returns the same.
	client func(s setting, url string, messages []message) string
)

func TestWebSocketWithOtherLibraries(t *testing.T) {
	for name, other := range map[string]struct {
		server
		client
	}{
		"gorilla": {gorillaServer, gorillaClient},
		"coder":   {coderServer, coderClient},
		"python":  {pythonServer, pythonClient},
	} {
		t.Run(name+" as client", func(t *testing.T) { eachSetting(t, func(s setting) { s.converse(evServer, other.client) }) })
		t.Run(name+" as server", func(t *testing.T) { eachSetting(t, func(s setting) { s.converse(other.server, evClient) }) })
	}
}

func (s setting) converse(serve server, talk client) {
	endings := make(chan string, 2)
	address := serve(s, endings)
	for _, want := range []string{"4000 done", "4001 as asked"} {
		messages := conversation
		if want != "4000 done" {
			messages = append(slices.Clip(messages), message{false, []byte("close")})
		}
		front, counts := s.countingProxy(address)
		atClient := talk(s, map[bool]string{false: "ws://", true: "wss://"}[s.pem != ""]+front, messages)
		atServer := receive(s.T, endings)
		atCloser, atOther := atClient, atServer
		if want != "4000 done" {
			atCloser, atOther = atServer, atClient
		}
		if atOther != want || !strings.HasPrefix(atCloser, want[:4]) { // an answer need not repeat the reason
			s.Errorf("the client ended with %q and the server with %q, want %q", atClient, atServer, want)
		}
		for i := range counts {
			if n := counts[i].Load(); s.compress != (n < repetitive/2) {
				s.Errorf("%d bytes went in direction %d", n, i)
			}
		}
	}
}

func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("nothing was received")
		panic("unreachable")
	}
}

// countingProxy relays connections, and counts the bytes up and down, which shows whether they were compressed.
func (s setting) countingProxy(upstream string) (address string, counts *[2]atomic.Int64) {
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	s.Cleanup(func() { _ = ln.Close() })
	counts = new([2]atomic.Int64)
	pass := func(to, from net.Conn, count *atomic.Int64) {
		_, _ = io.Copy(io.MultiWriter(counter{count}, to), from)
		_ = to.(*net.TCPConn).CloseWrite()
	}
	go func() {
		for near, err := ln.Accept(); err == nil; near, err = ln.Accept() {
			far := must(net.Dial("tcp", upstream))
			context.AfterFunc(s.Context(), func() { _, _ = near.Close(), far.Close() })
			go pass(far, near, &counts[0])
			go pass(near, far, &counts[1])
		}
	}()
	return ln.Addr().String(), counts
}

type counter struct{ *atomic.Int64 }

func (c counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// ending returns the code and reason that any of the Go libraries reports.
func ending(err error) string {
	if e, ok := errors.AsType[*ev.CloseError](err); ok {
		return fmt.Sprint(e.Code, " ", e.Reason)
	}
	if e, ok := errors.AsType[*gorilla.CloseError](err); ok {
		return fmt.Sprint(e.Code, " ", e.Text)
	}
	if e, ok := errors.AsType[coder.CloseError](err); ok {
		return fmt.Sprint(int(e.Code), " ", e.Reason)
	}
	return fmt.Sprint(err)
}

func (s setting) webSocket() ev.WebSocket {
	return ev.WebSocket{Subprotocols: []string{"v1"}, Compress: s.compress}
}

// evServer also serves an empty page, from which a browser may connect.
func evServer(s setting, endings chan<- string) string {
	echo := s.webSocket().Config(&ev.Config{
		OnMessage: func(c *ev.Conn, msg []byte) {
			if string(msg) == "close" {
				_ = c.CloseFor(&ev.CloseError{Code: 4001, Reason: "as asked"})
				return
			}
			_, binary := c.WebSocket()
			c.SetBinary(binary)
			_, _ = c.Write(msg)
		},
		OnClose: func(_ *ev.Conn, reason error) { endings <- ending(reason) },
	})
	cfg := ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		if r.Header.Get("Upgrade") == nil {
			_ = w.Send(200, []byte("<title>Empty</title>"), "Content-Type", "text/html")
		} else {
			_ = w.Upgrade(echo)
		}
	})
	cfg.TLS = s.serverTLS
	loop := must(ev.New(ev.Options{}))
	address := must(loop.Listen("tcp", "127.0.0.1:0", cfg)).Addr().String()
	go func() { _ = loop.Run(ev.Forever) }()
	s.Cleanup(func() { _ = loop.Call(func() { _ = loop.Close() }) })
	return address
}

func evClient(s setting, url string, messages []message) (ended string) {
	loop := must(ev.New(ev.Options{}))
	defer loop.Close()
	sendNext := func(c *ev.Conn) {
		if len(messages) == 0 {
			_ = c.CloseFor(&ev.CloseError{Code: 4000, Reason: "done"})
			return
		}
		c.SetBinary(messages[0].Binary)
		_, _ = c.Write(messages[0].Data)
	}
	must(s.webSocket().Dial(loop, url, &ev.Config{
		TLS: s.clientTLS, IdleTimeout: patience,
		OnOpen: sendNext,
		OnMessage: func(c *ev.Conn, msg []byte) {
			subprotocol, binary := c.WebSocket()
			if err := messages[0].checkEcho(message{Binary: binary}.kind(), msg); err != nil || subprotocol != "v1" {
				s.Error(subprotocol, err)
			}
			messages = messages[1:]
			sendNext(c)
		},
		OnClose: func(_ *ev.Conn, reason error) { ended = ending(reason) },
	}))
	must(0, loop.Run(ev.UntilDone))
	return ended
}

func (s setting) serveHTTP(handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	if server.TLS = s.serverTLS; s.serverTLS == nil {
		server.Start()
	} else {
		server.StartTLS()
	}
	s.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func gorillaServer(s setting, endings chan<- string) string {
	upgrader := gorilla.Upgrader{Subprotocols: []string{"v1"}, EnableCompression: s.compress}
	return s.serveHTTP(func(w http.ResponseWriter, r *http.Request) {
		c := must(upgrader.Upgrade(w, r, nil))
		defer c.Close()
		for {
			kind, data, err := c.ReadMessage()
			switch {
			case err != nil:
				endings <- ending(err)
				return
			case string(data) == "close":
				must(0, c.WriteMessage(gorilla.CloseMessage, gorilla.FormatCloseMessage(4001, "as asked")))
			default:
				must(0, c.WriteMessage(kind, data))
			}
		}
	})
}

func gorillaClient(s setting, url string, messages []message) string {
	dialer := gorilla.Dialer{Subprotocols: []string{"v1"}, EnableCompression: s.compress, TLSClientConfig: s.clientTLS}
	c, _, err := dialer.Dial(url, nil)
	must(0, err)
	defer c.Close()
	must(0, c.SetReadDeadline(time.Now().Add(patience)))
	for _, m := range messages {
		must(0, c.WriteMessage(m.kind(), m.Data))
		kind, data, err := c.ReadMessage()
		if err != nil {
			return ending(err)
		}
		must(0, m.checkEcho(kind, data))
	}
	must(0, c.WriteMessage(gorilla.CloseMessage, gorilla.FormatCloseMessage(4000, "done")))
	_, _, err = c.ReadMessage()
	return ending(err)
}

// coderCompression asks for context takeover, which ev must talk it out of.
func (s setting) coderCompression() coder.CompressionMode {
	if s.compress {
		return coder.CompressionContextTakeover
	}
	return coder.CompressionDisabled
}

// closeCoder relies on Close, which fails unless the answer has the same code.
func closeCoder(c *coder.Conn, code coder.StatusCode, reason string) string {
	if err := c.Close(code, reason); err != nil {
		return err.Error()
	}
	return fmt.Sprint(int(code))
}

func coderServer(s setting, endings chan<- string) string {
	return s.serveHTTP(func(w http.ResponseWriter, r *http.Request) {
		c := must(coder.Accept(w, r, &coder.AcceptOptions{Subprotocols: []string{"v1"}, CompressionMode: s.coderCompression()}))
		c.SetReadLimit(-1)
		for {
			kind, data, err := c.Read(s.Context())
			switch {
			case err != nil:
				endings <- ending(err)
				return
			case string(data) == "close":
				endings <- closeCoder(c, 4001, "as asked")
				return
			}
			must(0, c.Write(s.Context(), kind, data))
		}
	})
}

func coderClient(s setting, url string, messages []message) string {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	c, _, err := coder.Dial(ctx, url, &coder.DialOptions{
		Subprotocols: []string{"v1"}, CompressionMode: s.coderCompression(),
		HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: s.clientTLS}},
	})
	must(0, err)
	c.SetReadLimit(-1)
	for _, m := range messages {
		must(0, c.Write(ctx, coder.MessageType(m.kind()), m.Data))
		kind, data, err := c.Read(ctx)
		if err != nil {
			return ending(err)
		}
		must(0, m.checkEcho(int(kind), data))
	}
	return closeCoder(c, 4000, "done")
}

// need skips the test if a program is missing, unless $EV_INTEROP is "required".
func need(t *testing.T, name string, args ...string) {
	if err := exec.Command(name, args...).Run(); err != nil && os.Getenv("EV_INTEROP") != "required" {
		t.Skip(name, ": ", err)
	}
}

// python is Debian's, since another on the PATH would not see Debian's packages.
func (s setting) python(role string) *exec.Cmd {
	need(s.T, "/usr/bin/python3", "-c", "import websockets")
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	s.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "/usr/bin/python3", "websocket_peer.py", role, fmt.Sprint(s.compress), s.pem)
	cmd.Stderr = os.Stderr
	return cmd
}

func pythonServer(s setting, endings chan<- string) string {
	cmd := s.python("server")
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	s.Cleanup(func() { _ = cmd.Wait() })
	lines.Scan()
	address := "127.0.0.1:" + lines.Text()
	go func() {
		for lines.Scan() {
			endings <- lines.Text()
		}
	}()
	return address
}

func pythonClient(s setting, url string, messages []message) string {
	cmd := s.python(url)
	cmd.Stdin = bytes.NewReader(must(json.Marshal(messages)))
	return strings.TrimSpace(string(must(cmd.Output())))
}
