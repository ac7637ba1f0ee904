package ev

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"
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
	filter        filter
	wire          outbox // what the filter has encoded
	fileBytes     int64  // the part of the output that is not in memory
	reading       *throttle
	writing       *throttle
	inputErr      error // what ended the input, if not a clean EOF
	closer
}

type connState uint64

const (
	// What it is.
	accepted connState = 1 << iota
	dialed
	notSocket  // a pipe, terminal or file
	notTCP     // so the kernel holds no unacknowledged bytes
	writeOnly  // so it has no input, not even EOF
	filtered   // its bytes pass through extra.filter
	timed      // activity postpones the idle timeout
	background // it does not keep Run alive

	// Where it is in its life.
	connecting
	handshaking
	opened       // OnOpen has been called
	shuttingDown // its server is
	closing      // Close has been called
	hasty        // and there is no need to wait for the peer to close too
	detaching    // Detach has been called
	broken       // the socket has failed; what input it has left is being delivered
	ended        // the descriptor is closed
	gone         // OnClose has been called

	// The callbacks that it is owed, and its turn.
	openOwed
	drainOwed
	shutdownOwed
	scheduled
	inTurn
	missedTurn // because a nested Run found it in its turn

	// Input.
	readable  // so the poll says
	muted     // the poll is not asked: it said so when no input was wanted
	hungUp    // nor asked about errors any more
	inPlace   // the read is going straight into Conn.in
	paused    // by the user
	congested // by HighWater
	withheld  // by a rate or by the filter
	backlog   // Conn.in may hold whole messages
	rejected  // after bad input
	sawEOF
	toldEOF

	// Output.
	dirty     // it is in streams.dirty
	written   // since the last OnDrain
	blocked   // the socket is full
	endsLarge // the last write was a large one
	trailed   // large writes are followed by small ones, so gathering them saves a packet
	finWanted
	trailerQueued
	finSent

	undeliverable = connecting | handshaking | openOwed | paused | congested | rejected | closing | detaching | ended
	unwritable    = finWanted | detaching | broken | ended
)

// is reports whether any of the states holds.
func (c *Conn) is(states connState) bool { return c.state&states != 0 }

func (c *Conn) set(states connState)   { c.state |= states }
func (c *Conn) unset(states connState) { c.state &^= states }

// setIf sets the states if on, and otherwise unsets them.
func (c *Conn) setIf(states connState, on bool) {
	if on {
		c.set(states)
	} else {
		c.unset(states)
	}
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
}

