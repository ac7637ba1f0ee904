package ev_test

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// A connRig runs a loop on the test's goroutine, and only while the test waits for
// something. In between, the test may touch the loop's connections.
type connRig struct {
	*Loop
	t *testing.T
}

func eachConnRig(t *testing.T, test func(r connRig)) {
	t.Helper()
	eachBackend(t, func(t *testing.T, l *Loop) { test(connRig{l, t}) })
}

// eachTransport is eachConnRig, over TCP and over unix sockets.
func eachTransport(t *testing.T, test func(r connRig, network string)) {
	t.Helper()
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) { eachConnRig(t, func(r connRig) { test(r, network) }) })
	}
}

func (r connRig) require(ok bool, format string, args ...any) {
	r.t.Helper()
	if !ok {
		r.t.Fatalf(format, args...)
	}
}

func (r connRig) until(done func() bool) {
	r.t.Helper()
	runUntil(r.t, r.Loop, done)
}

// start runs fn on another goroutine. The result runs the loop until fn has returned.
func (r connRig) start(fn func() error) (wait func() error) {
	var err error
	var done atomic.Bool
	go func() {
		err = fn()
		done.Store(true)
		_ = r.Post(func() {}) // wakes the loop
	}()
	return func() error {
		r.t.Helper()
		r.until(done.Load)
		return err
	}
}

// iterationsIn runs the loop for so long.
func (r connRig) iterationsIn(d time.Duration) uint64 {
	before := r.Stats().Iterations
	r.NewTimer(d, 0, func(*Timer) { r.Break(BreakOne) }).Start()
	check(r.t, r.Run(Forever))
	return r.Stats().Iterations - before
}

// settle runs the loop until it sleeps, and fails if it spins instead.
func (r connRig) settle() {
	r.t.Helper()
	for range 300 {
		check(r.t, r.Run(NoWait))
		if r.iterationsIn(15*time.Millisecond) <= 3 && !HasCallbacksDue(r.Loop) {
			return
		}
	}
	r.t.Fatal("the loop does not sleep")
}

// freeze stops the loop's clock. The result moves it on, and runs what is then due.
func (r connRig) freeze() (pass func(time.Duration)) {
	clock := ClockOf(r.Loop)
	now := (*clock)()
	*clock = func() time.Duration { return now }
	return func(d time.Duration) {
		now += d
		check(r.t, errors.Join(r.Run(NoWait), r.Run(NoWait)))
	}
}

// socketDir returns a directory whose name leaves room for a socket's.
func socketDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "ev")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (r connRig) listen(network string, cfg *Config) *Server {
	r.t.Helper()
	address := "127.0.0.1:0"
	if network == "unix" {
		address = filepath.Join(socketDir(r.t), "s")
	}
	s, err := r.Listen(network, address, cfg)
	check(r.t, err)
	return s
}

func (r connRig) workers(n int) *Group {
	g, err := NewGroup(n, Options{Logger: *LoggerOf(r.Loop)})
	check(r.t, err)
	r.t.Cleanup(func() { check(r.t, g.Close()) })
	return g
}

// accept returns both ends of a connection to a server of its own, after OnOpen.
func (r connRig) accept(network string, cfg Config) (*connProbe, connPeer) {
	r.t.Helper()
	p := &connProbe{r: r}
	p.server = r.listen(network, p.observe(cfg))
	peer := r.connect(p.server.Addr())
	r.until(func() bool { return p.opened })
	if p.fd() >= 0 { // so that bulk is more than the kernel takes
		widen(p.Conn)
	}
	return p, peer
}

// acceptTLS is accept, after a handshake.
func (r connRig) acceptTLS(network string, cfg Config) (*connProbe, connPeer) {
	r.t.Helper()
	server, client := localTLS(0)
	cfg.TLS, client.ServerName = server, "localhost"
	p := &connProbe{r: r}
	p.server = r.listen(network, p.observe(cfg))
	tc := tls.Client(&eofWatcher{Conn: r.connect(p.server.Addr()).Conn}, client)
	check(r.t, r.start(tc.Handshake)())
	r.until(func() bool { return p.opened })
	narrow(p.Conn)
	return p, r.peer(tc)
}

// An acceptor is accept or acceptTLS, over TCP.
type acceptor func(Config) (*connProbe, connPeer)

