package ev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Server accepts connections, and keeps Run alive until it is closed or has shut down.
// Out of descriptors, it leaves new clients waiting and tries again shortly.
type Server struct {
	loop     *Loop
	cfg      *Config
	addr     net.Addr
	wildcard bool          // addr does not tell a connection's local address
	medium   medium        // of its connections
	untuned  socketOptions // what the clients that were queued before Serve have not inherited
	listener IO
	unlink   func() // removes the socket file that Listen made
	retry    *Timer
	backoff  time.Duration

	conns    atomic.Int64 // counts those on their way to a worker too
	draining atomic.Bool
	deadline *Timer
	done     []func()
	closed   bool
}

// One iteration accepts no more than this, so that a storm cannot starve the rest.
const acceptBatch = 256

// Listen serves an address of a stream network, as [net.Listen] reads them. A host name
// is resolved before it returns. A unix socket's file is removed when the server closes,
// and beforehand if it is a socket that no one listens on.
func (l *Loop) Listen(network, address string, cfg *Config) (*Server, error) {
	var lc net.ListenConfig
	lc.SetMultipathTCP(false) // such sockets lack options that connections are to inherit
	ln, err := lc.Listen(context.Background(), network, address)
	if network == "unix" && errors.Is(err, unix.EADDRINUSE) && removeDeadSocket(address) {
		ln, err = lc.Listen(context.Background(), network, address)
	}
	if err != nil {
		return nil, err
	}
	s, err := l.Serve(ln, cfg)
	if err != nil {
		_ = ln.Close()
		return nil, err
	}
	if network == "unix" {
		s.unlink = unlinker(address)
	}
	return s, nil
}

func removeDeadSocket(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	// A live listener refuses a datagram socket for its type, and never hears of it.
	probe, err := net.Dial("unixgram", path)
	if err == nil {
		_ = probe.Close()
	}
	return errors.Is(err, unix.ECONNREFUSED) && os.Remove(path) == nil
}

// unlinker returns a function that removes the socket now at path, but no successor.
func unlinker(path string) func() {
	own, err := os.Lstat(path)
	return func() {
		if now, _ := os.Lstat(path); err == nil && path[0] != '@' && os.SameFile(own, now) {
			_ = os.Remove(path)
		}
	}
}

// Serve takes over a TCP or unix listener: one with options such as SO_REUSEPORT, or one
// inherited through [net.FileListener]. The listener's keep-alive settings are kept. On success
// Serve closes ln. The file of a unix socket is not removed.
func (l *Loop) Serve(ln net.Listener, cfg *Config) (*Server, error) {
	l.checkOwner("Loop.Serve")
	if l.closing {
		return nil, net.ErrClosed
	}
	cfg = cmp.Or(cfg, &noConfig)
	cfg.check()
	source, ok := ln.(syscall.Conn)
	if !ok {
		return nil, fmt.Errorf("ev: a %T has no descriptor; serve the listener that it wraps: %w", ln, errors.ErrUnsupported)
	}
	if ln.Addr().Network() == "unixpacket" {
		return nil, errNotStream
	}
	fd, err := duplicate(source)
	if err != nil {
		return nil, err
	}
	s := &Server{loop: l, cfg: cfg, addr: ln.Addr()}
	if addr, ok := s.addr.(*net.TCPAddr); ok {
		s.wildcard = addr.IP.IsUnspecified()
		s.untuned = tcpOptions(keepAliveOf(ln, fd))
		s.untuned.apply(fd) // connections inherit these, which saves five system calls an accept
	} else {
		s.medium = otherSocket
	}
	if ln, ok := ln.(*net.UnixListener); ok {
		ln.SetUnlinkOnClose(false)
	}
	_ = ln.Close() // the duplicate keeps the socket open
	s.retry = l.newInternalTimer(s.reconsider)
	s.deadline = l.newInternalTimer(func() { s.close(fmt.Errorf("ev: shutdown: %w", os.ErrDeadlineExceeded)) })
	s.listener.init(l, fd, Read, isInternal, s.accept)
	s.listener.Start()
	l.streams().listeners[s] = struct{}{}
	l.hold()
	return s, nil
}

// Addr returns the address that the server listens on. Any goroutine may call it.
func (s *Server) Addr() net.Addr { return s.addr }

// connLimit returns the most connections that the server may have: MaxConns, or fewer if that is
// all that its loops can wait for at once.
func (s *Server) connLimit() int64 {
	limit := int64(math.MaxInt64)
	if s.cfg.MaxConns > 0 {
		limit = int64(s.cfg.MaxConns)
	}
	capacity := s.loop.capacity
	if workers := s.cfg.Workers; workers != nil {
		capacity = workers.loops[0].capacity * len(workers.loops)
	}
	if capacity > 0 {
		limit = min(limit, int64(capacity-capacity/100)) // the rest is for the loops' other descriptors
	}
	return limit
}

func (s *Server) accept(_ *IO, ev Events) {
	if ev&Error != 0 {
		s.backOff(errUnwatchable)
	} else {
		s.acceptAll()
	}
}

func (s *Server) poll() {
	if s.listener.Active() && isReadable(s.listener.fd) {
		s.acceptAll()
	}
}

