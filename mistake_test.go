package ev_test

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/ev/ev"
)

// panicOf returns what fn panics with, as text.
func panicOf(fn func()) (text string) {
	defer func() { text = fmt.Sprint(recover()) }()
	fn()
	return ""
}

// copyOf makes a copy where go vet does not see it.
func copyOf[T any](original *T) *T {
	clone := new(T)
	reflect.ValueOf(clone).Elem().Set(reflect.ValueOf(original).Elem())
	return clone
}

func TestACopiedWatcherPanicsAndHarmsNothing(t *testing.T) {
	l, calls := newLoop(t), 0
	timer := l.NewTimer(0, 0, func(*Timer) { calls++ })
	for _, prepare := range []func(){timer.Stop, timer.Start, func() { timer.FeedLater(0) }, func() { timer.Feed(0) }} {
		prepare()
		w := copyOf(&timer.Watcher)
		uses := []func(){w.Start, func() { w.Feed(0) }, func() { w.FeedLater(0) }, func() { copyOf(timer).Reset(0) }}
		if w.Active() {
			uses = append(uses, w.Stop, func() { w.SetRef(false) })
		}
		for i, use := range uses {
			if got := panicOf(use); !strings.Contains(got, "is a copy") {
				t.Errorf("use %d: %s", i, got)
			}
		}
	}
	check(t, l.Run(UntilDone))
	mustEqual(t, calls, 2) // it was fed, and it expired
}

func TestCallsOnALoopFromAnotherGoroutinePanic(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		timer, watcher := r.NewTimer(time.Hour, 0, nil), r.NewIO(-1, Read, nil)
		p, own := r.listenPacket("127.0.0.1:0", nil)
		runInBackground(r.t, r.Loop)
		check(r.t, r.Call(func() {}))
		// An ordinary build notices only while the loop waits, which it does for good once it has begun.
		eventually(r.t, "the loop waits", func() bool {
			return !HasPosts(r.Loop) && strings.Contains(panicOf(func() { timer.Remaining() }), "Loop.Post")
		})
		for name, call := range map[string]func(){
			"Loop.Close":          func() { _ = r.Close() },
			"Loop.Break":          func() { r.Break(BreakAll) },
			"Loop.Now":            func() { r.Now() },
			"Loop.Stats":          func() { r.Stats() },
			"Go":                  func() { _ = Go[int](r.Loop, nil, nil) },
			"Watcher.Start":       timer.Start,
			"Watcher.Stop":        timer.Stop,
			"Watcher.Feed":        func() { timer.Feed(0) },
			"Watcher.FeedLater":   func() { timer.FeedLater(0) },
			"Watcher.SetPriority": func() { timer.SetPriority(1) },
			"Watcher.SetRef":      func() { timer.SetRef(false) },
			"Timer.Reset":         func() { timer.Reset(0) },
			"IO.Set":              func() { watcher.Set(Write) },
			"IO.Close":            func() { _ = watcher.Close() },
			"ListenPacket":        func() { _, _ = r.ListenPacket("udp", "127.0.0.1:0", func(*PacketConn, []byte, netip.AddrPort) {}) },
			"PacketConn.WriteTo":  func() { _ = p.WriteTo(nil, own) },
			"PacketConn.Close":    func() { _ = p.Close() },
		} {
			got := panicOf(call)
			r.require(strings.Contains(got, name+" was called from a goroutine"), "%s: %s", name, got)
		}
	})
}

func TestWaitingForOnesOwnLoopPanicsUnderTheRaceDetector(t *testing.T) {
	if !RaceEnabled {
		t.Skip("an ordinary build cannot tell")
	}
	workers := connRig{newLoop(t), t}.workers(1)
	l := workers.Next()
	for _, wait := range []func(){func() { _ = l.Call(func() {}) }, func() { _ = workers.Close() }} {
		var got string
		check(t, l.Call(func() { got = panicOf(wait) }))
		if !strings.Contains(got, "would wait for ever") {
			t.Error(got)
		}
	}
}

func TestAnIterationThatBlocksIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := connRig{newLoop(t), t}
		log := r.recordLog()
		for _, d := range []time.Duration{999 * time.Millisecond, 2 * time.Second} {
			check(t, r.Post(func() { time.Sleep(d) }))
			time.Sleep(time.Hour) // time outside Run does not count
			check(t, r.Run(NoWait))
		}
		r.require(strings.Count(log.String(), "blocked the loop") == 1 && strings.Contains(log.String(), "duration=2s"), "the log is %q", log)
	})
}

// This is the way that the guide teaches.
func TestTimersFollowTheClockOfSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, fired := newLoop(t), false
		l.NewTimer(time.Hour, 0, func(*Timer) { fired = true }).Start()
		for _, d := range []time.Duration{time.Hour - 1, 1} {
			mustEqual(t, fired, false)
			time.Sleep(d)
			check(t, l.Run(NoWait))
		}
		mustEqual(t, fired, true)
	})
}