// connect gives the connection its descriptor.
func (c *Conn) connect(fd int) {
	c.unset(connecting)
	c.io.fd = int32(fd)
	c.watch()
	c.io.Start()
	if c.config().TLS != nil {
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
	if c.queued() > 0 || c.is(finWanted|detaching) {
		c.flushSoon()
	}
	c.schedule()
}

// connEvent is called from the poll, so it only takes note.
func connEvent(w *IO, ev Events) {
	c := w.Data.(*Conn)
	if ev&Error != 0 {
		c.end(errUnwatchable)
		return
	}
	if ev&Write != 0 {
		c.unset(blocked)
		c.flushSoon()
	}
	if ev&Read != 0 {
		c.set(readable)
		c.schedule()
	}
	if ev&severed != 0 {
		c.set(hungUp)
		if !c.checkSocket() {
			c.watch()
		}
	}
}

// watch asks the poll for what the connection can act on. Reading is given up only when
// unwanted input arrives, so that a short Pause costs no system call.
func (c *Conn) watch() {
	if c.is(muted) && c.wantsInput() {
		c.unset(muted)
	}
	var ev Events
	if !c.is(muted | sawEOF) {
		ev = Read
	} else if !c.is(hungUp | broken) {
		ev = severed
	}
	if c.is(blocked) {
		ev |= Write
	}
	c.io.Set(ev)
}

// takeTurn acts on a read, if there was one, and runs the callbacks that are owed.
func (c *Conn) takeTurn(read *transfer) {
	if c.is(inTurn) {
		c.set(missedTurn)
		c.watch()
		return
	}
	c.set(inTurn)
	returned := false
	defer func() {
		if !returned {
			c.panicked(recover())
		}
		c.unset(inTurn)
		if c.is(missedTurn) {
			c.unset(missedTurn)
			c.schedule()
		}
		c.watch()
	}()
	data := c.received(read)
	if c.claim(openOwed) {
		c.set(opened)
		c.debug("ev: connection opened", nil)
		c.call(c.config().OnOpen)
	}
	// Before the messages, whose replies would make it untrue.
	if c.is(opened) && c.claim(drainOwed) && !c.is(closing|detaching|ended) {
		c.call(c.config().OnDrain)
	}
	c.deliver(data)
	if c.is(sawEOF | shutdownOwed | detaching | broken | ended) {
		c.conclude()
	}
	returned = true
}

// claim reports whether a callback is owed and may run now, and if so settles the debt.
func (c *Conn) claim(owed connState) bool {
	if !c.is(owed) || c.halted() {
		return false
	}
	c.unset(owed)
	return true
}

// halted reports whether BreakNow forbids another callback, and if so asks for a new turn.
func (c *Conn) halted() bool {
	if !c.io.loop.halted() {
		return false
	}
	c.schedule()
	return true
}

func (c *Conn) call(fn func(*Conn)) {
	if fn != nil {
		fn(c)
	}
}

func (c *Conn) panicked(value any) {
	c.drop(c.streams.reportPanic(value, debug.Stack()))
	c.schedule()
}

// SetConfig changes the connection's protocol in mid-stream. Input that is not yet
// delivered is split anew, and OnOpen is not called again. If cfg turns on TLS, what has
// been written so far goes out in the clear and a handshake follows. TLS stays on.
func (c *Conn) SetConfig(cfg *Config) {
	if old := c.config().session; old != nil {
		old.abandon()
	}
	c.useConfig(cfg)
	c.need, c.seen = 0, 0
	if c.is(connecting | handshaking | closing | detaching | ended) {
		return
	}
	if c.config().TLS != nil && !c.is(filtered) {
		c.unset(openOwed) // until the handshake is done
		c.extras().wire, c.out = c.out, outbox{}
		c.startFilter()
	} else {
		c.restartTimer()
	}
	c.setIf(toldEOF, c.is(writeOnly)) // the new protocol has yet to hear of an end
	c.setIf(shutdownOwed, c.is(shuttingDown))
	c.checkCongestion()
	c.schedule()
}

// setTimer starts the connection's one timer, whose meaning follows from its state.
func (c *Conn) setTimer(after time.Duration) {
	x := c.extras()
	if x.timer == nil {
		x.timer = c.Loop().newInternalTimer(c.expired)
	}
	x.timer.Reset(after)
}

// restartTimer makes the timer count idleness, if there is a limit to that.
func (c *Conn) restartTimer() {
	c.setIf(timed, c.config().IdleTimeout > 0 && !c.is(closing|detaching))
	if c.is(timed) {
		c.setTimer(c.config().IdleTimeout)
	} else if c.extra != nil && c.extra.timer != nil {
		c.extra.timer.Stop()
		c.extra.timer = nil
	}
}

// touch notes that bytes have moved.
func (c *Conn) touch() {
	if c.is(timed) {
		c.extra.timer.Reset(c.config().IdleTimeout)
	}
}

func (c *Conn) expired() {
	switch session := c.config().session; {
	case c.is(handshaking):
		c.end(fmt.Errorf("ev: TLS handshake: %w", os.ErrDeadlineExceeded))
	case c.is(closing | detaching):
		c.checkClose()
	case c.queued() == 0 && !c.is(broken) && (c.is(paused) || session != nil && session.owesReply()):
		c.touch()
	case c.progressed() && c.extra.left > 0: // the kernel drains its queue without telling
		c.touch()
	default:
		c.drop(fmt.Errorf("ev: connection idle: %w", os.ErrDeadlineExceeded))
	}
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
