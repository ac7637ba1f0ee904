package ev_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
	"math/bits"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// trickle sends stream and EOF to a new connection, in pieces of the sizes that next gives,
// each of which is read before the next is sent. It returns the reason of the close.
func trickle(t testing.TB, l *Loop, cfg Config, stream []byte, next func() int) (reason error) {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	check(t, err)
	defer unix.Close(pair[1])
	check(t, unix.SetNonblock(pair[1], true))
	closed := false
	cfg.OnClose = func(_ *Conn, err error) { closed, reason = true, err }
	_, err = l.Adopt(os.NewFile(uintptr(pair[0]), "trickled"), &cfg)
	check(t, err)
	for len(stream) > 0 && !closed {
		n := sendNow(pair[1], stream[:min(max(next(), 1), len(stream))])
		stream = stream[n:]
		check(t, l.Run(NoWait))
	}
	_ = unix.Shutdown(pair[1], unix.SHUT_WR)
	runUntil(t, l, func() bool { return closed })
	return reason
}

// framingAllowance is how far an unfinished message may pass MaxMessage.
const framingAllowance = 4

// A framing is a Splitter, and a plain model of it that sees the whole stream.
type framing struct {
	split Splitter
	first func(stream []byte, limit int) (msg, rest []byte, err error)
}

var (
	framesModel = framing{Frames, func(stream []byte, limit int) (msg, rest []byte, err error) {
		if len(stream) < 4 {
			return nil, nil, io.ErrUnexpectedEOF
		}
		switch length, body := int64(binary.BigEndian.Uint32(stream)), stream[4:]; {
		case length > int64(limit):
			return nil, nil, ErrTooLarge
		case length > int64(len(body)):
			return nil, nil, io.ErrUnexpectedEOF
		default:
			return body[:length], body[length:], nil
		}
	}}
	linesModel = framing{Lines, func(stream []byte, limit int) (msg, rest []byte, err error) {
		line, rest, whole := bytes.Cut(stream, []byte("\n"))
		switch msg = bytes.TrimSuffix(line, []byte("\r")); {
		case !whole && len(stream) < limit+framingAllowance:
			return nil, nil, io.ErrUnexpectedEOF
		case len(msg) > limit:
			return nil, nil, ErrTooLarge
		default:
			return msg, rest, nil
		}
	}}
)

// agrees checks a connection against the model. It pauses after each message of odd length.
func (f framing) agrees(t testing.TB, l *Loop, limit int, stream []byte, next func() int) {
	t.Helper()
	var got, want []string
	reason := trickle(t, l, Config{Split: f.split, MaxMessage: limit, OnMessage: func(c *Conn, msg []byte) {
		if got = append(got, string(msg)); len(msg)%2 == 1 {
			c.Pause()
			_ = l.Post(c.Resume)
		}
	}}, stream, next)
	wantReason := io.EOF
	for len(stream) > 0 {
		msg, rest, err := f.first(stream, limit)
		if stream = rest; err != nil {
			wantReason = err
		} else {
			want = append(want, string(msg))
		}
	}
	if !slices.Equal(got, want) || !errors.Is(reason, wantReason) {
		t.Fatalf("got %d messages %.20q and %v; want %d %.20q and %v", len(got), got, reason, len(want), want, wantReason)
	}
}

func TestEveryCutGivesTheSameMessages(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		for f, stream := range map[*framing][]byte{
			&framesModel: framed("one", "", "\x00\x00\x00\x01", "0123456789", "x"),
			&linesModel:  []byte("one\n\n\r\na\rb\r\n0123456789\r\nx\nDEL user:12"),
		} {
			for cut := range len(stream) + 1 {
				sizes := []int{cut, len(stream)}
				f.agrees(t, l, 10, stream, func() int { defer slices.Reverse(sizes); return sizes[0] })
				f.agrees(t, l, 10, stream[:cut], func() int { return 1 })
			}
		}
	})
}

