package ev_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

func TestWritesOfAnySizeArriveInOrder(t *testing.T) {
	sizes := slices.Concat([]int{0, 1, largeWrite, 3, 256<<10 + 1, 0, 1 << 20}, slices.Repeat([]int{7}, 5000), []int{largeWrite - 1})
	eachTransport(t, func(r connRig, network string) {
		p, peer := r.accept(network, Config{})
		total := 0
		for _, size := range sizes {
			own := bytes.Clone(bulk()[total : total+size])
			p.write(own)
			clear(own)
			total += size
		}
		r.settle()
		r.require(p.Buffered() > 0 && p.drains == 0, "%d bytes buffered, %d drains", p.Buffered(), p.drains)
		peer.receives(bulk()[:total])
		r.until(func() bool { return p.drains == 1 })
		r.require(p.Buffered() == 0, "a buffer is left")
	})
}

// The probe checks at each OnDrain that the connection is open and has nothing queued.
func TestOnDrainIsTrueWhenItRuns(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("unix", Config{OnMessage: echoBytes})
		p.write([]byte("a"))
		peer.say("b") // its answer falls into the turn that the drain has asked for
		peer.receives([]byte("ab"))
		r.until(func() bool { return p.drains == 2 })

		check(r.t, r.Post(func() { p.write([]byte("c")); r.Break(BreakNow) })) // "c" is sent, and its OnDrain is left due
		check(r.t, r.Run(Forever))
		p.write(bulk())
		r.settle()
		mustEqual(r.t, p.drains, 2)

		early := r.dial(r.listen("tcp", nil).Addr(), Config{})
		early.write(nil)
		r.until(func() bool { return early.drains == 1 })
	})
}

func TestSendKeepsEachSendersOrderAndCloseComesLast(t *testing.T) {
	const senders, each = 4, 2500
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("unix", Config{})
		padding := strings.Repeat(".", 100)
		check(r.t, r.start(func() error {
			var all sync.WaitGroup
			for sender := range senders {
				all.Go(func() {
					var line []byte
					for i := range each {
						line = fmt.Appendf(line[:0], "%d %d %s\n", sender, i, padding)
						if own := bytes.Clone(line); i%5 == 0 {
							_ = r.Post(func() { echoBytes(p.Conn, own) })
						} else if err := p.Send(line); err != nil {
							r.t.Error(err)
						}
					}
				})
			}
			all.Wait()
			return r.Post(func() { _ = p.Close() })
		})())
		got, err := peer.rest()
		check(r.t, err)
		var next [senders]int
		for line := range strings.Lines(string(got)) {
			sender := int(line[0] - '0')
			mustEqual(r.t, line, fmt.Sprintf("%d %d %s\n", sender, next[sender], padding))
			next[sender]++
		}
		mustEqual(r.t, next, [senders]int{each, each, each, each})
	})
}

func TestSendCountsAtOnceAndIsWaitedFor(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{})
		check(r.t, p.Send([]byte("sent")))
		p.write([]byte("written, "))
		mustEqual(r.t, p.Buffered(), len("written, sent"))
		check(r.t, p.Close())
		mustMatch(r.t, p.Send([]byte("late")), net.ErrClosed)
		peer.receivesAll([]byte("written, sent"))
	})
}

func TestSendFailsOnceThePeerHasReset(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{MaxBuffered: 1 << 30})
		p.write(bulk())
		err := r.start(func() (err error) {
			for i := 0; err == nil; i++ {
				if err = p.Send(bulk()[:100]); i == 500 {
					peer.reset()
				}
				runtime.Gosched()
			}
			return err
		})()
		mustMatch(r.t, err, net.ErrClosed)
		p.endsByReset(ErrUnsent)
		r.settle()
		r.require(p.Buffered() == 0, "%d bytes are kept", p.Buffered())
	})
}

func TestPassingMaxBufferedAbortsTheConnection(t *testing.T) {
	write := func(c *Conn, p []byte) error { _, err := c.Write(p); return err }
	for name, calls := range map[string][2]func(*Conn, []byte) error{
		"Write": {write, write}, "WriteFrame": {write, (*Conn).WriteFrame}, "Send": {(*Conn).Send, (*Conn).Send}, "both": {(*Conn).Send, write},
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				p, peer := r.accept("tcp", Config{MaxBuffered: 100})
				for i := 0; !p.closed; i++ { // the peer reads nothing
					if err := calls[i%2](p.Conn, bulk()[:60]); err != nil {
						r.require(err == ErrOverflow || err == net.ErrClosed, "write %d failed with %v", i, err)
					}
					check(r.t, r.Run(NoWait))
					r.require(p.Buffered() <= 100, "%d bytes are buffered", p.Buffered())
				}
				mustMatch(r.t, calls[1](p.Conn, nil), net.ErrClosed)
				p.endsWith(ErrOverflow, ErrUnsent)
				_, err := peer.rest()
				mustMatch(r.t, err, unix.ECONNRESET)
			})
		})
	}
}

