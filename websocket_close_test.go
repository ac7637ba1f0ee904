package ev_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// Sections 5.5.1, 7.1.5 and 7.1.6.
func TestWebSocketAnswersACloseAfterTheReplies(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		for _, code := range []int{1000, 1001, 1002, 1003, 1005, 1007, 1011, 1014, 3000, 4999} {
			p, peer := open(WebSocket{}, Config{OnMessage: func(c *Conn, msg []byte) {
				reply := string(msg)
				_ = c.Go(func() func() { return func() { _, _ = c.WriteString(reply) } })
			}})
			want, closing := CloseError{code, "née"}, closeFrame(code, "née")
			if code == 1005 {
				want.Reason, closing.payload = "", ""
			}
			peer.sends(textFrame("one"), textFrame("two"), wsFrame{opText, "cut"}, closing, wsFrame{fin | opPing, ""}, closeFrame(4000, ""))
			peer.gets(textFrame("one"), textFrame("two"), closing)
			peer.leaves()
			if code == 1000 || code == 1001 || code == 1005 {
				mustEqual(r.t, p.endsWithCode(code, io.EOF), want)
			} else {
				mustEqual(r.t, p.endsWithCode(code), want)
			}
			p.gets("one", "two")
		}
	})
}

// Sections 5.5.1, 7.1.1 and 7.1.2.
func TestWebSocketCloseWaitsForTheAnswer(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{}, Config{Linger: patience})
		p.Pause()
		p.write(bulk())
		check(r.t, p.Send([]byte("sent")))
		check(r.t, p.Close())
		peer.gets(wsFrame{fin | opBinary, string(bulk())}, textFrame("sent"), closeFrame(1000, ""))
		_, err := p.WriteString("late")
		mustMatch(r.t, err, net.ErrClosed)
		mustMatch(r.t, p.Send(nil), net.ErrClosed)
		peer.sends(textFrame("crossed"), wsFrame{fin | opPing, "still due"})
		peer.gets(wsFrame{fin | opPong, "still due"})
		_ = p.Close() // a second one changes nothing
		peer.seesNothing()
		peer.sends(closeFrame(1001, "at the same time"))
		peer.leaves()
		p.endsWith()
		p.gets()
	})
}

// seesNothing checks that neither bytes nor EOF have come.
func (p wsPeer) seesNothing() {
	p.t.Helper()
	p.r.settle()
	check(p.t, p.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	_, err := p.in.Peek(1)
	mustMatch(p.t, err, os.ErrDeadlineExceeded)
	check(p.t, p.SetReadDeadline(time.Now().Add(patience)))
}

func TestWebSocketCloseThatIsNotAnsweredIsNotClean(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{}, Config{Linger: 10 * time.Millisecond})
		check(r.t, p.Close())
		peer.gets(closeFrame(1000, ""))
		peer.getsEOF()
		p.endsWithCode(1006, io.ErrUnexpectedEOF)
	})
}

func TestWebSocketCloseWaitsForAPeerThatIsStillReading(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		p := &connProbe{r: r}
		peer := r.join(r.listen("unix", WebSocket{}.Config(p.observe(Config{}))))
		p.SetBinary(true)
		const count = 4
		for range count {
			p.write(bulk())
		}
		check(r.t, p.Close())
		for range count {
			peer.gets(wsFrame{fin | opBinary, string(bulk())})
			pass(4 * time.Second)
		}
		peer.gets(closeFrame(1000, ""))
		peer.sends(closeFrame(1000, ""))
		peer.leaves()
		p.endsWith()
	})
}

