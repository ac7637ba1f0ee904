package ev_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// boundSocket returns a stream socket that holds an address, and refuses until it listens.
func boundSocket(t testing.TB, family int, at unix.Sockaddr) (fd int, addr net.Addr) {
	t.Helper()
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	check(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	check(t, unix.Bind(fd, at))
	bound, err := unix.Getsockname(fd)
	check(t, err)
	if inet, ok := bound.(*unix.SockaddrInet4); ok {
		return fd, &net.TCPAddr{IP: inet.Addr[:], Port: inet.Port}
	}
	return fd, &net.UnixAddr{Net: "unix", Name: bound.(*unix.SockaddrUnix).Name}
}

func loopbackSockaddr() unix.Sockaddr { return &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}} }

func TestAFailedDialHasOnCloseAlone(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, refusing := boundSocket(r.t, unix.AF_INET, loopbackSockaddr())
		defer noteResources(r.t)()
		for addr, want := range map[net.Addr]error{
			refusing: unix.ECONNREFUSED,
			&net.UnixAddr{Net: "unix", Name: filepath.Join(socketDir(r.t), "missing")}: unix.ENOENT,
			(*net.UDPAddr)(refusing.(*net.TCPAddr)):                                    errors.ErrUnsupported,
		} {
			silent, writing := r.dial(addr, Config{}), r.dial(addr, Config{})
			writing.write([]byte("early"))
			r.require(!silent.closed, "OnClose ran inside Dial")
			check(r.t, r.Run(UntilDone))
			r.require(silent.closed && !silent.opened && !writing.opened && silent.RemoteAddr() == nil, "%v: opened, or never closed", addr)
			silent.endsWith(want)
			writing.endsWith(want, ErrUnsent)
		}
	})
}

func TestWriteAndPauseWorkBeforeOnOpen(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		p := r.dial(r.listen(network, &Config{OnMessage: echoBytes, HighWater: -1}).Addr(), Config{Split: Frames})
		p.Pause()
		check(r.t, errors.Join(p.WriteFrame(bulk()), p.Send(framed("sent")), p.CloseWrite()))
		r.until(func() bool { return p.drains > 0 })
		r.settle()
		p.gets()
		p.Resume()
		p.gets(string(bulk()), "sent")
		p.endsWith(io.EOF)
	})
}

func TestADialThatSucceedsTooLateLeaksNothing(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		addr, next := acceptWires(r.t)
		p := &connProbe{r: r}
		p.Conn = r.Dial("tcp", addr, p.observe(Config{Dialer: new(net.Dialer)}))
		peer := next()
		eventually(r.t, "the result is on its way", func() bool { return HasPosts(r.Loop) })
		check(r.t, p.Close())
		check(r.t, r.Run(UntilDone))
		p.endsWith(net.ErrClosed)
		r.require(!p.opened, "OnOpen ran")
		peer.hearEOF()
	})
}

func TestDialOnAClosedLoopIsClosedFromTheStart(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		addr := r.listen("tcp", nil).Addr()
		check(r.t, r.Close())
		p := r.dial(addr, Config{})
		_, writeErr := p.Write(nil)
		_, adoptErr := r.Adopt(bulkFile(r.t), nil)
		lookupErr := r.Lookup(context.Background(), nil, "127.0.0.1", nil)
		for _, err := range []error{writeErr, p.Send(nil), p.Close(), adoptErr, lookupErr} {
			mustMatch(r.t, err, net.ErrClosed)
		}
		r.require(!p.closed, "a callback ran")
	})
}

// A nameServer answers on loopback, as the first label of each name tells it to.
type nameServer struct {
	*net.Resolver
	queries atomic.Int32
}

var loopbacks = []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()}