func TestAMessageIsStableThroughoutItsCallback(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		s := r.listen("tcp", &Config{Workers: r.workers(4), Split: Frames, OnMessage: func(c *Conn, msg []byte) {
			before := string(msg)
			_ = append(msg, "must not reach the next frame"...)
			runtime.Gosched()
			if echoFrames(c, msg); len(msg) == 3 {
				_ = c.Close()
			}
			if runtime.Gosched(); string(msg) != before {
				r.t.Error("the message has changed")
			}
		}})
		streams := map[connPeer][]byte{}
		for i := range 8 {
			own := string(rune('a' + i))
			peer, stream := r.connect(s.Addr()), framed(own, strings.Repeat(own, 3000), own, strings.Repeat(own, 90_000), own+own+own)
			streams[peer] = stream
			go func() {
				for piece := range slices.Chunk(stream, 1111) {
					_, _ = peer.Write(piece)
				}
			}()
		}
		for peer, stream := range streams {
			peer.receivesAll(stream)
		}
	})
}

// readTogether returns connections whose input, "1\n2\n", the next iteration reads in one
// batch. The first message of all is handled by first, which is given the other connections.
func (r connRig) readTogether(n int, first func(own *connProbe, others []*connProbe)) ([]*connProbe, map[*connProbe]connPeer) {
	probes, peers := make([]*connProbe, n), map[*connProbe]connPeer{}
	for i := range probes {
		p, peer := r.accept("unix", Config{Split: Lines, OnMessage: func(*Conn, []byte) {
			if fn := first; fn != nil {
				first = nil
				fn(probes[i], slices.Delete(slices.Clone(probes), i, i+1))
			}
		}})
		probes[i], peers[p] = p, peer
	}
	for _, p := range probes {
		peers[p].say("1\n2\n")
	}
	return probes, peers
}

func TestInputReadAheadObeysAnEarlierCallback(t *testing.T) {
	var handed string
	for name, c := range map[string]struct {
		act  func(*connProbe)
		then func(*connProbe, connPeer)
	}{
		"Pause": {func(p *connProbe) { p.Pause() }, func(p *connProbe, _ connPeer) { p.gets(); p.Resume(); p.gets("1", "2") }},
		"Close": {func(p *connProbe) { _ = p.Close() }, func(p *connProbe, peer connPeer) { peer.halfClose(); p.endsWith(); p.gets() }},
		"Abort": {func(p *connProbe) { p.Abort(nil) }, func(p *connProbe, _ connPeer) { p.endsWith(net.ErrClosed); p.gets() }},
		"SetConfig": {
			func(p *connProbe) { p.SetConfig(p.observe(Config{})) },
			func(p *connProbe, _ connPeer) { p.gets("1\n2\n") },
		},
		"Detach": {
			func(p *connProbe) {
				handed = ""
				_ = p.Detach(func(nc net.Conn, unread []byte, _ error) { handed = string(unread); _ = nc.Close() })
			},
			func(p *connProbe, _ connPeer) { p.endsWith(); p.gets(); mustEqual(p.r.t, handed, "1\n2\n") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				var actor, victim *connProbe
				_, peers := r.readTogether(2, func(own *connProbe, others []*connProbe) {
					actor, victim = own, others[0]
					r.require(victim.unread() == 0, "the input was not read ahead")
					c.act(victim)
				})
				r.settle()
				actor.gets("1", "2")
				c.then(victim, peers[victim])
			})
		})
	}
}

func TestBreakNowInACallbackLeavesTheOtherMessagesForTheNextRun(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		probes, peers := r.readTogether(largestBatch+2, func(*connProbe, []*connProbe) { r.Break(BreakNow) })
		for _, peer := range peers {
			peer.halfClose()
		}
		check(r.t, r.Run(UntilDone))
		delivered := 0
		for _, p := range probes {
			delivered += len(p.messages)
		}
		mustEqual(r.t, delivered, 1)
		for _, p := range probes {
			p.endsWith(io.EOF)
			p.gets("1", "2")
		}
	})
}