func TestRandomStreamsSplitAsTheModelSays(t *testing.T) {
	edges := []int{4, 4, 100, 1 << 10, 2 << 10, 32 << 10, 96 << 10, largestRead}
	text := bytes.ReplaceAll(bulk(), []byte("\n"), []byte("\r"))
	eachBackend(t, func(t *testing.T, l *Loop) {
		for seed := range uint64(30) {
			random := rand.New(rand.NewPCG(seed, 0))
			nearAnEdge := func() int { return max(edges[random.IntN(len(edges))]+random.IntN(11)-6, 0) }
			var frames, lines []byte
			for range 8 {
				msg := text[random.IntN(1<<20):][:nearAnEdge()]
				frames, lines = append(frames, framed(string(msg))...), append(append(lines, msg...), '\n')
			}
			limit, short := largestRead+random.IntN(20)-6, random.IntN(2)*random.IntN(6)
			framesModel.agrees(t, l, limit, frames[:len(frames)-short], nearAnEdge)
			linesModel.agrees(t, l, limit, lines[:len(lines)-short], nearAnEdge)
		}
	})
}

func FuzzSplitting(f *testing.F) {
	f.Add(framed("one", "", "three"), []byte{1, 5}, uint16(5))
	f.Add([]byte("one\r\n\ntwo\nrest"), []byte{4}, uint16(3))
	f.Add([]byte("\xff\xff\xff\xff"), []byte{}, uint16(0))
	l := newLoop(f)
	f.Fuzz(func(t *testing.T, stream, cuts []byte, limit uint16) {
		for _, model := range []framing{framesModel, linesModel} {
			left := cuts
			model.agrees(t, l, int(limit)+1, stream, func() (size int) {
				if size = len(stream); len(left) > 0 {
					size, left = int(left[0]), left[1:]
				}
				return size
			})
		}
	})
}

func bytesAllocatedBy(fn func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestBadInputClosesOnlyItsConnectionAfterTheRepliesSoFar(t *testing.T) {
	afterAFrame := func(size int, err error) Splitter {
		return func(data []byte, seen int) (int, []byte, error) {
			if data[0] == 0 {
				return Frames(data, seen)
			}
			return size, nil, err
		}
	}
	cases := []struct {
		split Splitter
		input string
		want  error
	}{
		{Frames, "\xff\xff\xff\xff", ErrTooLarge},
		{Frames, "\x80\x00\x00\x00", ErrTooLarge},
		{Frames, "\x7f\xff\xff\xff", ErrTooLarge},
		{Frames, "\x01\x00\x00\x01", ErrTooLarge},
		{afterAFrame(-1, nil), "x", os.ErrInvalid},
		{afterAFrame(int(^uint(0)>>1), nil), "x", ErrTooLarge},
		{afterAFrame(1, io.ErrNoProgress), "x", io.ErrNoProgress},
	}
	eachConnRig(t, func(r connRig) {
		_, other := r.accept("tcp", Config{OnMessage: echoBytes})
		for _, c := range cases {
			p, peer := r.accept("tcp", Config{Split: c.split, OnMessage: echoFrames, Linger: 2 * patience}) // which must not be waited for
			peer.say(string(framed("good")) + c.input)
			allocated := bytesAllocatedBy(func() { p.endsWith(c.want) })
			r.require(allocated < 1<<20, "%q allocated %d bytes", c.input, allocated)
			peer.receivesAll(framed("good"))
			other.pings()
		}
	})
}

func TestEOFInMidFrameFollowsTheRepliesSoFar(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		p, peer := r.accept(network, Config{Split: Frames, OnEOF: stayOpen, OnMessage: func(c *Conn, _ []byte) { echoBytes(c, bulk()) }})
		peer.say(string(framed("whole", "half")[:15]))
		peer.halfClose()
		peer.receivesAll(bulk())
		p.endsWith(io.ErrUnexpectedEOF)
		mustEqual(r.t, p.eofs, 0)
	})
}

// awaitRead runs the loop until it has read all that the peer has sent on a unix socket.
func (p *connProbe) awaitRead() {
	p.r.t.Helper()
	p.r.until(func() bool { return p.closed || p.unread() == 0 })
}

