package ev_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// These tests hold that what peers can make a process keep is bounded for all together.

const smallBudget = 4 << 20

func eachBudgetRig(t *testing.T, test func(r connRig)) {
	t.Helper()
	if testing.Short() {
		t.Skip("a peer may stall for a second before it is dropped")
	}
	eachBackend(t, func(t *testing.T, _ *Loop) {
		l, err := New(Options{MaxBuffered: smallBudget, Logger: slog.New(slog.DiscardHandler)})
		check(t, err)
		t.Cleanup(func() { _ = l.Close() })
		test(connRig{l, t})
	})
}

// A download server answers each line with so many bytes of bulk, and notes why it closes.
type downloadServer struct {
	mu      sync.Mutex
	reasons map[string]error // by the client's address
}

func (s *downloadServer) config() Config {
	s.reasons = map[string]error{}
	return Config{
		Split:  Lines,
		OnOpen: narrow,
		OnMessage: func(c *Conn, line []byte) {
			size, _ := strconv.Atoi(string(line))
			echoBytes(c, bulk()[:size])
		},
		OnClose: func(c *Conn, reason error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.reasons[c.RemoteAddr().String()] = reason
		},
	}
}

// dropped returns those of peers that were closed for the budget's sake.
func (s *downloadServer) dropped(peers ...connPeer) (victims []connPeer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, peer := range peers {
		if errors.Is(s.reasons[peer.LocalAddr().String()], ErrOverBudget) {
			victims = append(victims, peer)
		}
	}
	return victims
}

func (p connPeer) asksFor(size int) { p.say(fmt.Sprintln(size)) }

func (p connPeer) downloads(size int) {
	p.t.Helper()
	p.asksFor(size)
	p.receives(bulk()[:size])
}

func totalBuffered(conns []*Conn) (total int) {
	for _, c := range conns {
		total += c.Buffered()
	}
	return total
}

// hurry makes the loop's clock run ten times as fast, so that a test need not sit out the
// time for which a peer may stall. The test's own readers must not wait for the loop's timers.
func (r connRig) hurry() {
	clock := ClockOf(r.Loop)
	real := *clock
	start := real()
	*clock = func() time.Duration { return start + 10*(real()-start) }
}

func TestClientsThatNeverReadStayWithinTheBudget(t *testing.T) {
	const clients, size = 40, 1 << 20
	eachBudgetRig(t, func(r connRig) {
		var s downloadServer
		log, peak := r.recordLog(), 0
		conns, peers := r.crowd(clients, s.config())
		r.NewHook(Prepare, func(*Watcher) { peak = max(peak, totalBuffered(conns)) }).Start()
		for _, peer := range peers {
			peer.asksFor(size)
		}
		r.until(func() bool { return len(s.dropped(peers...)) > 0 })
		r.connect(conns[0].LocalAddr()).downloads(size)
		r.require(peak <= smallBudget+size, "%d bytes were buffered", peak)
		victim := s.dropped(peers...)[0]
		mustMatch(r.t, s.reasons[victim.LocalAddr().String()], ErrUnsent)
		victim.seesReset()
		r.require(regexp.MustCompile(`level=WARN.*too much memory`).MatchString(log.String()), "the log is %.500q", log)
	})
}

func TestTheBudgetHoldsInputBackBeforeItDropsAnyone(t *testing.T) {
	const clients, requests, size = 10, 20, 128 << 10
	eachBudgetRig(t, func(r connRig) {
		var s downloadServer
		cfg, pass := s.config(), r.freeze() // so no one stalls for long
		cfg.HighWater = -1
		conns, peers := r.crowd(clients, cfg)
		for range requests {
			for _, peer := range peers {
				peer.asksFor(size)
			}
			pass(0)
		}
		const oneClients = requests * size // the one that passes the budget may go on
		r.require(totalBuffered(conns) <= smallBudget+oneClients+size && len(s.reasons) == 0, "%d bytes are buffered; closes: %v", totalBuffered(conns), s.reasons)
		var readers []func() error
		for _, peer := range peers {
			readers = append(readers, r.start(func() error { _, err := io.CopyN(io.Discard, peer, requests*size); return err }))
		}
		for _, wait := range readers {
			check(r.t, wait())
		}
	})
}

