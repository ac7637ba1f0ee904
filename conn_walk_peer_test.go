package ev_test

import (
	"crypto/tls"
	"io"
	"iter"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A walkWire is a socket that never blocks, so that one goroutine can play both ends.
type walkWire struct {
	net.Conn // nil: crypto/tls needs only the methods below
	fd       int
	unsent   []byte
	suspend  func() bool // is set during a handshake, which cannot be told to try again
	ended    bool        // by EOF or by an error
	reset    bool        // the kernel reports that once, to a read or to a write
}

func (w *walkWire) Read(p []byte) (int, error) {
	for {
		n, err := unix.Read(w.fd, p)
		switch {
		case n > 0:
			return n, nil
		case err != unix.EAGAIN:
			w.ended, w.reset = true, w.reset || err != nil
			return 0, io.EOF
		case w.suspend == nil || !w.suspend():
			return 0, syscall.EAGAIN
		}
	}
}

func (w *walkWire) Write(p []byte) (int, error) {
	w.unsent = append(w.unsent, p...)
	return len(p), nil
}

func (w *walkWire) SetWriteDeadline(time.Time) error { return nil }

func (w *walkWire) flush() {
	if len(w.unsent) == 0 {
		return
	}
	switch n, err := unix.Write(w.fd, w.unsent); err {
	case nil:
		w.unsent = w.unsent[n:]
	case unix.EAGAIN:
	default:
		w.unsent, w.reset = nil, w.reset || err == unix.ECONNRESET
	}
}

// A walkPeer is the far end of a walk, with or without TLS.
type walkPeer struct {
	wire      walkWire
	stream    io.ReadWriter           // the wire, or TLS over it
	handshake func() (struct{}, bool) // takes the next step, if one is underway

	sent, arrived []byte
	encoded       int  // how much of sent has been given to stream
	finishing     bool // it will say no more, and then send EOF
	omitsAlert    bool // so its EOF is a bare FIN
	finished      bool
	sawEnd        bool
	sawCleanEnd   bool
}

var walkBuffer = make([]byte, 64<<10)

func newWalkPeer(fd int, secure *tls.Config) *walkPeer {
	p := &walkPeer{wire: walkWire{fd: fd}}
	if p.stream = &p.wire; secure != nil {
		tc := tls.Client(&p.wire, secure)
		p.stream = tc
		p.handshake, _ = iter.Pull(func(yield func(struct{}) bool) {
			p.wire.suspend = func() bool { return yield(struct{}{}) }
			p.sawEnd = tc.Handshake() != nil
			p.wire.suspend = nil
		})
	}
	return p
}

func (p *walkPeer) say(data []byte) {
	if !p.finishing {
		p.sent = append(p.sent, data...)
	}
	p.write()
}

func (p *walkPeer) halfClose() {
	p.finishing = true
	p.write()
}

// write sends what the socket takes of all that the peer has said.
func (p *walkPeer) write() {
	if p.handshake != nil {
		if _, underway := p.handshake(); underway {
			p.wire.flush()
			return
		}
		p.handshake = nil
	}
	if p.encoded < len(p.sent) {
		_, _ = p.stream.Write(p.sent[p.encoded:])
		p.encoded = len(p.sent)
	}
	if tc, secure := p.stream.(*tls.Conn); secure && p.finishing && !p.omitsAlert {
		_ = tc.CloseWrite() // which does nothing the second time
	}
	if p.wire.flush(); p.finishing && !p.finished && len(p.wire.unsent) == 0 {
		p.finished = true
		_ = unix.Shutdown(p.wire.fd, unix.SHUT_WR)
	}
}

// read takes up to limit bytes, if they are there.
func (p *walkPeer) read(limit int) {
	p.write()
	for err := error(nil); p.handshake == nil && !p.sawEnd && err == nil && limit > 0; {
		var n int
		n, err = p.stream.Read(walkBuffer)
		p.arrived, limit = append(p.arrived, walkBuffer[:n]...), limit-n
		p.sawEnd = err != nil && err != syscall.EAGAIN
		if _, secure := p.stream.(*tls.Conn); secure {
			p.sawCleanEnd = err == io.EOF && !p.wire.ended // so there was a close_notify
		} else {
			p.sawCleanEnd = err == io.EOF && !p.wire.reset
		}
	}
}

func (p *walkPeer) close() {
	_ = unix.Close(p.wire.fd)
	p.wire.fd, p.finishing = -1, true
	p.read(1) // which fails, and so ends any handshake
}
