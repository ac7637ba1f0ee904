package ev

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A packetOutput holds the datagrams that a PacketConn has yet to send.
type packetOutput struct {
	queue      []datagram
	sent       int           // how many at the front of queue are done with
	size       int           // the cost in bytes of the others
	payloads   []byte        // the buffer that the newest of them lie in, one after the other
	posted     atomic.Int64  // the cost of those that Send has posted to the loop
	plainUntil time.Duration // before this time, on the loop's clock, no send is segmented
}

const maxUnsent = 4 << 20

// WriteTo queues one datagram, to be sent before the loop next polls, and does not keep msg. A
// connected socket sends to its peer, so its address argument may be the zero AddrPort.
//
// On Linux, a socket on a wildcard address sends from the address that the peer last sent to,
// and datagrams of one size that follow each other to one peer share one trip through the kernel.
//
// WriteTo fails for a datagram that is too large ([ErrTooLarge]), an invalid address, a
// closed socket, or when 4 MiB are waiting ([ErrOverflow]); the socket stays usable.
func (p *PacketConn) WriteTo(msg []byte, to netip.AddrPort) error {
	p.io.loop.checkOwner("PacketConn.WriteTo")
	to, err := p.destination(len(msg), to)
	if err != nil {
		return err
	}
	out := &p.out
	if socketIsFull := p.io.events&Write != 0; out.size+len(msg) > maxUnsent && !socketIsFull {
		p.flush()
	}
	if out.size+len(msg) > maxUnsent {
		return ErrOverflow
	}
	if len(out.queue) == 0 {
		p.streams.packets = append(p.streams.packets, p)
	}
	if len(msg) > cap(out.payloads)-len(out.payloads) {
		out.payloads = make([]byte, 0, min(2*(cap(out.payloads)+len(msg)), largestChunk))
	}
	out.payloads = append(out.payloads, msg...)
	out.queue = append(out.queue, datagram{out.payloads[len(out.payloads)-len(msg):], to, p.askedAt.find(to)})
	out.size += len(msg) + datagramOverhead
	return nil
}

// Send queues a datagram as [PacketConn.WriteTo] does, but any goroutine may call it. It copies
// msg and does not wait. The error is [ErrOverflow] while 4 MiB are on their way to the loop. A
// datagram that the loop then has no room for is dropped, and that is logged.
func (p *PacketConn) Send(msg []byte, to netip.AddrPort) error {
	if _, err := p.destination(len(msg), to); err != nil {
		return err
	}
	cost := int64(len(msg) + datagramOverhead)
	if p.out.posted.Add(cost) > maxUnsent {
		p.out.posted.Add(-cost)
		return ErrOverflow
	}
	kept := slices.Clone(msg)
	return p.io.loop.Post(func() {
		p.out.posted.Add(-cost)
		if err := p.WriteTo(kept, to); err != nil {
			p.streams.warn("ev: cannot send a datagram", "peer", to, "error", err)
		}
	})
}

// destination checks a datagram, and returns the address to give to the kernel. That is the zero
// AddrPort for a connected socket. Any goroutine may call it.
func (p *PacketConn) destination(size int, to netip.AddrPort) (netip.AddrPort, error) {
	const ipv4Header = 20
	connected := p.remote.IsValid()
	if !to.IsValid() {
		to = p.remote
	}
	to = netip.AddrPortFrom(to.Addr().Unmap(), to.Port())
	switch {
	case p.closed.Load():
		return to, net.ErrClosed
	case !to.IsValid():
		return to, os.NewSyscallError("sendto", unix.EDESTADDRREQ)
	case size > largestDatagram || size > largestDatagram-ipv4Header && to.Addr().Is4():
		return to, ErrTooLarge
	case !connected:
		return to, nil
	case to.Port() != p.remote.Port() || to.Addr().As16() != p.remote.Addr().As16():
		return to, net.ErrWriteToConnected
	default:
		return netip.AddrPort{}, nil
	}
}

// flush sends what the socket takes, and watches for room if that is not all.
func (p *PacketConn) flush() {
	out := &p.out
	for out.sent < len(out.queue) {
		n := p.sendSome(out.queue[out.sent:])
		if n == 0 {
			break
		}
		for _, d := range out.queue[out.sent:][:n] {
			out.size -= len(d.payload) + datagramOverhead
		}
		out.sent += n
	}
	if 2*out.sent >= len(out.queue) { // moving the rest more often would take quadratic time
		out.queue, out.sent = slices.Delete(out.queue, 0, out.sent), 0
	}
	if len(out.queue) > 0 {
		p.io.Set(Read | Write)
	} else {
		out.payloads = out.payloads[:0]
		p.io.Set(Read)
	}
}

// sendSome returns how many of the datagrams it has sent or given up. None means a full socket.
func (p *PacketConn) sendSome(unsent []datagram) int {
	fd, now, first := p.io.Fd(), p.io.loop.now, &unsent[0]
	n, errno := sendDatagrams(fd, unsent, now >= p.out.plainUntil)
	if errno == 0 || errno == unix.EAGAIN {
		return n
	}
	// The path may not allow segments, or the error may be an earlier datagram's.
	n, errno = sendDatagrams(fd, unsent[:1], false)
	if errno == 0 {
		p.out.plainUntil = max(p.out.plainUntil, now+time.Second)
	} else if errno != unix.EAGAIN && first.local.IsValid() { // the host may have lost that address
		first.local = netip.Addr{}
		n, errno = sendDatagrams(fd, unsent[:1], false)
	}
	if errno == 0 || errno == unix.EAGAIN {
		return n
	}
	p.streams.warn("ev: cannot send a datagram", "address", p.addr, "peer", first.peer, "error", errno)
	return 1
}