func TestTheBudgetDropsTheStalestFirstAndNoMoreThanItMust(t *testing.T) {
	const size = 1 << 20
	eachBudgetRig(t, func(r connRig) {
		var s downloadServer
		conns, peers := r.crowd(5, s.config())
		order := []int{2, 0, 4, 1, 3}
		for _, i := range order { // only the last passes the budget
			echoBytes(conns[i], bulk()[:size])
			r.iterationsIn(250 * time.Millisecond)
		}
		r.until(func() bool { return len(s.reasons) > 0 })
		r.settle()
		victims := len(s.reasons)
		r.require(victims <= 2, "%d were dropped", victims)
		for rank, i := range order {
			r.require(len(s.dropped(peers[i])) == 1 == (rank < victims), "of %d victims, the client that stalled as number %d: %v", victims, rank, s.reasons)
		}
		widen(conns[3])
		peers[3].receives(bulk()[:size])
	})
}

func TestAReaderThatKeepsUpIsNeverTheBudgetsVictim(t *testing.T) {
	eachBudgetRig(t, func(r connRig) {
		var s downloadServer
		conns, peers := r.crowd(30, s.config())
		reader, hoarders := peers[0], peers[1:]
		reader.asksFor(len(bulk())) // so it is the oldest, and holds the most
		reader.receives(bulk()[:1])
		for _, peer := range hoarders {
			peer.asksFor(512 << 10)
		}
		var enough atomic.Bool
		read := r.start(func() (err error) {
			for left := int64(len(bulk()) - 1); err == nil && left > 0; left -= 8 << 10 {
				if _, err = io.CopyN(io.Discard, reader, min(left, 8<<10)); !enough.Load() {
					time.Sleep(10 * time.Millisecond)
				}
			}
			return err
		})
		r.until(func() bool { return len(s.dropped(peers...)) >= 5 })
		enough.Store(true)
		widen(conns[0])
		check(r.t, read())
		mustEqual(r.t, conns[0].Buffered(), 0)
	})
}

func TestAStreamOfNewHoardersStarvesNoOlderClient(t *testing.T) {
	eachBudgetRig(t, func(r connRig) {
		var s downloadServer
		requireDescriptors(r.t, 4000)
		r.hurry()
		conns, peers := r.crowd(2, s.config())
		peers[0].downloads(1) // the other has not said anything yet
		hoarders, addr := 0, conns[0].LocalAddr()
		r.NewTimer(0, 20*time.Millisecond, func(*Timer) { // faster than they are dropped
			hoarders++
			r.require(hoarders < 2000, "%d hoarders have come, and an older client is still waiting", hoarders)
			r.connect(addr).asksFor(len(bulk()))
		}).Start()
		r.until(func() bool { return hoarders > 5 })
		peers[1].downloads(1)
		for range 3 {
			peers[0].downloads(1)
		}
	})
}

func TestReadersThatTogetherPassTheBudgetAreAllServed(t *testing.T) {
	eachBudgetRig(t, func(r connRig) {
		var s downloadServer
		var readers []func() error
		_, peers := r.crowd(30, s.config())
		for _, peer := range peers {
			peer.asksFor(1 << 20)
			readers = append(readers, r.start(func() error { _, err := io.CopyN(io.Discard, peer, 1<<20); return err }))
		}
		for _, wait := range readers {
			check(r.t, wait())
		}
	})
}

func TestTheBudgetSparesConnectionsThatHoldNothing(t *testing.T) {
	eachBudgetRig(t, func(r connRig) {
		var s downloadServer
		conns, peers := r.crowd(100, s.config())
		for _, c := range conns[95:] {
			echoBytes(c, bulk())
		}
		r.until(func() bool { return len(s.reasons) > 0 })
		for _, idle := range peers[:95] {
			idle.downloads(1)
		}
	})
}

