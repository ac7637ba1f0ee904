package ev_test

import (
	"bytes"
	"crypto/tls"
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

// These tests hold the promises that a protocol of a user's own stands on.

var errBadInput = errors.New("bad input")

// linesUntilBang takes lines, and refuses one that begins with "!".
func linesUntilBang(c *Conn, data []byte, _ int) (int, error) {
	if data[0] == '!' {
		return 0, errBadInput
	}
	size := bytes.IndexByte(data, '\n') + 1
	echoBytes(c, data[:size])
	return size, nil
}

func TestOnInputIsAskedOnlyWhenItCanAnswer(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		var calls []string
		reason := trickle(t, l, Config{MaxMessage: 1, OnInput: func(_ *Conn, data []byte, seen int) (int, error) {
			calls = append(calls, fmt.Sprintf("%s/%d", data, seen))
			if data[0] == 'x' && len(data) == 1 {
				data[0] = 'X' // which must still be there at the next call
				return 0, nil
			}
			return 5, nil
		}}, []byte("xabcd12345"), func() int { return 1 })
		mustEqual(t, reason, io.EOF)
		mustEqual(t, strings.Join(calls, " "), "x/0 Xa/1 Xabcd/2 1/0 12345/1")
	})
}

func TestOnInputIsNotAskedAgainWithoutNewInput(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{OnInput: func(c *Conn, _ []byte, _ int) (int, error) {
			echoBytes(c, []byte("go on")) // whose OnDrain gives the connection another turn
			return 0, nil
		}})
		peer.say("half")
		peer.receives([]byte("go on"))
		r.settle()
		check(r.t, p.Close())
		peer.receivesAll(nil)
	})
}

// orderlyEnds are the ways to an orderly close, once "a\n" and the start of input have been read.
var orderlyEnds = map[string]struct {
	input  string
	end    func(*connProbe, connPeer)
	reason error
}{
	"Close":                {"rest", func(p *connProbe, _ connPeer) { _ = p.Close() }, nil},
	"CloseFor":             {"rest", func(p *connProbe, _ connPeer) { _ = p.CloseFor(io.ErrNoProgress) }, io.ErrNoProgress},
	"bad input":            {"!rest", func(*connProbe, connPeer) {}, errBadInput},
	"EOF":                  {"", func(_ *connProbe, peer connPeer) { peer.halfClose() }, io.EOF},
	"EOF inside a message": {"rest", func(_ *connProbe, peer connPeer) { peer.halfClose() }, io.ErrUnexpectedEOF},
	"Shutdown":             {"", func(p *connProbe, _ connPeer) { p.server.Shutdown(time.Hour, nil) }, net.ErrClosed},
}

func TestOnClosingHasTheLastWordBeforeEachOrderlyClose(t *testing.T) {
	for name, c := range orderlyEnds {
		for _, owes := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", owing ", owes), func(t *testing.T) {
				eachSecurity(t, func(r connRig, accept acceptor) {
					var told error
					p, peer := accept(Config{OnInput: linesUntilBang, OnClosing: func(c *Conn, rest []byte, reason error) {
						told = reason
						echoBytes(c, fmt.Appendf(nil, "<%s>", rest))
						c.SetOwing(owes, false)
					}})
					peer.say("a\n" + c.input)
					peer.receives([]byte("a\n"))
					c.end(p, peer)
					if peer.receives([]byte("<" + c.input + ">")); owes {
						r.settle()
						p.write([]byte("late"))
						p.SetOwing(false, false)
						peer.receives([]byte("late"))
					}
					peer.receivesAll(nil)
					_ = peer.Close()
					r.until(func() bool { return p.closed })
					r.require(errors.Is(told, c.reason) && errors.Is(p.reason, c.reason), "OnClosing got %v, and OnClose %v", told, p.reason)
				})
			})
		}
	}
}

func TestOnClosingFollowsTheSendsThatWereUnderway(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{OnClosing: func(c *Conn, _ []byte, _ error) { echoBytes(c, []byte(" last")) }})
		check(r.t, errors.Join(p.Send([]byte("sent")), p.Close()))
		mustEqual(r.t, p.closings, 0)
		peer.receivesAll([]byte("sent last"))
	})
}

