package ev_test

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// These tests hold that a clean end means that all went well.

// cuts are the ways in which this end closes a connection without waiting for its peer.
var cuts = map[string]struct {
	cfg    Config
	cut    func(p *connProbe)
	reason error
}{
	"a deadline of Shutdown": {Config{OnShutdown: stayOpen}, func(p *connProbe) { p.server.Shutdown(0, nil) }, os.ErrDeadlineExceeded},
	"Server.Close":           {Config{}, func(p *connProbe) { _ = p.server.Close() }, net.ErrClosed},
	"Loop.Close":             {Config{}, func(p *connProbe) { _ = p.r.Close() }, net.ErrClosed},
	"IdleTimeout":            {Config{IdleTimeout: time.Hour}, passHours, os.ErrDeadlineExceeded},
	"MaxSilence":             {Config{MaxSilence: time.Hour}, passHours, os.ErrDeadlineExceeded},
}

func passHours(p *connProbe) {
	pass := p.r.freeze()
	for range 10 {
		pass(time.Hour)
	}
}

func TestACutThatDropsOutputResetsThePeer(t *testing.T) {
	for name, c := range cuts {
		for kind, queue := range map[string]func(*connProbe) error{
			"bytes":                 func(p *connProbe) error { _, err := p.Write(bulk()); return err },
			"a string":              func(p *connProbe) error { _, err := p.WriteString(bulkText()); return err },
			"a file":                func(p *connProbe) error { return p.SendFile(bulkFile(p.r.t), 0, int64(len(bulk()))) },
			"before an EOF":         func(p *connProbe) error { p.write(bulk()); return p.CloseWrite() },
			"that waits for a rate": func(p *connProbe) error { p.Throttle(Write, NewRate(1)); return p.Send(bulk()) },
		} {
			if kind == "that waits for a rate" && c.cfg.IdleTimeout+c.cfg.MaxSilence > 0 { // which spare it
				continue
			}
			t.Run(name+", "+kind, func(t *testing.T) {
				eachSecurity(t, func(r connRig, accept acceptor) {
					p, peer := accept(c.cfg)
					check(r.t, queue(p))
					check(r.t, r.Run(NoWait))
					c.cut(p)
					p.endsWith(c.reason, ErrUnsent)
					peer.seesResetByItself()
				})
			})
		}
	}
}

func TestACutThatDropsNothingEndsCleanly(t *testing.T) {
	for name, c := range cuts {
		t.Run(name, func(t *testing.T) {
			eachSecurity(t, func(r connRig, accept acceptor) {
				p, peer := accept(c.cfg)
				p.write([]byte("whole"))
				r.until(func() bool { return p.undelivered() == 0 })
				c.cut(p)
				p.endsWith(c.reason)
				if peer.hear("whole"); name == "MaxSilence" { // which is a fault of the peer's
					peer.seesResetByItself()
				} else {
					peer.hearEOF()
				}
			})
		})
	}
}

func TestACutWhileAReplyIsOwedResetsThePeer(t *testing.T) {
	for name, c := range cuts {
		if name == "IdleTimeout" { // which spares it
			continue
		}
		t.Run(name, func(t *testing.T) {
			eachSecurity(t, func(r connRig, accept acceptor) {
				p, peer := accept(c.cfg)
				p.write([]byte("one row of three"))
				p.SetOwing(true, false)
				r.until(func() bool { return p.undelivered() == 0 })
				c.cut(p)
				r.until(func() bool { return p.closed })
				mustMatch(r.t, p.reason, c.reason)
				peer.seesResetByItself()
			})
		})
	}
}

func TestGroupCloseResetsAPeerWhoseOutputItDrops(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		workers := r.workers(1)
		cfg := &Config{Workers: workers, OnOpen: func(c *Conn) { narrow(c); echoBytes(c, bulk()) }}
		reasons, peer := reportCloses(cfg), r.connect(r.listen("tcp", cfg).Addr())
		peer.receives(bulk()[:1])
		check(r.t, workers.Close())
		mustMatch(r.t, receive(r.t, reasons), ErrUnsent)
		peer.seesReset()
	})
}