// eachSecurity is eachConnRig, without TLS and with it.
func eachSecurity(t *testing.T, test func(r connRig, accept acceptor)) {
	t.Helper()
	for name, accept := range map[string]func(connRig, string, Config) (*connProbe, connPeer){"plain": connRig.accept, "TLS": connRig.acceptTLS} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				test(r, func(cfg Config) (*connProbe, connPeer) { r.t.Helper(); return accept(r, "tcp", cfg) })
			})
		})
	}
}

// crowd connects n clients to a server of their own, and returns both ends in the same order.
func (r connRig) crowd(n int, cfg Config) (conns []*Conn, peers []connPeer) {
	r.t.Helper()
	requireDescriptors(r.t, 2*n)
	onOpen := cfg.OnOpen
	cfg.OnOpen = func(c *Conn) { conns = append(conns, c); narrow(c); callIfSet(onOpen, c) }
	for s := r.listen("tcp", &cfg); len(peers) < n; {
		if peers = append(peers, r.connect(s.Addr())); len(peers)%64 == 0 || len(peers) == n {
			r.until(func() bool { return len(conns) == len(peers) })
		}
	}
	return conns, peers
}

// narrow leaves a connection little room in the kernel, so that its output soon waits.
func narrow(c *Conn) {
	_ = unix.SetsockoptInt(DescriptorOf(c), unix.SOL_SOCKET, unix.SO_SNDBUF, 16<<10)
}

// widen leaves more room than narrow, under which each piece of output waits for a delayed ACK.
func widen(c *Conn) {
	_ = unix.SetsockoptInt(DescriptorOf(c), unix.SOL_SOCKET, unix.SO_SNDBUF, 128<<10)
}

func requireDescriptors(t testing.TB, n int) {
	var limit unix.Rlimit
	if check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)); int64(limit.Cur) < int64(n+200) {
		t.Skip("too few descriptors")
	}
}

func (r connRig) dial(addr net.Addr, cfg Config) *connProbe {
	p := &connProbe{r: r}
	p.Conn = r.Dial(addr.Network(), addr.String(), p.observe(cfg))
	return p
}

func (r connRig) adopt(f *os.File, cfg Config) *connProbe {
	r.t.Helper()
	p := &connProbe{r: r}
	var err error
	p.Conn, err = r.Adopt(f, p.observe(cfg))
	check(r.t, err)
	return p
}

// A connProbe records a connection's callbacks, and checks what holds for all of them.
type connProbe struct {
	*Conn
	r                      connRig
	server                 *Server     // if the rig accepted it
	sends                  atomic.Bool // Buffered may count a Send that is underway
	opened, closed, inside bool
	messages               []string
	received, drains, eofs int
	closings               int
	reason                 error
}

// observe returns cfg, with callbacks that pass through the probe.
func (p *connProbe) observe(cfg Config) *Config {
	during := func(name string, inOrder bool, fn func()) {
		if p.closed || p.inside || !inOrder {
			p.r.t.Errorf("%s with opened %v, closed %v, inside another callback %v", name, p.opened, p.closed, p.inside)
		}
		p.inside, p.closed = true, name == "OnClose"
		defer func() { p.inside = false }()
		fn()
	}
	user := cfg
	cfg.OnOpen = func(c *Conn) {
		during("OnOpen", !p.opened, func() { p.Conn, p.opened = c, true; callIfSet(user.OnOpen, c) })
	}
	cfg.OnMessage = func(c *Conn, msg []byte) {
		during("OnMessage", p.opened && p.eofs == 0, func() {
			p.messages, p.received = append(p.messages, string(msg)), p.received+len(msg)
			if user.OnMessage != nil {
				user.OnMessage(c, msg)
			}
		})
	}
	if user.OnInput != nil {
		cfg.OnMessage, cfg.OnInput = nil, func(c *Conn, data []byte, seen int) (size int, err error) {
			during("OnInput", p.opened && p.eofs == 0, func() { size, err = user.OnInput(c, data, seen) })
			return size, err
		}
	}
	if user.OnClosing != nil {
		cfg.OnClosing = func(c *Conn, rest []byte, reason error) {
			during("OnClosing", p.opened && p.closings == 0, func() { p.closings++; user.OnClosing(c, rest, reason) })
		}
	}
	if user.OnSilence != nil {
		cfg.OnSilence = func(c *Conn) { during("OnSilence", p.opened, func() { user.OnSilence(c) }) }
	}
	cfg.OnDrain = func(c *Conn) {
		during("OnDrain", p.opened && (c.Buffered() == 0 || p.sends.Load()), func() { p.drains++; callIfSet(user.OnDrain, c) })
	}
	if user.OnEOF != nil {
		cfg.OnEOF = func(c *Conn) { during("OnEOF", p.opened && p.eofs == 0, func() { p.eofs++; user.OnEOF(c) }) }
	}
	cfg.OnClose = func(c *Conn, reason error) {
		during("OnClose", true, func() {
			if p.reason = reason; user.OnClose != nil {
				user.OnClose(c, reason)
			}
		})
	}
	return &cfg
}

