package ev

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheRingMakesEachTransferAndKeepsNone(t *testing.T) {
	r, err := openRing()
	if err != nil {
		t.Skip(err)
	}
	defer r.close()
	var pairs [maxBatch][2]int
	for i := range pairs {
		pairs[i], err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0) // blocking, which must not matter
		check(t, err)
		defer unix.Close(pairs[i][1])
	}
	batch := func(end, n, size int) (all []transfer) {
		for i, pair := range pairs[:n] {
			all = append(all, transfer{fd: int32(pair[end]), buf: append([]byte(nil), bulk()[i*end:][:size]...)})
		}
		return all
	}
	for _, n := range []int{3, maxBatch, 77, maxBatch} { // so that the indices wrap
		writes, reads := batch(1, n-1, 10), batch(0, n, 20)
		mustEqual(t, r.perform(Write, writes), n-1)
		mustEqual(t, r.perform(Read, reads), n)
		for i, read := range reads[:n-1] {
			mustEqual(t, string(read.buf[:read.n]), string(bulk()[i:][:10]))
		}
		mustEqual(t, reads[n-1].errno, unix.EAGAIN)
	}
	mixed := batch(0, 3, len(bulk()))
	mixed[1].fd = -1
	mustEqual(t, r.perform(Write, mixed), 3)
	if mixed[0].n == 0 || mixed[0].n == len(bulk()) || mixed[1].errno != unix.EBADF || mixed[2].n == 0 {
		t.Errorf("got %d bytes, %v, and %d bytes", mixed[0].n, mixed[1].errno, mixed[2].n)
	}
	for _, pair := range pairs {
		check(t, unix.Close(pair[0]))
		_, errno := send(int32(pair[1]), []byte{0})
		mustEqual(t, errno, unix.EPIPE)
	}
}
