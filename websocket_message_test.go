package ev_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	. "github.com/ev/ev"
)

// Sections 5.2, 5.3 and 5.6. The peer checks the mask bit and the form of each length.
func TestWebSocketEchoesEachSizeAndType(t *testing.T) {
	eachRole(t, func(_ connRig, open wsOpener) {
		_, peer := open(WebSocket{}, wsEcho)
		for _, size := range []int{0, 1, 31, 32, 33, 125, 126, 127, largeWrite, 65535, 65536, largestRead + 1, len(bulk())} {
			for _, f := range []wsFrame{{fin | opBinary, string(bulk()[:size])}, textFrame(strings.Repeat("é", size/2) + "a"[:size%2])} {
				peer.sends(f)
				peer.gets(f)
			}
		}
	})
}

// Section 5.7.
func TestWebSocketSpeaksTheExamplesOfTheRFC(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, client := r.wsAccept(WebSocket{}, wsEcho)
		client.say("\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58")
		client.receives([]byte("\x81\x05Hello"))
		p, server := r.wsDial(WebSocket{}, Config{})
		server.say("\x01\x03Hel\x80\x02lo\x89\x05Hello")
		p.gets("Hello")
		server.gets(wsFrame{fin | opPong, "Hello"})
	})
}

// Section 5.6: a text message must be UTF-8.
func TestWebSocketSendsTextUnlessToldOrUnable(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{}, Config{})
		long := strings.Repeat("x", 1000)
		for _, f := range []wsFrame{textFrame("é"), {fin | opBinary, "\xff"}, textFrame(long), {fin | opBinary, long + "\xc3"}} {
			msg := []byte(f.payload)
			p.write(msg)
			check(r.t, p.WriteFrame(msg))
			_, _ = p.WriteString(f.payload)
			_, _ = p.WriteString(f.payload)
			check(r.t, p.Send(msg))
			peer.gets(f, f, f, f, f)
			mustEqual(r.t, string(msg), f.payload)
		}
		p.SetBinary(true)
		_, _ = p.WriteString(long)
		p.write(nil)
		check(r.t, p.Send(nil))
		peer.gets(wsFrame{fin | opBinary, long}, wsFrame{fin | opBinary, ""}, wsFrame{fin | opBinary, ""})
	})
}

// Section 5.3.
func TestWebSocketClientPicksAFreshMaskForEachFrame(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		masks := map[string]bool{}
		for range 2 {
			p, peer := r.wsDial(WebSocket{}, Config{})
			for range 100 {
				_, _ = p.WriteString("same")
			}
			r.settle()
			for range 100 {
				_, mask, err := readFrame(peer.in, true)
				check(r.t, err)
				masks[string(mask)] = true
			}
		}
		r.require(len(masks) >= 198, "200 frames had %d masks", len(masks))
	})
}

// Sections 5.4, 5.5.2 and 5.5.3.
func TestWebSocketJoinsFragmentsAroundControlFrames(t *testing.T) {
	eachRole(t, func(_ connRig, open wsOpener) {
		p, peer := open(WebSocket{}, wsEcho)
		largest := string(bulk()[:125])
		peer.sends(wsFrame{opText, ""}, wsFrame{opMore, "caf\xc3"}, wsFrame{fin | opPing, largest})
		peer.gets(wsFrame{fin | opPong, largest})
		peer.sends(wsFrame{fin | opPong, "unasked"}, wsFrame{fin | opPing, ""}, wsFrame{opMore, "\xa9"}, wsFrame{fin | opMore, ""})
		peer.gets(wsFrame{fin | opPong, ""}, textFrame("café"))
		peer.sends(wsFrame{opBinary, ""}, wsFrame{fin | opMore, ""})
		peer.gets(wsFrame{fin | opBinary, ""})
		p.gets("café", "")
	})
}

