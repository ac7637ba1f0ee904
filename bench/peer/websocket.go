//go:build linux

package main

import (
	"bytes"
	"crypto/tls"
	"net"
	"net/http"
	"sync"

	gorilla "github.com/gorilla/websocket"
	nbiotls "github.com/lesismal/llib/std/crypto/tls"
	"github.com/lesismal/nbio/logging"
	"github.com/lesismal/nbio/nbhttp"
	nbiows "github.com/lesismal/nbio/nbhttp/websocket"
	"github.com/lxzan/gws"

	"github.com/ev/ev/bench/harness"
)

func listenForWebSockets(addr string) net.Listener {
	l := harness.Must(net.Listen("tcp", addr))
	if work == "wss" {
		return tls.NewListener(l, harness.ServerTLS())
	}
	return l
}

// serveGorilla keeps one buffer for each connection, which is cheaper than ReadMessage.
func serveGorilla(addr string) error {
	var upgrader gorilla.Upgrader
	echo := func(c *gorilla.Conn) {
		defer c.Close()
		for message := new(bytes.Buffer); ; message.Reset() {
			kind, r, err := c.NextReader()
			if err != nil {
				return
			}
			_, _ = message.ReadFrom(r)
			_ = c.WriteMessage(kind, message.Bytes())
		}
	}
	return http.Serve(listenForWebSockets(addr), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c, err := upgrader.Upgrade(w, r, nil); err == nil {
			go echo(c) // returning lets the HTTP server free its own state
		}
	}))
}

type gwsEcho struct{ gws.BuiltinEventHandler }

func (gwsEcho) OnMessage(c *gws.Conn, m *gws.Message) {
	_ = c.WriteMessage(m.Opcode, m.Bytes())
	_ = m.Close()
}

// A gwsRoom sends each message to all its members, with gws's own broadcaster.
type gwsRoom struct {
	gws.BuiltinEventHandler
	mu      sync.Mutex
	members map[*gws.Conn]bool
}

func (r *gwsRoom) OnOpen(c *gws.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members[c] = true
}

func (r *gwsRoom) OnClose(c *gws.Conn, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.members, c)
}

func (r *gwsRoom) OnMessage(_ *gws.Conn, m *gws.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	broadcaster := gws.NewBroadcaster(m.Opcode, m.Bytes())
	for c := range r.members {
		_ = broadcaster.Broadcast(c)
	}
	_ = broadcaster.Close()
	_ = m.Close()
}

// serveGWS keeps gws's default of not checking that text is UTF-8, which ev always checks.
func serveGWS(addr string) error {
	var handler gws.Event = gwsEcho{}
	if work == "ws-broadcast" {
		handler = &gwsRoom{members: map[*gws.Conn]bool{}}
	}
	server := gws.NewServer(handler, &gws.ServerOption{})
	server.OnError = func(net.Conn, error) {}
	return server.RunListener(listenForWebSockets(addr))
}

// serveNbioWebSocket answers on the poller, which is nbio's cheapest form.
func serveNbioWebSocket(addr string) error {
	logging.SetLevel(logging.LevelNone)
	upgrader := nbiows.NewUpgrader()
	upgrader.OnMessage(func(c *nbiows.Conn, kind nbiows.MessageType, p []byte) { _ = c.WriteMessage(kind, p) })
	config := nbhttp.Config{
		Network: "tcp", Addrs: []string{addr}, NPoller: 1, ReleaseWebsocketPayload: true,
		ServerExecutor: func(f func()) { f() },
		Handler:        http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = upgrader.Upgrade(w, r, nil) }),
	}
	if work == "wss" {
		cert := harness.ServerTLS().Certificates[0]
		config.Addrs, config.AddrsTLS = nil, config.Addrs
		config.TLSConfig = &nbiotls.Config{Certificates: []nbiotls.Certificate{{Certificate: cert.Certificate, PrivateKey: cert.PrivateKey}}}
	}
	upgrader.Engine = nbhttp.NewEngine(config)
	if err := upgrader.Engine.Start(); err != nil {
		return err
	}
	select {}
}
