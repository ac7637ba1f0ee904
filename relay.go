package ev

import (
	"cmp"
	"io"
	"net"
)

// Relay joins two connections of one loop: from now on, each sends what the other receives,
// including input that has not been delivered yet. Either may still be dialing.
//
// A connection is not read while the other has more output waiting than its HighWater. An EOF is
// passed on as a half-close, and after both EOFs the two close with [io.EOF]. If one ends in any
// other way, the other is reset. [Server.Shutdown] lets the two finish, unless OnShutdown ends
// them.
//
// Split, OnMessage and OnEOF are no longer used. TLS, rates, timeouts, Pause and OnClose apply
// as before. Between plain sockets on Linux, bulk data does not leave the kernel. Relay panics
// if a connection is relayed already, or still has a [Config.Protocol] or [Config.Frame].
func Relay(a, b *Conn) {
	a.Loop().checkOwner("Relay")
	if a.Loop() != b.Loop() {
		panic("ev: Relay needs two connections of one loop; dial from the first one's Loop")
	}
	for _, c := range [...]*Conn{a, b} {
		if cfg := c.Config(); a == b || c.extra.partner != nil || cfg.Protocol != nil || cfg.Frame != nil {
			panic("ev: Relay needs two connections that have no protocol and are not relayed already")
		}
	}
	a.extras().partner, b.extras().partner = b, a
	for _, c := range [...]*Conn{a, b} {
		c.need, c.seen = 0, 0
		c.repeatEOF()
		c.checkCongestion()
		c.schedule()
		if !c.takesInput() {
			c.endRelay(nil)
		}
	}
}

func forward(c *Conn, data []byte) {
	_, _ = c.extra.partner.Write(data) // a partner that has failed ends this side too
}

func forwardEOF(c *Conn) {
	if partner := c.extra.partner; partner.output == outputOpen && partner.CloseWrite() != nil {
		_ = partner.Close() // a terminal cannot end one direction alone
	}
}

// checkRelayCongestion holds back the side that feeds this one's output. A relay that read
// without limit would overflow, so a negative HighWater means the default here.
func (c *Conn) checkRelayCongestion() {
	cfg := c.Config()
	limit := cfg.highWater()
	if cfg.HighWater < 0 {
		limit = defaultHighWater
	}
	c.extra.partner.setHold(byCongestion, c.queued() > limit)
}

// endRelay passes the end of a connection on to its partner, if it has one.
func (c *Conn) endRelay(reason error) {
	partner := c.extra.partner
	finished := reason == io.EOF || reason == nil && c.input == inputFinished && c.medium == outputFile
	switch {
	case partner == nil:
	case finished:
		partner.beginClose(io.EOF)
	default:
		partner.cut(afterFault, cmp.Or(reason, net.ErrClosed))
	}
}