func TestANestedRunServesTheOthersAndLeavesItsCallerAlone(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		others, otherPeers := r.readTogether(3, nil)
		var p *connProbe
		var peer connPeer
		p, peer = r.accept("unix", Config{Split: Lines, OnMessage: func(c *Conn, msg []byte) {
			if string(msg) != "outer" {
				return
			}
			peer.say("third\n")
			for _, other := range others {
				otherPeers[other].say("overwrites the buffer\n")
				other.gets("1", "2", "overwrites the buffer")
			}
			echoBytes(c, []byte("flushed"))
			peer.receives([]byte("flushed"))
			peer.halfClose()
			r.settle()
			mustEqual(r.t, string(msg), "outer")
		}})
		peer.say("outer\nsecond\n")
		check(r.t, r.Run(NoWait))
		p.endsWith(io.EOF)
		p.gets("outer", "second", "third")
	})
}

func TestANestedRunFinishesTheBatchButNotItsCallersClose(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var caller *connProbe
		r.readTogether(3, func(own *connProbe, others []*connProbe) {
			own.Abort(nil)
			check(r.t, r.Run(NoWait))
			r.require(len(others[0].messages)+len(others[1].messages) == 4 && !own.closed, "%q, %q, %v", others[0].messages, others[1].messages, own.closed)
			caller = own
		})
		r.until(func() bool { return caller != nil })
		caller.endsWith(net.ErrClosed)
		caller.gets("1")
	})
}

func TestAPanicClosesOnlyItsConnection(t *testing.T) {
	fail := func(*Conn) { panic(io.ErrNoProgress) }
	for name, cfg := range map[string]Config{
		"OnOpen":    {OnOpen: fail},
		"Split":     {Split: func([]byte, int) (int, []byte, error) { panic(io.ErrNoProgress) }},
		"OnMessage": {OnMessage: func(c *Conn, _ []byte) { fail(c) }},
		"OnDrain":   {OnMessage: echoBytes, OnDrain: fail},
		"OnEOF":     {OnEOF: fail},
		"OnClose":   {OnEOF: func(c *Conn) { c.Abort(io.ErrNoProgress) }, OnClose: func(c *Conn, _ error) { fail(c) }},
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				_, other := r.accept("unix", Config{OnMessage: echoBytes})
				p, peer := r.accept("unix", cfg)
				if p.fd() >= 0 {
					peer.say("x")
					peer.halfClose()
				}
				p.endsWith(io.ErrNoProgress)
				other.pings()
				r.shutsDownAtOnce(p.server)
			})
		})
	}
}

func TestGoexitInACallbackLeavesTheLoopUsable(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var quitter *connProbe
		probes, _ := r.readTogether(3, func(own *connProbe, _ []*connProbe) { quitter = own; runtime.Goexit() })
		var running sync.WaitGroup
		running.Go(func() { _ = r.Run(UntilDone) })
		running.Wait()
		r.until(func() bool { return quitter.closed })
		r.require(strings.Contains(quitter.reason.Error(), "Goexit"), "closed with %v", quitter.reason)
		for _, p := range probes {
			if p != quitter {
				p.gets("1", "2")
			}
		}
	})
}

func TestNoCallWaitsForTheLoopInsideACallback(t *testing.T) {
	for _, where := range []string{"OnOpen", "OnMessage", "OnDrain", "OnEOF", "OnClose"} {
		t.Run(where, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				var dialed *connProbe
				var server *Server
				target, finished := r.listen("tcp", nil), 0
				in := func(name string) func(*Conn) {
					return func(c *Conn) {
						if name == where && dialed == nil {
							dialed = r.dial(target.Addr(), Config{})
							check(r.t, r.Lookup(context.Background(), nil, "127.0.0.1", func([]netip.Addr, error) { finished++ }))
							rpc := r.Dial("tcp", target.Addr().String(), RPC())
							check(r.t, Invoke(context.Background(), rpc, "any", nil, func(any, error) { finished++ }))
							server.Shutdown(patience, func() { finished++ })
							check(r.t, r.Close())
							r.require(finished == 0 && !dialed.closed, "a callback ran inside its cause")
						}
					}
				}
				server = r.listen("unix", &Config{
					OnOpen: in("OnOpen"), OnDrain: in("OnDrain"),
					OnMessage: func(c *Conn, msg []byte) { echoBytes(c, msg); in("OnMessage")(c) },
					OnEOF:     func(c *Conn) { in("OnEOF")(c); _ = c.Close() },
					OnClose:   func(c *Conn, _ error) { in("OnClose")(c) },
				})
				peer := r.connect(server.Addr())
				peer.say("x")
				peer.halfClose()
				check(r.t, r.Run(UntilDone))
				r.require(finished == 3 && dialed.closed, "%d finished; the dial closed: %v", finished, dialed.closed)
			})
		})
	}
}