func TestAGroupSharesItsBudget(t *testing.T) {
	const size = 1 << 20
	eachConnRig(t, func(r connRig) {
		workers, err := NewGroup(4, Options{MaxBuffered: smallBudget, Logger: *LoggerOf(r.Loop)})
		check(r.t, err)
		defer workers.Close()
		var s downloadServer
		cfg := s.config()
		cfg.Workers = workers
		addr := r.listen("tcp", &cfg).Addr()
		var peers []connPeer
		for range 8 { // each loop's part is within the budget
			peers = append(peers, r.connect(addr))
			peers[len(peers)-1].asksFor(size)
		}
		r.until(func() bool { return len(s.dropped(peers...)) > 0 })
		for range workers.Loops() {
			r.connect(addr).downloads(size)
		}
	})
}

func TestTheHoardOfOneLoopDoesNotStopTheOthersOfItsGroup(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		workers, err := NewGroup(2, Options{MaxBuffered: smallBudget, Logger: *LoggerOf(r.Loop)})
		check(r.t, err)
		defer workers.Close()
		var s downloadServer
		var addrs []net.Addr
		cfg := s.config()
		for _, l := range workers.Loops() {
			addrs = append(addrs, onLoop(r.t, l, func() net.Addr { return connRig{l, r.t}.listen("tcp", &cfg).Addr() }))
		}
		for range 3 {
			hoarder := r.connect(addrs[0])
			hoarder.asksFor(len(bulk()))
			hoarder.receives(bulk()[:1])
		}
		r.connect(addrs[1]).downloads(len(bulk()))
	})
}

func TestEveryEndGivesItsBytesBackToTheBudget(t *testing.T) {
	eachBudgetRig(t, func(r connRig) {
		for _, end := range []func(*connProbe, connPeer){
			func(p *connProbe, _ connPeer) { p.Abort(nil) },
			func(p *connProbe, _ connPeer) { _ = p.server.Close() },
			func(p *connProbe, peer connPeer) { _ = p.Close(); go io.Copy(io.Discard, peer) }, //nolint:errcheck // it ends with the test
			func(p *connProbe, peer connPeer) {
				_ = p.Detach(func(nc net.Conn, _ []byte, _ error) { _ = nc.Close() })
				go io.Copy(io.Discard, peer) //nolint:errcheck // likewise
			},
			func(_ *connProbe, peer connPeer) { _ = peer.Close() },
		} {
			for _, accept := range slices.Repeat([]func(string, Config) (*connProbe, connPeer){r.accept, r.acceptTLS}, 2) {
				p, peer := accept("unix", Config{Split: Frames, Linger: -1})
				check(r.t, peer.startSending(framed(string(bulk()))[:512<<10])())
				p.write(bulk()[:512<<10])
				_, err := p.WriteString(bulkText()[:512<<10])
				check(r.t, errors.Join(err, p.Send(bulk()[:512<<10])))
				end(p, peer)
				r.until(func() bool { return p.closed })
			}
		}
		p, peer := r.accept("unix", Config{HighWater: -1})
		p.write(bulk())
		peer.say("?")
		p.gets("?")
		passHours(p)
		r.require(!p.closed, "with half the budget, it was closed with %v", p.reason)
	})
}

func TestOneStringGoesToACrowdWithoutACopyForEach(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var s downloadServer
		text := bulkText()
		conns, peers := r.crowd(300, s.config())
		before := liveHeap()
		for _, c := range conns { // together more than the default budget
			echoBytes(c, []byte("<"))
			_, err := c.WriteString(text)
			check(r.t, err)
			echoBytes(c, []byte(">"))
		}
		r.settle()
		grown := liveHeap() - before
		r.require(grown < int64(len(text)), "the heap has grown by %d bytes", grown)
		widen(conns[len(conns)-1])
		peers[len(peers)-1].receives([]byte("<" + text + ">"))
		r.require(text == strings.Repeat(string(bulk()), 4), "the string has been changed")
	})
}
