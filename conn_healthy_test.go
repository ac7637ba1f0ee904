package ev_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// These tests hold that only a peer that is at fault is dropped.

func TestOnlyWhatTheSocketRefusesCountsAgainstMaxBuffered(t *testing.T) {
	const writes, size = 300, 1 << 10
	for name, write := range map[string]func(*Conn, []byte){
		"Write":       echoBytes,
		"WriteString": func(c *Conn, p []byte) { _, _ = c.WriteString(string(p)) },
		"WriteFrame":  func(c *Conn, p []byte) { echoFrames(c, p[4:]) },
	} {
		t.Run(name, func(t *testing.T) {
			eachSecurity(t, func(r connRig, accept acceptor) {
				piece := framed(string(bulk()[:size-4]))
				p, peer := accept(Config{MaxBuffered: 256 << 10, OnMessage: func(c *Conn, _ []byte) {
					for range writes {
						write(c, piece)
					}
				}})
				widen(p.Conn)
				peer.say("?")
				peer.receives(bytes.Repeat(piece, writes))
			})
		})
	}
}

func TestABroadcastBurstSparesTheClientsThatRead(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		const clients, bursts, burst = 40, 30, 20 << 10
		dropped := map[*Conn]error{}
		conns, peers := r.crowd(clients, Config{MaxBuffered: 16 << 10, OnClose: func(c *Conn, reason error) { dropped[c] = reason }})
		for range bursts {
			for piece := range slices.Chunk(bulk()[:burst], 100) {
				for _, c := range conns {
					echoBytes(c, piece)
				}
			}
			for _, peer := range peers[:clients/2] {
				peer.receives(bulk()[:burst])
			}
		}
		for i, c := range conns {
			r.require(errors.Is(dropped[c], ErrOverflow) == (i >= clients/2), "client %d was closed with %v", i, dropped[c])
		}
	})
}

func TestAReplyLargerThanMaxBufferedDoesNotBlameThePeer(t *testing.T) {
	eachSecurity(t, func(r connRig, accept acceptor) {
		p, peer := accept(Config{MaxBuffered: 64 << 10})
		_, err := p.Write(bulk())
		mustMatch(r.t, err, ErrOverflow)
		p.endsWith(ErrOverflow, ErrUnsent)
		text := p.reason.Error()
		r.require(strings.Contains(text, "MaxBuffered") && !strings.Contains(text, "keep up"), "the reason is %q", text)
		peer.seesReset()
	})
}

func TestAProcessThatWasStoppedServesWhatCameMeanwhile(t *testing.T) {
	for name, cfg := range map[string]Config{"IdleTimeout": {IdleTimeout: time.Minute}, "MaxSilence": {MaxSilence: time.Minute}} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				pass, served, closes := r.freeze(), 0, 0
				cfg.OnMessage, cfg.OnClose = func(*Conn, []byte) { served++ }, func(*Conn, error) { closes++ }
				conns, peers := r.crowd(2000, cfg)
				for _, peer := range peers[1:] {
					peer.say("?")
				}
				for _, c := range conns[1:] {
					(&connProbe{Conn: c, r: r}).awaitInput(1)
				}
				pass(time.Hour)
				r.until(func() bool { pass(time.Millisecond); return served+closes >= len(peers)-1 })
				pass(40 * time.Second) // MaxSilence leaves half its time for an answer to OnSilence
				r.require(served == len(peers)-1 && closes == 1, "%d were served, and %d closed", served, closes)
			})
		})
	}
}

