package ev_test

import (
	"bytes"
	"maps"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

func TestUnfinishedMessagesCountAgainstTheBudget(t *testing.T) {
	for name, c := range map[string]struct {
		cfg   func() *Config
		start string
	}{
		"frames":      {func() *Config { return &Config{Split: Frames} }, "\x00\xf0\x00\x00"},
		"lines":       {func() *Config { return &Config{Split: Lines} }, ""},
		"HTTP body":   {func() *Config { return HTTPServer(describeRequest) }, postHead + "Content-Length: 3000000\r\n\r\n"},
		"HTTP chunks": {func() *Config { return HTTPServer(describeRequest) }, chunkedHead + "200000\r\n"},
		"RPC":         {RPC, `{"params":["`},
	} {
		t.Run(name, func(t *testing.T) {
			stream := append([]byte(c.start), bytes.Repeat([]byte("x"), 1<<20)...)
			eachBudgetRig(t, func(r connRig) {
				r.hurry()
				cfg := c.cfg()
				reasons := reportCloses(cfg)
				_, peers := r.crowd(40, *cfg)
				before := liveHeap()
				for _, peer := range peers {
					go peer.Write(stream) //nolint:errcheck // most are cut off
				}
				r.until(func() bool { return len(reasons) > 0 })
				mustMatch(r.t, <-reasons, ErrOverBudget)
				grown := liveHeap() - before
				r.require(grown < 3*smallBudget, "the heap has grown by %d bytes", grown)
				_, other := r.accept("tcp", Config{OnMessage: echoBytes})
				other.pings()
			})
		})
	}
}

func TestMemoryThatWaitsForThisEndDoesNotHoldBackANewClientForEver(t *testing.T) {
	large := strings.Repeat("x", 200<<10)
	never := make(chan struct{})
	defer close(never)
	longPolls, _ := keepRPCReplies()
	for name, c := range map[string]struct {
		cfg   *Config
		input string
	}{
		"Pause": {&Config{Split: Lines, OnMessage: func(c *Conn, _ []byte) { c.Pause() }}, "\n" + large},
		"Go":    {&Config{Split: Lines, OnMessage: func(c *Conn, _ []byte) { _ = c.Go(func() func() { <-never; return nil }) }}, "\n" + large},
		"HTTP":  {HTTPServer(func(Reply, *Request) {}), plainGet + large},
		"RPC":   {longPolls, `{"jsonrpc":"2.0","method":"hold","id":"` + large[:100] + `","params":["` + large + `"]}` + "\n"},
	} {
		t.Run(name, func(t *testing.T) {
			eachBudgetRig(t, func(r connRig) {
				cfg, pass := *c.cfg, r.freeze()
				cfg.OnOpen = func(c *Conn) { _ = unix.SetsockoptInt(DescriptorOf(c), unix.SOL_SOCKET, unix.SO_RCVBUF, 1<<20) }
				reasons := reportCloses(&cfg)
				_, peers := r.crowd(100, cfg)
				for _, peer := range peers {
					peer.say(c.input)
					if pass(0); maps.Collect(r.Stats().Counters())["bytes_buffered"] > smallBudget {
						break
					}
				}
				for range 25 {
					pass(100 * time.Millisecond)
				}
				mustEqual(r.t, len(reasons), 0)
				p, peer := r.accept("tcp", Config{})
				peer.say("?")
				r.until(func() bool { pass(100 * time.Millisecond); return p.received > 0 })
				mustMatch(r.t, receive(r.t, reasons), ErrOverBudget)
				r.require(len(reasons) <= 2, "%d more were dropped", len(reasons))
			})
		})
	}
}

func TestTheBudgetDropsAPeerAtFaultBeforeOneThatWaitsForThisEnd(t *testing.T) {
	eachBudgetRig(t, func(r connRig) {
		pass := r.freeze()
		paused, peer := r.accept("unix", Config{Split: Frames})
		check(r.t, peer.startSending(framed(string(bulk()[:1000<<10]))[:900<<10])())
		paused.awaitRead()
		paused.Pause()
		hoarders := make([]*connProbe, 3)
		for i := range hoarders { // only the last passes the budget
			hoarders[i], _ = r.accept("unix", Config{})
			hoarders[i].write(bulk()[:1500<<10])
			for range 40 {
				pass(100 * time.Millisecond)
			}
		}
		r.require(!paused.closed, "closed with %v", paused.reason)
		hoarders[0].endsWith(ErrOverBudget, ErrUnsent)
	})
}

// If input were only held back, none of these messages could be finished to make room.
func TestLargeMessagesThatTogetherPassTheBudgetAllArrive(t *testing.T) {
	const clients = 12
	stream := framed(string(bulk()[:1<<20]))
	eachBudgetRig(t, func(r connRig) {
		var reason error
		messages := 0
		_, peers := r.crowd(clients, Config{Split: Frames, OnMessage: func(*Conn, []byte) { messages++ }, OnClose: func(_ *Conn, err error) { reason = err }})
		for _, peer := range peers {
			peer.startSending(stream)
		}
		r.until(func() bool { return messages == clients || reason != nil })
		r.require(reason == nil, "after %d messages, one was closed with %v", messages, reason)
	})
}
