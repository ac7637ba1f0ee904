package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ev/ev"
)

// webSocketServer answers each message with its type and text. It closes with 4000 at "fail",
// closes normally at "bye", and answers "slow" after a while, unless it has closed by then.
func (t rig) webSocketServer(secure *tls.Config) (address string, reasons chan error) {
	reasons = make(chan error, 10)
	answer := ev.WebSocket{}.Config(&ev.Config{
		OnMessage: func(c *ev.Conn, msg []byte) {
			switch _, binary := c.WebSocket(); string(msg) {
			case "fail":
				_ = c.CloseFor(&ev.CloseError{Code: 4000, Reason: "as asked"})
			case "bye":
				_ = c.Close()
			case "slow":
				c.Loop().NewTimer(10*time.Millisecond, 0, func(*ev.Timer) { _, _ = c.WriteString("at last"); _ = c.Close() }).Start()
			default:
				_, _ = c.WriteString(map[bool]string{false: "text ", true: "binary "}[binary] + string(msg))
			}
		},
		OnClose: func(_ *ev.Conn, reason error) { reasons <- reason },
	})
	cfg := ev.HTTPServer(func(w ev.Reply, r *ev.Request) {
		if string(r.Target) == "/talk?a=b" {
			_ = w.Upgrade(answer)
		} else {
			_ = w.Send(404, nil)
		}
	})
	cfg.TLS = secure
	loop, err := ev.New(ev.Options{Backend: t.backend})
	t.check(err)
	server, err := loop.Listen("tcp", "127.0.0.1:0", cfg)
	t.check(err)
	go func() { _ = loop.Run(ev.Forever) }()
	t.Cleanup(func() { _ = loop.Call(func() { _ = loop.Close() }) })
	return server.Addr().String(), reasons
}

func TestWebSocketSendsLinesAndPrintsMessages(t *testing.T) {
	eachBackend(t, func(t rig) {
		address, reasons := t.webSocketServer(nil)
		url, long := "ws://"+address+"/talk?a=b", strings.Repeat("x", 3*chunkSize)
		t.evcat(url, text("one\r\n\n"+long+"\n\xff\nlast"), nil).exits(0).prints("text one\ntext \ntext " + long + "\nbinary \xff\ntext last\n")
		status, _ := errors.AsType[*ev.CloseError](<-reasons)
		t.same(cmp.Or(status, new(ev.CloseError)).Error(), (&ev.CloseError{Code: 1000}).Error())

		t.evcat("-q 60 "+url, text("slow\n"), nil).exits(0).prints("at last\n")

		stdin, typed := t.pipe()
		p := t.evcat(url, stdin, nil)
		t.write(typed, "one\ntw")
		p.prints("text one\n")
		t.write(typed, "o\nbye\n")
		p.exits(0).prints("text one\ntext two\n")
	})
}

func TestWebSocketFailures(t *testing.T) {
	eachBackend(t, func(t rig) {
		address, _ := t.webSocketServer(nil)
		url := "ws://" + address + "/talk?a=b"
		t.evcat(url, text("fail\n"), nil).failsWith(1, "4000 as asked")
		t.evcat(url, text(strings.Repeat("x", longestLine+1)), nil).failsWith(1, "longer than")
		t.evcat("ws://"+address+"/other", nil, nil).failsWith(1, "404")
		t.evcat("ws://"+t.closedPort(), nil, nil).failsWith(1, "refused")
		t.evcat("http://"+address, nil, nil).failsWith(2, "not a ws or wss URL")
		t.evcat("-l "+url, nil, nil).failsWith(2, "does not go with")
		t.evcat("-insecure "+url, nil, nil).failsWith(2, "needs a wss URL")
	})
}

func TestWebSocketOverTLS(t *testing.T) {
	eachBackend(t, func(t rig) {
		cert, key, _ := t.identity()
		pair, err := tls.LoadX509KeyPair(cert, key)
		t.check(err)
		address, _ := t.webSocketServer(&tls.Config{Certificates: []tls.Certificate{pair}})
		url := "wss://" + address + "/talk?a=b"
		t.evcat(url+" -ca "+cert, text("secret\n"), nil).exits(0).prints("text secret\n")
		t.evcat(url, text("secret\n"), nil).failsWith(1, "certificate")
	})
}