// If each fragment cost as much as all before it, this would run for hours.
func TestWebSocketJoinsAMillionFragments(t *testing.T) {
	r := connRig{newLoop(t), t}
	p, peer := r.wsAccept(WebSocket{}, Config{})
	const n = 1 << 20
	peer.sends(wsFrame{opText, ""})
	check(t, peer.startSending([]byte(strings.Repeat(string(encodeFrames(true, wsFrame{opMore, "ab"})), n)))())
	peer.sends(wsFrame{fin | opMore, ""})
	p.gets(strings.Repeat("ab", n))
}

// Sections 7.1.7 and 8.1: the replies so far go out, then the code, and nothing after the fault is acted on.
func TestWebSocketFailsOnBadInput(t *testing.T) {
	type badInput struct {
		name     string
		code     int
		compress bool
		frames   []wsFrame
		head     string // of a last frame, which has no payload; the mask bit is set as it should be
	}
	long := func(n int) string { return strings.Repeat("x", n) }
	cases := []badInput{
		{name: "5.2 RSV1", code: 1002, frames: []wsFrame{{fin | rsv1 | opText, deflated("a")}}},
		{name: "5.2 RSV2", code: 1002, compress: true, frames: []wsFrame{{fin | rsv2 | opText, ""}}},
		{name: "5.2 RSV3", code: 1002, frames: []wsFrame{{fin | rsv3 | opPing, ""}}},
		{name: "5.2 a 16-bit length that fits 7", code: 1002, head: "\x82\x7e\x00\x7d"},
		{name: "5.2 a 64-bit length that fits 16", code: 1002, head: "\x82\x7f\x00\x00\x00\x00\x00\x00\xff\xff"},
		{name: "5.2 a length with its top bit set", code: 1002, head: "\x82\x7f\x80\x00\x00\x00\x00\x00\x00\x00"},
		{name: "5.4 a continuation of nothing", code: 1002, frames: []wsFrame{{fin | opMore, "a"}}},
		{name: "5.4 a message inside another", code: 1002, frames: []wsFrame{{opText, ""}, textFrame("b")}},
		{name: "5.5 a fragment of a ping", code: 1002, frames: []wsFrame{{opPing, ""}}},
		{name: "5.5 a fragment of a close", code: 1002, frames: []wsFrame{{opClose, ""}}},
		{name: "5.5 a long ping", code: 1002, head: "\x89\x7e\x00\x7e"},
		{name: "5.5 a long close", code: 1002, frames: []wsFrame{closeFrame(1000, long(124))}},
		{name: "5.5.1 half a code", code: 1002, frames: []wsFrame{{fin | opClose, "\x03"}}},
		{name: "8.1 a close reason", code: 1007, frames: []wsFrame{closeFrame(1000, "\xff")}},
		{name: "8.1 a surrogate", code: 1007, frames: []wsFrame{textFrame(long(100) + "\xed\xa0\x80")}},
		{name: "8.1 an overlong form", code: 1007, frames: []wsFrame{textFrame("\xc0\x80")}},
		{name: "8.1 beyond U+10FFFF", code: 1007, frames: []wsFrame{textFrame("\xf4\x90\x80\x80")}},
		{name: "8.1 a cut character", code: 1007, frames: []wsFrame{{opText, "a"}, {fin | opMore, "\xc3"}}},
		{name: "10.4 a long frame", code: 1009, head: "\x82\x7e\x03\xe9"},
		{name: "10.4 the longest frame", code: 1009, head: "\x82\x7f\x7f\xff\xff\xff\xff\xff\xff\xff"},
		{name: "10.4 long fragments", code: 1009, frames: []wsFrame{{opText, long(999)}}, head: "\x00\x02"},
		{name: "RFC 7692, 6.1 RSV1 on a ping", code: 1002, compress: true, frames: []wsFrame{{fin | rsv1 | opPing, ""}}},
		{name: "RFC 7692, 6.1 RSV1 on a continuation", code: 1002, compress: true, frames: []wsFrame{{rsv1 | opText, ""}, {fin | rsv1, ""}}},
		{name: "RFC 7692, 6.1 inflated text", code: 1007, compress: true, frames: []wsFrame{{fin | rsv1 | opText, deflated("\xff")}}},
		{name: "no deflate", code: 1007, compress: true, frames: []wsFrame{{fin | rsv1 | opBinary, "\xff\xff"}}},
		{name: "cut deflate", code: 1007, compress: true, frames: []wsFrame{{fin | rsv1 | opBinary, deflated(string(bulk()[:500]))[:200]}}},
		{name: "long once inflated", code: 1009, compress: true, frames: []wsFrame{{fin | rsv1 | opText, deflated(long(1001))}}},
		{name: "long while deflated", code: 1009, compress: true, head: "\xc2\x7e\x08\x00"},
	}
	for _, opcode := range []byte{3, 4, 5, 6, 7, 11, 12, 13, 14, 15} {
		cases = append(cases, badInput{name: fmt.Sprint("5.2 the opcode ", opcode), code: 1002, frames: []wsFrame{{fin | opcode, ""}}})
	}
	for _, code := range []int{0, 999, 1004, 1005, 1006, 1015, 1016, 2999, 5000, 65535} {
		cases = append(cases, badInput{name: fmt.Sprint("7.4 the code ", code), code: 1002, frames: []wsFrame{closeFrame(code, "")}})
	}
	eachRole(t, func(r connRig, open wsOpener) {
		for _, c := range cases {
			r.t.Log(c.name)
			p, peer := open(WebSocket{Compress: c.compress}, Config{MaxMessage: 1000, OnMessage: echoBytes})
			input := encodeFrames(peer.isClient, append([]wsFrame{textFrame("good")}, c.frames...)...)
			if c.head == "" {
				input = append(input, encodeFrames(peer.isClient, wsFrame{fin | opPing, ""}, textFrame("late"), closeFrame(1000, ""))...)
			} else if input = append(input, c.head...); peer.isClient {
				input[len(input)-len(c.head)+1] |= 0x80
			}
			peer.say(string(input))
			peer.gets(textFrame("good"))
			peer.getsClose(c.code)
			peer.getsEOF()
			_ = peer.Close()
			if p.endsWithCode(c.code); c.code == 1009 {
				mustMatch(r.t, p.reason, ErrTooLarge)
			}
			p.gets("good")
		}
	})
}