func TestOnClosingDoesNotRunForACut(t *testing.T) {
	onClosing := func(*Conn, []byte, error) { t.Error("OnClosing ran") }
	eachBackend(t, func(t *testing.T, _ *Loop) {
		for _, c := range cuts {
			c.cfg.OnClosing = onClosing
			p, _ := connRig{newLoop(t), t}.accept("tcp", c.cfg)
			c.cut(p)
			p.endsWith(c.reason)
		}
		r := connRig{newLoop(t), t}
		aborted, _ := r.accept("tcp", Config{OnClosing: onClosing})
		aborted.Abort(nil)
		failed, peer := r.accept("tcp", Config{OnClosing: onClosing})
		peer.reset()
		failed.endsByReset()
	})
}

func TestOnClosingTellsABareFINFromTheEndOfTLS(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for _, bare := range []bool{false, true} {
			var told error
			p, peer := r.acceptTLS("tcp", Config{OnClosing: func(_ *Conn, _ []byte, reason error) { told = reason }})
			if bare {
				check(r.t, peer.Conn.(*tls.Conn).NetConn().(*eofWatcher).Conn.(*net.TCPConn).CloseWrite())
			} else {
				peer.halfClose()
			}
			r.until(func() bool { return p.closings > 0 })
			r.require(errors.Is(told, io.EOF) && errors.Is(told, io.ErrUnexpectedEOF) == bare, "bare %v: the reason is %v", bare, told)
		}
	})
}

func TestOwingHoldsACloseThatThisEndDidNotAskFor(t *testing.T) {
	for name, c := range orderlyEnds {
		t.Run(name, func(t *testing.T) {
			eachSecurity(t, func(r connRig, accept acceptor) {
				p, peer := accept(Config{OnInput: linesUntilBang})
				p.SetOwing(true, false)
				peer.say("a\n" + c.input)
				peer.receives([]byte("a\n"))
				if c.end(p, peer); name != "Close" && name != "CloseFor" { // which forgive the debt
					r.settle()
					p.write([]byte("late"))
					p.SetOwing(false, false)
					peer.receives([]byte("late"))
				}
				peer.receivesAll(nil)
			})
		})
	}
}

func TestInputGoesOnWhileACloseWaitsForThePeersAnswer(t *testing.T) {
	eachSecurity(t, func(r connRig, accept acceptor) {
		p, peer := accept(Config{
			Split:     Lines,
			OnClosing: func(c *Conn, _ []byte, _ error) { echoBytes(c, []byte("bye?")); c.SetOwing(true, false) },
			OnMessage: func(c *Conn, _ []byte) { c.SetOwing(false, false) },
		})
		check(r.t, p.Close())
		peer.receives([]byte("bye?"))
		peer.say("bye!\nnever\n")
		peer.receivesAll(nil)
		p.gets("bye!")
	})
}

func TestOwingSparesTheIdleTimeout(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		p, _ := r.accept("tcp", Config{IdleTimeout: time.Minute})
		p.SetOwing(true, false)
		pass(time.Hour)
		pass(time.Hour)
		r.require(!p.closed, "closed with %v", p.reason)
		p.SetOwing(false, false)
		passHours(p)
		p.endsWith(os.ErrDeadlineExceeded)
	})
}

func TestOwingDoesNotSpareAPeerThatTakesNoOutput(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{IdleTimeout: time.Minute})
		p.SetOwing(true, true)
		p.write(bulk())
		r.settle()
		passHours(p)
		p.endsWith(os.ErrDeadlineExceeded, ErrUnsent)
		peer.seesReset()
	})
}

func TestAProtocolsHoldIsApartFromTheUsersPause(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{})
		peer.say("?")
		for _, step := range []func(){
			func() { p.SetOwing(false, true); p.Pause() }, p.Resume, p.Pause, func() { p.SetOwing(false, false) },
		} {
			step()
			r.settle()
			p.gets()
		}
		p.Resume()
		p.gets("?")
	})
}