// Sections 5.5, 5.5.1 and 7.4.1: whatever the reason, the frame is a valid one.
func TestWebSocketCloseForSendsItsReason(t *testing.T) {
	cases := []struct {
		reason error
		want   wsFrame
	}{
		{&CloseError{4000, "bye"}, closeFrame(4000, "bye")},
		{fmt.Errorf("wrapped: %w", &CloseError{1008, ""}), closeFrame(1008, "")},
		{&CloseError{1000, strings.Repeat("é", 100)}, closeFrame(1000, strings.Repeat("é", 61))},
		{&CloseError{1000, "a\xffb"}, closeFrame(1000, "ab")},
		{&CloseError{1005, "dropped"}, wsFrame{fin | opClose, ""}},
		{&CloseError{1006, ""}, closeFrame(1011, "")},
		{&CloseError{1015, ""}, closeFrame(1011, "")},
		{&CloseError{66536, ""}, closeFrame(1011, "")},
		{errors.New("a secret"), closeFrame(1011, "")},
	}
	eachRole(t, func(r connRig, open wsOpener) {
		for _, c := range cases {
			p, peer := open(WebSocket{}, Config{})
			check(r.t, p.CloseFor(c.reason))
			peer.gets(c.want)
			peer.sends(c.want)
			peer.leaves()
			p.endsWith(c.reason)
		}
	})
}

// Sections 7.1.5 and 7.2.1.
func TestWebSocketEndWithoutACloseFrameIsNotClean(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		for _, unsent := range []int{0, 1} {
			p, peer := open(WebSocket{}, Config{OnMessage: echoBytes, OnEOF: stayOpen})
			stream := encodeFrames(peer.isClient, textFrame("whole"), wsFrame{opText, "part"})
			peer.say(string(stream[:len(stream)-unsent]))
			peer.halfClose()
			peer.gets(textFrame("whole"))
			peer.getsEOF()
			p.endsWithCode(1006, io.ErrUnexpectedEOF)
			mustEqual(r.t, p.eofs, 0)
		}

		p, peer := open(WebSocket{}, Config{})
		peer.reset()
		r.until(func() bool { return p.closed })
		p.endsWithCode(1006)

		p, peer = open(WebSocket{}, Config{OnMessage: func(*Conn, []byte) { panic("boom") }})
		peer.sends(textFrame("hello"))
		got, err := peer.rest()
		r.require(len(got) == 0 && err != nil, "after a panic the peer got %q, %v", got, err)
		p.endsWithCode(1006)
	})
}

func TestWebSocketHalfCloses(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{}, Config{OnEOF: stayOpen})
		peer.sends(closeFrame(1000, "done"), textFrame("late"))
		peer.halfClose()
		r.until(func() bool { return p.eofs == 1 })
		r.settle()
		p.write([]byte("last"))
		check(r.t, p.CloseWrite())
		peer.gets(textFrame("last"), closeFrame(1000, "done"))
		peer.getsEOF()
		p.endsWithCode(1000, io.EOF)
		p.gets()

		p, peer = open(WebSocket{}, Config{OnEOF: stayOpen})
		check(r.t, p.CloseWrite())
		peer.gets(closeFrame(1000, ""))
		peer.seesNothing()
		peer.sends(textFrame("still heard"), wsFrame{fin | opPing, ""}, closeFrame(4000, ""))
		peer.gets(wsFrame{fin | opPong, ""})
		peer.leaves()
		p.endsWithCode(4000)
		p.gets("still heard")
		mustEqual(r.t, p.eofs, 1)
	})
}

func TestWebSocketShutdownSaysGoingAway(t *testing.T) {
	eachWayIn(t, func(r connRig, serve func(*Config) *Server) {
		p := &connProbe{r: r}
		server := serve(WebSocket{}.Config(p.observe(wsEcho)))
		silent, peer := r.knock(server, ""), r.join(server)
		peer.echoes("hello")
		done := false
		server.Shutdown(-1, func() { done = true })
		silent.leaves()
		peer.getsClose(1001)
		peer.sends(closeFrame(1001, ""))
		peer.leaves()
		p.endsWithCode(1001, net.ErrClosed)
		r.until(func() bool { return done })
	})
}