// acceptAll accepts the clients that are waiting, up to acceptBatch of them.
func (s *Server) acceptAll() {
	_ = unix.SetNonblock(s.listener.Fd(), true) // handing the listener to a child makes it blocking
	for range acceptBatch {
		if s.conns.Load() >= s.connLimit() {
			s.listener.Stop()
			return
		}
		switch fd, peer, errno := accept(s.listener.Fd()); errno {
		case 0:
			s.backoff = 0
			s.untuned.apply(fd)
			s.dispatch(fd, peer)
		case unix.EAGAIN:
			if runtime.GOOS != "darwin" { // there, no client inherits the keep-alive time
				s.untuned = nil
			}
			return
		case unix.EINTR, unix.ECONNABORTED, unix.EPROTO, unix.EPERM,
			unix.ENETDOWN, unix.ENETUNREACH, unix.EHOSTDOWN, unix.EHOSTUNREACH: // only that client has failed
		default: // most likely out of descriptors, and the listener stays readable
			s.backOff(errno)
			return
		}
	}
}

func (s *Server) backOff(cause error) {
	s.loop.streams().warn("ev: cannot accept", "address", s.addr, "error", cause)
	s.listener.Stop()
	s.backoff = min(max(2*s.backoff, 5*time.Millisecond), 250*time.Millisecond)
	s.retry.Reset(s.backoff)
}

func (s *Server) dispatch(fd int, peer netip.AddrPort) {
	s.conns.Add(1)
	if s.cfg.Workers == nil {
		s.open(s.loop, fd, peer)
		return
	}
	l := s.cfg.Workers.Next()
	if l.Post(func() { s.open(l, fd, peer) }) != nil {
		s.refuse(fd)
	}
}

// open runs on l.
func (s *Server) open(l *Loop, fd int, peer netip.AddrPort) {
	if l.closing {
		s.refuse(fd)
		return
	}
	c := l.newConn(s.cfg, accepted)
	c.server, c.medium = s, s.medium
	c.setPeer(peer)
	c.streams().count(acceptedConns, 1)
	c.connect(fd)
}

// refuse resets a client that no loop will serve.
func (s *Server) refuse(fd int) {
	resetOnClose(fd)
	_ = unix.Close(fd)
	s.forget()
}

// forget is called on any loop when one of the server's connections has gone.
func (s *Server) forget() {
	left := s.conns.Add(-1)
	wasFull := left+1 == s.connLimit()
	if wasFull || left == 0 && s.draining.Load() {
		_ = s.loop.Post(s.reconsider) // a closed loop has closed the server
	}
}

// reconsider goes on accepting, or ends a shutdown that is complete.
func (s *Server) reconsider() {
	if !s.draining.Load() {
		s.listener.Start()
	} else if s.conns.Load() == 0 {
		s.close(net.ErrClosed)
		for len(s.done) > 0 {
			done := s.done[0]
			s.done = s.done[1:]
			s.loop.release()
			done()
		}
	}
}

// Shutdown stops accepting and asks each connection to end: see [Config.OnShutdown]. Connections
// that are left after timeout are closed with [os.ErrDeadlineExceeded]; a negative timeout means
// no limit. When the last OnClose has returned, done runs on the server's loop, unless done is
// nil or that loop has been closed by then.
func (s *Server) Shutdown(timeout time.Duration, done func()) {
	s.loop.checkOwner("Server.Shutdown")
	if done != nil {
		s.done = append(s.done, done)
		s.loop.hold()
	}
	if timeout >= 0 && !s.closed && (!s.deadline.Active() || timeout < s.deadline.Remaining()) {
		s.deadline.Reset(timeout)
	}
	if s.stopListening() {
		s.eachConn(func(c *Conn) {
			c.shutdown = noticeDue
			c.set(readable) // a request may have arrived just now
			c.schedule()
		})
	}
	_ = s.loop.Post(s.reconsider) // there may be no connection to wait for
}

// Close frees the address at once, and closes the server's connections with
// [net.ErrClosed], after sending what their sockets take without waiting. A TCP peer that does not
// get everything is reset. If the server is closed already, Close returns [net.ErrClosed].
func (s *Server) Close() error {
	s.loop.checkOwner("Server.Close")
	if s.closed {
		return net.ErrClosed
	}
	s.close(net.ErrClosed)
	return nil
}

func (s *Server) close(reason error) {
	if s.closed {
		return
	}
	s.closed = true
	s.stopListening()
	s.deadline.Stop()
	if s.conns.Load() > 0 {
		s.eachConn(func(c *Conn) { c.cut(cleanlyIfWhole, reason) })
	}
	delete(s.loop.streams().listeners, s)
	s.loop.release()
}

// stopListening reports whether the server was listening.
func (s *Server) stopListening() bool {
	if s.draining.Swap(true) {
		return false
	}
	s.retry.Stop()
	if s.unlink != nil {
		s.unlink()
	}
	_ = s.listener.Close()
	return true
}

// eachConn calls fn for each connection, on its loop. Posts keep their order, so that
// includes the connections still on their way to a worker.
func (s *Server) eachConn(fn func(*Conn)) {
	visit := func(l *Loop) {
		l.streams().each(func(c *Conn) {
			if c.server == s {
				fn(c)
			}
		})
	}
	if s.cfg.Workers == nil {
		visit(s.loop)
		return
	}
	for _, l := range s.cfg.Workers.loops {
		_ = l.Post(func() { visit(l) }) // a closed loop has closed its connections
	}
}
