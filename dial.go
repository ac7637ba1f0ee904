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
)

// Dial connects to an address of a stream network, as [net.Dial] reads them, without
// blocking the loop. It resolves names and tries each address. Success is OnOpen; failure
// is OnClose alone. The Conn may be written to, paused or closed meanwhile.
//
// On a loop that is closing the Conn is closed from the start, and no callback runs.
func (l *Loop) Dial(network, address string, cfg *Config) *Conn {
	c := l.newConn(cfg, dialed)
	var dialer net.Dialer
	if d := c.config().Dialer; d != nil {
		dialer = *d
	}
	dialer.Timeout = cmp.Or(dialer.Timeout, c.streams.timeouts.connect)
	ctx, cancel := context.WithCancel(context.Background())
	x := c.extras()
	x.host, _, _ = net.SplitHostPort(address) // a unix path has none
	x.cancelDial = cancel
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
	_ = offload(l, dial, func(s *socket, err error) { // refused only for a Conn that is closed
		cancel()
		x.cancelDial = nil
		switch {
		case err != nil:
			c.end(err)
		case c.is(ended):
			s.close()
		default:
			c.connectTo(s)
		}
	}, (*socket).close)
	return c
}

// Adopt moves a stream onto the loop: a [net.TCPConn], a [net.UnixConn], or an [os.File]
// that is a socket, pipe or terminal. On success it closes s, which must not be in use,
// and OnOpen follows. The open file becomes non-blocking for all who share it.
func (l *Loop) Adopt(s syscall.Conn, cfg *Config) (*Conn, error) {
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
	c := l.newConn(cfg, 0)
	c.connectTo(taken)
	return c, nil
}

func (c *Conn) connectTo(s *socket) {
	c.set(s.state)
	x := c.extras()
	x.local, x.remote = s.local, s.remote
	c.connect(s.fd)
}

// Lookup resolves host without blocking the loop, and calls fn once, as [Go] does, with
// its addresses or a [net.DNSError]. A nil resolver is [net.DefaultResolver]. Its own
// error is that of Go.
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
