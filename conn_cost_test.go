package ev_test

import (
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

func TestAPlainMessageAllocatesNothing(t *testing.T) {
	if RaceEnabled {
		t.Skip("the race detector allocates")
	}
	eachConnRig(t, func(r connRig) {
		s := r.listen("unix", &Config{Split: Frames, OnMessage: echoFrames, OnDrain: func(*Conn) {}, IdleTimeout: time.Hour})
		peers := []int{r.bareClient(s), r.bareClient(s), r.bareClient(s)}
		for _, size := range []int{10, 3000, 4 * largeWrite} {
			frame := framed(strings.Repeat("x", size))
			reply := make([]byte, len(frame))
			allocations := testing.AllocsPerRun(5, func() { // which rounds down, so each run has many messages
				for range 10 {
					for _, piece := range [][]byte{frame[:7], frame[7:]} {
						for _, fd := range peers {
							sendNow(fd, piece)
						}
						_ = r.Run(NoWait)
					}
					for _, fd := range peers {
						for got := 0; got < len(frame); _ = r.Run(NoWait) {
							n, _ := unix.Read(fd, reply)
							got += max(n, 0)
						}
					}
				}
			})
			r.require(allocations == 0, "%v allocations for 30 messages of %d bytes", allocations, size)
		}
	})
}

// bareClient connects to a unix server with nothing but a descriptor.
func (r connRig) bareClient(s *Server) int {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	check(r.t, err)
	r.t.Cleanup(func() { _ = unix.Close(fd) })
	check(r.t, unix.Connect(fd, &unix.SockaddrUnix{Name: s.Addr().String()}))
	check(r.t, unix.SetNonblock(fd, true))
	check(r.t, r.Run(NoWait))
	return fd
}

func TestAnIdleConnectionCostsLittleMoreThanItsStruct(t *testing.T) {
	const conns = 3000
	if size := unsafe.Sizeof(Conn{}); size > 192 {
		t.Errorf("a Conn has %d bytes", size)
	}
	requireDescriptors(t, 2*conns)
	eachConnRig(t, func(r connRig) {
		messages := 0
		s := r.listen("unix", &Config{Split: Lines, OnMessage: func(c *Conn, msg []byte) { messages++; echoBytes(c, msg) }})
		sendNow(r.bareClient(s), []byte("first\n")) // the loop's own buffers are not the connections'
		r.settle()

		// Each client leaves the low numbers to the server, as if it were another process.
		clients := make([]int, 0, conns)
		r.t.Cleanup(func() {
			for _, fd := range clients {
				_ = unix.Close(fd)
			}
		})
		heap, goroutines := liveHeap(), runtime.NumGoroutine()
		for range conns {
			low, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
			check(r.t, err)
			fd, err := unix.FcntlInt(uintptr(low), unix.F_DUPFD_CLOEXEC, conns+64)
			check(r.t, err)
			check(r.t, unix.Close(low))
			clients = append(clients, fd)
			check(r.t, unix.Connect(fd, &unix.SockaddrUnix{Name: s.Addr().String()}))
			if len(clients)%32 == 0 {
				check(r.t, r.Run(NoWait))
			}
			sendNow(fd, []byte("half")) // so that each has had a buffer
			if len(clients) > 64 {
				sendNow(clients[len(clients)-65], []byte(" a line\n"))
			}
		}
		for _, fd := range clients[conns-64:] {
			sendNow(fd, []byte(" a line\n"))
		}
		r.until(func() bool { return messages == conns+1 })
		r.settle()
		each := (liveHeap() - heap) / conns
		r.t.Logf("%d bytes of heap a connection", each)
		r.require(each <= 256 && runtime.NumGoroutine() <= goroutines, "%d bytes each; %d more goroutines", each, runtime.NumGoroutine()-goroutines)
	})
}

func TestALargeMessageLeavesNoBufferBehind(t *testing.T) {
	stream := append(framed(strings.Repeat("x", 16<<20)), 0)
	eachConnRig(t, func(r connRig) {
		peer := r.connect(r.listen("tcp", &Config{Split: Frames, OnMessage: echoFrames}).Addr())
		before := liveHeap()
		for _, input := range [][]byte{stream[:len(stream)-1], stream} { // with and without the start of another
			sent := peer.startSending(input)
			peer.receives(stream[:len(stream)-1])
			check(r.t, sent())
			r.settle()
			kept := liveHeap() - before
			r.require(kept < 1<<20, "%d bytes are kept", kept)
		}
	})
}
