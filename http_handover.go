package ev

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
)

// HTTPHandover lets handlers written for net/http share a port with an [HTTPServer]. Give the
// listener to http.Serve. Then call handOver in place of answering a request, before the
// function that got the request returns. The connection leaves its loop, with its TLS, and the
// listener yields it with the request still to be read. From onHeader, the body is left for
// net/http to read as well.
//
// The request gains "Connection: close", so that the client's next one comes to the HTTPServer
// again. Once the listener is closed, handOver answers 503. One handOver function can serve any
// number of loops.
func HTTPHandover() (listener net.Listener, handOver func(w Reply, r *Request)) {
	h := &handover{conns: make(chan net.Conn), closed: make(chan struct{})}
	h.close = sync.OnceFunc(func() { close(h.closed) })
	return h, h.take
}

type handover struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (h *handover) Accept() (net.Conn, error) {
	select {
	case nc := <-h.conns:
		return nc, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handover) Close() error { h.close(); return nil }

func (h *handover) Addr() net.Addr { return &net.UnixAddr{Net: "ev", Name: "handover"} }

func (h *handover) take(w Reply, r *Request) {
	call := w.unstarted("the function from HTTPHandover")
	if call == nil {
		return
	}
	if call.onBody != nil {
		panic("ev: a request cannot be handed over after Reply.OnBody")
	}
	select {
	case <-h.closed:
		_ = w.Send(503, nil)
		return
	default:
	}
	request := call.parser.rewrite(r)
	err := w.Conn().Detach(func(nc net.Conn, unread []byte, err error) {
		if err == nil {
			go h.offer(replay(nc, append(request, unread...)))
		}
	})
	if err != nil {
		_ = w.Send(500, nil)
		return
	}
	w.s.retire()
}

func (h *handover) offer(nc net.Conn) {
	select {
	case h.conns <- nc:
	case <-h.closed:
		_ = nc.Close()
	}
}

// rewrite returns as much of a request as has been parsed, and marks it as the last.
func (p *httpParser) rewrite(r *Request) []byte {
	// Of several Connection fields, net/http looks only at the first for keep-alive, and so do some
	// WebSocket libraries for upgrade.
	format := "%s %s HTTP/1.1\r\n%sConnection: close\r\n\r\n"
	if p.old {
		format = "%s %s HTTP/1.0\r\nConnection: close\r\n%s\r\n"
	}
	b := fmt.Appendf(nil, format, r.Method, r.Target, r.Header)
	if !p.chunked || p.stage != complete {
		return append(b, r.Body...)
	}
	if len(r.Body) > 0 {
		b = fmt.Appendf(b, "%x\r\n%s\r\n", len(r.Body), r.Body)
	}
	return append(b, "0\r\n\r\n"...)
}

// replay returns nc with input put back in front of what is still to be read.
func replay(nc net.Conn, input []byte) net.Conn {
	c := replayConn{nc, io.MultiReader(bytes.NewReader(input), nc)}
	if secure, ok := nc.(interface{ ConnectionState() tls.ConnectionState }); ok {
		return replayTLSConn{c, secure.ConnectionState()}
	}
	return c
}

// A replayConn keeps CloseWrite, by which net/http closes without destroying the end of its response.
type replayConn struct {
	net.Conn
	input io.Reader
}

func (c replayConn) Read(p []byte) (int, error) { return c.input.Read(p) }

func (c replayConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

type replayTLSConn struct {
	replayConn
	state tls.ConnectionState
}

func (c replayTLSConn) ConnectionState() tls.ConnectionState { return c.state }
