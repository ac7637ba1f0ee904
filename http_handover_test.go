package ev_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	. "github.com/ev/ev"
)

// handOverTo returns a function that hands requests to a server of net/http.
func handOverTo(t *testing.T, handler http.HandlerFunc) (net.Listener, func(Reply, *Request)) {
	listener, handOver := HTTPHandover()
	stopped := make(chan error, 1)
	go func() { stopped <- http.Serve(listener, handler) }()
	t.Cleanup(func() {
		check(t, listener.Close())
		mustMatch(t, receive(t, stopped), net.ErrClosed)
	})
	return listener, handOver
}

func describeInNetHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s %s %s", r.Method, r.RequestURI, r.Host, body)
}

func TestHandoverPassesOnARequestAndThenCloses(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		listener, handOver := handOverTo(t, describeInNetHTTP)
		route := func(w Reply, r *Request) {
			if string(r.Target) == "/own" {
				_ = w.Send(200, bulk())
			} else {
				handOver(w, r)
				mustMatch(t, w.Send(200, nil), net.ErrClosed)
			}
		}
		early := listenLocally(t, l, HTTPServer(nil, route))
		for _, addr := range []string{early, serveInBackground(t, l, HTTPServer(route))} {
			for request, want := range map[string]string{
				plainGet:                                           "GET / h ",
				postOf(len(bulk())) + string(bulk()):               "POST / h " + string(bulk()),
				chunkedHead + "0\r\n\r\n":                          "POST / h ",
				chunkedHead + "1\r\na\r\n2\r\nbc\r\n0\r\n\r\n":     "POST / h abc",
				"GET http://x/p HTTP/1.1\nHost: h\n\n":             "GET /p x ",
				"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n": "GET /  ",
			} {
				p := dialWire(t, addr)
				go func() { _, _ = io.WriteString(p, getRequest("/own")+request) }()
				p.hearBody(string(bulk()))
				p.hearBody(want)
				p.hearEOF()
			}
		}
		p := dialWire(t, early)
		p.say(postOf(2, expectField))
		p.hearReply("POST", 100)
		p.say("hi")
		p.hearBody("POST / h hi")

		check(t, listener.Close())
		p = dialWire(t, early)
		p.say(plainGet)
		p.hearReply("GET", 503)
	})
}

func TestHandoverKeepsTLSAndTheClientsAddress(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		workers, err := NewGroup(2, Options{})
		check(t, err)
		defer workers.Close()
		_, handOver := handOverTo(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Seen", fmt.Sprint(r.TLS.Version, r.RemoteAddr))
			_, _ = io.Copy(w, io.LimitReader(bytes.NewReader(bulk()), 1<<20))
		})
		cfg := HTTPServer(handOver)
		cfg.TLS, cfg.Workers = server, workers
		addr := serveInBackground(t, l, cfg)
		for range workers.Loops() {
			p := dialWire(t, addr).secured(client)
			p.say(plainGet)
			mustEqual(t, p.hearBody(string(bulk()[:1<<20])).Header.Get("Seen"), fmt.Sprint(client.MaxVersion, p.LocalAddr().String()))
		}
	})
}
