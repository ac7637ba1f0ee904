package ev_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// fullBacklog returns the address of a listener whose queue takes no more.
func (r connRig) fullBacklog(family int, at unix.Sockaddr) net.Addr {
	fd, addr := boundSocket(r.t, family, at)
	check(r.t, unix.Listen(fd, 0))
	r.connect(addr)
	eventually(r.t, "the queue is full", func() bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return n == 1
	})
	return addr
}

func TestADialThatHangsCanTimeOutOrBeCancelled(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		addr := r.fullBacklog(unix.AF_INET, loopbackSockaddr())
		awaitReturn := noteResources(r.t)
		closed, aborted := r.dial(addr, Config{}), r.dial(addr, Config{})
		aborted.write([]byte("early"))
		r.settle()
		check(r.t, closed.Close())
		aborted.Abort(io.ErrNoProgress)
		own := r.dial(addr, Config{Dialer: &net.Dialer{Timeout: 10 * time.Millisecond}})
		*ConnectTimeoutOf(r.Loop) = 10 * time.Millisecond
		byDefault := r.dial(addr, Config{})
		check(r.t, r.Run(UntilDone))
		closed.endsWith(net.ErrClosed)
		aborted.endsWith(io.ErrNoProgress, ErrUnsent)
		own.endsWith(os.ErrDeadlineExceeded)
		byDefault.endsWith(os.ErrDeadlineExceeded)
		awaitReturn()

		doomed := connRig{newLoop(r.t), r.t}
		p := doomed.dial(addr, Config{})
		doomed.settle()
		check(r.t, doomed.Close())
		p.endsWith(net.ErrClosed)
		awaitReturn()
	})
}

func TestAFullUnixBacklogIsNoDialInProgress(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p := r.dial(r.fullBacklog(unix.AF_UNIX, &unix.SockaddrUnix{Name: filepath.Join(socketDir(r.t), "s")}), Config{})
		p.endsWith(unix.EAGAIN)
		r.require(!p.opened, "OnOpen ran")
	})
}

func TestAnAbstractSocketIsThatOfPackageNet(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		name := "@" + socketDir(r.t)
		s, err := r.Listen("unix", name, &Config{OnMessage: echoBytes})
		check(r.t, err)
		r.connect(&net.UnixAddr{Net: "unix", Name: name}).pings()
		_, err = r.Listen("unix", name, nil)
		mustMatch(r.t, err, unix.EADDRINUSE)
		check(r.t, s.Close())
		r.addressIsFree(s.Addr())
	})
}

func TestServersShareAPortWithReusePort(t *testing.T) {
	lc := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	}}
	eachConnRig(t, func(r connRig) {
		var served [2]int
		var addr net.Addr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
		for i := range served {
			ln, err := lc.Listen(context.Background(), "tcp", addr.String())
			check(r.t, err)
			addr = ln.Addr()
			_, err = r.Serve(ln, &Config{OnOpen: func(*Conn) { served[i]++ }, OnMessage: echoBytes})
			check(r.t, err)
		}
		for range 40 { // the kernel chooses by a hash
			r.connect(addr).pings()
		}
		r.require(served[0] > 0 && served[1] > 0, "served %v", served)
	})
}

func (r connRig) terminal() (master, slave *os.File) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		r.t.Skip(err)
	}
	check(r.t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	check(r.t, err)
	slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(r.t, err)
	check(r.t, unix.IoctlSetTermios(int(slave.Fd()), unix.TCSETS, &unix.Termios{})) // raw
	return master, slave
}

func TestATerminalThatHasHungUpIsReadToItsEnd(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		master, slave := r.terminal()
		want := bulk()[:6000] // more than one read gets
		_, err := slave.Write(want)
		check(r.t, err)
		check(r.t, slave.Close())
		p := r.adopt(master, Config{})
		p.endsWith(io.EOF)
		r.require(strings.Join(p.messages, "") == string(want), "got %d bytes", p.received)
	})
}

func TestOutputToATerminalThatHasHungUpFails(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		master, slave := r.terminal()
		p := r.adopt(master, Config{})
		p.write(bulk())
		r.settle()
		check(r.t, slave.Close())
		r.until(func() bool { return p.closed })
		mustMatch(r.t, p.reason, ErrUnsent)
	})
}

func TestSignalsDoNotFailADialInProgress(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		addr := r.fullBacklog(unix.AF_INET, loopbackSockaddr())
		p := r.dial(addr, Config{Dialer: &net.Dialer{Timeout: 50 * time.Millisecond}})
		r.until(func() bool {
			threads, err := os.ReadDir("/proc/self/task") // any of them may be the one that connects
			check(r.t, err)
			for _, thread := range threads {
				id, _ := strconv.Atoi(thread.Name())
				_ = unix.Tgkill(os.Getpid(), id, unix.SIGURG)
			}
			return p.closed
		})
		p.endsWith(os.ErrDeadlineExceeded)
	})
}
