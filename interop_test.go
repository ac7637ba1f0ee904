package ev_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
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
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// outsideProgram returns a command that ends with the test at the latest. A missing
// program skips the test, unless $EV_INTEROP is "required".
func outsideProgram(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		path, err = exec.LookPath("/usr/sbin/" + name)
	}
	if err != nil && os.Getenv("EV_INTEROP") != "required" {
		t.Skip(name, " is not installed")
	}
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, path, args...)
}

func outsideOutput(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd, complaints := outsideProgram(t, name, args...), new(strings.Builder)
	cmd.Stderr = complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, complaints)
	}
	return string(out)
}

// converseWith starts cmd, with a peer for its input and output.
func converseWith(t *testing.T, cmd *exec.Cmd) wirePeer {
	t.Helper()
	p, theirs := wireAndFile(t)
	defer theirs.Close()
	cmd.Stdin, cmd.Stdout = theirs, theirs
	startOutside(t, cmd)
	return p
}

func startOutside(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	cmd.Stderr = t.Output()
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
}

// hearLineWith skips lines up to one that holds the text, and returns what follows that.
func (p wirePeer) hearLineWith(text string) string {
	p.t.Helper()
	for {
		line, err := p.in.ReadString('\n')
		check(p.t, err)
		if _, rest, found := strings.Cut(line, text); found {
			return strings.TrimSpace(rest)
		}
	}
}

// identityFile returns a PEM file with the certificate and key of localIdentity.
func identityFile(t *testing.T) string {
	cert, _ := localIdentity()
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	check(t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	path := filepath.Join(t.TempDir(), "identity.pem")
	check(t, os.WriteFile(path, text, 0o600))
	return path
}

func opensslVersionFlag(client *tls.Config) string {
	return map[uint16]string{tls.VersionTLS12: "-tls1_2", tls.VersionTLS13: "-tls1_3"}[client.MaxVersion]
}

// eachScheme serves a small site over http and over https, and counts its connections.
func eachScheme(t *testing.T, test func(t *testing.T, url string, conns *atomic.Int32)) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		file := bulkFile(t)
		runInBackground(t, l)
		for _, scheme := range []string{"http", "https"} {
			cfg, conns := HTTPServer(func(w Reply, r *Request) {
				if string(r.Target) == "/file" {
					_ = w.Start(200, -1)
					_ = w.SendFile(file, 0, int64(len(bulk())))
					_ = w.End()
				} else {
					_ = w.Send(200, append([]byte(r.Method), r.Body...))
				}
			}), new(atomic.Int32)
			if cfg.OnOpen = func(*Conn) { conns.Add(1) }; scheme == "https" {
				cfg.TLS, _ = localTLS(0)
			}
			url := scheme + "://" + onLoop(t, l, func() string { return listenLocally(t, l, cfg) })
			t.Run(scheme, func(t *testing.T) { test(t, url, conns) })
		}
	})
}

func TestCurlAsClient(t *testing.T) {
	identity, upload := identityFile(t), "@"+bulkFile(t).Name()
	eachScheme(t, func(t *testing.T, url string, conns *atomic.Int32) {
		curl := func(args ...string) string {
			return outsideOutput(t, "curl", append([]string{"-q", "-sSf", "--noproxy", "*", "--cacert", identity}, args...)...)
		}
		mustEqual(t, curl(url, url+"/file", url), "GET"+string(bulk())+"GET")
		mustEqual(t, conns.Load(), 1)
		mustEqual(t, curl("--http1.0", "--no-alpn", url+"/file"), string(bulk()))
		mustEqual(t, strings.Count(curl("--head", url, url+"/file"), "HTTP/1.1 200 OK\r\n"), 2)
		mustEqual(t, curl("-H", "Expect: 100-continue", "--expect100-timeout", "100", "--data-binary", upload, url), "POST"+string(bulk()))
		mustEqual(t, curl("-H", "Transfer-Encoding: chunked", "--data-binary", upload, url), "POST"+string(bulk()))
	})
}

