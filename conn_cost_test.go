package ev

import (
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestAPlainMessageAllocatesNothing(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector allocates")
	}
	eachConnRig(t, func(r connRig) {
		s := r.listen("unix", &Config{Split: Frames, OnMessage: echoFrames, OnDrain: func(*Conn) {}, IdleTimeout: time.Hour})
		peers := []int32{r.bareClient(s), r.bareClient(s), r.bareClient(s)}
		for _, size := range []int{10, 3000, 4 * smallestDirect} {
			frame := framed(strings.Repeat("x", size))
			reply := make([]byte, len(frame))
			allocations := testing.AllocsPerRun(5, func() { // which rounds down, so each run has many messages
				for range 10 {
					for _, piece := range [][]byte{frame[:7], frame[7:]} {
						for _, fd := range peers {
							send(fd, piece)
						}
						_ = r.Run(NoWait)
					}
					for _, fd := range peers {
						for got := 0; got < len(frame); _ = r.Run(NoWait) {
							n, _ := recv(fd, reply)
							got += n
						}
					}
				}
			})
			r.require(allocations == 0, "%v allocations for 30 messages of %d bytes", allocations, size)
		}
	})
}

// bareClient connects to a unix server with nothing but a descriptor.
func (r connRig) bareClient(s *Server) int32 {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	check(r.t, err)
	r.t.Cleanup(func() { _ = unix.Close(fd) })
	check(r.t, unix.Connect(fd, &unix.SockaddrUnix{Name: s.Addr().String()}))
	check(r.t, r.Run(NoWait))
	return int32(fd)
}

func TestAnIdleConnectionCostsLittleMoreThanItsStruct(t *testing.T) {
	const conns = 3000
	if size := unsafe.Sizeof(Conn{}); size > 192 {
		t.Errorf("a Conn has %d bytes", size)
	}
	var limit unix.Rlimit
	if check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)); limit.Cur < 2*conns+100 {
		t.Skip("too few descriptors")
	}
	eachConnRig(t, func(r connRig) {
		messages := 0
		s := r.listen("unix", &Config{Split: Lines, OnMessage: func(c *Conn, msg []byte) { messages++; echoBytes(c, msg) }})
		send(r.bareClient(s), []byte("first\n")) // the loop's own buffers are not the connections'
		r.settle()

		// Each client leaves the low numbers to the server, as if it were another process.
		clients := make([]int32, 0, conns)
		r.t.Cleanup(func() {
			for _, fd := range clients {
				_ = unix.Close(int(fd))
			}
		})
		heap, goroutines := liveHeap(), runtime.NumGoroutine()
		for range conns {
			low, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
			check(r.t, err)
			fd, err := unix.FcntlInt(uintptr(low), unix.F_DUPFD_CLOEXEC, conns+64)
			check(r.t, err)
			check(r.t, unix.Close(low))
			clients = append(clients, int32(fd))
			check(r.t, unix.Connect(fd, &unix.SockaddrUnix{Name: s.Addr().String()}))
			if len(clients)%32 == 0 {
				check(r.t, r.Run(NoWait))
			}
			send(int32(fd), []byte("half")) // so that each has had a buffer
			if len(clients) > 64 {
				send(clients[len(clients)-65], []byte(" a line\n"))
			}
		}
		for _, fd := range clients[conns-64:] {
			send(fd, []byte(" a line\n"))
		}
		r.until(func() bool { return messages == conns+1 })
		r.settle()
		r.streams().each(func(c *Conn) {
			r.require(c.in == nil && c.out.last == nil && c.extra == nil, "an idle connection owns memory")
		})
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

func TestALargeWriteWaitsForTheSmallOneThatUsuallyFollows(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("unix", Config{})
		large := bulk()[:smallestDirect]
		for i, step := range []struct{ gathered, trailer bool }{{false, true}, {true, true}, {true, false}, {false, false}} {
			p.write(large)
			r.require(p.Buffered() > 0 == step.gathered, "step %d: %d bytes wait", i, p.Buffered())
			if step.trailer {
				p.write([]byte("\n"))
			}
			if peer.receives(large); step.trailer {
				peer.receives([]byte("\n"))
			}
			check(r.t, r.Run(NoWait))
		}
	})
}