func TestFrameTurnsEachWriteIntoWireBytes(t *testing.T) {
	eachSecurity(t, func(r connRig, accept acceptor) {
		var head []byte // is reused, since it is copied at once
		p, peer := accept(Config{Frame: func(_ *Conn, msg []byte, shared bool) (_, _ []byte, _ error) {
			if string(msg) == "refused" {
				return nil, nil, net.ErrClosed
			}
			head = fmt.Appendf(head[:0], "[%d %v]", len(msg), shared)
			return head, msg, nil
		}})
		widen(p.Conn)
		own := bytes.Clone(bulk())
		p.write(own)
		clear(own)
		p.write(nil)
		_, err := p.Write([]byte("refused"))
		mustMatch(r.t, err, net.ErrClosed)
		for _, text := range []string{"a", bulkText()[:1<<20]} {
			n, err := p.WriteString(text)
			r.require(n == len(text) && err == nil, "WriteString of %d bytes: %d, %v", len(text), n, err)
		}
		check(r.t, errors.Join(p.Send([]byte("bc")), p.Close()))
		peer.receivesAll(fmt.Appendf(nil, "[2097152 false]%s[0 false][1 true]a[1048576 true]%s[2 false]bc", bulk(), bulk()[:1<<20]))
	})
}

func TestAMessageThatFrameRefusesLeavesNoHole(t *testing.T) {
	eachSecurity(t, func(r connRig, accept acceptor) {
		for _, write := range []func(*Conn, []byte){echoBytes, func(c *Conn, p []byte) { _ = c.Send(p) }} {
			p, peer := accept(Config{Frame: func(*Conn, []byte, bool) (_, _ []byte, _ error) { return nil, nil, errBadInput }})
			write(p.Conn, []byte("refused"))
			peer.seesReset()
			r.until(func() bool { return p.closed })
			mustMatch(r.t, p.reason, errBadInput)
		}
	})
}

func TestStateLivesAsLongAsItsProtocol(t *testing.T) {
	type count struct{ n int }
	type lasting struct{ n int }
	eachConnRig(t, func(r connRig) {
		var p *connProbe
		var released []string
		release := func(c *count, reason error) {
			released = append(released, fmt.Sprint(c.n, " ", reason != nil, " ", p.closed))
		}
		first, second := new(int), new(int)
		p, peer := r.accept("tcp", Config{Protocol: first})
		p.Data = "the user's"
		State(p.Conn, release).n++
		State[lasting](p.Conn, nil).n = 7
		same := p.observe(Config{Protocol: first})
		p.SetConfig(same)
		mustEqual(r.t, p.Config(), same)
		State(p.Conn, release).n++
		mustEqual(r.t, len(released), 0)
		p.SetConfig(p.observe(Config{Protocol: second}))
		mustEqual(r.t, fmt.Sprint(released), "[2 false false]")
		State(p.Conn, release).n += 5
		mustEqual(r.t, State[lasting](p.Conn, nil).n, 7)
		check(r.t, errors.Join(p.Close(), peer.Close()))
		p.endsWith()
		mustEqual(r.t, fmt.Sprintf("%v %v", released, p.Data), "[2 false false 5 true false] the user's")
	})
}

func TestAPanicInReleaseStrandsNothing(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, _ := r.accept("tcp", Config{})
		releases := 0
		State(p.Conn, func(*int, error) { releases++; panic("logged") })
		State(p.Conn, func(*string, error) { releases++; panic("logged") })
		p.Abort(nil)
		r.until(func() bool { return p.closed })
		mustEqual(r.t, releases, 2)
	})
}

func TestSetRefDecidesWhetherAConnectionKeepsRunAlive(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		peer, f := wireAndFile(r.t)
		p := r.adopt(f, Config{IdleTimeout: time.Hour, MaxSilence: time.Hour})
		p.SetRef(false)
		p.SetRef(false)
		check(r.t, r.Run(UntilDone))
		r.require(!p.closed, "closed with %v", p.reason)
		p.SetRef(true)
		r.NewTimer(time.Millisecond, 0, func(*Timer) { _ = peer.Close() }).Start()
		check(r.t, r.Run(UntilDone))
		r.require(p.closed, "Run returned with the connection open")
		for _, keepsAlive := range []bool{false, true} { // after the close, neither has an effect
			p.SetRef(keepsAlive)
			fired := false
			r.NewTimer(time.Millisecond, 0, func(*Timer) { fired = true }).Start()
			check(r.t, r.Run(UntilDone))
			r.require(fired, "Run returned before a timer")
		}
	})
}