func TestWebSocketOnShutdownRunsOnlyForThoseThatAreOpen(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		server := r.listen("tcp", WebSocket{}.Config(&Config{OnShutdown: func(c *Conn) { _, _ = c.WriteString("leaving") }}))
		silent, peer := r.knock(server, ""), r.join(server)
		server.Shutdown(-1, nil)
		silent.leaves()
		peer.gets(textFrame("leaving"))
	})
}

func TestWebSocketPingsASilentPeerAndThenDropsIt(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		pass := r.freeze()
		p, peer := open(WebSocket{}, Config{})
		for range 3 {
			pass(31 * time.Second)
			peer.gets(wsFrame{fin | opPing, ""})
			peer.sends(wsFrame{fin | opPong, ""}, textFrame("alive"))
			r.until(func() bool { return len(p.messages) > 0 })
			p.messages = nil
		}
		for range 5 {
			pass(11 * time.Second)
			p.write([]byte("this is no sign of the peer's life"))
		}
		r.require(!p.closed, "closed early with %v", p.reason)
		pass(11 * time.Second)
		r.until(func() bool { return p.closed })
		mustMatch(r.t, p.reason, os.ErrDeadlineExceeded)
	})
}

func TestWebSocketPongsKeepToTheLimitsOnOutput(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{}, Config{HighWater: 4096, MaxBuffered: 64 << 10})
		pings := []byte(strings.Repeat(string(encodeFrames(peer.isClient, wsFrame{fin | opPing, strings.Repeat("x", 125)})), 300))
		go func() {
			for range 1000 {
				_, _ = peer.Write(pings) // it fails once the test has ended
			}
		}()
		if peer.isClient { // a server stops reading
			r.until(func() bool { return p.Buffered() > 4096 })
			r.settle()
			r.require(!p.closed && p.Buffered() <= 4096+127, "%d bytes wait; closed with %v", p.Buffered(), p.reason)
		} else {
			p.endsWith(ErrOverflow, ErrUnsent)
		}
	})
}

func TestWebSocketKeepsItsTermsAcrossSetConfig(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		second := &connProbe{r: r, opened: true}
		next := WebSocket{}.Config(second.observe(Config{MaxMessage: 10, OnMessage: echoBytes}))
		first, peer := open(WebSocket{Compress: true}, Config{OnMessage: func(c *Conn, _ []byte) { c.SetConfig(next) }})
		peer.sends(textFrame("log in"), wsFrame{fin | rsv1 | opText, deflated("hello")}, textFrame("now too long"))
		peer.gets(textFrame("hello"))
		peer.getsClose(1009)
		peer.leaves()
		second.endsWithCode(1009, ErrTooLarge)
		r.require(!first.closed, "the old OnClose ran")
	})
}

func TestWebSocketDecodesMessages(t *testing.T) {
	eachRole(t, func(_ connRig, open wsOpener) {
		_, peer := open(WebSocket{}, Config{OnMessage: Decode(json.Unmarshal, func(c *Conn, n *int) { _, _ = fmt.Fprint(c, *n+1) })})
		peer.sends(textFrame("1"), textFrame("{"), textFrame("2"))
		peer.gets(textFrame("2"))
		peer.getsClose(1007)
	})
}

func TestWebSocketMisusePanics(t *testing.T) {
	l := newLoop(t)
	for name, misuse := range map[string]func(){
		"OnInput": func() { WebSocket{}.Config(HTTPServer(nil)) },
		"OnOpen": func() {
			cfg := WebSocket{}.Config(nil)
			cfg.OnOpen = stayOpen
			_, _ = l.Listen("tcp", "127.0.0.1:0", cfg)
		},
	} {
		t.Run(name, func(t *testing.T) {
			defer func() { mustEqual(t, strings.Contains(fmt.Sprint(recover()), "Config."+name), true) }()
			misuse()
		})
	}
}