func TestACallbackThatPanicsInMidReplyResetsThePeer(t *testing.T) {
	stumble := func(c *Conn) { echoBytes(c, []byte("one row of three")); panic(io.ErrNoProgress) }
	onMessage := func(fn func(*Conn)) Config { return Config{OnMessage: func(c *Conn, _ []byte) { fn(c) }} }
	for name, cfg := range map[string]Config{
		"OnMessage":      onMessage(stumble),
		"OnInput":        {OnInput: func(c *Conn, _ []byte, _ int) (int, error) { stumble(c); return 1, nil }},
		"OnEOF":          {OnEOF: stumble},
		"OnClosing":      {OnClosing: func(c *Conn, _ []byte, _ error) { stumble(c) }},
		"Frame":          {OnMessage: echoBytes, Frame: func(*Conn, []byte, bool) (_, _ []byte, _ error) { panic(io.ErrNoProgress) }},
		"Go's work":      onMessage(func(c *Conn) { _ = c.Go(func() func() { panic(io.ErrNoProgress) }) }),
		"Go's result":    onMessage(func(c *Conn) { _ = c.Go(func() func() { return func() { stumble(c) } }) }),
		"deferred Close": onMessage(func(c *Conn) { defer c.Close(); stumble(c) }),
	} {
		t.Run(name, func(t *testing.T) {
			eachSecurity(t, func(r connRig, accept acceptor) {
				p, peer := accept(cfg)
				peer.say("?")
				peer.halfClose()
				peer.seesReset()
				r.until(func() bool { return p.closed })
				mustMatch(r.t, p.reason, io.ErrNoProgress)
			})
		})
	}
}

// To this end, a peer whose window is full looks like one behind a partition.
func TestATimeoutTellsOfOutputThatIsNotAcknowledged(t *testing.T) {
	for _, name := range []string{"IdleTimeout", "MaxSilence"} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				p, peer := r.accept("tcp", cuts[name].cfg)
				check(r.t, peer.Conn.(*net.TCPConn).SetReadBuffer(16<<10))
				p.write(bulk()[:160<<10])
				if r.settle(); p.Buffered() > 0 || p.undelivered() == 0 {
					r.t.Skip("the kernel's queues are of other sizes")
				}
				passHours(p)
				p.endsWith(os.ErrDeadlineExceeded, ErrUnsent)
				peer.seesReset()
			})
		})
	}
}

func TestTLSOverAUnixSocketOmitsItsAlertAfterACut(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.acceptTLS("unix", Config{OnMessage: func(*Conn, []byte) { panic(io.ErrNoProgress) }})
		peer.say("?")
		p.endsWith(io.ErrNoProgress)
		_, err := peer.rest()
		r.require(err != nil || peer.Conn.(*tls.Conn).NetConn().(*eofWatcher).reached, "there was a close_notify")
	})
}

func TestAStreamThatEndsInsideAMessageSaysHowMuchWasLeft(t *testing.T) {
	eachSecurity(t, func(r connRig, accept acceptor) {
		for _, c := range []struct {
			split Splitter
			input string
			words []string
		}{
			{Lines, "whole\n1234567", []string{"7 bytes", "newline"}},
			{Frames, string(framed("whole", "unfinished")[:9+11]), []string{"11 bytes"}},
		} {
			p, peer := accept(Config{Split: c.split})
			peer.say(c.input)
			peer.halfClose()
			p.endsWith(io.ErrUnexpectedEOF)
			p.gets("whole")
			for _, word := range c.words {
				r.require(strings.Contains(p.reason.Error(), word), "the reason is %q, without %q", p.reason, word)
			}
		}
	})
}