func TestAProcessThatWasStoppedSparesPeersThatReadMeanwhile(t *testing.T) {
	for name, closes := range map[string]bool{"closing": true, "idle": false} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				pass, dropped := r.freeze(), 0
				conns, peers := r.crowd(300, Config{IdleTimeout: time.Minute, OnClose: func(*Conn, error) { dropped++ }})
				for _, c := range conns {
					if _, _ = c.WriteString(bulkText()[:1<<20]); closes {
						_ = c.Close()
					}
				}
				pass(0)
				for i, peer := range peers { // each takes all that the kernel has for it
					for p := (&connProbe{Conn: conns[i]}); p.undelivered() > p.Buffered(); {
						_ = peer.SetReadDeadline(time.Now().Add(time.Millisecond))
						_, _ = peer.Read(walkBuffer)
					}
				}
				pass(time.Hour)
				pass(time.Second)
				mustEqual(r.t, dropped, 0)
			})
		})
	}
}

func TestAMessageOfExactlyMaxMessageGetsThroughBehindAnyHeader(t *testing.T) {
	const limit = 5000
	eachBackend(t, func(t *testing.T, l *Loop) {
		for _, header := range []int{4, 8, 24} {
			split := func(data []byte, _ int) (int, []byte, error) {
				if len(data) < header {
					return 0, nil, nil
				}
				size := header + int(binary.BigEndian.Uint32(data))
				return size, data[header:min(size, len(data))], nil
			}
			for _, piece := range []int{7, 2 * limit} {
				for size, want := range map[int]error{limit: io.EOF, limit + 1: ErrTooLarge} {
					stream, got := binary.BigEndian.AppendUint32(nil, uint32(size)), 0
					cfg := Config{Split: split, MaxMessage: limit, OnMessage: func(_ *Conn, msg []byte) { got = len(msg) }}
					mustMatch(t, trickle(t, l, cfg, append(stream, bulk()[:header-4+size]...), func() int { return piece }), want)
					mustEqual(t, got == size, want == io.EOF)
				}
			}
		}
	})
}

func TestMaxSilenceIsRenewedByInputAlone(t *testing.T) {
	eachSecurity(t, func(r connRig, accept acceptor) {
		pass, probes := r.freeze(), 0
		p, peer := accept(Config{Split: Lines, MaxSilence: time.Minute, OnSilence: func(c *Conn) { probes++; echoBytes(c, []byte("?")) }})
		for i := range 3 {
			pass(29 * time.Second)
			mustEqual(r.t, probes, i)
			pass(2 * time.Second)
			mustEqual(r.t, probes, i+1)
			peer.receives([]byte("?"))
			pass(28 * time.Second)
			peer.say("!") // which is not even a whole message
			p.awaitInput(1)
			pass(0)
		}
		for range 59 {
			p.write([]byte("."))
			pass(time.Second)
		}
		r.require(!p.closed && probes == 4, "closed with %v, after %d calls of OnSilence", p.reason, probes)
		eventually(r.t, "the output is acknowledged", func() bool { return p.undelivered() == 0 }) // or the peer seems to be reading
		pass(2 * time.Second)
		r.require(p.closed, "not closed in time")
		mustMatch(r.t, p.reason, os.ErrDeadlineExceeded)
	})
}

func TestMaxSilenceDoesNotCountWhileInputIsHeldBack(t *testing.T) {
	for name, hold := range map[string]func(*connProbe) (release func()){
		"Pause":    func(p *connProbe) func() { p.Pause(); return p.Resume },
		"SetOwing": func(p *connProbe) func() { p.SetOwing(true, true); return func() { p.SetOwing(false, false) } },
		"Go": func(p *connProbe) func() {
			release, done := make(chan struct{}), false
			_ = p.Go(func() func() { <-release; return func() { done = true } })
			return func() {
				close(release)
				for !done {
					check(p.r.t, p.r.Run(Once))
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				pass := r.freeze()
				p, _ := r.accept("tcp", Config{MaxSilence: time.Minute})
				release := hold(p)
				pass(time.Hour)
				pass(59 * time.Second)
				release()
				pass(0)
				pass(25 * time.Second)
				pass(25 * time.Second)
				r.require(!p.closed, "closed early with %v", p.reason)
				passHours(p)
				p.endsWith(os.ErrDeadlineExceeded)
			})
		})
	}
}
