package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// A channel makes a connected pair of descriptors: one for evcat to read or write, and
// the far end.
type channel func(t rig, forStdin bool) (near, far int)

func pipeChannel(t rig, forStdin bool) (near, far int) {
	var fds [2]int
	if t.check(unix.Pipe2(fds[:], unix.O_CLOEXEC)); forStdin {
		return fds[0], fds[1]
	}
	return fds[1], fds[0]
}

func socketChannel(t rig, _ bool) (near, far int) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	t.check(err)
	return fds[0], fds[1]
}

// fifoChannel makes a named pipe, which unlike a plain one cannot be asked not to wait.
func fifoChannel(t rig, forStdin bool) (near, far int) {
	path := t.TempDir() + "/fifo"
	t.check(unix.Mkfifo(path, 0o600))
	reader, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	t.check(err)
	writer, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if t.check(err); forStdin {
		return reader, writer
	}
	return writer, reader
}

// terminalChannel makes a raw terminal, through which bytes pass unchanged.
func terminalChannel(t rig, _ bool) (near, far int) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	far, err := unix.Open("/dev/ptmx", flags, 0)
	t.check(err)
	t.check(unix.IoctlSetPointerInt(far, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(far, unix.TIOCGPTN)
	t.check(err)
	near, err = unix.Open(fmt.Sprint("/dev/pts/", number), flags, 0)
	t.check(err)
	raw := unix.Termios{Cflag: unix.CS8 | unix.CREAD | unix.B38400}
	raw.Cc[unix.VMIN] = 1
	t.check(unix.IoctlSetTermios(near, unix.TCSETS, &raw))
	return near, far
}

func (t rig) open(c channel, forStdin, nonblocking bool) (near, far *os.File) {
	nearFd, farFd := c(t, forStdin)
	t.check(unix.SetNonblock(nearFd, nonblocking))
	t.check(unix.SetNonblock(farFd, true)) // for deadlines
	return t.own(os.NewFile(uintptr(nearFd), "near"), nil), t.own(os.NewFile(uintptr(farFd), "far"), nil)
}

func TestEveryKindOfStdioWorksAndKeepsItsFlags(t *testing.T) {
	eachBackend(t, func(t rig) {
		address, data := t.echoServer(), bulk()[:300<<10]
		for kind, c := range map[string]channel{"pipe": pipeChannel, "fifo": fifoChannel, "socket": socketChannel, "terminal": terminalChannel} {
			for _, end := range []struct {
				nonblocking bool
				signal      os.Signal
				status      int
			}{{false, nil, 0}, {false, syscall.SIGINT, 130}, {false, syscall.SIGKILL, -1}, {true, nil, 0}} {
				t.run(fmt.Sprint(kind, end), func(t rig) {
					stdin, feed := t.open(c, true, end.nonblocking)
					stdout, printed := t.open(c, false, end.nonblocking)
					checkFlags := func(when string) {
						for _, f := range []*os.File{stdin, stdout} {
							if flags, err := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0); err != nil || flags&unix.O_NONBLOCK != 0 != end.nonblocking {
								t.Errorf("%s the run, the flags are %#x: %v", when, flags, err)
							}
						}
					}
					p := t.evcat(address, stdin, stdout)
					go func() { _, _ = io.WriteString(feed, data) }()
					t.expect(printed, data)
					if checkFlags("during"); end.signal != nil {
						p.signal(end.signal)
					} else {
						t.check(feed.Close())
					}
					p.exits(end.status)
					checkFlags("after")
				})
			}
		}
	})
}

func TestOnlyBulkWidensThePipes(t *testing.T) {
	eachBackend(t, func(t rig) {
		stdin, feed := t.open(pipeChannel, true, false)
		stdout, printed := t.open(pipeChannel, false, false)
		p := t.evcat(t.echoServer(), stdin, stdout)
		widthsAfter := func(data string) (widths [2]int) {
			go func() { _, _ = io.WriteString(feed, data) }()
			t.expect(printed, data)
			for i, f := range []*os.File{stdin, stdout} {
				widths[i], _ = unix.FcntlInt(f.Fd(), unix.F_GETPIPE_SZ, 0)
			}
			return widths
		}
		usual := 16 * os.Getpagesize()
		wide := max(usual, 512<<10)
		if few, many := widthsAfter("x"), widthsAfter(strings.Repeat("y", 5<<20)); few != [2]int{usual, usual} || many != [2]int{wide, wide} {
			t.Errorf("the pipes held %v bytes, and then %v", few, many)
		}
		t.check(feed.Close())
		p.exits(0)
	})
}

func TestAResetOnStdinIsNoEOF(t *testing.T) {
	eachBackend(t, func(t rig) {
		source := t.peer()
		near, err := net.Dial("tcp", source.address)
		t.check(err)
		defer near.Close()
		far := source.accept()
		t.check(far.SetLinger(0))
		t.check(far.Close())
		t.evcat(t.echoServer(), t.own(near.(*net.TCPConn).File()), nil).failsWith(1, "read stdin: connection reset")
	})
}

func TestTheWrongEndOfAPipeIsNotWaitedFor(t *testing.T) {
	eachBackend(t, func(t rig) {
		address := t.echoServer()
		reader, writer := t.open(pipeChannel, true, false)
		t.evcat(address, writer, nil).exits(0).prints("")
		t.evcat(address, text("x"), reader).failsWith(1, "write stdout")
	})
}

func TestFilesAndDevNull(t *testing.T) {
	eachBackend(t, func(t rig) {
		address, null := t.echoServer(), t.own(os.OpenFile(os.DevNull, os.O_RDWR, 0))
		source, target := t.file(bulk()), t.file("kept")
		_, err := source.Seek(7, io.SeekStart)
		t.check(err)
		t.evcat(address, source, t.own(os.OpenFile(target.Name(), os.O_WRONLY|os.O_APPEND, 0))).exits(0)
		t.expectLast(target, "kept"+bulk()[7:])
		t.expectLast(source, "")
		t.evcat(address, null, nil).exits(0).prints("")
		t.evcat(address, text(bulk()), null).exits(0)
		t.evcat(address, text("x"), t.own(os.OpenFile("/dev/full", os.O_WRONLY, 0))).failsWith(1, "no space")
		t.evcat(address, text("x"), t.own(os.Open(target.Name()))).failsWith(1, "write stdout")
	})
}

func TestPeersEOFEndsItAtOnceAtATerminal(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		stdin, _ := t.open(terminalChannel, true, false)
		p := t.evcat(peer.address, stdin, nil)
		conn := peer.accept()
		t.write(conn, bulk())
		t.check(conn.CloseWrite())
		p.exits(0).prints(bulk())
	})
}

func TestBulkDoesNotPileUpInMemory(t *testing.T) {
	eachBackend(t, func(t rig) {
		peer := t.peer()
		p := t.evcat(peer.address, t.own(os.Open("/dev/zero")), t.own(os.OpenFile(os.DevNull, os.O_WRONLY, 0)))
		conn := peer.accept()
		peakAfter := func(size int64) (kilobytes int) {
			_, err := io.CopyN(struct{ io.Writer }{conn}, conn, size)
			t.check(err)
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
			t.check(err)
			_, peak, _ := strings.Cut(string(status), "VmHWM:")
			_, err = fmt.Sscan(peak, &kilobytes)
			t.check(err)
			return kilobytes
		}
		if before, after := peakAfter(16<<20), peakAfter(96<<20); after-before > 48<<10 { // room for the race detector
			t.Errorf("the peak grew from %d kB to %d kB", before, after)
		}
	})
}