func TestABusyConnectionStarvesNoOther(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		more := func(c *Conn) { echoBytes(c, bulk()[:64<<10]) }
		var moved int
		peer := r.connect(r.listen("tcp", &Config{OnOpen: more, OnDrain: more, OnMessage: func(*Conn, []byte) { moved++ }}).Addr())
		go func() { _, _ = io.Copy(io.Discard, peer) }()
		go func() {
			for err := error(nil); err == nil; {
				_, err = peer.Write(bulk())
			}
		}()
		var repost func()
		repost = func() { _ = r.Post(repost) }
		repost()
		_, other := r.accept("tcp", Config{OnMessage: echoBytes})
		r.until(func() bool { return moved > 10 })
		for range 3 {
			other.pings()
			r.iterationsIn(time.Millisecond) // needs a timer to fire
		}
	})
}

func TestSetConfigSplitsWhatIsLeftAnew(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var p *connProbe
		p, peer := r.accept("tcp", Config{Split: Lines, OnMessage: func(c *Conn, _ []byte) { c.SetConfig(p.observe(Config{Split: Frames})) }})
		peer.say("upgrade\n" + string(framed("a\nb")) + "\x00\x00\x01\x00half\n")
		p.gets("upgrade", "a\nb")
		r.settle()
		p.SetConfig(p.observe(Config{Split: Lines, IdleTimeout: time.Millisecond})) // in mid-frame, with no new input
		p.gets("upgrade", "a\nb", "\x00\x00\x01\x00half")
		p.endsWith(os.ErrDeadlineExceeded)
	})
}

func TestOnOpenWaitsForTLSThatIsTurnedOnBeforeIt(t *testing.T) {
	serverTLS, clientTLS := localTLS(0)
	clientTLS.ServerName = "localhost"
	eachConnRig(t, func(r connRig) {
		secure := false
		near, _ := connectedPair(r.t, r.Loop, nil, &Config{TLS: serverTLS})
		p := &connProbe{r: r}
		near.SetConfig(p.observe(Config{TLS: clientTLS, OnOpen: func(c *Conn) { secure = c.TLS() != nil }}))
		r.until(func() bool { return p.opened || p.closed })
		r.require(secure, "OnOpen ran before the handshake; %v", p.reason)
	})
}

func TestAConnectionThatThePollRefusesIsClosed(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{})
		DropFromPoll(r.Loop, p.fd())
		p.endsWith(os.ErrInvalid)
		_, err := peer.rest()
		mustMatch(r.t, err, unix.ECONNRESET)
	})
}

func TestDetachLosesNoByte(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		var taken net.Conn
		var unread []byte
		p, peer := r.accept(network, Config{Split: Lines, OnMessage: func(c *Conn, _ []byte) {
			echoBytes(c, bulk())
			check(r.t, c.Send([]byte("sent")))
			check(r.t, c.Detach(func(nc net.Conn, rest []byte, err error) { taken, unread = nc, rest; check(r.t, err) }))
			mustMatch(r.t, c.Close(), net.ErrClosed)
		}})
		peer.say("detach\nread\n")
		p.gets("detach")
		peer.say("left in the kernel")
		r.settle()
		r.require(taken == nil, "handed over before the flush")
		peer.receives(slices.Concat(bulk(), []byte("sent")))
		p.endsWith()
		mustEqual(r.t, string(unread), "read\n")
		own := newWirePeer(r.t, taken)
		own.hear("left in the kernel")
		own.say("direct")
		check(r.t, own.Close())
		peer.receivesAll([]byte("direct"))
	})
}

func TestDetachReportsAPeerThatStallsOrResets(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for _, stall := range []time.Duration{patience, 20 * time.Millisecond} {
			*StallTimeoutOf(r.Loop) = stall
			p, peer := r.accept("tcp", Config{})
			var told error
			p.write(bulk())
			check(r.t, p.Detach(func(nc net.Conn, _ []byte, err error) { told = err; mustEqual(r.t, nc, nil) }))
			if stall == patience {
				peer.reset()
				p.endsByReset(ErrUnsent)
			} else {
				p.endsWith(os.ErrDeadlineExceeded, ErrUnsent)
			}
			mustEqual(r.t, told, p.reason)
		}
	})
}

