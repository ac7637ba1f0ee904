package ev

import "golang.org/x/sys/unix"

// A transfer is one non-blocking read or write on a socket, and its result.
type transfer struct {
	buf   []byte // on the heap, and not empty
	fd    int32
	n     int
	errno unix.Errno
}

// maxBatch is the most transfers that are made together.
const maxBatch = 128

// transferAll makes reads or writes, no two on one socket: in a single system call where
// there is a ring, and one by one where there is none or it stops short.
func (l *Loop) transferAll(direction Events, batch []transfer) {
	if l.ring != nil && len(batch) > 1 {
		batch = batch[l.ring.perform(direction, batch):]
	}
	for i := range batch {
		if t := &batch[i]; direction == Read {
			t.n, t.errno = recv(t.fd, t.buf)
		} else {
			t.n, t.errno = send(t.fd, t.buf)
		}
	}
}

// result puts what a call of package unix returns into the form of a transfer's result.
func result(n int, err error) (int, unix.Errno) {
	errno, _ := err.(unix.Errno)
	return max(n, 0), errno
}