func TestWrkAsClient(t *testing.T) {
	if testing.Short() {
		t.Skip("wrk's shortest run is a second")
	}
	eachScheme(t, func(t *testing.T, url string, _ *atomic.Int32) {
		report := outsideOutput(t, "wrk", "-t1", "-c4", "-d1s", "--timeout", "30s", url)
		if !regexp.MustCompile(`\s[1-9]\d* requests in`).MatchString(report) || strings.Contains(report, "errors") || strings.Contains(report, "Non-2xx") {
			t.Error(report)
		}
	})
}

func TestNetHTTPAsClient(t *testing.T) {
	eachScheme(t, func(t *testing.T, url string, conns *atomic.Int32) {
		_, trust := localTLS(0)
		client := &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: trust, ExpectContinueTimeout: time.Hour, MaxConnsPerHost: 1}}
		defer client.CloseIdleConnections()
		do := func(method, target string, body io.Reader, header http.Header) string {
			request, err := http.NewRequest(method, url+target, body)
			check(t, err)
			request.Header = header
			response, err := client.Do(request)
			check(t, err)
			defer response.Body.Close()
			all, err := io.ReadAll(response.Body)
			check(t, err)
			return string(all)
		}
		mustEqual(t, do("GET", "/file", nil, nil), string(bulk()))
		mustEqual(t, do("HEAD", "/file", nil, nil), "")
		mustEqual(t, do("GET", "/", nil, nil), "GET")
		mustEqual(t, conns.Load(), 1)
		mustEqual(t, do("PUT", "/", bytes.NewReader(bulk()), http.Header{"Expect": {"100-continue"}}), "PUT"+string(bulk()))
		mustEqual(t, do("POST", "/", io.MultiReader(bytes.NewReader(bulk())), nil), "POST"+string(bulk())) // in chunks
	})
}

func TestNetHTTPAsServer(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		serverTLS, trust := localTLS(0)
		hc := newFetcher(l, &Config{TLS: trust})
		runInBackground(t, l)
		for _, start := range []func(*httptest.Server){(*httptest.Server).Start, (*httptest.Server).StartTLS} {
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				w.WriteHeader(http.StatusEarlyHints)
				w.Header().Set("Peer", r.RemoteAddr)
				_, _ = fmt.Fprintf(w, "%s%s", r.Method, body)
			}))
			server.TLS = serverTLS
			start(server)
			defer server.Close()
			peers := map[string]bool{}
			for want, f := range map[string]*Fetch{
				"GET":                   {},
				"":                      {Method: "HEAD"},
				"PUT" + string(bulk()):  {Method: "PUT", Body: bulk(), Header: []string{"Expect", "100-continue"}},
				"POST" + string(bulk()): {Method: "POST", Upload: bytes.NewReader(bulk())},
			} {
				f.URL = server.URL
				got := mustFetch(t, hc, f, 200)
				mustEqual(t, got.body, want)
				peers[string(got.header.Get("Peer"))] = true
			}
			mustEqual(t, len(peers), 1)
		}
	})
}

// Only root obeys the user directive. Without it, its worker could not enter the directory.
const nginxSettings = `daemon off; user root; pid nginx.pid; error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	client_max_body_size 3m;
	server {
		listen %s;
		listen %s ssl;
		ssl_certificate %[3]s; ssl_certificate_key %[3]s;
		root .;
		add_header Connection-Number $connection always;
		location /files/ { dav_methods PUT; create_full_put_path on; }
		location /chunked/ { alias files/; ssi on; ssi_types *; }
		location /until-close/ { alias files/; ssi on; ssi_types *; chunked_transfer_encoding off; }
	}
}`

