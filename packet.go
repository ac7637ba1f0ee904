package ev

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// A PacketConn is a UDP socket on a loop, which receives and sends in batches. It keeps
// Run alive until it is closed. An error or a panic costs one datagram, and is logged. It
// is not connected and cannot be paused; for that, watch a socket with [Loop.NewIO].
type PacketConn struct {
	// Data is the user's.
	Data any

	io       IO
	streams  *streams
	addr     net.Addr
	fn       func(*PacketConn, []byte, netip.AddrPort)
	unread   []datagram
	unsent   []datagram
	payloads []byte // the newest part of unsent's
	queued   int
}

type datagram struct {
	payload []byte
	peer    netip.AddrPort
}

const (
	datagramBatch    = 32
	largestDatagram  = 65535 - 8 // so that none is ever cut short
	datagramOverhead = 64
	maxUnsent        = 4 << 20
)

// An intake has room for one batch. Only the pages that datagrams reach take memory.
type intake struct {
	batch [datagramBatch]datagram
	slots [datagramBatch][largestDatagram + datagramOverhead]byte
}

var intakes = sync.Pool{New: func() any { return new(intake) }}

// ListenPacket opens a "udp", "udp4" or "udp6" socket as [net.ListenPacket] does, and
// calls fn with each datagram, which may be empty and is valid only until fn returns.
// An IPv4 sender has a plain IPv4 address, whatever the socket's family.
func (l *Loop) ListenPacket(network, address string, fn func(p *PacketConn, msg []byte, from netip.AddrPort)) (*PacketConn, error) {
	if l.closing {
		return nil, net.ErrClosed
	}
	addr, err := net.ResolveUDPAddr(network, address)
	if err != nil {
		return nil, err
	}
	udp, err := net.ListenUDP(network, addr)
	if err != nil {
		return nil, err
	}
	defer udp.Close()
	fd, err := duplicate(udp)
	if err != nil {
		return nil, err
	}
	p := &PacketConn{streams: l.streams(), addr: udp.LocalAddr(), fn: fn}
	p.io.init(l, fd, Read, isInternal, p.ready)
	p.io.Start()
	p.streams.listeners[p] = struct{}{}
	l.hold()
	return p, nil
}

// Addr returns the socket's own address. Any goroutine may call it.
func (p *PacketConn) Addr() net.Addr { return p.addr }

func (p *PacketConn) ready(_ *IO, ev Events) {
	if ev&Error != 0 {
		p.streams.warn("ev: cannot receive datagrams", "address", p.addr, "error", errUnwatchable)
	}
	if ev&Write != 0 {
		p.flush()
	}
	if ev&Read == 0 {
		return
	}
	if len(p.unread) > 0 {
		p.deliver()
		return
	}
	in := intakes.Get().(*intake)
	for i := range in.batch {
		in.batch[i].payload = in.slots[i][:]
	}
	n, _ := transferDatagrams(p.io.Fd(), Read, in.batch[:]) // an unconnected socket has no error to tell
	p.unread = in.batch[:n]
	if p.deliver() {
		intakes.Put(in)
	}
}

// deliver reports whether it got through all that is unread.
func (p *PacketConn) deliver() bool {
	for len(p.unread) > 0 {
		if p.io.loop.halted() {
			p.io.Feed(Read)
			return false
		}
		d := p.unread[0]
		p.unread = p.unread[1:]
		p.streams.shield(func() { p.fn(p, slices.Clip(d.payload), d.peer) })
	}
	p.unread = nil
	return true
}

// WriteTo queues one datagram, to be sent before the loop next polls, and does not keep
// msg. It fails for a datagram that is too large ([ErrTooLarge]), an invalid address, a
// closed socket, or when 4 MiB are waiting ([ErrOverflow]); the socket stays usable.
func (p *PacketConn) WriteTo(msg []byte, to netip.AddrPort) error {
	const ipv4Header = 20
	switch {
	case p.io.fd < 0:
		return net.ErrClosed
	case !to.IsValid():
		return os.NewSyscallError("sendto", unix.EDESTADDRREQ)
	case len(msg) > largestDatagram || len(msg) > largestDatagram-ipv4Header && to.Addr().Unmap().Is4():
		return ErrTooLarge
	case p.queued+len(msg) > maxUnsent:
		p.flush()
		if p.queued+len(msg) > maxUnsent {
			return ErrOverflow
		}
	}
	if len(p.unsent) == 0 {
		p.streams.packets = append(p.streams.packets, p)
	}
	if len(msg) > cap(p.payloads)-len(p.payloads) {
		p.payloads = make([]byte, 0, min(2*(cap(p.payloads)+len(msg)), largestChunk))
	}
	p.payloads = append(p.payloads, msg...)
	p.unsent = append(p.unsent, datagram{p.payloads[len(p.payloads)-len(msg):], to})
	p.queued += len(msg) + datagramOverhead
	return nil
}

func (p *PacketConn) flush() {
	done := 0
	for done < len(p.unsent) {
		batch := p.unsent[done:min(done+datagramBatch, len(p.unsent))]
		n, errno := transferDatagrams(p.io.Fd(), Write, batch)
		if errno == unix.EAGAIN {
			break
		}
		if errno != 0 {
			p.streams.warn("ev: cannot send a datagram", "peer", batch[0].peer, "error", errno)
			n = 1
		}
		for _, d := range batch[:n] {
			p.queued -= len(d.payload) + datagramOverhead
		}
		done += n
	}
	p.unsent = slices.Delete(p.unsent, 0, done)
	if len(p.unsent) > 0 {
		p.io.Set(Read | Write)
	} else {
		p.payloads = p.payloads[:0]
		p.io.Set(Read)
	}
}

// Close sends what the socket takes without waiting, and closes it. The error is
// [ErrUnsent] if that was not all, and [net.ErrClosed] if it was closed already.
func (p *PacketConn) Close() error {
	if p.io.fd < 0 {
		return net.ErrClosed
	}
	p.flush()
	err := p.io.Close()
	if len(p.unsent) > 0 {
		err = ErrUnsent
	}
	p.unread, p.unsent, p.payloads = nil, nil, nil
	delete(p.streams.listeners, p)
	p.io.loop.release()
	return err
}
