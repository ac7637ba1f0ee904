package ev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A setup is what a connection needs until it is established.
type setup struct {
	host     string // that package net was asked to dial
	failure  error  // of a dial on the loop, if it failed inside Dial
	deadline *Timer
	cancel   func() // ends a dial that package net is making
}

func (c *Conn) setup() *setup {
	r := c.rare()
	if r.setup == nil {
		r.setup = new(setup)
	}
	return r.setup
}

// dialedHost returns the name that a TLS client verifies by default.
func (c *Conn) dialedHost() string {
	if host := c.setup().host; host != "" || c.peerPort == 0 || c.origin != dialed {
		return host
	}
	return c.peer().Addr().String()
}

// limitSetup ends the connection unless it is established within timeout.
func (c *Conn) limitSetup(timeout time.Duration) {
	c.restartTimer(&c.setup().deadline, timeout, func(t *Timer) {
		switch c := t.Data.(*Conn); {
		case c.is(readable) || c.hasUnreadInput() || c.held(byHandshake): // the peer is not the slow one
			t.Reset(patrolInterval)
		case c.life == handshaking:
			c.end(cleanlyIfWhole, errHandshake)
		default:
			c.failDial(os.ErrDeadlineExceeded)
		}
	})
}

// stop may be called on nil.
func (s *setup) stop() {
	if s == nil {
		return
	}
	if s.deadline != nil {
		s.deadline.Stop()
	}
	if s.cancel != nil {
		s.cancel()
	}
	s.deadline, s.cancel = nil, nil
}

// Dial connects to an address of a stream network, as [net.Dial] reads them, without
// blocking the loop. It resolves names and tries each address. Success is OnOpen; failure
// is OnClose alone. The Conn may be written to, paused or closed meanwhile.
//
// On a loop that is closing the Conn is closed from the start, and no callback runs.
func (l *Loop) Dial(network, address string, cfg *Config) *Conn {
	l.checkOwner("Loop.Dial")
	c := l.newConn(cfg, dialed)
	if c.hasEnded() {
		return c
	}
	if to, ok := literalAddress(network, address); ok && c.Config().Dialer == nil {
		c.dialOnLoop(to)
	} else {
		c.dialWithNet(network, address)
	}
	return c
}

// literalAddress reports whether an address can be connected to as it stands.
func literalAddress(network, address string) (netip.AddrPort, bool) {
	to, err := netip.ParseAddrPort(address)
	ip := to.Addr()
	suitsNetwork := network == "tcp" || network == "tcp4" && ip.Is4() || network == "tcp6" && ip.Is6()
	return to, err == nil && suitsNetwork && ip.Zone() == "" && !ip.Is4In6() && !ip.IsUnspecified() && to.Port() != 0
}

// dialOnLoop needs no goroutine: the socket becomes writable when the dial is over. Even an
// outcome that is known at once is left to the connection's first turn.
func (c *Conn) dialOnLoop(to netip.AddrPort) {
	c.setPeer(to)
	c.schedule()
	fd, err := openTCP(to.Addr().Is4())
	if err != nil {
		c.setup().failure = os.NewSyscallError("socket", err)
		return
	}
	c.io.fd = int32(fd)
	defaultTCPOptions.apply(fd)
	if errno := connect(fd, to); !isConnecting(errno) && errno != 0 {
		c.setup().failure = os.NewSyscallError("connect", errno)
	}
}

func isConnecting(errno unix.Errno) bool {
	return errno == unix.EINPROGRESS || errno == unix.EALREADY || errno == unix.EINTR
}

// followDial runs in the first turn of a dial on the loop. One to this machine is over by then.
func (c *Conn) followDial() {
	if s := c.extra.rare.setup; s != nil && s.failure != nil {
		c.failDial(s.failure)
		return
	}
	c.io.Start()
	switch errno := connect(c.io.Fd(), c.peer()); {
	case isConnecting(errno):
		c.limitSetup(c.streams().timeouts.connect)
	case errno == 0 || errno == unix.EISCONN:
		c.finishDial(0)
	default:
		c.finishDial(cmp.Or(socketError(c.io.Fd()), errno)) // BSD keeps the cause in the socket
	}
}

