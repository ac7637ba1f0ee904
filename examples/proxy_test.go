package examples

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// proxy starts one in front of a new listener, and returns how to accept from that.
func (t rig) proxy(flags ...string) (p *program, accept func() client) {
	target, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	t.check(err)
	t.Cleanup(func() { _ = target.Close() })
	t.check(target.SetDeadline(time.Now().Add(patience)))
	p = t.start("proxy", append(flags, "-listen", "127.0.0.1:0", target.Addr().String())...)
	return p, func() client { return t.client(target.Accept()) }
}

// converse has first half-close, and second answer only then.
func converse(first, second client) {
	first.send("question").closeWrite()
	second.expect("question")
	second.expectEOF()
	second.send("answer").closeWrite()
	first.expect("answer")
	first.expectEOF()
}

// fill writes zeros until the connection takes no more, and returns how many.
func (c client) fill() (total int) {
	for block := make([]byte, 256<<10); total < 60<<20; {
		c.t.check(c.conn.SetWriteDeadline(time.Now().Add(200 * time.Millisecond)))
		n, err := c.conn.Write(block)
		if total += n; errors.Is(err, os.ErrDeadlineExceeded) {
			return total
		}
		c.t.check(err)
	}
	c.t.Fatal("there is no back-pressure")
	return total
}

func TestProxyPassesHalfClosesEachWay(t *testing.T) {
	eachBackend(t, func(t rig) {
		p, accept := t.proxy()
		address := p.address()
		converse(t.dial(address), accept())
		c := t.dial(address)
		converse(accept(), c)
		p.signal(syscall.SIGTERM)
		p.find("shutting down")
		p.expectEOF() // no connection closed badly
		p.succeeds()
	})
}

func TestProxyHoldsEachDirectionBackOnItsOwn(t *testing.T) {
	eachBackend(t, func(t rig) {
		p, accept := t.proxy()
		c, target := t.dial(p.address()), accept()
		up, down := c.fill(), target.fill()
		target.expect(string(make([]byte, up)))
		c.expect(string(make([]byte, down)))
	})
}

func TestProxyPassesOnAReset(t *testing.T) {
	eachBackend(t, func(t rig) {
		p, accept := t.proxy()
		c, target := t.dial(p.address()), accept()
		t.check(target.conn.(*net.TCPConn).SetLinger(0))
		t.check(target.conn.Close())
		if _, err := io.ReadAll(c); !errors.Is(err, syscall.ECONNRESET) {
			t.Error("the client got", err)
		}
	})
}

func TestProxyShutdownLetsConnectionsFinishUntilTheDeadline(t *testing.T) {
	eachBackend(t, func(t rig) {
		isReset := func(c, target client) {
			for _, end := range []client{c, target} {
				if _, err := io.ReadAll(end); !errors.Is(err, syscall.ECONNRESET) {
					t.Error("an end of a cut stream got", err)
				}
			}
		}
		for grace, finish := range map[string]func(c, target client){"1h": converse, "10ms": isReset} {
			p, accept := t.proxy("-grace", grace)
			c, target := t.dial(p.address()), accept()
			target.send("hello")
			c.expect("hello")
			p.signal(syscall.SIGTERM)
			p.find("shutting down")
			finish(c, target)
			p.succeeds()
		}
	})
}

func TestProxyDiesAtASecondSignal(t *testing.T) {
	eachBackend(t, func(t rig) {
		p, accept := t.proxy("-grace", "1h")
		c := t.dial(p.address())
		accept().send("hello")
		c.expect("hello")
		p.signal(syscall.SIGTERM)
		p.find("shutting down")
		p.signal(syscall.SIGTERM)
		p.expectEOF()
	})
}

func TestProxyServesTLS(t *testing.T) {
	eachBackend(t, func(t rig) {
		donor := httptest.NewTLSServer(nil) // for its certificate
		donor.Close()
		key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
		t.check(err)
		path := filepath.Join(t.TempDir(), "pair.pem")
		t.check(os.WriteFile(path, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
		p, accept := t.proxy("-cert", path, "-key", path)
		converse(t.client(tls.Dial("tcp", p.address(), donor.Client().Transport.(*http.Transport).TLSClientConfig)), accept())
	})
}
