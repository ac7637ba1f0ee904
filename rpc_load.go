package ev

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

// This file bounds the work that a peer can leave with the handlers of one connection.

const (
	// maxLoad bounds the bytes of the requests that are open, and likewise the bytes that their
	// results are expected to take. Half of MaxBuffered applies if that is less.
	maxLoad = 32 << 20
	// A request counts as at least so many bytes, for what its handler keeps.
	leastRequestWeight = 512

	// guessedResultSize is what a result is expected to take before one has been seen.
	guessedResultSize = 64 << 10
	// Calls that go unanswered for so long may be waiting for requests that follow them, as long
	// polls do. Their expected results then no longer hold input back.
	longPollTime = 100 * time.Millisecond
)

// An rpcLoad is what the peer's open requests amount to.
type rpcLoad struct {
	bytes   int // of the requests, and of responses that wait for the rest of their batches
	charged int // how much of that the loop's budget has been told of

	briskCalls int  // the open calls that are not taken for long polls
	resultSize int  // what each of their results is expected to take
	measured   bool // resultSize is no longer a guess
	longPoll   *Timer
}

func (s *rpcSession) loadLimit() int { return min(maxLoad, int(s.conn.Config().maxBuffered())/2) }

// mustHoldInput also brings the budget and the timer up to date.
//
// An end that waits for a response never holds input back: that response may be behind any number
// of requests, and the peer may be waiting in just the same way.
func (s *rpcSession) mustHoldInput() bool {
	load, limit := &s.load, s.loadLimit()
	s.conn.charge(load.bytes - load.charged)
	load.charged = load.bytes

	mayHold := len(s.waiting) == 0
	if mayHold && int64(load.briskCalls)*int64(load.resultSize) > int64(limit) {
		if load.longPoll == nil {
			load.longPoll = s.conn.Loop().NewTimer(0, 0, s.assumeLongPolls)
		}
		load.longPoll.Reset(longPollTime)
		return true
	}
	load.stopTimer()
	return mayHold && load.bytes >= limit
}

// hasRoomFor applies the last limit, which only a batch or an end that cannot hold input reaches.
func (s *rpcSession) hasRoomFor(size int) bool {
	return int64(s.load.bytes)+int64(size) <= s.conn.Config().maxBuffered()
}

func (s *rpcSession) assumeLongPolls(*Timer) {
	s.load.briskCalls = 0
	if !s.load.measured { // so that twice as many get in each time
		s.load.resultSize /= 2
	}
	s.update()
}

// noteResult raises the expected size at once, and lowers it gradually.
func (l *rpcLoad) noteResult(size int) {
	l.briskCalls = max(l.briskCalls-1, 0)
	l.resultSize, l.measured = max(size, l.resultSize-l.resultSize/8), true
}

func (l *rpcLoad) stopTimer() {
	if l.longPoll != nil {
		l.longPoll.Stop()
	}
}

func (l *rpcLoad) release(c *Conn) {
	l.stopTimer()
	c.charge(-l.charged)
}

// An rpcHabit is what is known of how one handler treats notifications.
//
// A notification is load until its handler calls reply, but a handler need not call it. Only the
// garbage collector can tell a handler that has dropped reply from one that is still at work.
// Once it has found a reply dropped, that handler's notifications are no longer followed.
type rpcHabit struct {
	dropsReply atomic.Bool
	collection sync.Once
}

// followNotification is called when a handler has returned from a notification without a reply.
func (s *rpcSession) followNotification(call *rpcCall, habit *rpcHabit) {
	if habit.dropsReply.Load() {
		s.load.bytes -= call.weight
		call.weight = 0
		return
	}
	// The connection's Data may lead to the call, so the cleanup must not keep the session alive.
	session := weak.Make(s)
	call.ifDropped = runtime.AddCleanup(call, func(weight int) {
		if s := session.Value(); s != nil {
			_ = s.conn.Loop().Post(func() { s.forgetNotification(weight, habit) }) // a closed loop has no load
		}
	}, call.weight)
	if s.load.bytes >= s.loadLimit() { // while input is held, the next collection may be minutes away
		habit.collection.Do(func() { time.AfterFunc(time.Millisecond, runtime.GC) })
	}
}

func (s *rpcSession) forgetNotification(weight int, habit *rpcHabit) {
	if !s.released { // any handler may drop the work of a connection that has closed
		habit.dropsReply.Store(true)
		s.load.bytes -= weight
		s.update()
	}
}
