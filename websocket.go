package ev

import (
	"cmp"
	"net"
	"time"
)

// A WebSocket holds the settings of WebSocket servers and clients, as RFC 6455 has them. Its
// connections are ordinary ones. OnMessage gets each whole message, and each Write, WriteString,
// WriteFrame, SendFile or Send sends one message.
//
// OnOpen follows the handshake. On a server, OnClose runs only if OnOpen has, even after Adopt.
// The peer's close frame is the EOF, and Close and CloseWrite send this end's close frame. Once a
// connection has opened, the reason that OnClose gets is nil or holds a [*CloseError]. The reason
// also matches [io.EOF] if the peer closed with 1000, 1001 or no code.
type WebSocket struct {
	// Origins are the sites, such as "https://example.com", whose pages may connect to a
	// server besides its own. "*" allows all. A request with no Origin is always served.
	Origins []string
	// Subprotocols are offered by a client. A server chooses the first in its own list that the
	// client has offered.
	Subprotocols []string
	// Compress turns on permessage-deflate, if the peer agrees.
	Compress bool
}

const (
	wsMaxSilence     = time.Minute
	wsDialTimeout    = 30 * time.Second
	wsRequestTimeout = 10 * time.Second
)

// Config returns a Config that speaks WebSocket, with the callbacks and limits that cfg has now.
// It may be given to [Loop.Listen], to [Reply.Upgrade], or to [Loop.Adopt] with a request that
// another server has read. [Conn.SetConfig] can give an open WebSocket another such Config.
//
// Split is ignored, and OnInput and Frame must be nil. MaxMessage limits a whole message, once
// it is inflated. If MaxSilence is 0 it becomes 60 s, and a peer is pinged when half of it has passed.
func (ws WebSocket) Config(cfg *Config) *Config {
	p := &wsProtocol{WebSocket: ws}
	if cfg != nil {
		p.user = *cfg
	}
	if p.user.OnInput != nil || p.user.Frame != nil {
		panic("ev: a WebSocket cannot carry a protocol that sets Config.OnInput or Config.Frame")
	}
	p.wrapped = p.user
	wrapped := &p.wrapped
	wrapped.Split, wrapped.OnMessage = nil, nil
	wrapped.Protocol, wrapped.OnInput, wrapped.Frame = p, p.input, p.frame
	wrapped.OnOpen, wrapped.OnEOF, wrapped.OnClosing, wrapped.OnClose = p.connected, p.eof, p.closing, p.closed
	wrapped.MaxSilence, wrapped.OnSilence = cmp.Or(wrapped.MaxSilence, wsMaxSilence), p.silence
	if p.user.OnDrain != nil {
		wrapped.OnDrain = p.drained
	}
	if p.user.OnShutdown != nil {
		wrapped.OnShutdown = p.shutdown
	}
	return new(p.wrapped)
}

// WebSocket returns the subprotocol that was agreed, if any, and whether the message that
// OnMessage has been given is binary rather than text.
func (c *Conn) WebSocket() (subprotocol string, binary bool) {
	s := wsOf(c)
	if s.subprotocol != nil {
		subprotocol = *s.subprotocol
	}
	return subprotocol, s.incoming.opcode() == wsBinary
}

// SetBinary says whether the messages written to a WebSocket from now on are binary. By default
// they are text, except that one that is not UTF-8 goes as binary. A message from [Conn.Send]
// follows the setting that holds when it reaches the loop.
func (c *Conn) SetBinary(binary bool) { wsOf(c).sendsBinary = binary }

// A wsProtocol is what the connections of one Config share.
type wsProtocol struct {
	WebSocket
	user, wrapped Config
}

func (p *wsProtocol) callbacks() *Config { return &p.wrapped }

// carried returns the protocol that runs over the WebSocket, such as RPC.
func (p *wsProtocol) carried() any { return p.user.Protocol }

// A wsState is one connection's state. It lasts as long as the connection does.
type wsState struct {
	subprotocol *string    // one of WebSocket.Subprotocols, or nil
	fragments   *chunk     // the message so far, if it is in several frames or compressed
	passage     *wsPassage // nil while the connection is simply open

	stage       wsStage
	client      bool
	windowBits  uint8  // of this end's compressor, or 0 for no compression
	incoming    wsKind // of the latest message's first frame, and wsFinal once it is whole
	sendsBinary bool
	writing     wsKind                           // what the Write that is under way is, unless it is a message
	head        [wsLargestHead - wsMaskSize]byte // of the frame being written
}

type wsStage uint8

const (
	wsShaking wsStage = iota // the handshake is under way
	wsAgreed                 // it has succeeded
	wsOpen                   // OnOpen has been called as well
)

// A wsPassage is what a connection needs only while it opens or closes.
type wsPassage struct {
	timer *Timer // limits the opening handshake, or the wait for the answer to a close frame

	upgraded *Config // that Reply.Upgrade was given, until the connection has it
	key      string  // a client's
	request  []byte  // a client's, until it is written
	early    []byte  // frames that wait for the end of the handshake

	reason          error       // that OnClosing was given
	received        *CloseError // the peer's close frame
	closing         bool        // OnClosing has been called
	closeSent       bool        // so no message may follow
	peerClosedFirst bool
	waitIsOver      bool // the input has ended or failed, or the peer has had its time
}

// startTimer does nothing if the timer has been started already.
func (w *wsPassage) startTimer(c *Conn, after time.Duration, fn func(*Timer)) {
	if w.timer == nil {
		w.timer = c.Loop().NewTimer(after, 0, fn)
		w.timer.Start()
	}
}

func (w *wsPassage) stopTimer() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func wsOf(c *Conn) *wsState { return State[wsState](c, nil) }

func (s *wsState) pass() *wsPassage {
	if s.passage == nil {
		s.passage = new(wsPassage)
	}
	return s.passage
}

// leaving reports whether the user has closed the connection, and so expects only OnClose.
func (s *wsState) leaving() bool { return s.passage != nil && s.passage.closing && s.passage.closeSent }

func (s *wsState) notify(c *Conn, callback func(*Conn)) {
	if callback != nil && s.stage == wsOpen && !s.leaving() {
		callback(c)
	}
}

func (p *wsProtocol) drained(c *Conn) {
	if s := wsOf(c); !p.finishUpgrade(c, s) {
		s.notify(c, p.user.OnDrain)
	}
}

func (p *wsProtocol) silence(c *Conn) {
	if s := wsOf(c); s.stage == wsOpen {
		s.write(c, wsPing, nil)
		s.notify(c, p.user.OnSilence)
	}
}

func (p *wsProtocol) shutdown(c *Conn) {
	if s := wsOf(c); s.stage == wsOpen {
		s.notify(c, p.user.OnShutdown)
	} else {
		_ = c.CloseFor(net.ErrClosed)
	}
}
