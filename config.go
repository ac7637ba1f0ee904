package ev

import (
	"cmp"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"reflect"
	"time"
)

// A Config holds the callbacks and limits of connections. Many connections, on any loops, may
// share one Config, so it must not be changed once it is in use. Every field is optional, and a
// nil *Config is an empty one.
//
// A connection's callbacks run on its loop, and never inside one another. A panic in one
// is logged and resets that connection.
type Config struct {
	// Split cuts the input into messages. If it is nil, OnMessage gets the bytes as they come.
	Split Splitter

	// OnOpen runs first, once the connection is made and any TLS handshake is done.
	OnOpen func(c *Conn)
	// OnMessage gets each message, which it may change in place, and which is valid only
	// until it returns.
	OnMessage func(c *Conn, msg []byte)
	// OnDrain runs whenever all that was written has been handed to the kernel, or
	// dropped because the socket has failed.
	OnDrain func(c *Conn)
	// OnEOF runs after the last message, once the peer has finished sending and the connection is
	// not paused. Writing still works. If OnEOF is nil, the connection closes.
	OnEOF func(c *Conn)
	// OnShutdown runs after [Server.Shutdown]. If it is nil, the connection closes as soon as it
	// is between two messages and not paused.
	OnShutdown func(c *Conn)
	// OnSilence runs when half of MaxSilence has passed, which is the time to send a ping.
	OnSilence func(c *Conn)
	// OnClose runs last, exactly once, for every connection that had its OnOpen or came
	// from Dial or Adopt. The reason is nil after Close or Detach; [io.EOF] if the peer's
	// EOF ended it; [net.ErrClosed] if its server or loop did, or its dial was cancelled;
	// [os.ErrDeadlineExceeded] after a timeout; or what else went wrong. If output was
	// dropped, here or by a reset, the reason also matches [ErrUnsent].
	OnClose func(c *Conn, reason error)

	// MaxMessage is the size of the largest message, at most 1 GiB (256 MiB on a 32-bit
	// machine); 0 means 16 MiB. A larger one closes the connection with [ErrTooLarge] as soon
	// as its size is known. Without Split there are no messages to limit.
	MaxMessage int
	// HighWater holds back an accepted connection's input, between two messages, while more
	// output than this is waiting; 0 means 256 KiB. A negative value turns that off, which suits
	// clients that write everything before they read. It also applies to a connection that is
	// adopted with unread input. Others always read, so that two ends with full queues cannot
	// wait for each other.
	HighWater int
	// MaxBuffered is the most output that may wait in memory after the socket has refused
	// it; 0 means 64 MiB. A write that would pass it aborts the connection with [ErrOverflow].
	MaxBuffered int
	// MaxConns stops a server from accepting while it has this many connections; 0 means no
	// limit.
	MaxConns int
	// IdleTimeout closes a connection on which no byte has moved for this long; 0 means never. It
	// spares a connection that is paused with no output waiting, since that is not the peer's
	// fault.
	IdleTimeout time.Duration
	// MaxSilence closes a connection whose peer has sent nothing for this long; 0 means never.
	// This end's own writes do not renew it. It spares a connection whose input this end holds
	// back, a peer that has sent its EOF, and one that is still reading a backlog.
	MaxSilence time.Duration
	// Linger is how long Close waits for the peer to close too, once all the output has reached
	// it; 0 means 5 s, and a negative value means no wait. A peer that sends later is reset.
	Linger time.Duration

	// TLS turns on TLS. An accepted connection is the TLS server. A dialed connection is the
	// client, and by default verifies the host that it dialed. An adopted connection is the
	// client if ServerName or InsecureSkipVerify is set. The handshake may take 10 s, or
	// IdleTimeout if that is less, and callbacks in the tls.Config run on the handshake's own
	// goroutine.
	TLS *tls.Config
	// Dialer makes the connections of Dial. A zero Timeout means 30 s.
	Dialer *net.Dialer
	// Workers are the loops that a server spreads its connections over. Without them, the
	// connections stay on the server's own loop.
	Workers *Group

	// The remaining fields are for writing a protocol, with [State] and [Conn.SetOwing].

	// OnInput takes the place of Split and OnMessage, for a protocol that acts on input as it
	// parses it. It returns a size as a [Splitter] does. A size of at most len(data) means that
	// it has dealt with that many bytes, which it may also change. OnInput must enforce
	// MaxMessage itself. An error closes the connection and is logged as bad input, except that a
	// bare [io.EOF] is not logged.
	OnInput func(c *Conn, data []byte, seen int) (size int, err error)
	// OnClosing runs once before an orderly close, and may write. An orderly close begins after
	// Close, after bad input, and after an EOF or a shutdown that has no callback of its own. It
	// gets the input that was not delivered, and the reason. Under TLS, an EOF without
	// close_notify matches both [io.EOF] and [io.ErrUnexpectedEOF]. If the connection then owes a
	// reply (see [Conn.SetOwing]), the close waits until nothing is owed, and meanwhile good
	// input is still delivered.
	OnClosing func(c *Conn, rest []byte, reason error)
	// Frame turns each write into the bytes to send: head, and then body, which is usually msg.
	// If shared is true, msg holds the bytes of a string: Frame must not change them, and the
	// body that it returns must never change either. An error fails the write, and any error but
	// a bare [net.ErrClosed] also aborts the connection.
	//
	// If OnClosing is set too, the protocol has its own way to end a stream. Frame is then
	// called with a nil msg for the last frame: in place of CloseWrite's EOF, and each time that
	// an orderly close is ready to send its EOF. It may call SetOwing to wait for an answer.
	Frame func(c *Conn, msg []byte, shared bool) (head, body []byte, err error)
	// Protocol is a pointer that tells this protocol from others, and holds what its
	// connections share.
	Protocol any
}

