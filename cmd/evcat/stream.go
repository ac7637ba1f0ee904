package main

import (
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"

	"github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// streamConfig returns what the flags say of every connection, without any callbacks.
func (o *options) streamConfig() (ev.Config, error) {
	tlsConfig, err := o.tls.load()
	if err != nil {
		return ev.Config{}, err
	}
	dialer, err := o.dialer()
	return ev.Config{IdleTimeout: o.timeout, Linger: -1, TLS: tlsConfig, Dialer: dialer}, err
}

// dialer returns a Dialer that connects from the address of -s and -p.
func (o *options) dialer() (*net.Dialer, error) {
	d := &net.Dialer{Timeout: o.timeout}
	source := net.JoinHostPort(o.sourceHost, strconv.Itoa(o.sourcePort))
	var err error
	switch {
	case o.listen || o.sourceHost == "" && o.sourcePort == 0:
	case o.udp:
		d.LocalAddr, err = net.ResolveUDPAddr(o.network(), source)
	default:
		d.LocalAddr, err = net.ResolveTCPAddr(o.network(), source)
		d.Control = func(_, _ string, raw syscall.RawConn) error { // the last run may hold the port in TIME_WAIT
			return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) })
		}
	}
	return d, err
}

func (o *options) throttle(conn *ev.Conn) {
	if o.rate > 0 {
		conn.Throttle(ev.Read, ev.NewRate(o.rate))
		conn.Throttle(ev.Write, ev.NewRate(o.rate))
	}
}

// dial relays one connection to the host.
func (c *cat) dial(cfg ev.Config) (err error) {
	r := c.newRelay(cfg, func(*ev.Conn) { c.sayConnected(c.ports[0]) })
	var conn *ev.Conn
	if c.url == "" {
		conn = c.loop.Dial(c.network(), c.address(c.ports[0]), &r.cfg)
	} else if conn, err = r.dialWebSocket(); err != nil {
		return err
	}
	c.stop = func() {
		r.interrupt()
		_ = conn.Close() // or cancels the dial
	}
	return nil
}

// accept relays the first client, or under -k each in turn.
func (c *cat) accept(cfg ev.Config) (err error) {
	var server *ev.Server
	cfg.MaxConns = 1
	cfg.HighWater = -1 // input is for stdout, so it must not wait for what goes the other way
	cfg.OnShutdown = func(*ev.Conn) {}
	r := c.newRelay(cfg, func(conn *ev.Conn) {
		if !c.keep {
			server.Shutdown(-1, nil) // frees the address, and keeps the client
		}
		c.sayAccepted(conn.RemoteAddr())
	})
	if server, err = c.loop.Listen(c.network(), c.address(c.ports[0]), &r.cfg); err != nil {
		return err
	}
	c.stop = func() {
		r.interrupt()
		_ = server.Close()
	}
	c.sayListening(server.Addr())
	return nil
}

// isFailure reports whether the reason for which an open connection closed is bad news.
func isFailure(reason error) bool {
	return errors.Is(reason, ev.ErrUnsent) ||
		reason != nil && !errors.Is(reason, io.EOF) && !errors.Is(reason, os.ErrDeadlineExceeded)
}
