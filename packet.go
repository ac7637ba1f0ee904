package ev

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// A PacketConn is a UDP socket on a loop, which receives and sends in batches. It keeps
// Run alive until it is closed. An error or a panic costs one datagram, and is logged. It
// cannot be paused; for that, watch a socket with [Loop.NewIO].
type PacketConn struct {
	// Data is the user's.
	Data any

	io      IO
	streams *streams
	addr    net.Addr
	remote  netip.AddrPort // valid if the socket is connected
	fn      func(*PacketConn, []byte, netip.AddrPort)
	unread  []datagram // received, and not yet passed to fn
	askedAt addressBook
	out     packetOutput
	closed  atomic.Bool
}

type datagram struct {
	payload []byte
	peer    netip.AddrPort
	local   netip.Addr // this end's address, where the socket has more than one and it is known
}

const (
	datagramBatch    = 32
	largestDatagram  = 65535 - 8 // so that none is ever cut short
	datagramOverhead = 64        // roughly what a queued datagram costs besides its payload

	// A socket is read this many times in a row at most, so that a flood cannot starve the loop.
	batchesPerPoll = 8
)

// An intake has room for one batch. Only the pages that datagrams reach take memory.
type intake struct {
	batch [datagramBatch]datagram
	slots [datagramBatch][largestDatagram + datagramOverhead]byte
}

var intakes = sync.Pool{New: func() any { return new(intake) }}

// ListenPacket opens a "udp", "udp4" or "udp6" socket as [net.ListenPacket] does, and calls fn
// with each datagram. A datagram may be empty. fn may change it in place, but it is valid only
// until fn returns. An IPv4 sender has a plain IPv4 address, whatever the socket's family.
func (l *Loop) ListenPacket(network, address string, fn func(p *PacketConn, msg []byte, from netip.AddrPort)) (*PacketConn, error) {
	addr, err := net.ResolveUDPAddr(network, address)
	if err != nil {
		return nil, err
	}
	udp, err := net.ListenUDP(network, addr)
	if err != nil {
		return nil, err
	}
	defer udp.Close()
	return l.ServePacket(udp, fn)
}

// ServePacket is like [Loop.ListenPacket], but takes over a socket from package net: one with
// options such as SO_REUSEPORT or larger buffers, one that has joined a multicast group, or one
// that [net.DialUDP] has connected. On success it closes udp.
func (l *Loop) ServePacket(udp *net.UDPConn, fn func(p *PacketConn, msg []byte, from netip.AddrPort)) (*PacketConn, error) {
	l.checkOwner("Loop.ServePacket or ListenPacket")
	if l.closing {
		return nil, net.ErrClosed
	}
	fd, err := duplicate(udp)
	if err != nil {
		return nil, err
	}
	p := &PacketConn{streams: l.streams(), addr: udp.LocalAddr(), fn: fn}
	if remote, ok := udp.RemoteAddr().(*net.UDPAddr); ok {
		p.remote = remote.AddrPort()
	}
	_ = udp.Close() // the duplicate keeps the socket open
	own, _ := p.addr.(*net.UDPAddr)
	if canSegment := tunePacketSocket(fd, own != nil && own.IP.IsUnspecified()); !canSegment {
		p.out.plainUntil = never
	}
	p.io.init(l, fd, Read, isInternal, p.ready)
	p.io.Start()
	p.streams.listeners[p] = struct{}{}
	l.hold()
	return p, nil
}

// Addr returns the socket's own address. Any goroutine may call it.
func (p *PacketConn) Addr() net.Addr { return p.addr }

// SyscallConn gives access to the socket, for its options. Only Control works, and only on
// the loop. The error is always nil.
func (p *PacketConn) SyscallConn() (syscall.RawConn, error) { return rawConn{&p.io}, nil }

func (p *PacketConn) ready(_ *IO, ev Events) {
	if ev&Error != 0 {
		p.streams.warn("ev: cannot receive datagrams", "address", p.addr, "error", errUnwatchable)
	}
	if ev&Write != 0 {
		p.flush()
	}
	if ev&Read != 0 {
		p.poll()
	}
}

// poll reads the datagrams that are waiting, if there are any, and passes them to the callback.
func (p *PacketConn) poll() {
	for range batchesPerPoll {
		if !p.deliver() || p.closed.Load() || p.receive() < datagramBatch {
			return
		}
	}
}

// receive reads one batch and delivers it. It returns the size of the batch.
func (p *PacketConn) receive() int {
	in := intakes.Get().(*intake)
	for i := range in.batch {
		in.batch[i].payload = in.slots[i][:]
	}
	n, errno := receiveDatagrams(p.io.Fd(), in.batch[:])
	if errno != 0 && errno != syscall.EAGAIN { // a connected socket hears that its peer is unreachable
		p.streams.warn("ev: cannot receive datagrams", "address", p.addr, "error", errno)
	}
	p.unread = in.batch[:n]
	if p.deliver() {
		intakes.Put(in)
	}
	return n
}

// deliver reports whether it got through all that is unread.
func (p *PacketConn) deliver() bool {
	if len(p.unread) == 0 {
		return true
	}
	p.io.feed(Read) // a nested Run, or the next after BreakNow or Goexit, goes on with the batch
	for len(p.unread) > 0 {
		if p.io.loop.halted() {
			return false
		}
		d := p.unread[0]
		p.unread = p.unread[1:]
		p.askedAt.note(d.peer, d.local)
		p.streams.shield(func() { p.fn(p, slices.Clip(d.payload), d.peer) })
		spoil(d.payload)
	}
	p.unread = nil
	p.io.clearPending() // any other event that this drops is reported by the next poll
	return true
}

// Close sends what the socket takes without waiting, and closes it. The error is [ErrUnsent] if
// some datagrams were left, and [net.ErrClosed] if it was closed already.
func (p *PacketConn) Close() error {
	p.io.loop.checkOwner("PacketConn.Close")
	if p.closed.Swap(true) {
		return net.ErrClosed
	}
	p.flush()
	err := p.io.Close()
	if len(p.out.queue) > 0 {
		err = ErrUnsent
	}
	p.unread, p.askedAt, p.out.queue, p.out.payloads = nil, addressBook{}, nil, nil
	delete(p.streams.listeners, p)
	p.io.loop.release()
	return err
}

// An addressBook remembers which of this host's addresses each recent peer has sent to. A reply
// must come from that address, or the peer's connected socket or its firewall drops it.
type addressBook struct{ recent, older map[netip.AddrPort]netip.Addr }

// An addressBook knows at least this many of the latest peers, and at most twice as many.
const rememberedPeers = 1 << 15

func (b *addressBook) note(peer netip.AddrPort, local netip.Addr) {
	if !local.IsValid() {
		return
	}
	if b.recent == nil || len(b.recent) == rememberedPeers {
		b.recent, b.older = map[netip.AddrPort]netip.Addr{}, b.recent
	}
	b.recent[peer] = local
}

// find returns the zero Addr for an unknown peer, which leaves the choice to the kernel.
func (b *addressBook) find(peer netip.AddrPort) netip.Addr {
	if local, ok := b.recent[peer]; ok {
		return local
	}
	return b.older[peer]
}