// finishDial takes the outcome of a dial on the loop.
func (c *Conn) finishDial(errno unix.Errno) {
	if errno == 0 && ownAddress(c.io.Fd()) == c.peer() { // with no listener, the kernel may connect a socket to itself
		errno = unix.ECONNREFUSED
	}
	if errno != 0 {
		c.failDial(os.NewSyscallError("connect", errno))
	} else {
		c.connect(c.io.Fd())
	}
}

// failDial ends a dial on the loop with the error that package net would give.
func (c *Conn) failDial(err error) {
	c.end(abruptly, &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(c.peer()), Err: err})
}

// dialWithNet leaves names, unix sockets and the user's own Dialer to package net.
func (c *Conn) dialWithNet(network, address string) {
	var dialer net.Dialer
	if d := c.Config().Dialer; d != nil {
		dialer = *d
	}
	dialer.Timeout = cmp.Or(dialer.Timeout, c.streams().timeouts.connect)
	ctx, cancel := context.WithCancel(context.Background())
	host, _, _ := net.SplitHostPort(address) // a unix path has none
	*c.setup() = setup{host: host, cancel: cancel}
	dial := func() (*socket, error) {
		nc, err := dialer.DialContext(ctx, network, address)
		if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, os.ErrDeadlineExceeded) {
			err = fmt.Errorf("%w (%w)", err, os.ErrDeadlineExceeded) // net has two ways to say it
		}
		if err != nil {
			return nil, err
		}
		defer nc.Close()
		return takeSocket(nc.(syscall.Conn))
	}
	_ = offload(c.Loop(), dial, func(s *socket, err error) { // only a closing loop refuses, and Dial has checked
		switch {
		case err != nil:
			c.end(abruptly, err)
		case c.hasEnded():
			s.close()
		default:
			c.connectTo(s)
		}
	}, (*socket).close)
}

// Adopt moves a stream onto the loop: a [net.TCPConn], a [net.UnixConn], or an [os.File]
// that is a socket, pipe or terminal. On success it closes s, which must not be in use,
// and OnOpen follows. The open file becomes non-blocking for all who share it.
//
// Any unread bytes are input that was read from s already. They are copied, and come first.
// They mark the connection as one that another server has accepted, so HighWater applies to it.
func (l *Loop) Adopt(s syscall.Conn, cfg *Config, unread ...[]byte) (*Conn, error) {
	l.checkOwner("Loop.Adopt")
	if l.closing {
		return nil, net.ErrClosed
	}
	taken, err := takeSocket(s)
	if err != nil {
		return nil, err
	}
	if closer, ok := s.(io.Closer); ok {
		_ = closer.Close() // the duplicate keeps the file open
	}
	c := l.newConn(cfg, adopted)
	for _, p := range unread {
		c.in = c.in.append(p)
	}
	if c.in != nil {
		c.origin = takenOver
		c.set(backlog)
		c.schedule()
	}
	c.connectTo(taken)
	return c, nil
}

func (c *Conn) connectTo(s *socket) {
	c.medium = s.medium
	if c.medium == outputFile {
		c.moveInput(inputExhausted)
		c.moveInput(inputFinished)
	}
	if tcp, ok := s.remote.(*net.TCPAddr); ok {
		c.setPeer(tcp.AddrPort())
	} else if s.remote != nil {
		c.rare().remote = s.remote
	}
	c.connect(s.fd)
}

// Lookup resolves host without blocking the loop, and calls fn once, on the loop, with the host's
// addresses or a [net.DNSError]. Like [Go], it keeps Run alive until then, and fn gets
// [net.ErrClosed] if the loop is closed first. A nil resolver is [net.DefaultResolver]. If the
// loop is closing, Lookup returns [net.ErrClosed] and fn is not called.
func (l *Loop) Lookup(ctx context.Context, r *net.Resolver, host string, fn func([]netip.Addr, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	err := Go(l, func() ([]netip.Addr, error) {
		addrs, err := cmp.Or(r, net.DefaultResolver).LookupNetIP(ctx, "ip", host)
		for i, addr := range addrs {
			addrs[i] = addr.Unmap()
		}
		return addrs, err
	}, func(addrs []netip.Addr, err error) {
		cancel()
		fn(addrs, err)
	})
	if err != nil {
		cancel()
	}
	return err
}
