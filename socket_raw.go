package ev

import (
	"errors"
	"fmt"
	"net"
)

// A rawConn is the [syscall.RawConn] of a descriptor that a loop watches.
type rawConn struct{ io *IO }

var errRawTransfer = fmt.Errorf("ev: only the loop may read and write its sockets: %w", errors.ErrUnsupported)

// Control calls fn with the descriptor, which fn must neither keep nor close.
func (r rawConn) Control(fn func(fd uintptr)) error {
	r.io.loop.checkOwner("RawConn.Control")
	if r.io.fd < 0 {
		return net.ErrClosed
	}
	fn(uintptr(r.io.fd))
	return nil
}

// Read and Write are refused, because they would block the loop and bypass its buffers.
func (rawConn) Read(func(fd uintptr) bool) error  { return errRawTransfer }
func (rawConn) Write(func(fd uintptr) bool) error { return errRawTransfer }
