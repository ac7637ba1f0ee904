package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/ev/ev"
)

// A probe tests one port and calls done, with nil if it is open. It returns what cancels it.
type probe func(address string, done func(error)) (cancel func())

// startScan tests the ports in turn. It succeeds if any of them is open.
func (c *cat) startScan(cfg ev.Config) {
	c.status = failed
	c.scanPorts(c.ports, func(address string, done func(error)) func() {
		if c.udp {
			return c.probeUDP(cfg.Dialer, address, done)
		}
		return c.probeStream(cfg, address, done)
	})
}

func (c *cat) scanPorts(ports []int, test probe) {
	if len(ports) == 0 || c.stopping {
		return
	}
	c.stop = test(c.address(ports[0]), func(err error) {
		var badName *net.DNSError
		var badAddress *net.AddrError
		switch {
		case c.stopping:
		case err == nil:
			c.status = succeeded
			c.sayConnected(ports[0])
		case errors.As(err, &badName), errors.As(err, &badAddress): // no port will do better
			c.fail(err)
		case c.verbose:
			complain(err)
		}
		c.scanPorts(ports[1:], test)
	})
}

func (c *cat) probeStream(cfg ev.Config, address string, done func(error)) func() {
	opened := false
	cfg.OnOpen = func(conn *ev.Conn) {
		opened = true
		_ = conn.Close()
	}
	cfg.OnClose = func(_ *ev.Conn, reason error) {
		if opened {
			reason = nil
		}
		done(reason)
	}
	conn := c.loop.Dial(c.network(), address, &cfg)
	return func() { _ = conn.Close() }
}

// probeUDP takes a port for open unless a datagram to it is refused in time.
func (c *cat) probeUDP(dialer *net.Dialer, address string, done func(error)) func() {
	ctx, cancel := context.WithCancel(context.Background())
	_ = ev.Go(c.loop, func() (int, error) {
		defer cancel()
		conn, err := dialer.DialContext(ctx, c.network(), address)
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(cmp.Or(c.timeout, time.Second)))
		if _, err := conn.Write([]byte("X")); err != nil {
			return 0, err
		}
		return conn.Read(make([]byte, 1))
	}, func(_ int, err error) {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = nil
		}
		done(err)
	})
	return cancel
}
