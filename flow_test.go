package ev_test

import (
	"bytes"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

func TestPauseHoldsBackMessagesAndEOFUntilResume(t *testing.T) {
	var want []string
	for i := range 100 {
		want = append(want, strconv.Itoa(i))
	}
	eachTransport(t, func(r connRig, network string) {
		p, peer := r.accept(network, Config{Split: Frames, OnMessage: func(c *Conn, msg []byte) {
			if string(msg) == "0" || string(msg) == "99" {
				c.Pause()
			}
		}})
		peer.say(string(framed(want...)))
		p.gets("0")
		r.settle()
		p.gets("0")
		p.Resume()
		r.require(len(p.messages) == 1, "OnMessage ran inside Resume")
		p.gets(want...)
		peer.halfClose()
		r.settle()
		r.require(!p.closed, "EOF was delivered during the pause")
		p.Resume()
		p.endsWith(io.EOF)
	})
}

func TestNoMessageFollowsClose(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{Split: Lines, OnMessage: func(c *Conn, _ []byte) { _ = c.Close() }})
		peer.say("a\nb\nc")
		peer.receivesAll(nil)
		peer.say("\nd\n")
		peer.halfClose()
		p.endsWith()
		p.gets("a")
	})
}

func TestAnEchoServerHoldsBackAPeerThatDoesNotRead(t *testing.T) {
	const size = 1000
	stream := bytes.Repeat(framed(string(bulk()[:size])), 4000)
	eachTransport(t, func(r connRig, network string) {
		peak := 0
		p, peer := r.accept(network, Config{Split: Frames, OnMessage: func(c *Conn, msg []byte) {
			echoFrames(c, msg)
			peak = max(peak, c.Buffered())
		}})
		sent := peer.startSending(stream)
		r.until(func() bool { return p.Buffered() > 256<<10 })
		p.Pause() // which is apart from being held back
		p.Resume()
		r.settle()
		r.require(p.unread() > 0, "all input was read")
		peer.receives(stream)
		check(r.t, sent())
		r.require(peak <= 256<<10+len(framed(""))+size, "%d bytes were buffered", peak)
	})
}

func TestAMessageLargerThanHighWaterGetsThrough(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, peer := r.accept("tcp", Config{Split: Frames, OnMessage: echoFrames, HighWater: 1})
		stream := framed(string(bulk()), "next")
		peer.startSending(stream)
		peer.receives(stream)
	})
}

func TestANegativeHighWaterServesAClientThatWritesFirst(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, peer := r.accept("unix", Config{OnMessage: echoBytes, HighWater: -1})
		check(r.t, peer.startSending(bulk())())
		peer.receives(bulk())
	})
}

func TestARelayNeedsConstantMemory(t *testing.T) {
	const limit = 64 << 10
	stream := bytes.Repeat(bulk(), 4)
	eachTransport(t, func(r connRig, network string) {
		var from, to *connProbe
		peak := 0
		to, consumer := r.accept(network, Config{OnDrain: func(*Conn) { from.Resume() }})
		from, producer := r.accept(network, Config{OnMessage: func(c *Conn, msg []byte) {
			if to.write(msg); to.Buffered() > limit {
				c.Pause()
			}
			peak = max(peak, to.Buffered())
		}})
		sent := producer.startSending(stream)
		r.until(func() bool { return to.Buffered() > limit })
		r.settle()
		consumer.receives(stream)
		check(r.t, sent())
		r.require(peak <= limit+largestRead, "%d bytes were buffered", peak)
	})
}

func TestTwoHeavyWritersDoNotWaitForEachOther(t *testing.T) {
	stream := bytes.Repeat(bulk(), 4)
	eachTransport(t, func(r connRig, network string) {
		flood, atServer, atClient := func(c *Conn) { echoBytes(c, stream) }, 0, 0
		s := r.listen(network, &Config{OnOpen: flood, OnMessage: func(c *Conn, msg []byte) { atServer += len(msg); echoBytes(c, msg) }})
		r.Dial(network, s.Addr().String(), &Config{OnOpen: flood, OnMessage: func(_ *Conn, msg []byte) { atClient += len(msg) }})
		r.until(func() bool { return atServer == len(stream) && atClient == 2*len(stream) })
	})
}

// rateBurst is how far a Rate may run ahead.
const rateBurst = 30 * time.Millisecond

// throttled starts conns connections over the workers, if any, each of which moves size
// bytes under the rates that it is given. It returns the count of the bytes that have arrived.
func throttled(t testing.TB, l *Loop, workers *Group, direction Events, conns, size int, rates func() []*Rate) *atomic.Int64 {
	arrived := new(atomic.Int64)
	sender := Config{OnOpen: func(c *Conn) {
		for left := size; left > 0; left -= len(bulk()) {
			echoBytes(c, bulk()[:min(left, len(bulk()))])
		}
	}}
	receiver := Config{OnMessage: func(_ *Conn, msg []byte) { arrived.Add(int64(len(msg))) }}
	server, client := receiver, sender
	if direction == Write {
		server, client = sender, receiver
	}
	open := server.OnOpen
	server.Workers, server.OnOpen = workers, func(c *Conn) {
		for _, rate := range rates() {
			c.Throttle(direction, rate)
		}
		callIfSet(open, c)
	}
	addr := listenLocally(t, l, &server)
	for range conns {
		l.Dial("tcp", addr, &client)
	}
	return arrived
}