func TestMemoryFollowsTheBytesNotTheDeclaredLength(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("unix", Config{Split: Frames})
		bulk()
		peer.say("\x01\x00\x00\x00")
		p.awaitRead()
		before := liveHeap()
		for have := int64(4); have < 1<<20; have *= 8 {
			check(r.t, peer.startSending(bulk()[:7*have])())
			p.awaitRead()
			grown := liveHeap() - before
			r.require(grown <= 64*have+64<<10, "%d bytes have reserved %d", 8*have, grown)
		}
	})
}

func TestTheHighestLimitHoldsToTheByte(t *testing.T) {
	highest := map[int]uint32{32: 256 << 20, 64: 1 << 30}[bits.UintSize]
	eachConnRig(t, func(r connRig) {
		cfg := Config{Split: Frames, MaxMessage: math.MaxInt}
		p, peer := r.accept("unix", cfg)
		peer.say(string(binary.BigEndian.AppendUint32(nil, highest)))
		allocated := bytesAllocatedBy(p.awaitRead)
		r.require(!p.closed && allocated < 1<<20, "closed with %v, or too much is reserved", p.reason)
		p, peer = r.accept("unix", cfg)
		peer.say(string(binary.BigEndian.AppendUint32(nil, highest+1)))
		p.endsWith(ErrTooLarge)
	})
}

func TestWhatFollowsALargeMessageKeepsOnlyTheMemoryItNeeds(t *testing.T) {
	large := string(bulk()[:600<<10])
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{Split: Frames})
		var want []string
		sendLarge := func() {
			check(r.t, peer.startSending(framed(large))())
			want = append(want, large)
			p.gets(want...)
		}
		sendLarge()
		sendLarge()
		before := liveHeap()
		peer.say(string(framed("whole", "part")[:14]))
		want = append(want, "whole")
		p.gets(want...)
		grown := liveHeap() - before
		r.require(grown < 64<<10, "a few bytes have reserved %d", grown)
		peer.say("art")
		want = append(want, "part")
		sendLarge()
		check(r.t, peer.Close())
		p.endsWith(io.EOF)
	})
}

func TestTheLargestMessageTakesLinearWorkHoweverItTrickles(t *testing.T) {
	const size, piece = 16 << 20, 4000
	msg := strings.Repeat("0123456789abcde.", size/16)
	for name, c := range map[string]struct {
		split    Splitter
		stream   []byte
		maxCalls int
	}{"Frames": {Frames, framed(msg), 2}, "Lines": {Lines, []byte(msg + "\r\n"), size/piece + 2}} {
		t.Run(name, func(t *testing.T) {
			eachBackend(t, func(t *testing.T, l *Loop) {
				calls, shown, whole := 0, 0, false
				cfg := Config{OnMessage: func(_ *Conn, got []byte) { whole = string(got) == msg }}
				cfg.Split = func(data []byte, seen int) (int, []byte, error) {
					calls, shown = calls+1, shown+len(data)-seen
					return c.split(data, seen)
				}
				liveHeap() // with the pools empty, each move of the bytes is an allocation
				allocated := bytesAllocatedBy(func() {
					mustEqual(t, trickle(t, l, cfg, c.stream, func() int { return piece }), io.EOF)
				})
				if !whole || calls > c.maxCalls || shown != len(c.stream) || allocated > 5*size {
					t.Errorf("whole: %v; %d calls were shown %d bytes; %d were allocated", whole, calls, shown, allocated)
				}
			})
		})
	}
}

func TestDecodePassesValuesAndClosesOnABadOne(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{Split: Lines, OnMessage: Decode(json.Unmarshal, func(c *Conn, word *string) { echoBytes(c, []byte(*word)) })})
		peer.say("\"a\"\n\"b\"\n{\n\"c\"\n")
		peer.receivesAll([]byte("ab"))
		r.until(func() bool { return p.closed })
		_, isSyntax := errors.AsType[*json.SyntaxError](p.reason)
		r.require(isSyntax, "closed with %v", p.reason)
	})
}
