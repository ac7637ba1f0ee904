package ev_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

func TestInputThatEndsAtOnceIsAllDelivered(t *testing.T) {
	want := slices.Repeat([]string{string(bulk()[:1020])}, 100)
	for name, onMessage := range map[string]func(*Conn, []byte){"silent": nil, "answering into the void": echoFrames} {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(r connRig, network string) {
				p, peer := r.accept(network, Config{Split: Frames, OnMessage: onMessage})
				sent := r.start(func() error { _, err := peer.Write(framed(want...)); return errors.Join(err, peer.Close()) })
				p.Pause()
				check(r.t, sent())
				p.Resume()
				if p.gets(want...); onMessage == nil {
					p.endsWith(io.EOF)
				} else {
					p.endsByReset(ErrUnsent)
				}
			})
		})
	}
}

func TestCloseDeliversWhatWasWritten(t *testing.T) {
	output := bytes.Repeat(bulk(), 4)
	eachTransport(t, func(r connRig, network string) {
		p, peer := r.accept(network, Config{})
		p.write(output)
		check(r.t, p.Close())
		r.settle()
		r.require(!p.closed && p.Buffered() > 0, "Close did not wait for the peer")
		peer.receivesAll(output)
		check(r.t, peer.Close())
		p.endsWith()
	})
}

func TestCloseKeepsRunAliveUntilTheOutputHasArrived(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		addr, next := acceptWires(r.t)
		c := r.Dial("tcp", addr, nil)
		echoBytes(c, bytes.Repeat(bulk(), 4))
		check(r.t, c.Close())
		ended := make(chan error)
		go func() { ended <- errors.Join(r.Run(UntilDone), r.Close()) }()
		peer := next()
		n, err := io.Copy(io.Discard, peer)
		check(r.t, errors.Join(err, peer.Close(), receive(r.t, ended)))
		mustEqual(r.t, int(n), 4*len(bulk()))
	})
}

func TestCloseGivesUpOnAPeerThatTakesNothing(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		*StallTimeoutOf(r.Loop) = 50 * time.Millisecond
		p, _ := r.accept(network, Config{})
		_, other := r.accept(network, Config{OnMessage: echoBytes})
		p.write(bulk())
		check(r.t, p.Close())
		other.pings()
		p.endsWith(os.ErrDeadlineExceeded, ErrUnsent)
	})
}

// The clock is the test's, so that each sip comes within the limit however slow the machine is.
func TestAPeerThatSipsFromTheKernelsQueueIsNotGivenUp(t *testing.T) {
	for name, closes := range map[string]bool{"closing": true, "idle": false} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				pass := r.freeze()
				step := func() { pass(61 * time.Second) }
				p, peer := r.accept("tcp", Config{IdleTimeout: time.Minute})
				check(r.t, peer.Conn.(*net.TCPConn).SetReadBuffer(64<<10))
				check(r.t, unix.SetsockoptInt(p.fd(), unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20))
				if p.write(bulk()[:400<<10]); p.Buffered() > 0 {
					r.t.Skip("the kernel's queue is too small")
				}
				if closes {
					check(r.t, p.Close())
				}
				check(r.t, r.Run(NoWait))
				for range 2 {
					for before := p.undelivered(); p.undelivered() == before; time.Sleep(time.Millisecond) {
						_, err := peer.Read(make([]byte, 8<<10))
						check(r.t, err)
					}
					step()
					r.require(!p.closed, "closed with %v", p.reason)
				}
				for range 20 {
					step()
				}
				mustMatch(r.t, p.reason, os.ErrDeadlineExceeded)
			})
		})
	}
}

func TestCloseStopsWaitingForThePeersEOF(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		for _, linger := range []time.Duration{20 * time.Millisecond, -1} {
			p, peer := r.accept(network, Config{Linger: linger})
			p.Pause()
			peer.say("never read")
			p.write([]byte("bye"))
			check(r.t, p.Close())
			p.endsWith()
			peer.receivesAll([]byte("bye"))
		}
	})
}

func TestCloseOverUnreadInputKeepsTheReply(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		p, peer := r.accept(network, Config{Linger: patience, OnMessage: func(c *Conn, _ []byte) { echoBytes(c, bulk()); _ = c.Close() }})
		check(r.t, peer.startSending(bytes.Repeat(bulk(), 2))())
		peer.receivesAll(bulk())
		check(r.t, peer.Close())
		p.endsWith()
		mustEqual(r.t, len(p.messages), 1)
	})
}

func TestCloseTellsOfOutputThatAResetHasDestroyed(t *testing.T) {
	for name, size := range map[string]int{"in the kernel": 200 << 10, "in memory": len(bulk())} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				p, peer := r.accept("tcp", Config{})
				p.write(bulk()[:size])
				check(r.t, p.Close())
				r.settle()
				peer.reset()
				p.endsByReset(ErrUnsent)
			})
		})
	}
}