func TestARateIsNotExceeded(t *testing.T) {
	const perSecond, total, conns = 1 << 20, 120 << 10, 4
	for name, rates := range map[string]func(shared *Rate) []*Rate{
		"own":            func(*Rate) []*Rate { return []*Rate{NewRate(perSecond / conns)} },
		"shared":         func(shared *Rate) []*Rate { return []*Rate{shared} },
		"own and shared": func(shared *Rate) []*Rate { return []*Rate{NewRate(perSecond), shared} },
	} {
		for direction, verb := range map[Events]string{Read: "reading", Write: "writing"} {
			t.Run(name+" "+verb, func(t *testing.T) {
				eachConnRig(t, func(r connRig) {
					shared, start := NewRate(perSecond), time.Now()
					arrived := throttled(r.t, r.Loop, r.workers(2), direction, conns, total/conns, func() []*Rate { return rates(shared) })
					r.until(func() bool {
						n, allowed := arrived.Load(), (time.Since(start)+rateBurst).Seconds()*perSecond
						r.require(float64(n) <= allowed+1, "%d bytes have moved, and %.0f were allowed", n, allowed)
						return n == total
					})
				})
			})
		}
	}
}

func TestAThrottledConnectionSleepsWhileItWaits(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{OnOpen: func(c *Conn) { c.Throttle(Read|Write, NewRate(1)) }})
		peer.say(strings.Repeat("x", 1000))
		p.write(bulk())
		r.settle()
		r.require(p.received < 100 && p.Buffered() > len(bulk())-100, "%d read, %d unsent", p.received, p.Buffered())
		peer.reset()
		p.awaitReset()
		r.settle()
	})
}

func TestAThrottledReaderTellsAResetFromEOF(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{OnOpen: func(c *Conn) { c.Throttle(Read, NewRate(1000)) }})
		peer.reset()
		p.endsByReset()
	})
}

func TestCloseAndSendFileKeepToTheRate(t *testing.T) {
	const perSecond, size = 2 << 20, 100 << 10
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{})
		start := time.Now()
		p.Throttle(Write, NewRate(perSecond))
		check(r.t, p.SendFile(bulkFile(r.t), 0, size))
		p.write(bulk()[:size])
		check(r.t, p.Close())
		peer.receivesAll(slices.Repeat(bulk()[:size], 2))
		r.require((time.Since(start)+rateBurst).Seconds()*perSecond >= 2*size, "it took only %v", time.Since(start))
	})
}

func TestARateMustBePositive(t *testing.T) {
	defer func() { mustEqual(t, recover(), any("ev: a rate must be positive")) }()
	NewRate(0)
}

// BenchmarkThrottle reports how near two seconds come to the rate, and what share of one
// core that takes, both ends counted.
func BenchmarkThrottle(b *testing.B) {
	const window = 2 * time.Second
	cpu := func() time.Duration {
		var usage unix.Rusage
		check(b, unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	for _, c := range []struct {
		name             string
		direction        Events
		conns, perSecond int
	}{
		{"read/1x10kB", Read, 1, 1e4}, {"read/1x10MB", Read, 1, 1e7}, {"read/100sharing1MB", Read, 100, 1e6},
		{"write/1x10kB", Write, 1, 1e4}, {"write/1x10MB", Write, 1, 1e7}, {"write/100sharing1MB", Write, 100, 1e6},
	} {
		b.Run(c.name, func(b *testing.B) {
			var moved, due float64
			var used time.Duration
			for b.Loop() {
				l, rate := newLoop(b), NewRate(c.perSecond)
				arrived := throttled(b, l, nil, c.direction, c.conns, 3*c.perSecond/c.conns, func() []*Rate { return []*Rate{rate} })
				runUntil(b, l, func() bool { return arrived.Load() > 0 })
				l.NewTimer(window, 0, func(*Timer) { l.Break(BreakOne) }).Start()
				start, before, idle := time.Now(), arrived.Load(), cpu()
				check(b, l.Run(UntilDone))
				moved, due = moved+float64(arrived.Load()-before), due+time.Since(start).Seconds()*float64(c.perSecond)
				used += cpu() - idle
				check(b, l.Close())
			}
			b.ReportMetric(100*moved/due, "%-of-rate")
			b.ReportMetric(100*used.Seconds()/(float64(b.N)*window.Seconds()), "%-cpu")
		})
	}
}
