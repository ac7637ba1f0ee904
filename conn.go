package ev

import (
	"cmp"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
)

// A Conn is a stream connection on a loop. It keeps Run alive until its OnClose.
//
// Only [Conn.Send], [Conn.Loop] and [Conn.Config] may be called from other goroutines. A
// Conn is never reused: after it has closed, its methods fail or do nothing.
type Conn struct {
	// Data is the user's.
	Data any

	cfg   atomic.Pointer[Config] // atomic because Send reads it
	extra *connExtras

	life    life
	input   inputState
	output  outputState
	parting parting
	holds   hold
	turn    turnState
	flags   connFlag
	origin  connOrigin
	medium  medium

	drain, shutdown, silence notice // of OnDrain, OnShutdown and OnSilence

	share   uint8  // the logarithm of the size of its next read
	stalls  uint8  // how many patrols of the budget have found its peer making no progress
	charged uint32 // the KiB that it counts for in the budget

	peerPort uint16 // with peerIP, a TCP peer's address
	peerIP   [16]byte

	in   *chunk // input that is read and not yet delivered
	need int32  // the size of its first packet, if that is known
	seen int32  // how much of that packet the splitter has seen

	out     outbox
	sending atomic.Int64 // the bytes on their way from Send, and the bit sendsRefused

	io             IO
	server         *Server
	previous, next *Conn
}

// connExtras are what an idle connection needs only if it has a protocol, a timeout or a partner.
// Until then it shares noExtras, so Conn.extra may always be read. To write, call extras.
type connExtras struct {
	states        stateList
	idle, silence *Timer
	partner       *Conn // in a Relay
	rare          *rareExtras
}

// rareExtras are what most idle connections never need, or what is large anyway. To write, call rare.
type rareExtras struct {
	local, remote    net.Addr
	setup            *setup
	reading, writing *throttle
	work             *offloaded
	tls              *tlsFilter
	ending           *ending
	borrowed         borrowed
	protocolBytes    int64 // what charge has added to the budget
	ticket           int64 // its place among those whose input the budget has held
	undelivered      int64 // when a timeout last looked
}

var (
	noRareExtras rareExtras
	noExtras     = connExtras{rare: &noRareExtras}
	noConfig     Config // stands for a nil Config
)

func (c *Conn) extras() *connExtras {
	if c.extra == &noExtras {
		c.extra = &connExtras{rare: &noRareExtras}
	}
	return c.extra
}

func (c *Conn) rare() *rareExtras {
	if c.extra.rare == &noRareExtras {
		c.extras().rare = new(rareExtras)
	}
	return c.extra.rare
}

// newConn returns a connection that has no descriptor yet.
func (l *Loop) newConn(cfg *Config, from connOrigin) *Conn {
	c := &Conn{extra: &noExtras, origin: from, holds: byState, share: smallestShare}
	c.io.init(l, -1, 0, isInternal|isImmediate, handlePoll)
	c.io.Data = c
	s := l.streams()
	c.useConfig(cfg)
	if l.closing {
		c.life, c.output = gone, outputShut
		c.refuseSends()
	} else {
		s.add(c)
	}
	return c
}

// connect begins the life of a connection whose descriptor is connected.
func (c *Conn) connect(fd int) {
	if c.io.fd < 0 {
		c.io.fd = int32(fd)
		c.io.Start()
	}
	if c.extra.rare.tls != nil {
		c.startHandshake()
	} else {
		c.establish()
	}
	c.watch()
}

// establish makes the connection ready for messages.
func (c *Conn) establish() {
	c.moveLife(established)
	c.extra.rare.setup.stop()
	c.syncTimeouts()
	if c.drain == noticeAwaited || c.output != outputOpen {
		c.flushSoon()
	}
	c.schedule()
}

func (c *Conn) useConfig(cfg *Config) {
	cfg = cmp.Or(cfg, &noConfig)
	cfg.check()
	c.cfg.Store(cfg)
	if cfg.TLS != nil && c.extra.rare.tls == nil && c.takesInput() {
		c.requireTLS(cfg.TLS)
	}
}

