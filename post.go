package ev

import (
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A mailbox is the one way into a loop from other goroutines.
type mailbox struct {
	mu      sync.Mutex
	posts   postQueue
	sends   []*Async
	polling bool
	asleep  bool // the poll may block, and no one has rung yet
	refused bool
	closing atomic.Bool // Loop.closing, for other goroutines to read
	bell    int         // the descriptor that wakes the loop when written to

	_ [64]byte // keeps the senders' cache line apart from the loop's

	ear    IO
	rungAt time.Duration // when the poll that last heard the bell began
	runner *Watcher
	batch  postQueue     // taken from posts
	cutAt  time.Duration // when the runner last ran out of time, or never if it then got through the batch

	windowEnd time.Duration
	inWindow  int // how many posts have run in the window that ends then
}

const (
	// Posted functions give way to I/O and timers after this long, or after as long as those took.
	postSlice = time.Millisecond
	// The clock costs more than a small function, so it is read only after this many.
	postsPerReading = 32
	// A loop that chased a flood of posts would fight their sender for the lock. So once it has
	// run this many within shortestWait, it does not wake for more until that time is over.
	postFlood = 1024
)

func (m *mailbox) open(l *Loop) error {
	ear, bell, err := openBell()
	if err != nil {
		return err
	}
	m.bell, m.cutAt = bell, never
	m.runner = l.newTask(m.run)
	m.ear.init(l, ear, Read, isInternal|isImmediate, func(w *IO, _ Events) {
		m.rungAt = l.now
		var rings [64]byte
		_, _ = unix.Read(w.Fd(), rings[:]) // or the bell would stay readable
	})
	m.ear.Start()
	return nil
}

// Post runs fn on the loop. It may be called from any goroutine, and does not wait.
//
// If it returns nil, fn runs exactly once, in a later iteration or in [Loop.Close], and
// after all that the same goroutine posted or sent before. Otherwise the loop is closed
// and the error is [net.ErrClosed]. The queue has no bound; [Loop.Call] paces a sender.
// A flood of posts is spread over iterations, so that timers and I/O go on.
func (l *Loop) Post(fn func()) error {
	if fn == nil {
		panic("ev: Post of a nil function")
	}
	m := &l.mail
	m.mu.Lock()
	if m.refused {
		m.mu.Unlock()
		return net.ErrClosed
	}
	m.posts.push(fn)
	m.wake()
	m.mu.Unlock()
	return nil
}

// Call runs fn on the loop as [Loop.Post] does, and waits until fn has returned. When
// Call(w.Stop) returns, w's callback is not running and will not run. Never use Call in a
// callback: on its own loop it would wait for ever, and there a -race build panics.
func (l *Loop) Call(fn func()) error {
	if l.owner.isCaller() {
		panic("ev: Loop.Call on its own loop would wait for ever; call the function directly, or use Loop.Post")
	}
	done := make(chan struct{})
	err := l.Post(func() {
		defer close(done)
		fn()
	})
	if err == nil {
		<-done
	}
	return err
}

// wake is called with the lock held, so that Close cannot free the descriptor first.
func (m *mailbox) wake() {
	if m.asleep {
		m.asleep = false
		m.ring()
	}
}

func (m *mailbox) ring() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(m.bell, one[:]) // it fails only when it is ringing already
}

// beginPoll returns how much of wait the poll may block for. From here on, the first sender
// rings the bell to end that wait.
func (m *mailbox) beginPoll(now, wait time.Duration) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.polling = true
	switch {
	case !m.batch.empty():
		return 0
	case m.inWindow >= postFlood && now < m.windowEnd:
		return min(wait, m.windowEnd-now)
	case !m.posts.empty() || len(m.sends) > 0:
		return 0
	default:
		m.asleep = wait > 0
		return wait
	}
}

// endPoll takes what has been posted and sent, and queues it to be run.
func (m *mailbox) endPoll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.polling, m.asleep = false, false
	m.batch.takeAll(&m.posts)
	if !m.batch.empty() {
		m.runner.feed(0)
	}
	for i, a := range m.sends {
		m.sends[i] = nil
		a.sent = false
		if a.Active() {
			a.feed(0)
		} else if !m.batch.empty() { // a function that was posted before the Send may start the watcher
			m.batch.push(a.receive)
		}
	}
	m.sends = m.sends[:0]
}

// run is the runner's callback. What it has no time for stays in the batch for the next iteration.
func (m *mailbox) run() {
	l := m.runner.loop
	m.runner.feedFirst()
	if l.now >= m.windowEnd {
		m.windowEnd, m.inWindow = l.now+shortestWait, 0
	}
	end, lastReading, count := never, l.now, postsPerReading
	for m.runSome(count) {
		if l.preempted() {
			return
		}
		now := l.clock()
		if end == never {
			end = now + max(postSlice, now-m.cutAt)
		} else if now >= end && !l.closing {
			m.cutAt = now
			break
		}
		if count = postsPerReading; now-lastReading < postSlice/50 { // the functions are small
			count *= 16
		}
		lastReading = now
	}
	if m.batch.empty() {
		m.cutAt = never
	}
	m.runner.clearPending()
}

// runSome runs up to count functions, unless it must give way, and reports whether any are left.
func (m *mailbox) runSome(count int) bool {
	for l := m.runner.loop; count > 0 && !m.batch.empty() && !l.preempted(); count-- {
		m.inWindow++
		m.batch.pop()()
	}
	return !m.batch.empty()
}

// runPosts runs what has been posted so far, without a poll.
func (l *Loop) runPosts() {
	l.mail.endPoll()
	l.invokePending()
}

func (m *mailbox) hasPosts() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.posts.empty() || !m.batch.empty()
}

func (m *mailbox) isPolling() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.polling
}

func (m *mailbox) refuse() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refused = true
}

func (m *mailbox) close() {
	if m.bell != m.ear.Fd() {
		_ = unix.Close(m.bell)
	}
	_ = m.ear.Close()
}
