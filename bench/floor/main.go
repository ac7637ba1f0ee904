//go:build linux

// Command floor is the least that a Go server can do per message: no library, no buffering,
// no error handling. It shows the limit for each way of talking to the kernel.
//
//	floor park|batch echo|frames PORT
//
// Both wait in Go's own poller. Then park makes a raw recvfrom and sendto for each connection,
// and batch one io_uring_enter for all reads and one for all writes. Neither parses frames.
// Replies must fit the socket, and for batch 4 KiB.
package main

import (
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ev/ev/bench/harness"
)

func main() {
	listener := harness.Must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0))
	harness.Check(unix.SetsockoptInt(listener, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
	harness.Check(unix.Bind(listener, &unix.SockaddrInet4{Port: harness.Must(strconv.Atoi(os.Args[3])), Addr: [4]byte{127, 0, 0, 1}}))
	harness.Check(unix.Listen(listener, 4096))
	poller := harness.Must(unix.EpollCreate1(0))
	watch(poller, listener)
	events := make([]unix.EpollEvent, 256)
	wait, echo := parkedWait(poller, events), echoRaw
	if os.Args[1] == "batch" {
		echo = newBatcher(len(events)).echo
	}
	for fds := []int(nil); ; fds = fds[:0] {
		for _, event := range events[:wait()] {
			if int(event.Fd) != listener {
				fds = append(fds, int(event.Fd))
			} else if fd, _, err := unix.Accept4(listener, unix.SOCK_NONBLOCK); err == nil {
				watch(poller, fd)
			}
		}
		echo(fds)
	}
}

func watch(poller, fd int) {
	harness.Check(unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}))
}

func poll(poller int, events []unix.EpollEvent) int {
	n, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(poller), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	return max(int(n), 0)
}

func parkedWait(poller int, events []unix.EpollEvent) func() int {
	harness.Check(unix.SetNonblock(poller, true))
	conn, n := harness.Must(os.NewFile(uintptr(poller), "epoll").SyscallConn()), 0
	ready := func(uintptr) bool { n = poll(poller, events); return n > 0 }
	return func() int { harness.Check(conn.Read(ready)); return n }
}

var buf [64 << 10]byte

func echoRaw(fds []int) {
	for _, fd := range fds {
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&buf)), uintptr(len(buf)), 0, 0, 0)
		if int(n) > 0 {
			_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&buf)), n, unix.MSG_NOSIGNAL, 0, 0)
		} else if errno != unix.EAGAIN {
			_ = unix.Close(fd)
		}
	}
}