// startNameServer returns a resolver that asks no one else. Its stop ends the queries in flight.
func startNameServer(t testing.TB) (s *nameServer, stop func()) {
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	running, cancel := context.WithCancel(context.Background())
	s = &nameServer{Resolver: &net.Resolver{PreferGo: true, Dial: func(_ context.Context, network, _ string) (net.Conn, error) {
		addr := map[string]net.Addr{"udp": udp.LocalAddr(), "tcp": tcp.Addr()}[network]
		nc, err := new(net.Dialer).DialContext(running, network, addr.String())
		if err == nil {
			context.AfterFunc(running, func() { _ = nc.Close() })
		}
		return nc, err
	}}}
	var serving sync.WaitGroup
	serving.Go(func() {
		for query := make([]byte, 1500); ; {
			n, from, err := udp.ReadFrom(query)
			if err != nil {
				return
			}
			for _, reply := range s.answer(query[:n], true) {
				_, _ = udp.WriteTo(reply, from)
			}
		}
	})
	serving.Go(func() {
		for nc, err := tcp.Accept(); err == nil; nc, err = tcp.Accept() {
			var size uint16
			_ = binary.Read(nc, binary.BigEndian, &size)
			query := make([]byte, size)
			if _, err := io.ReadFull(nc, query); err == nil && size > 0 {
				reply := s.answer(query, false)[0]
				_, _ = nc.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
			}
			_ = nc.Close()
		}
	})
	stop = func() { cancel(); _, _ = udp.Close(), tcp.Close(); serving.Wait() }
	t.Cleanup(stop)
	return s, stop
}

func (s *nameServer) answer(query []byte, overUDP bool) (replies [][]byte) {
	const header, typeA, typeCNAME, truncated, noSuchName, refused = 12, 1, 5, 0x200, 3, 5
	s.queries.Add(1)
	question := query[header : header+bytes.IndexByte(query[header:], 0)+5]
	kind, asked := question[len(question)-3], []byte{0xc0, header}
	reply := func(flags uint16, records ...[]byte) []byte {
		head := binary.BigEndian.AppendUint16(bytes.Clone(query[:2]), 0x8180|flags)
		return slices.Concat(head, []byte{0, 1, 0, byte(len(records)), 0, 0, 0, 0}, question, slices.Concat(records...))
	}
	record := func(name []byte, kind byte, data []byte) []byte {
		return slices.Concat(name, []byte{0, kind, 0, 1, 0, 0, 0, 60, 0, byte(len(data))}, data)
	}
	address := loopbacks[1].AsSlice()
	if kind == typeA {
		address = loopbacks[0].AsSlice()
	}
	good := reply(0, record(asked, kind, address))
	switch label := string(question[1:][:question[0]]); {
	case label == "silent":
		return nil
	case label == "missing":
		return [][]byte{reply(noSuchName)}
	case strings.HasPrefix(label, "truncated") && overUDP:
		return [][]byte{reply(truncated)}
	case label == "truncated-refused":
		return [][]byte{reply(refused)}
	case label == "noisy": // a short packet and a wrong id come first
		wrong := reply(noSuchName)
		wrong[0]++
		return [][]byte{good[:5], wrong, good}
	case label == "circular":
		return [][]byte{reply(0, record([]byte{0xc0, byte(header + len(question))}, kind, address))}
	case label == "alias":
		long := append(bytes.Repeat(append([]byte{60}, strings.Repeat("x", 60)...), 4), 0)
		return [][]byte{reply(0, record(asked, typeCNAME, long), record(long, kind, address))}
	}
	return [][]byte{good}
}

func TestLookupCallsBackOnceWhateverTheAnswer(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		defer noteResources(r.t)()
		names, stop := startNameServer(r.t)
		defer stop()
		for label, want := range map[string]string{
			"both": "found", "truncated": "found", "noisy": "found", "alias": "found",
			"missing": "not found", "truncated-refused": "failed", "circular": "failed", "silent": "timeout",
		} {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			if label == "silent" {
				cancel()
				ctx, cancel = context.WithTimeout(context.Background(), 20*time.Millisecond)
			}
			var got []string
			check(r.t, r.Lookup(ctx, names.Resolver, label+".test.", func(addrs []netip.Addr, err error) {
				slices.SortFunc(addrs, netip.Addr.Compare)
				switch dns, _ := errors.AsType[*net.DNSError](err); {
				case dns == nil && slices.Equal(addrs, loopbacks):
					got = append(got, "found")
				case dns == nil:
					got = append(got, fmt.Sprint(addrs, err))
				case dns.IsNotFound:
					got = append(got, "not found")
				case dns.IsTimeout:
					got = append(got, "timeout")
				default:
					got = append(got, "failed")
				}
			}))
			check(r.t, r.Run(UntilDone))
			cancel()
			r.require(slices.Equal(got, []string{want}), "%s: got %q, want %q", label, got, want)
		}
	})
}

