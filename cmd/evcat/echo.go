package main

import (
	"net/netip"

	"github.com/ev/ev"
)

// echoStreams serves any number of clients. The defaults do the rest: a client that does
// not read is held back, and one that half-closes gets all of its bytes.
func (c *cat) echoStreams(cfg ev.Config) error {
	cfg.OnOpen = func(conn *ev.Conn) {
		c.sayAccepted(conn.RemoteAddr())
		c.throttle(conn)
	}
	cfg.OnMessage = func(conn *ev.Conn, msg []byte) { _, _ = conn.Write(msg) }
	server, err := c.loop.Listen(c.network(), c.address(c.ports[0]), &cfg)
	if err != nil {
		return err
	}
	c.stop = func() { server.Shutdown(grace, nil) }
	c.sayListening(server.Addr())
	return nil
}

func (c *cat) echoDatagrams() error {
	socket, err := c.loop.ListenPacket(c.network(), c.address(c.ports[0]), func(p *ev.PacketConn, msg []byte, from netip.AddrPort) {
		_ = p.WriteTo(msg, from) // a datagram may be lost
	})
	if err != nil {
		return err
	}
	c.stop = func() { _ = socket.Close() }
	c.sayListening(socket.Addr())
	return nil
}
