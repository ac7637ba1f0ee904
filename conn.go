package ev

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/netip"
	"sync/atomic"
)

// A Conn is a stream connection on a loop. It keeps Run alive until its OnClose.
//
// Only [Conn.Send] and [Conn.Loop] may be called from other goroutines. A Conn is never
// reused: after it has closed, its methods fail or do nothing.
type Conn struct {
	// Data is the user's.
	Data any

	streams *streams
	cfg     atomic.Pointer[Config] // atomic for Send
	extra   *connExtras
	state   connState
	share   uint8 // the logarithm of the size of its next read

	peerPort uint16 // with peerIP, an accepted connection's RemoteAddr
	peerIP   [16]byte

	in         *chunk // input that is read and not yet delivered
	need, seen int32  // the size of its first packet, if known; how much Split has seen

	out     outbox
	sending atomic.Int64 // bytes on their way from Send, and the flag sendsRefused

	io             IO
	server         *Server
	previous, next *Conn
}

// connExtras are what an idle, plain connection does not need.
type connExtras struct {
	timer         *Timer // for the handshake, then for idleness, then for the close
	local, remote net.Addr
	host          string // that was dialed
	cancelDial    func()
	tls           *tls.Config // for the filter, which may begin after SetConfig
	filter        filter
	wire          outbox // what the filter has encoded
	fileBytes     int64  // the part of the output that is not in memory
	loaded        int64  // the part that is, only because a file had to be read
	reading       *throttle
	writing       *throttle
	inputErr      error // what ended the input, if not a clean EOF
	closer
}

func (c *Conn) config() *Config { return c.cfg.Load() }

func (c *Conn) extras() *connExtras {
	if c.extra == nil {
		c.extra = new(connExtras)
	}
	return c.extra
}

// newConn returns a connection that has no descriptor yet.
func (l *Loop) newConn(cfg *Config, state connState) *Conn {
	c := &Conn{streams: l.streams(), state: state | connecting, share: smallestShare}
	c.io.init(l, -1, 0, isInternal|isImmediate, connEvent)
	c.io.Data = c
	c.useConfig(cfg)
	if l.closing {
		c.set(ended | gone)
		c.refuseSends()
	} else {
		c.streams.add(c)
	}
	return c
}

// noConfig stands for a nil Config.
var noConfig Config

func (c *Conn) useConfig(cfg *Config) {
	cfg = cmp.Or(cfg, &noConfig)
	if cfg.attach != nil {
		cfg = cfg.attach(c, cfg)
	}
	c.cfg.Store(cfg)
	if cfg.TLS != nil && !c.is(filtered|closing|detaching|ended) {
		c.requireFilter()
	}
}

// connect gives the connection its descriptor.
func (c *Conn) connect(fd int) {
	c.unset(connecting)
	c.io.fd = int32(fd)
	c.watch()
	c.io.Start()
	if c.is(filtered) {
		c.startFilter()
	} else {
		c.established()
	}
}

// established makes the connection ready for messages.
func (c *Conn) established() {
	c.unset(handshaking)
	c.setIf(openOwed, !c.is(opened|closing))
	c.restartTimer()
	if c.queued() > 0 { // if only the end of a handshake: whoever sees it in Buffered may wait for OnDrain
		c.set(written)
	}
	if c.is(written | finWanted | detaching) {
		c.flushSoon()
	}
	c.schedule()
}

// SetConfig replaces the connection's callbacks and limits, to change protocol in
// mid-stream. Input that is not yet delivered is split anew; OnOpen is not called again,
// and only the new OnClose is called. If cfg turns on TLS, what has been written so far
// goes out in the clear and a handshake follows. Once on, TLS stays on.
func (c *Conn) SetConfig(cfg *Config) {
	if old := c.config().session; old != nil {
		old.abandon()
	}
	if c.queuedByUser() > 0 { // the old protocol may have waived OnDrain
		c.set(written)
	}
	c.useConfig(cfg)
	c.need, c.seen = 0, 0
	if c.is(rejected) { // the old protocol was to close it
		c.closeFor(c.extra.inputErr)
	}
	switch {
	case c.is(connecting | closing | detaching | ended):
		return
	case !c.is(handshaking):
		c.restartTimer()
	case c.extra.filter == nil:
		c.startFilter()
	}
	c.setIf(toldEOF, c.is(writeOnly)) // the new protocol has yet to hear of an end
	c.setIf(shutdownOwed, c.is(shuttingDown))
	c.checkCongestion()
	c.schedule()
}

// setBackground says whether Run may return although the connection is open.
func (c *Conn) setBackground(on bool) {
	if on == c.is(background) {
		return
	}
	c.setIf(background, on)
	if on {
		c.Loop().release()
	} else {
		c.Loop().hold()
	}
}

// Loop returns the loop that the connection belongs to. Any goroutine may call it.
func (c *Conn) Loop() *Loop { return c.streams.loop }

// LocalAddr returns this end's address, also after the close. It is nil until a dial has
// succeeded, and for an adopted pipe or terminal.
func (c *Conn) LocalAddr() net.Addr {
	if c.is(accepted) && !c.server.wildcard {
		return c.server.addr
	}
	x := c.extras()
	if x.local == nil && !c.is(connecting|notSocket|ended) {
		x.local = localAddr(c.io.Fd())
	}
	return x.local
}

// RemoteAddr returns the peer's address, as LocalAddr does this end's.
func (c *Conn) RemoteAddr() net.Addr {
	if c.peerPort != 0 {
		return net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.AddrFrom16(c.peerIP).Unmap(), c.peerPort))
	}
	x := c.extras()
	if x.remote == nil && !c.is(connecting|notSocket|ended) {
		x.remote = remoteAddr(c.io.Fd())
	}
	return x.remote
}