// Config returns the Config that is in use, which must not be changed. Any goroutine may call it.
func (c *Conn) Config() *Config { return c.cfg.Load() }

// SetConfig replaces the connection's callbacks and limits, to change protocol in
// mid-stream. Input that is not yet delivered is split anew; OnOpen is not called again,
// and only the new OnClose is called. If cfg turns on TLS, what has been written so far
// goes out in the clear and a handshake follows. Once on, TLS stays on.
//
// Unless the old and the new Config have the same [Config.Protocol], the old protocol's [State]
// is released, and the new callbacks are told of an EOF or a shutdown that has come already.
func (c *Conn) SetConfig(cfg *Config) {
	c.Loop().checkOwner("Conn.SetConfig")
	old := c.Config()
	c.useConfig(cfg)
	c.need, c.seen = 0, 0
	if c.life == established && c.takesInput() {
		if c.extra.rare.tls != nil && !c.extra.rare.tls.started() {
			c.startHandshake()
		}
		c.syncTimeouts()
	}
	if protocol := c.Config().Protocol; protocol == nil || protocol != old.Protocol {
		c.changeProtocol(old)
	}
	if !c.hasEnded() {
		c.checkCongestion()
		c.schedule()
	}
}

// SetRef says whether the connection keeps Run alive. By default it does; a client turns
// that off for the connections in its pool.
func (c *Conn) SetRef(keepsAlive bool) {
	switch {
	case c.life == gone:
	case keepsAlive && c.is(background):
		c.unset(background)
		c.Loop().hold()
	case !keepsAlive && !c.is(background):
		c.set(background)
		c.Loop().release()
	}
}

// Loop returns the loop that the connection belongs to. Any goroutine may call it.
func (c *Conn) Loop() *Loop { return c.io.loop }

func (c *Conn) streams() *streams { return c.io.loop.upper.(*streams) }

// SyscallConn gives access to the descriptor, for socket options and ioctls, through the Control
// method alone. Control fails until a dial has made a socket, and after the close. The error of
// SyscallConn itself is always nil.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return rawConn{&c.io}, nil }

// hasSocket reports whether there is a connected socket to ask for addresses.
func (c *Conn) hasSocket() bool { return c.life != connecting && c.io.fd >= 0 && c.medium.isSocket() }

// LocalAddr returns this end's address, also after the close. It is nil until a dial has
// succeeded, and for an adopted pipe or terminal.
func (c *Conn) LocalAddr() net.Addr {
	if c.origin == accepted && !c.server.wildcard {
		return c.server.addr
	}
	if c.extra.rare.local == nil && c.hasSocket() {
		c.rare().local = localAddr(c.io.Fd())
	}
	return c.extra.rare.local
}

// RemoteAddr returns the peer's address, also after the close. It is nil until a dial has
// succeeded, and for an adopted pipe or terminal.
func (c *Conn) RemoteAddr() net.Addr {
	if c.peerPort != 0 && c.life != connecting {
		return net.TCPAddrFromAddrPort(c.peer())
	}
	if c.extra.rare.remote == nil && c.hasSocket() {
		c.rare().remote = remoteAddr(c.io.Fd())
	}
	return c.extra.rare.remote
}

func (c *Conn) peer() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(c.peerIP).Unmap(), c.peerPort)
}

// setPeer stores an address without an allocation, unless it has a zone.
func (c *Conn) setPeer(peer netip.AddrPort) {
	if peer.Addr().Zone() != "" {
		c.rare().remote = tcpAddr(peer)
	} else {
		c.peerIP, c.peerPort = peer.Addr().As16(), peer.Port()
	}
}

// rememberAddresses asks for them while there is still a socket.
func (c *Conn) rememberAddresses() {
	if c.life == connecting { // a dial that has failed has no peer
		c.peerPort = 0
	}
	if c.LocalAddr(); c.peerPort == 0 {
		c.RemoteAddr()
	}
}