func TestAbortDropsOutputAndResetsThePeer(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for reason, want := range map[error]error{nil: net.ErrClosed, io.ErrNoProgress: io.ErrNoProgress} {
			p, peer := r.accept("tcp", Config{})
			p.write([]byte("never"))
			p.Abort(reason)
			r.require(!p.closed, "OnClose ran inside Abort")
			got, err := peer.rest()
			mustMatch(r.t, err, unix.ECONNRESET)
			mustEqual(r.t, string(got), "")
			p.endsWith(want, ErrUnsent)
		}
	})
}

func TestAHalfClosedPeerGetsALateReply(t *testing.T) {
	reply := bytes.Repeat(bulk(), 2)
	eachTransport(t, func(r connRig, network string) {
		p, peer := r.accept(network, Config{OnEOF: stayOpen})
		peer.say("request")
		peer.halfClose()
		r.until(func() bool { return p.eofs == 1 })
		r.settle()
		p.write(reply)
		check(r.t, p.CloseWrite())
		peer.receivesAll(reply)
		p.endsWith(io.EOF)
	})
}

func TestAHalfClosedPeerGetsRepliesFromAWorkerPool(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		jobs := make(chan func(), 3)
		p, peer := r.accept(network, Config{Split: Frames, OnMessage: func(c *Conn, msg []byte) {
			reply := framed(string(msg))
			c.Pause()
			jobs <- func() { _, _ = c.Send(reply), c.Loop().Post(c.Resume) }
		}})
		peer.say(string(framed("a", "b", "c")))
		peer.halfClose()
		for range 3 {
			r.until(func() bool { return len(jobs) == 1 })
			r.settle()
			go (<-jobs)()
		}
		peer.receivesAll(framed("a", "b", "c"))
		p.endsWith(io.EOF)
	})
}

func TestCloseWriteFollowsTheOutputAndLeavesInputOpen(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		p, peer := r.accept(network, Config{OnEOF: stayOpen})
		p.write(bulk())
		check(r.t, p.CloseWrite())
		_, err := p.Write([]byte("late"))
		mustMatch(r.t, err, net.ErrClosed)
		peer.receivesAll(bulk())
		r.settle()
		peer.say("more")
		p.gets("more")
		peer.halfClose()
		p.endsWith(io.EOF)
		mustEqual(r.t, p.eofs, 1)
	})
}

func TestAResetAfterEOFClosesTheConnection(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{OnEOF: stayOpen})
		peer.halfClose()
		r.until(func() bool { return p.eofs == 1 })
		peer.reset()
		p.endsByReset()
	})
}

func TestAPausedConnectionSleepsThroughAReset(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for _, lastWords := range []string{"", "why"} {
			p, peer := r.accept("tcp", Config{OnOpen: (*Conn).Pause})
			if peer.say(lastWords); lastWords != "" {
				p.awaitInput(len(lastWords))
				r.settle()
			}
			peer.reset()
			if p.awaitReset(); lastWords != "" {
				r.settle()
				r.require(!p.closed && len(p.messages) == 0, "the pause was not kept")
				p.Resume()
				p.gets(lastWords)
			}
			p.endsByReset()
		}
	})
}

func TestAWriteAfterAResetIsReported(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for _, size := range []int{1, largeWrite} {
			p, peer := r.accept("tcp", Config{})
			peer.reset()
			p.awaitReset()
			_, err := p.Write(bulk()[:size]) // a large write finds out at once
			r.require((err == net.ErrClosed) == (size == largeWrite), "a write of %d bytes returned %v", size, err)
			r.require(!p.closed, "OnClose ran inside Write")
			p.endsByReset(ErrUnsent)
		}
	})
}

func TestAClosedConnectionLeavesItsDescriptorsNextOwnerAlone(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		old, _ := r.accept("tcp", Config{OnClose: func(c *Conn, _ error) { mustMatch(r.t, c.Close(), net.ErrClosed) }})
		fd, file := old.fd(), bulkFile(r.t)
		near, far := wireAndFile(r.t)
		peer := &connProbe{r: r}
		peer.Conn = mustAdopt(r.t, r.Loop, near.Conn.(*net.UnixConn), peer.observe(Config{}))
		old.Abort(nil)
		old.endsWith(net.ErrClosed)
		var fillers []*os.File // take the lower numbers, so that the heir gets this one
		for len(fillers) == 0 || int(fillers[len(fillers)-1].Fd()) < fd {
			filler, err := os.Open(os.DevNull)
			check(r.t, err)
			defer filler.Close()
			fillers = append(fillers, filler)
		}
		check(r.t, fillers[len(fillers)-1].Close())
		heir := r.adopt(far, Config{OnMessage: echoBytes})
		mustEqual(r.t, heir.fd(), fd)
		_, err := old.Write(bulk())
		for _, err := range []error{
			err, old.WriteFrame(nil), old.SendFile(file, 0, 1), old.CloseWrite(), old.Close(),
			old.Detach(func(net.Conn, []byte, error) { r.t.Error("detached") }),
			r.start(func() error { return old.Send([]byte("stray")) })(),
		} {
			mustMatch(r.t, err, net.ErrClosed)
		}
		old.Abort(nil)
		old.Pause()
		old.Resume()
		old.Throttle(Read|Write, NewRate(1))
		old.SetConfig(old.observe(Config{IdleTimeout: time.Nanosecond}))
		peer.write([]byte("ping"))
		r.settle()
		peer.gets("ping")
		r.require(!heir.closed && old.Buffered() == 0, "the old connection had an effect")
	})
}