// Send tells the probe that Buffered may be above zero at an OnDrain.
func (p *connProbe) Send(data []byte) error {
	p.sends.Store(true)
	return p.Conn.Send(data)
}

func (p *connProbe) write(data []byte) {
	p.r.t.Helper()
	n, err := p.Write(data)
	p.r.require(n == len(data) && err == nil, "Write of %d bytes: %d, %v", len(data), n, err)
}

// gets waits for these messages, which must be all so far.
func (p *connProbe) gets(want ...string) {
	p.r.t.Helper()
	p.r.until(func() bool { return len(p.messages) >= len(want) || p.closed })
	p.r.require(slices.Equal(p.messages, want), "got %d messages %.40q, want %d %.40q", len(p.messages), p.messages, len(want), want)
}

// endsWith waits for OnClose. Its reason must match all of want, and no other of the usual ones.
func (p *connProbe) endsWith(want ...error) {
	p.r.t.Helper()
	p.r.until(func() bool { return p.closed })
	p.r.require(len(want) > 0 || p.reason == nil, "closed with %v, want nil", p.reason)
	for _, target := range append([]error{io.EOF, net.ErrClosed, os.ErrDeadlineExceeded, ErrUnsent}, want...) {
		p.r.require(errors.Is(p.reason, target) == slices.Contains(want, target), "closed with %v, want %v", p.reason, want)
	}
}

// endsByReset is endsWith for a reset, which has two errnos.
func (p *connProbe) endsByReset(also ...error) {
	p.r.t.Helper()
	if p.r.until(func() bool { return p.closed }); errors.Is(p.reason, unix.EPIPE) {
		p.endsWith(append(also, unix.EPIPE)...)
	} else {
		p.endsWith(append(also, unix.ECONNRESET)...)
	}
}

func (p *connProbe) fd() int { return DescriptorOf(p.Conn) }

// unread returns how much input the kernel holds for the connection.
func (p *connProbe) unread() int { n, _ := KernelQueues(p.fd()); return n }

// undelivered returns how much output the peer's kernel has not acknowledged.
func (p *connProbe) undelivered() int { _, n := KernelQueues(p.fd()); return n + p.Buffered() }

// awaitReset waits, without running the loop, until the kernel knows that the peer has gone.
func (p *connProbe) awaitReset() {
	p.r.t.Helper()
	eventually(p.r.t, "the reset has arrived", func() bool { _, err := unix.Getpeername(p.fd()); return err != nil })
}

// awaitInput waits, without running the loop, until the kernel holds n bytes for the connection.
func (p *connProbe) awaitInput(n int) {
	p.r.t.Helper()
	eventually(p.r.t, "the input has arrived", func() bool { return p.unread() >= n })
}

// Sizes at which the package changes its method. Tests cross them, but do not rely on them.
const (
	largeWrite   = 16 << 10 // is tried without being gathered
	largestRead  = 256 << 10
	largestBatch = 128 // connections are read at once
)

func callIfSet(fn func(*Conn), c *Conn) {
	if fn != nil {
		fn(c)
	}
}

// sendNow writes to a non-blocking descriptor, and returns how much that took.
func sendNow(fd int, data []byte) int {
	n, _ := unix.Write(fd, data)
	return max(n, 0)
}

func echoBytes(c *Conn, msg []byte)  { _, _ = c.Write(msg) }
func echoFrames(c *Conn, msg []byte) { _ = c.WriteFrame(msg) }
func stayOpen(*Conn)                 {}

func framed(messages ...string) (stream []byte) {
	for _, msg := range messages {
		stream = append(binary.BigEndian.AppendUint32(stream, uint32(len(msg))), msg...)
	}
	return stream
}

// liveHeap returns the bytes in use, once the pools have been emptied.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
