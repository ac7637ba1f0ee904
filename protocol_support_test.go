package ev_test

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// These helpers are in support_test.go, because the tests inside the package use them too.
var (
	check, eventually, openFDs, noteResources = Support.Check, Support.Eventually, Support.OpenFDs, Support.NoteResources
	eachBackend, newLoop                      = Support.EachBackend, Support.NewLoop
	runUntil, runInBackground                 = Support.RunUntil, Support.RunInBackground
	bulk, bulkFile                            = Support.Bulk, Support.BulkFile
)

const patience = Patience

func receive[T any](t testing.TB, c <-chan T) T { t.Helper(); return Receive(t, c) }

func mustEqual[T comparable](t testing.TB, got, want T) { t.Helper(); MustEqual(t, got, want) }

// wireAndFile returns the two ends of a socket pair. What one says is readable at once.
func wireAndFile(t testing.TB) (wirePeer, *os.File) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	check(t, err)
	unix.CloseOnExec(fds[1])
	for _, fd := range fds {
		if size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF); size < 200<<10 { // the BSDs have 8 KiB
			check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 200<<10))
			check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 200<<10))
		}
	}
	own := os.NewFile(uintptr(fds[0]), "own")
	defer own.Close()
	nc, err := net.FileConn(own)
	check(t, err)
	return newWirePeer(t, nc), os.NewFile(uintptr(fds[1]), "other")
}

func mustAdopt(t testing.TB, l *Loop, s syscall.Conn, cfg *Config) *Conn {
	t.Helper()
	c, err := l.Adopt(s, cfg)
	check(t, err)
	return c
}

// connectedPair returns two connections to each other.
func connectedPair(t testing.TB, l *Loop, near, far *Config) (*Conn, *Conn) {
	t.Helper()
	p, other := wireAndFile(t)
	return mustAdopt(t, l, p.Conn.(syscall.Conn), near), mustAdopt(t, l, other, far)
}

// connectedWire returns the other end of a new connection.
func connectedWire(t testing.TB, l *Loop, cfg *Config) wirePeer {
	t.Helper()
	p, other := wireAndFile(t)
	mustAdopt(t, l, other, cfg)
	return p
}

// listenLocally returns the address of a new server on l.
func listenLocally(t testing.TB, l *Loop, cfg *Config) string {
	t.Helper()
	s, err := l.Listen("tcp", "127.0.0.1:0", cfg)
	check(t, err)
	return s.Addr().String()
}

// serveInBackground is listenLocally, and then runInBackground.
func serveInBackground(t testing.TB, l *Loop, cfg *Config) string {
	t.Helper()
	defer runInBackground(t, l)
	return listenLocally(t, l, cfg)
}

// reportCloses sets cfg.OnClose, and returns the reasons that it gets.
func reportCloses(cfg *Config) <-chan error {
	reasons := make(chan error, 1000)
	cfg.OnClose = func(_ *Conn, reason error) { reasons <- reason }
	return reasons
}

// A wirePeer is the blocking end of a connection, by which a test plays the other side.
type wirePeer struct {
	t testing.TB
	net.Conn
	in *bufio.Reader
}

func newWirePeer(t testing.TB, nc net.Conn) wirePeer {
	t.Cleanup(func() { _ = nc.Close() })
	_ = nc.SetDeadline(time.Now().Add(patience))
	return wirePeer{t, nc, bufio.NewReader(nc)}
}

func dialWire(t testing.TB, addr string) wirePeer {
	t.Helper()
	nc, err := net.Dial("tcp", addr)
	check(t, err)
	return newWirePeer(t, nc)
}

// secured returns the peer as a TLS client, after its handshake.
func (p wirePeer) secured(cfg *tls.Config) wirePeer {
	p.t.Helper()
	cfg = cfg.Clone()
	cfg.ServerName = "localhost"
	tc := tls.Client(p.Conn, cfg)
	check(p.t, tc.Handshake())
	return newWirePeer(p.t, tc)
}

func (p wirePeer) say(text string) {
	p.t.Helper()
	_, err := io.WriteString(p.Conn, text)
	check(p.t, err)
}

func (p wirePeer) hear(want string) {
	p.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(p.in, got); err != nil || string(got) != want {
		p.t.Fatalf("heard %.200q, %v; want %.200q", got[:n], err, want)
	}
}

func (p wirePeer) hearEOF() {
	p.t.Helper()
	if rest, err := io.ReadAll(p.in); len(rest) > 0 || err != nil {
		p.t.Fatalf("heard %.200q, %v; want EOF", rest, err)
	}
}

func (p wirePeer) halfClose() {
	p.t.Helper()
	check(p.t, p.Conn.(interface{ CloseWrite() error }).CloseWrite())
}

func (p wirePeer) reset() {
	_ = p.Conn.(*net.TCPConn).SetLinger(0)
	_ = p.Close()
}

// acceptWires listens, and returns the address and a function that waits for a client.
func acceptWires(t testing.TB) (addr string, next func() wirePeer) {
	t.Helper()
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	check(t, ln.SetDeadline(time.Now().Add(patience)))
	return ln.Addr().String(), func() wirePeer {
		t.Helper()
		nc, err := ln.Accept()
		check(t, err)
		return newWirePeer(t, nc)
	}
}

func mustMatch(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got the error %v, want %v", err, target)
	}
}

// onLoop returns the value of fn, which it runs on a loop that is in the background.
func onLoop[T any](t testing.TB, l *Loop, fn func() T) (value T) {
	t.Helper()
	check(t, l.Call(func() { value = fn() }))
	return value
}

// localIdentity is a self-signed certificate for localhost and 127.0.0.1, and a pool of it.
var localIdentity = sync.OnceValues(func() (tls.Certificate, *x509.CertPool) {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{{127, 0, 0, 1}},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	template.Subject.CommonName = "local"
	der, _ := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		panic(err)
	}
	pool := x509.NewCertPool()
	pool.AddCert(leaf)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, pool
})

// localTLS returns the settings of a server, and of a client that trusts it. Version 0 is the best.
func localTLS(version uint16) (server, client *tls.Config) {
	cert, pool := localIdentity()
	return &tls.Config{Certificates: []tls.Certificate{cert}}, &tls.Config{RootCAs: pool, MinVersion: version, MaxVersion: version}
}

// duplicateSocket returns a descriptor of nc that the caller must close.
func duplicateSocket(t testing.TB, nc io.Closer) (fd int) {
	t.Helper()
	raw, err := nc.(syscall.Conn).SyscallConn()
	check(t, err)
	check(t, raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }))
	check(t, err)
	return fd
}

// bulkText is 8 MiB of bulk as a string, which many connections can share.
var bulkText = sync.OnceValue(func() string { return strings.Repeat(string(bulk()), 4) })