func TestIdleTimeout(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		p, peer := r.accept("tcp", Config{IdleTimeout: time.Minute})
		for i := range 3 { // input postpones it
			pass(59 * time.Second)
			peer.say("x")
			p.awaitInput(1)
			pass(0)
			mustEqual(r.t, p.received, i+1)
		}
		p.Pause() // the silence is not the peer's fault, and Resume starts the count again
		pass(time.Hour)
		pass(59 * time.Second)
		p.Resume()
		pass(0)
		pass(59 * time.Second)
		p.write([]byte("y")) // and so does output
		pass(0)
		eventually(r.t, "the byte is acknowledged", func() bool { return p.undelivered() == 0 })
		pass(59 * time.Second)
		r.require(!p.closed, "closed early with %v", p.reason)
		pass(2 * time.Second)
		r.require(p.closed, "not closed in time")
		p.endsWith(os.ErrDeadlineExceeded)
		peer.receivesAll([]byte("y"))
		check(r.t, p.server.Close()) // which would fail if the listener had timed out too
	})
}

func TestGatheredWritesAreSentWhateverStopsTheLoop(t *testing.T) {
	for name, stop := range map[string]func(*connProbe){
		"Break":        func(c *connProbe) { c.Loop().Break(BreakOne) },
		"BreakNow":     func(c *connProbe) { c.Loop().Break(BreakNow) },
		"Loop.Close":   func(c *connProbe) { _ = c.Loop().Close() },
		"Server.Close": func(c *connProbe) { _ = c.server.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				var p *connProbe
				p, peer := r.accept("tcp", Config{OnMessage: func(c *Conn, msg []byte) { echoBytes(c, msg); stop(p) }})
				peer.say("last")
				check(r.t, r.Run(UntilDone))
				peer.hear("last")
			})
		})
	}
}

func TestLoopCloseEndsConnectionsInEveryState(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var all []*connProbe
		add := func(prepare func(*connProbe)) (*connProbe, connPeer) {
			p, peer := r.accept("tcp", Config{})
			all = append(all, p)
			prepare(p)
			return p, peer
		}
		stalled, _ := add(func(p *connProbe) { p.write(bulk()); _ = p.Close() })
		paused, _ := add(func(p *connProbe) { p.Pause() })
		var detachErr error
		detaching, _ := add(func(p *connProbe) {
			p.write(bulk())
			_ = p.Detach(func(_ net.Conn, _ []byte, err error) { detachErr = err })
		})
		sending, peer := add(func(p *connProbe) { check(r.t, p.Send([]byte("posted"))) })
		cleaned := false
		r.NewHook(Cleanup, func(*Watcher) { cleaned = !slices.ContainsFunc(all, func(p *connProbe) bool { return !p.closed }) }).Start()
		check(r.t, r.Close())
		r.require(cleaned, "the cleanup hook did not follow every OnClose")
		stalled.endsWith(net.ErrClosed, ErrUnsent)
		paused.endsWith(net.ErrClosed)
		detaching.endsWith(net.ErrClosed, ErrUnsent)
		mustMatch(r.t, detachErr, net.ErrClosed)
		sending.endsWith(net.ErrClosed)
		peer.hear("posted")
		peer.hearEOF()
	})
}

func TestNegativeLingerDoesNotAbortADetach(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		p, _ := r.accept("tcp", Config{Linger: -1, IdleTimeout: time.Hour})
		check(r.t, r.Post(func() {
			check(r.t, p.Detach(func(nc net.Conn, _ []byte, err error) {
				if err == nil {
					_ = nc.Close()
				}
			}))
		}))
		pass(2 * time.Hour) // the idle timeout is due in the iteration that detaches
		p.endsWith()
	})
}

func TestIdleTimeoutSparesAConnectionThatWaitsForItsRate(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		pass := r.freeze()
		p, _ := r.accept("tcp", Config{IdleTimeout: time.Millisecond})
		p.Throttle(Write, NewRate(1))
		p.write(bulk()[:1000])
		for range 50 {
			pass(10 * time.Millisecond)
		}
		r.require(!p.closed && p.Buffered() > 0, "closed with %v", p.reason)
	})
}