func TestNginxAsServer(t *testing.T) {
	dir := t.TempDir()
	cmd := outsideProgram(t, "nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	var addrs [2]string
	for i := range addrs { // it inherits its listeners, so no port can be taken meanwhile
		ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		check(t, err)
		f, err := ln.File()
		check(t, errors.Join(err, ln.Close()))
		defer f.Close()
		addrs[i], cmd.ExtraFiles = ln.Addr().String(), append(cmd.ExtraFiles, f)
	}
	cmd.Env = []string{"NGINX=3;4;"}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that its worker ends too
	check(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, nginxSettings, addrs[0], addrs[1], identityFile(t)), 0o600))
	startOutside(t, cmd)
	text, uploads := strings.Repeat("0123456789", 100_000), 0
	eachBackend(t, func(t *testing.T, l *Loop) {
		_, trust := localTLS(0)
		hc := newFetcher(l, &Config{TLS: trust})
		runInBackground(t, l)
		for _, url := range []string{"http://" + addrs[0], "https://" + addrs[1]} {
			uploads++
			name := strconv.Itoa(uploads)
			put := mustFetch(t, hc, &Fetch{Method: "PUT", URL: url + "/files/" + name, Upload: strings.NewReader(text)}, 201)
			mustFetch(t, hc, &Fetch{Method: "HEAD", URL: url + "/files/" + name}, 200)
			for _, way := range []struct{ path, field, value string }{
				{"/files/", "Content-Length", "1000000"}, {"/chunked/", "Transfer-Encoding", "chunked"}, {"/until-close/", "Connection", "close"},
			} {
				got := mustFetch(t, hc, &Fetch{URL: url + way.path + name}, 200)
				mustEqual(t, got.body, text)
				mustEqual(t, string(got.header.Get(way.field)), way.value)
				mustEqual(t, string(got.header.Get("Connection-Number")), string(put.header.Get("Connection-Number")))
			}
			mustFetch(t, hc, &Fetch{URL: url + "/files/" + name, Header: []string{"If-None-Match", "*"}}, 304)
		}
	})
}

func TestOpenSSLAsClient(t *testing.T) {
	identity := identityFile(t)
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		server.NextProtos, server.ClientAuth, server.ClientCAs = []string{"b"}, tls.RequireAndVerifyClientCert, client.RootCAs
		addr := serveInBackground(t, l, &Config{TLS: server, Split: Lines, OnMessage: func(c *Conn, line []byte) {
			s := c.TLS()
			_, _ = fmt.Fprintln(c, "state:", string(line), s.Version, s.ServerName, s.NegotiatedProtocol, s.DidResume)
			_ = c.Close()
		}})
		session := filepath.Join(t.TempDir(), "session")
		for _, flag := range []string{"-sess_out", "-sess_in"} {
			cmd := outsideProgram(t, "openssl", "s_client", "-quiet", "-connect", addr, opensslVersionFlag(client), flag, session,
				"-servername", "localhost", "-alpn", "a,b", "-cert", identity, "-CAfile", identity, "-verify_return_error")
			p := converseWith(t, cmd)
			p.say("hello\n")
			mustEqual(t, p.hearLineWith("state:"), fmt.Sprint("hello ", client.MaxVersion, " localhost b ", flag == "-sess_in"))
			check(t, cmd.Wait()) // it fails without close_notify
		}
	})
}

func TestOpenSSLAsServer(t *testing.T) {
	identity := identityFile(t)
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		p := converseWith(t, outsideProgram(t, "openssl", "s_server", "-accept", "127.0.0.1:0", opensslVersionFlag(client),
			"-alpn", "b", "-cert", identity, "-CAfile", identity, "-Verify", "1", "-verify_return_error"))
		client.NextProtos, client.Certificates, client.Renegotiation = []string{"a", "b"}, server.Certificates, tls.RenegotiateFreelyAsClient
		cfg := tlsEcho(client)
		cfg.OnOpen = func(c *Conn) { _, _ = fmt.Fprintln(c, "protocol:", c.TLS().NegotiatedProtocol) }
		closes := reportCloses(cfg)
		l.Dial("tcp", p.hearLineWith("ACCEPT"), cfg)
		runInBackground(t, l)
		mustEqual(t, p.hearLineWith("protocol:"), "b")
		p.say("echo: one\n")
		mustEqual(t, p.hearLineWith("echo:"), "one")
		if client.MaxVersion == tls.VersionTLS12 {
			p.say("r\n") // its command to renegotiate, which must not hang the loop
			if reason := receive(t, closes); !strings.Contains(fmt.Sprint(reason), "no renegotiation") {
				t.Errorf("closed with %v", reason)
			}
			return
		}
		p.say("K\n") // and to have both ends update their keys
		p.hearLineWith("SSL_do_handshake")
		p.say("echo: two\n")
		mustEqual(t, p.hearLineWith("echo:"), "two")
	})
}
