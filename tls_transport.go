package ev

import (
	"encoding/binary"
	"io"
	"net"
	"syscall"
)

const tlsRecordHeader = 5

// A tlsTransport is the net.Conn under crypto/tls.
type tlsTransport struct {
	net.Conn      // unconnected, until Detach gives it one that takes over
	detached      bool
	local, remote net.Addr
	write         func([]byte)
	await         func() bool // during the handshake: waits for input

	input      []byte
	eof        bool
	header     [tlsRecordHeader]byte // of the record being read
	headerSeen int
	bodyLeft   int
}

// All the methods of unconnected fail. A tls.Config's callbacks can reach the transport, but
// closing and deadlines are the loop's business.
var unconnected net.Conn = new(net.TCPConn)

// Read never passes the end of a record.
func (t *tlsTransport) Read(p []byte) (int, error) {
	if t.detached {
		return t.Conn.Read(p)
	}
	for len(t.input) == 0 {
		switch {
		case t.eof:
			return 0, io.EOF
		case t.await == nil:
			return 0, syscall.EAGAIN // bare, or crypto/tls does not see that it is temporary
		case !t.await():
			return 0, net.ErrClosed
		}
	}
	next := t.input[:min(len(t.input), len(p))]
	n := copy(t.header[t.headerSeen:], next)
	t.headerSeen += n
	if t.headerSeen == tlsRecordHeader {
		if n > 0 {
			t.bodyLeft = int(binary.BigEndian.Uint16(t.header[3:]))
		}
		body := min(t.bodyLeft, len(next)-n)
		n += body
		t.bodyLeft -= body
		if t.bodyLeft == 0 {
			t.headerSeen = 0
		}
	}
	t.input = t.input[n:]
	return copy(p, next[:n]), nil
}

// Write takes everything: to crypto/tls any error is final.
func (t *tlsTransport) Write(p []byte) (int, error) {
	if t.detached {
		return t.Conn.Write(p)
	}
	t.write(p)
	return len(p), nil
}

func (t *tlsTransport) LocalAddr() net.Addr  { return t.local }
func (t *tlsTransport) RemoteAddr() net.Addr { return t.remote }
