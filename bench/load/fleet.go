//go:build linux

package main

import (
	"log"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ev/ev/bench/harness"
)

// A fleet is many bare sockets that make the same exchange, on one thread.
type fleet struct {
	exchange
	poller  int
	clients []client
	events  []unix.EpollEvent
	buf     []byte

	datagrams bool // each message of the request is sent by itself
}

type client struct {
	id, fd, sent, got int
	blocked           bool
}

func newFleet(server *harness.Process) *fleet {
	pin(0)
	f := &fleet{
		newExchange(server), harness.Must(unix.EpollCreate1(0)),
		make([]client, *conns), make([]unix.EpollEvent, 1024), make([]byte, 256<<10), harness.UsesDatagrams(*work),
	}
	kind := unix.SOCK_STREAM
	if f.datagrams {
		kind = unix.SOCK_DGRAM
	}
	for i := range f.clients {
		f.clients[i] = client{id: i, fd: harness.DialFD(kind, server.Port), sent: len(f.request)}
		if speaksWebSocket() {
			upgradeFD(f.clients[i].fd)
		}
		harness.Check(unix.EpollCtl(f.poller, unix.EPOLL_CTL_ADD, f.clients[i].fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(i)}))
		if i%512 == 511 {
			time.Sleep(20 * time.Millisecond) // let the accept queue drain
		}
	}
	return f
}

// ask begins an exchange.
func (f *fleet) ask(c *client) {
	c.sent = 0
	f.push(c)
}

// push writes what is left of the request, and watches for room only while some remains.
func (f *fleet) push(c *client) {
	for c.sent < len(f.request) {
		piece := f.request[c.sent:]
		if f.datagrams {
			piece = piece[:*size]
		}
		n, _ := unix.Write(c.fd, piece)
		if c.sent += max(n, 0); n < len(piece) {
			break
		}
	}
	if blocked := c.sent < len(f.request); blocked != c.blocked {
		event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(c.id)}
		if c.blocked = blocked; blocked {
			event.Events |= unix.EPOLLOUT
		}
		harness.Check(unix.EpollCtl(f.poller, unix.EPOLL_CTL_MOD, c.fd, &event))
	}
}

// poll waits at most timeout milliseconds, calls answered for each reply that is now whole,
// and counts their messages.
func (f *fleet) poll(timeout int, answered func(*client)) (messages int) {
	ready, _ := unix.EpollWait(f.poller, f.events, timeout)
	for _, event := range f.events[:max(ready, 0)] {
		c := &f.clients[event.Fd]
		if event.Events != unix.EPOLLOUT {
			n, err := unix.Read(c.fd, f.buf)
			if n <= 0 || !f.matches(f.buf[:n], c.got) {
				log.Fatalf("connection %d: wrong reply at byte %d (read %d, %v)", c.id, c.got, n, err)
			}
			c.got += n
		}
		if c.got < len(f.reply) {
			f.push(c)
			continue
		}
		c.got, messages = 0, messages+f.messages
		answered(c)
	}
	return messages
}

// lasting drives by calling step, which counts messages, until the time is up.
func lasting(step func() int) driver {
	return func(span time.Duration) (messages int) {
		for end := time.Now().Add(span); time.Now().Before(end) || messages == 0; {
			messages += step()
		}
		return messages
	}
}

// flatOut has each client ask again as soon as it has its reply. When the time is up it waits for
// the last replies, so that the server has done no work that is not counted.
func (f *fleet) flatOut(span time.Duration) (messages int) {
	for i := range f.clients {
		f.ask(&f.clients[i])
	}
	messages = lasting(func() int { return f.poll(100, f.ask) })(span)
	for total := messages + len(f.clients)*f.messages; messages < total; {
		messages += f.poll(100, func(*client) {})
	}
	return messages
}

// broadcast has one client speak whenever all have heard it. It is the last to have connected,
// so the server knows the others by then. Each delivery is a message.
func (f *fleet) broadcast() driver {
	return lasting(func() (messages int) {
		f.ask(&f.clients[len(f.clients)-1])
		for messages < len(f.clients)*f.messages {
			messages += f.poll(100, func(*client) {})
		}
		return messages
	})
}

// waits are the latencies of the last paced drive.
var waits []time.Duration

// paced has the clients ask in turn on a fixed schedule. A wait counts from when the request was
// due, so a stall is charged to all the requests that it delays.
func (f *fleet) paced(span time.Duration) (messages int) {
	gap := time.Second / time.Duration(*rate)
	total, began := int(span/gap)+1, time.Now()
	due := make([]time.Time, len(f.clients)) // zero for a client that is free
	waits = make([]time.Duration, 0, total)
	for asked := 0; len(waits) < total; {
		i, at := asked%len(due), began.Add(time.Duration(asked)*gap)
		if asked < total && due[i].IsZero() && time.Now().After(at) {
			due[i], asked = at, asked+1
			f.ask(&f.clients[i])
		}
		messages += f.poll(0, func(c *client) {
			waits, due[c.id] = append(waits, time.Since(due[c.id])), time.Time{}
		})
	}
	return messages
}
