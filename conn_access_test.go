package ev_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"math/big"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// The model reads the field as a number of any size.
func FuzzLengthField(f *testing.F) {
	f.Add([]byte("\x00\x03abcd"), uint8(0), uint8(1), true, uint8(2))
	f.Add([]byte("T\x04\x00\x00rest"), uint8(1), uint8(2), false, uint8(0))
	f.Add([]byte("\x00\x00"), uint8(0), uint8(1), true, uint8(0))
	f.Add(bytes.Repeat([]byte{0xff}, 9), uint8(1), uint8(7), false, uint8(200))
	f.Add([]byte("\x00\x00\x01\x00"), uint8(0), uint8(3), true, uint8(4))
	f.Fuzz(func(t *testing.T, data []byte, offset, width uint8, bigEndian bool, uncounted uint8) {
		start, end := int(offset), int(offset)+int(width%8)+1
		order := map[bool]binary.ByteOrder{true: binary.BigEndian, false: binary.LittleEndian}[bigEndian]
		size, msg, err := LengthField(start, end-start, order, int(uncounted))(data, 0)
		if len(data) < end {
			mustEqual(t, size == 0 && err == nil, true)
			return
		}
		field := slices.Clone(data[start:end])
		if !bigEndian {
			slices.Reverse(field)
		}
		want := new(big.Int).Add(new(big.Int).SetBytes(field), big.NewInt(int64(uncounted)))
		switch {
		case want.Cmp(big.NewInt(1<<31-1)) >= 0:
			mustMatch(t, err, ErrTooLarge)
		case want.Int64() < int64(end):
			mustMatch(t, err, os.ErrInvalid)
		default:
			check(t, err)
			mustEqual(t, int64(size), want.Int64())
			mustEqual(t, size > len(data) || bytes.Equal(msg, data[:size]), true)
		}
	})
}

func TestCountersFollowTheConnections(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		expect := func(want map[string]int64) {
			r.t.Helper()
			got := maps.Collect(r.Stats().Counters())
			for name, n := range want {
				value, exists := got[name]
				r.require(exists && value == n, "%s is %d, want %d", name, value, n)
			}
		}
		p, peer := r.accept("tcp", Config{Split: Lines, MaxMessage: 10, OnMessage: echoBytes})
		peer.say("hello\nunfin")
		peer.receives([]byte("hello"))
		expect(map[string]int64{"open": 1, "accepted": 1, "bytes_in": 11, "bytes_out": 5, "bytes_buffered": 1024})
		peer.say("ished, and too long")
		p.endsWith(ErrTooLarge)

		for _, cfg := range []Config{
			{IdleTimeout: time.Millisecond},
			{MaxSilence: time.Millisecond},
			{MaxBuffered: 1, OnMessage: func(c *Conn, _ []byte) { _, _ = c.Write(bulk()) }},
			{OnMessage: func(*Conn, []byte) { panic("on purpose") }},
		} {
			p, peer := r.accept("tcp", cfg)
			_, _ = peer.Write([]byte("?")) // it may have timed out already
			r.until(func() bool { return p.closed })
		}
		expect(map[string]int64{
			"open": 0, "accepted": 5, "bytes_buffered": 0, "dropped_too_large": 1, "dropped_idle": 1, "dropped_silent": 1,
			"dropped_overflow": 1, "dropped_panic": 1, "dropped_deadline": 0, "dropped_stalled": 0, "dropped_over_budget": 0,
		})
	})
}

func TestSyscallConnLendsTheDescriptorUntilTheClose(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{})
		raw, err := p.SyscallConn()
		check(r.t, err)
		check(r.t, raw.Control(func(fd uintptr) {
			remote, err := unix.Getpeername(int(fd))
			check(r.t, err)
			mustEqual(r.t, remote.(*unix.SockaddrInet4).Port, peer.LocalAddr().(*net.TCPAddr).Port)
		}))
		mustMatch(r.t, raw.Read(func(uintptr) bool { return true }), errors.ErrUnsupported)
		p.Abort(nil)
		mustMatch(r.t, raw.Control(func(uintptr) { r.t.Error("it ran after the close") }), net.ErrClosed)
	})
}

func TestADialOnTheLoopLooksLikeOneByNet(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		s := r.listen("tcp", &Config{OnMessage: echoBytes})
		p := r.dial(s.Addr(), Config{})
		r.require(p.LocalAddr() == nil && p.RemoteAddr() == nil, "it has addresses before it is connected")
		p.write([]byte("?"))
		p.gets("?")
		mustEqual(r.t, p.RemoteAddr().String(), s.Addr().String())
		check(r.t, s.Close())
		p.endsWith(io.EOF)
		r.require(p.LocalAddr().(*net.TCPAddr).IP.IsLoopback(), "the local address is %v", p.LocalAddr())

		_, want := net.Dial("tcp", s.Addr().String())
		p = r.dial(s.Addr(), Config{})
		p.endsWith(unix.ECONNREFUSED)
		mustEqual(r.t, p.reason.Error(), want.Error())
	})
}

func TestAConnectionsMethodsPanicOnAnotherGoroutine(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, _ := r.accept("tcp", Config{})
		runInBackground(r.t, r.Loop)
		check(r.t, r.Call(func() {}))
		notices := func(call func()) bool { return strings.Contains(panicOf(call), "Loop.Post") }
		eventually(r.t, "the loop waits", func() bool { return notices(func() { r.Stats() }) })
		for name, call := range map[string]func(){
			"Write":      func() { _, _ = p.Write(nil) },
			"WriteFrame": func() { _ = p.WriteFrame(nil) },
			"Close":      func() { _ = p.Close() },
			"CloseWrite": func() { _ = p.CloseWrite() },
			"Abort":      func() { p.Abort(nil) },
			"SetConfig":  func() { p.SetConfig(nil) },
			"Dial":       func() { r.Dial("tcp", "", nil) },
			"Shutdown":   func() { p.server.Shutdown(0, nil) },
			"Pause":      p.Pause,
			"Resume":     p.Resume,
		} {
			r.require(notices(call), "%s did not panic", name)
		}
	})
}

func TestAKeptMessageIsOverwrittenUnderTheRaceDetector(t *testing.T) {
	if !RaceEnabled {
		t.Skip("only -race builds pay for it")
	}
	eachConnRig(t, func(r connRig) {
		var kept []byte
		p, peer := r.accept("tcp", Config{Split: Lines, OnMessage: func(_ *Conn, msg []byte) { kept = msg }})
		peer.say("secret\n")
		p.gets("secret")
		r.require(string(kept) != "secret", "the message is still there")
	})
}

func TestHighWaterHoldsBackAConnectionThatAnotherServerHasRead(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		address, next := acceptWires(r.t)
		client, err := net.Dial("tcp", address)
		check(r.t, err)
		peer, p := r.peer(client), &connProbe{r: r}
		cfg := p.observe(Config{Split: Lines, OnMessage: func(c *Conn, _ []byte) { _, _ = c.Write(bulk()) }})
		p.Conn, err = r.Adopt(next().Conn.(*net.TCPConn), cfg, bytes.Repeat([]byte("\n"), 100))
		check(r.t, err)
		r.settle()
		r.require(!p.closed && len(p.messages) < 10, "it has taken %d requests; closed: %v", len(p.messages), p.reason)
		peer.receives(bulk())
	})
}