func TestAdoptOwnsANonBlockingDuplicate(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for _, asFile := range []bool{false, true} {
			addr, next := acceptWires(r.t)
			nc, err := net.Dial("tcp", addr)
			check(r.t, err)
			f, err := nc.(*net.TCPConn).File()
			check(r.t, err)
			f.Fd() // makes the socket block
			p := &connProbe{r: r}
			if cfg := (Config{OnMessage: echoBytes}); asFile {
				p = r.adopt(f, cfg)
				check(r.t, nc.Close())
			} else {
				p.Conn, err = r.Adopt(nc.(*net.TCPConn), p.observe(cfg))
				check(r.t, errors.Join(err, f.Close()))
			}
			r.require(nc.Close() != nil && f.Close() != nil, "the original is still open")
			liveHeap() // runs finalizers
			status, _ := unix.FcntlInt(uintptr(p.fd()), unix.F_GETFL, 0)
			flags, _ := unix.FcntlInt(uintptr(p.fd()), unix.F_GETFD, 0)
			r.require(status&unix.O_NONBLOCK != 0 && flags&unix.FD_CLOEXEC != 0, "status %#x, flags %#x", status, flags)
			mustEqual(r.t, p.RemoteAddr().String(), addr)
			r.peer(next().Conn).pings()
		}
	})
}

func TestAdoptRefusesWhatIsNoOpenStream(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		defer noteResources(r.t)()
		udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		check(r.t, err)
		_, err = r.Adopt(udp, nil)
		mustMatch(r.t, err, errors.ErrUnsupported)
		check(r.t, udp.Close())
		_, err = r.Adopt(udp, nil)
		mustMatch(r.t, err, net.ErrClosed)
	})
}

func TestAdoptedPipesAndFilesAreStreams(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		out, in, err := os.Pipe()
		check(r.t, err)
		reader, writer, file := r.adopt(out, Config{}), r.adopt(in, Config{}), r.adopt(bulkFile(r.t), Config{})
		mustMatch(r.t, reader.CloseWrite(), unix.ENOTSOCK)
		mustMatch(r.t, reader.Detach(nil), unix.ENOTSOCK)
		writer.write(bulk()[:1<<20])
		check(r.t, errors.Join(writer.SendFile(bulkFile(r.t), 1<<20, 1<<20), writer.CloseWrite()))
		writer.endsWith()
		for _, p := range []*connProbe{reader, file} {
			p.endsWith(io.EOF)
			r.require(strings.Join(p.messages, "") == string(bulk()) && p.RemoteAddr() == nil, "got %d bytes from %v", p.received, p.RemoteAddr())
		}
	})
}

func TestSendFileKeepsItsPlaceAmongWrites(t *testing.T) {
	eachTransport(t, func(r connRig, network string) {
		p, peer := r.accept(network, Config{MaxBuffered: 1000})
		f, fds := bulkFile(r.t), openFDs(r.t)
		var want []byte
		for i, span := range [][2]int64{{5, 0}, {7, 100}, {0, 2 << 20}, {1<<20 + 1, largeWrite}} {
			p.write([]byte(strconv.Itoa(i)))
			check(r.t, p.SendFile(f, span[0], span[1]))
			want = slices.Concat(want, []byte(strconv.Itoa(i)), bulk()[span[0]:][:span[1]])
		}
		mustMatch(r.t, p.SendFile(f, -1, 1), os.ErrInvalid)
		r.require(p.Buffered() > 1<<20 && p.Buffered() <= len(want), "%d bytes of %d are buffered", p.Buffered(), len(want))
		check(r.t, f.Close())
		peer.receives(want)
		r.require(openFDs(r.t) < fds && !p.closed, "a descriptor is left, or the connection has closed")
	})
}

func TestSendFileOfAShortFileAborts(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for _, size := range []int64{100, 1 << 20} {
			p, peer := r.accept("tcp", Config{})
			f, fds := bulkFile(r.t), openFDs(r.t)
			_, _ = p.SendFile(f, int64(len(bulk())-50), size), p.SendFile(f, 0, 1<<20)
			_, err := peer.rest()
			mustMatch(r.t, err, unix.ECONNRESET)
			r.until(func() bool { return p.closed })
			mustMatch(r.t, p.reason, io.ErrUnexpectedEOF)
			r.require(openFDs(r.t) < fds, "a descriptor is left")
		}
	})
}
