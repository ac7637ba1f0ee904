package main

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// datagramSize is the most of stdin that goes into one datagram. It suits every system's
// default limit.
const datagramSize = 8 << 10

// A datagramRelay joins a UDP socket to stdin and stdout. It watches the socket itself,
// since an ev.PacketConn can be neither connected, which is how a refusal is heard, nor
// held back.
type datagramRelay struct {
	*cat
	socket     *net.UDPConn
	watcher    *ev.IO
	idle, quit *ev.Timer
	buf        []byte
	unsent     []byte        // a datagram that waits for room
	replyTo    unix.Sockaddr // under -k, the last sender; otherwise the socket is connected
	hasPeer    bool
}

func (c *cat) startDatagrams(dialer *net.Dialer) {
	ctx, cancel := context.WithCancel(context.Background())
	c.stop = cancel
	_ = ev.Go(c.loop, func() (io.Closer, error) { // off the loop, for the sake of the lookup
		if c.listen {
			return new(net.ListenConfig).ListenPacket(ctx, c.network(), c.address(c.ports[0]))
		}
		return dialer.DialContext(ctx, c.network(), c.address(c.ports[0]))
	}, func(socket io.Closer, err error) {
		if cancel(); err == nil && !c.stopping {
			err = c.relayDatagrams(socket.(*net.UDPConn))
		}
		if err != nil {
			c.fail(err)
		}
	})
}

func (c *cat) relayDatagrams(socket *net.UDPConn) error {
	r := &datagramRelay{cat: c, socket: socket, buf: make([]byte, 64<<10)}
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { r.watcher = c.loop.NewIO(int(fd), ev.Read, r.ready) })
	}
	if err != nil {
		return err
	}
	r.quit = c.loop.NewTimer(c.quitAfter, 0, func(*ev.Timer) { r.close() })
	r.idle = c.loop.NewTimer(0, 0, func(*ev.Timer) {
		if !c.out.full() { // or else the peer cannot be heard
			r.close()
		}
	})
	c.stop, c.out.onRoom = r.close, r.progress
	if r.watcher.Start(); c.listen {
		c.sayListening(socket.LocalAddr())
	} else {
		c.sayConnected(c.ports[0])
		r.begin()
	}
	return nil
}

// begin starts to send, now that there is someone to send to.
func (r *datagramRelay) begin() {
	if r.hasPeer = true; !r.noStdin {
		r.in.start(datagramSize, r.send)
		r.send()
	}
	r.progress()
}

func (r *datagramRelay) ready(_ *ev.IO, events ev.Events) {
	if events&ev.Read != 0 {
		r.receive()
	}
	if events&ev.Write != 0 {
		r.send()
	}
}

func (r *datagramRelay) receive() {
	n, from, err := unix.Recvfrom(r.watcher.Fd(), r.buf, 0)
	if !r.succeeded(err) {
		return
	}
	if r.out.write(r.buf[:n]); r.keep {
		r.replyTo = from
	} else if !r.hasPeer && !r.succeeded(unix.Connect(r.watcher.Fd(), from)) {
		return
	}
	if r.hasPeer {
		r.progress()
	} else {
		r.sayAccepted(udpAddr(from))
		r.begin()
	}
}

// send sends the datagram that is waiting, if any, and takes the next from stdin.
func (r *datagramRelay) send() {
	if !r.watcher.Active() {
		return
	}
	if r.unsent != nil {
		if _, err := unix.SendmsgN(r.watcher.Fd(), r.unsent, nil, r.replyTo, 0); !r.succeeded(err) {
			return
		}
	}
	var err error
	switch r.unsent, err = r.in.next(); {
	case err == io.EOF && r.quitAfter != never && !r.keep:
		r.quit.Start()
	case err != nil && err != io.EOF:
		r.fail(err)
	}
	r.progress()
}

// progress puts off the idle timeout, and watches for what can be acted on.
func (r *datagramRelay) progress() {
	if !r.watcher.Active() {
		return
	}
	if r.timeout > 0 && !r.keep {
		r.idle.Reset(r.timeout)
	}
	var events ev.Events
	if !r.out.full() {
		events |= ev.Read
	}
	if r.unsent != nil {
		events |= ev.Write
	}
	r.watcher.Set(events)
}

// succeeded reports whether a call on the socket did. One that need not be retried ends the run.
func (r *datagramRelay) succeeded(err error) bool {
	if err != nil && err != unix.EAGAIN && err != unix.EINTR {
		r.fail(fmt.Errorf("udp %s: %w", r.address(r.ports[0]), err))
	}
	return err == nil
}

func (r *datagramRelay) close() {
	r.idle.Stop()
	r.quit.Stop()
	r.watcher.Stop()
	_ = r.socket.Close()
}

func udpAddr(sa unix.Sockaddr) net.Addr {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return &net.UDPAddr{IP: sa.Addr[:], Port: sa.Port}
	case *unix.SockaddrInet6:
		return &net.UDPAddr{IP: sa.Addr[:], Port: sa.Port}
	}
	return nil
}