func TestAQueryInFlightBlocksNothingAndCanBeEnded(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, other := r.accept("tcp", Config{OnMessage: echoBytes})
		defer noteResources(r.t)()
		names, stop := startNameServer(r.t)
		defer stop()
		ctx, cancel := context.WithCancel(context.Background())
		var results []error
		note := func(_ []netip.Addr, err error) { results = append(results, err) }
		dial := func(name string, timeout time.Duration) *connProbe {
			p := &connProbe{r: r}
			p.Conn = r.Dial("tcp", name+":1", p.observe(Config{Dialer: &net.Dialer{Resolver: names.Resolver, Timeout: timeout}}))
			return p
		}
		check(r.t, errors.Join(r.Lookup(ctx, names.Resolver, "silent.a.test.", note), r.Lookup(context.Background(), names.Resolver, "silent.b.test.", note)))
		cancelled, abandoned := dial("silent.c.test.", 0), dial("silent.d.test.", 0)
		r.until(func() bool { return names.queries.Load() >= 4 })
		other.pings()
		dial("silent.e.test.", 10*time.Millisecond).endsWith(os.ErrDeadlineExceeded)
		cancel()
		check(r.t, cancelled.Close())
		cancelled.endsWith(net.ErrClosed)
		r.until(func() bool { return len(results) == 1 })
		check(r.t, r.Close())
		abandoned.endsWith(net.ErrClosed)
		mustEqual(r.t, len(results), 2)
		mustMatch(r.t, results[0], context.Canceled)
		mustMatch(r.t, results[1], net.ErrClosed)
	})
}

func TestDialTriesEveryAddressOfAName(t *testing.T) {
	requireIPv6(t)
	eachConnRig(t, func(r connRig) {
		names, _ := startNameServer(r.t)
		cfg := Config{Dialer: &net.Dialer{Resolver: names.Resolver}}
		for listening, want := range loopbacks {
			fds, port := boundAtBothLoopbacks(r.t)
			check(r.t, unix.Listen(fds[listening], 1))
			p := &connProbe{r: r}
			p.Conn = r.Dial("tcp", fmt.Sprint("both.test.:", port), p.observe(cfg))
			r.until(func() bool { return p.opened || p.closed })
			check(r.t, p.reason)
			mustEqual(r.t, p.RemoteAddr().String(), netip.AddrPortFrom(want, uint16(port)).String())
		}
		p := &connProbe{r: r}
		p.Conn = r.Dial("tcp", "missing.test.:1", p.observe(cfg))
		r.until(func() bool { return p.closed })
		dns, _ := errors.AsType[*net.DNSError](p.reason)
		r.require(dns != nil && dns.IsNotFound, "closed with %v", p.reason)
	})
}

// boundAtBothLoopbacks returns a socket for each of loopbacks, with the same port.
func boundAtBothLoopbacks(t testing.TB) (fds [2]int, port int) {
	v6, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0)
	check(t, err)
	t.Cleanup(func() { _ = unix.Close(v6) })
	for {
		v4, addr := boundSocket(t, unix.AF_INET, loopbackSockaddr())
		port = addr.(*net.TCPAddr).Port
		if err = unix.Bind(v6, &unix.SockaddrInet6{Addr: loopbacks[1].As16(), Port: port}); err != unix.EADDRINUSE {
			check(t, err)
			return [2]int{v4, v6}, port
		}
	}
}
