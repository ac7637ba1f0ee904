package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ev/ev"
)

// stdinPatience is how long, under -k, a client that has finished sending waits for more
// of stdin before it makes way for the next.
const stdinPatience = 100 * time.Millisecond

var errInterrupted = errors.New("interrupted")

// A relay joins one connection at a time to stdin and stdout.
type relay struct {
	*cat
	cfg   ev.Config
	quit  *ev.Timer
	write func(conn *ev.Conn, chunk []byte) // gets each chunk of stdin, and then an empty one
	session
}

// A session is what a relay knows of its current connection.
type session struct {
	conn     *ev.Conn // nil unless it is open
	sentSome bool
	sentAll  bool
	peerDone bool
	leaving  bool
}

func (c *cat) newRelay(cfg ev.Config, onOpen func(*ev.Conn)) *relay {
	r := &relay{cat: c}
	cfg.OnOpen = func(conn *ev.Conn) {
		onOpen(conn)
		r.open(conn)
	}
	cfg.OnMessage = func(_ *ev.Conn, msg []byte) { r.receive(msg) }
	cfg.OnDrain = func(*ev.Conn) { r.send() }
	cfg.OnEOF = func(*ev.Conn) { r.receiveEOF() }
	cfg.OnClose = func(_ *ev.Conn, reason error) { r.closed(reason) }
	r.cfg = cfg
	r.write = func(conn *ev.Conn, chunk []byte) { _, _ = conn.Write(chunk) } // a failure goes to OnClose
	r.quit = c.loop.NewTimer(0, 0, func(*ev.Timer) { r.finish() })
	c.out.onRoom = r.resume
	return r
}

func (r *relay) open(conn *ev.Conn) {
	r.conn = conn
	r.throttle(conn)
	r.pauseIfFull() // with the output of the client before
	if !r.noStdin {
		r.in.start(chunkSize, r.send)
		r.send()
	}
}

// send passes on one chunk of stdin, once the kernel has taken the one before.
func (r *relay) send() {
	if r.conn == nil || r.noStdin || r.sentAll || r.leaving || r.conn.Buffered() > 0 {
		return
	}
	switch chunk, err := r.in.next(); {
	case chunk != nil:
		r.sentSome = true
		r.quit.Stop()
		r.write(r.conn, chunk)
	case err == io.EOF:
		r.sentAll = true
		r.write(r.conn, nil)
		if !r.noShutdown || r.peerDone {
			_ = r.conn.CloseWrite()
		}
		if r.quitAfter != never {
			r.quit.Reset(r.quitAfter)
		}
	case err != nil:
		r.fail(err)
	case r.peerDone && r.keep:
		r.quit.Reset(stdinPatience)
	}
}

func (r *relay) receive(msg []byte) {
	r.out.write(msg)
	r.pauseIfFull()
}

func (r *relay) pauseIfFull() {
	if r.out.full() {
		r.conn.Pause()
	}
}

func (r *relay) resume() {
	if r.conn != nil {
		r.conn.Resume()
	}
}

// receiveEOF goes on sending, since the peer may have only half-closed. A person at a
// terminal would rather have the prompt back.
func (r *relay) receiveEOF() {
	if r.peerDone = true; !r.keep {
		r.out.close()
	}
	if r.noStdin || r.in.terminal || r.noShutdown && r.sentAll {
		r.finish()
	}
	r.send()
}

// finish ends the connection once the peer has all that was sent.
func (r *relay) finish() {
	r.leaving = true
	_ = r.conn.Close()
}

// interrupt prepares for an early end. After a failure, or in the middle of stdin, it resets
// the connection, so that the peer does not take a part of the transfer for the whole.
func (r *relay) interrupt() {
	r.leaving = true
	midway := r.sentSome && !r.sentAll && !r.in.terminal
	if r.conn != nil && (midway || r.status == failed) {
		r.conn.Abort(errInterrupted)
	}
}

func (r *relay) closed(reason error) {
	conn := r.conn
	r.session = session{}
	r.quit.Stop()
	if conn == nil {
		r.fail(reason) // of the dial
	} else if isFailure(reason) && !r.stopping {
		err := fmt.Errorf("connection with %s: %w", r.spell(conn.RemoteAddr()), reason)
		if r.keep {
			complain(err)
		} else {
			r.fail(err)
		}
	}
}