// Section 5.1.
func TestWebSocketFailsOnTheWrongMasking(t *testing.T) {
	eachRole(t, func(_ connRig, open wsOpener) {
		p, peer := open(WebSocket{}, wsEcho)
		peer.say(string(encodeFrames(!peer.isClient, textFrame("hello"))))
		peer.getsClose(1002)
		peer.leaves()
		p.endsWithCode(1002)
	})
}

func TestWebSocketTakesAMessageOfExactlyMaxMessage(t *testing.T) {
	eachRole(t, func(_ connRig, open wsOpener) {
		p, peer := open(WebSocket{Compress: true}, Config{MaxMessage: 1024})
		msg := string(bulk()[:1024]) // deflated, it is longer
		peer.sends(wsFrame{fin | opBinary, msg}, wsFrame{fin | rsv1 | opBinary, deflated(msg)},
			wsFrame{opBinary, msg}, wsFrame{fin | opPing, "not counted"}, wsFrame{fin | opMore, ""})
		p.gets(msg, msg, msg)
	})
}

// Section 7.2.3 of RFC 7692.
func TestWebSocketInflatesEachFormOfDeflate(t *testing.T) {
	const first, hello = fin | rsv1 | opText, "\xf2\x48\xcd\xc9\xc9\x07\x00"
	eachRole(t, func(_ connRig, open wsOpener) {
		p, peer := open(WebSocket{Compress: true}, Config{})
		peer.sends(
			wsFrame{first, hello},
			wsFrame{rsv1 | opText, hello[:3]}, wsFrame{fin | opMore, hello[3:]},
			wsFrame{first, "\x00\x05\x00\xfa\xffHello\x00"},                        // a stored block
			wsFrame{first, "\xf3\x48\xcd\xc9\xc9\x07\x00\x00"},                     // a final block
			wsFrame{first, "\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00"}, // two blocks
			textFrame("Hello"),
			wsFrame{first, "\xf3\x48\xcd\xc9\xc9\x07\x00" + "\xf2\x00\x11\x00\x00"}, // a block that refers to a final one
			wsFrame{first, "\x00"},
		)
		p.gets("Hello", "Hello", "Hello", "Hello", "Hello", "Hello", "HelloHello", "")
		peer.sends(wsFrame{first, strings.Repeat("\x03\x00", 2000)})
		peer.getsClose(1009)
	})
}