// The errors that this package adds to the standard ones.
var (
	// ErrTooLarge is a message, an HTTP header or body, or a datagram that is over its limit.
	ErrTooLarge = errors.New("ev: message too large")
	// ErrOverflow is a write beyond [Config.MaxBuffered], or beyond a [PacketConn]'s queue.
	ErrOverflow = errors.New("ev: too much output is waiting")
	// ErrOverBudget is the reason for aborting a stalled connection when all of them together
	// hold more than [Options.MaxBuffered].
	ErrOverBudget = errors.New("ev: the connections together hold too much memory")
	// ErrUnsent is part of the reason for a close in which output was lost.
	ErrUnsent = errors.New("ev: output was not delivered")
)

const (
	// largestMessage is 1 GiB, or 256 MiB where a buffer for more would overflow an int.
	largestMessage     = min(1<<30, math.MaxInt/8+1)
	defaultHighWater   = 256 << 10
	defaultMaxBuffered = 64 << 20
)

func (c *Config) check() {
	if c.OnInput != nil && (c.Split != nil || c.OnMessage != nil) {
		panic("ev: Config.Split and Config.OnMessage cannot be used with a protocol that sets OnInput")
	}
	if protocol, ok := c.Protocol.(interface{ callbacks() *Config }); ok {
		c.checkTaken(protocol.callbacks())
	}
}

// checkTaken panics if one of the callbacks that a protocol has set in taken has been replaced.
func (c *Config) checkTaken(taken *Config) {
	given, own := reflect.ValueOf(c).Elem(), reflect.ValueOf(taken).Elem()
	for i := range own.NumField() {
		if f := own.Field(i); f.Kind() == reflect.Func && !f.IsNil() && f.Pointer() != given.Field(i).Pointer() {
			panic("ev: Config." + own.Type().Field(i).Name + " is taken by the protocol, and must not be replaced")
		}
	}
}

func (c *Config) hasLastFrame() bool { return c.Frame != nil && c.OnClosing != nil }

func (c *Config) maxMessage() int    { return min(cmp.Or(c.MaxMessage, 16<<20), largestMessage) }
func (c *Config) maxBuffered() int64 { return int64(cmp.Or(c.MaxBuffered, defaultMaxBuffered)) }

func (c *Config) highWater() int64 {
	if c.HighWater < 0 {
		return math.MaxInt64
	}
	return int64(cmp.Or(c.HighWater, defaultHighWater))
}

// lowestLimit returns a size of queued output below which no limit has to be checked.
func (c *Config) lowestLimit() int64 {
	if c.HighWater == 0 && c.MaxBuffered == 0 {
		return defaultHighWater
	}
	return min(c.highWater(), c.maxBuffered(), largestChunk)
}

func (c *Config) linger() time.Duration { return c.within(cmp.Or(c.Linger, 5*time.Second)) }

// within shortens one of the package's own timeouts to IdleTimeout.
func (c *Config) within(timeout time.Duration) time.Duration {
	if c.IdleTimeout > 0 {
		return min(timeout, c.IdleTimeout)
	}
	return timeout
}

// timeouts are the fixed ones. Each loop has a copy, which tests shorten.
type timeouts struct{ connect, handshake, stall time.Duration }

var defaultTimeouts = timeouts{
	connect:   30 * time.Second,
	handshake: 10 * time.Second,
	stall:     2 * time.Minute,
}