func TestWebSocketDeflatesWhatGains(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{Compress: true}, Config{})
		text, noise := strings.Repeat("all work and no play ", 50000), string(bulk()[:5000])
		for range 2 { // each message must inflate without the one before it
			p.write([]byte(text))
			_, _ = p.WriteString(text)
			for _, f := range []wsFrame{peer.next(), peer.next()} {
				r.require(f.first == fin|rsv1|opText && len(f.payload) < len(text)/10 && inflated(f.payload) == text, "got %v", f)
			}
			_, _ = p.WriteString(noise)
			p.write([]byte("short"))
			peer.gets(wsFrame{fin | opBinary, noise}, textFrame("short"))
		}
	})
}

// Section 7.2.1 of RFC 7692. Noise that repeats every 1,500 bytes shrinks only in a larger window than that.
func TestWebSocketKeepsToEachReceiversWindow(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		msg := strings.Repeat(string(bulk()[:1500]), 100)
		server := r.listen("tcp", WebSocket{Compress: true}.Config(&Config{OnOpen: func(c *Conn) { _, _ = c.WriteString(msg) }}))
		for _, bits := range []int{14, 10, 15, 8} {
			p, dialed := r.wsDialing(WebSocket{Compress: true}, Config{OnOpen: func(c *Conn) { _, _ = c.WriteString(msg) }}, "/")
			dialed.answers(withFields(wsResponse, fmt.Sprint(deflateField, "; client_max_window_bits=", bits)))
			for _, f := range []wsFrame{dialed.next(), r.join(server, fmt.Sprint(deflateField, "; server_max_window_bits=", bits)).next()} {
				r.require(bits > 10 && f.first&rsv1 != 0 && inflated(f.payload) == msg || bits <= 10 && f.payload == msg, "%d bits: got %v", bits, f)
			}
			p.Abort(nil)
		}
		r.join(server).gets(wsFrame{fin | opBinary, msg})
	})
}

func TestWebSocketDeliversWhateverTheFragmentsAndCuts(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		for seed := range uint64(8) {
			random := rand.New(rand.NewPCG(seed, 0))
			p, peer := open(WebSocket{Compress: true}, Config{OnMessage: func(c *Conn, _ []byte) {
				if random.IntN(4) == 0 {
					c.Pause()
					_ = r.Post(c.Resume)
				}
			}})
			var want []string
			var frames []wsFrame
			for range 40 {
				msg := strings.Repeat(string(bulk()[:random.IntN(1<<random.IntN(14))]), 1+random.IntN(8))
				first, rest := byte(opBinary), msg
				if want = append(want, msg); random.IntN(2) == 0 {
					first, rest = rsv1|opBinary, deflated(msg)
				}
				for ; random.IntN(2) == 0; first = opMore {
					n := random.IntN(len(rest) + 1)
					frames, rest = append(frames, wsFrame{first, rest[:n]}, wsFrame{fin | opPong, "x"}), rest[n:]
				}
				frames = append(frames, wsFrame{fin | first, rest})
			}
			for stream := encodeFrames(peer.isClient, frames...); len(stream) > 0; {
				n := min(len(stream), 1+random.IntN(1<<random.IntN(15)))
				check(r.t, peer.startSending(stream[:n])())
				stream = stream[n:]
			}
			p.gets(want...)
		}
	})
}

func TestWebSocketSendsAFileAsOneMessage(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{}, Config{})
		for _, size := range []int64{100, 1 << 20} {
			check(r.t, p.SendFile(bulkFile(r.t), 7, size))
			peer.gets(wsFrame{fin | opBinary, string(bulk()[7:][:size])})
		}
		mustMatch(r.t, p.SendFile(bulkFile(r.t), -1, 1), os.ErrInvalid)
	})
}
