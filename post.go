package ev

import (
	"encoding/binary"
	"net"
	"sync"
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
	bell    int // the descriptor that wakes the loop when written to

	_ [64]byte // keeps the senders' cache line apart from the loop's

	ear    IO
	runner *Watcher
	batch  postQueue // taken from posts

	windowEnd time.Duration
	inWindow  int // posts run
}

// A loop that chased a flood of posts would fight their senders for the lock. So once it has
// run this many within shortestWait, it does not wake for more until that time is over.
const postFlood = 1024

func (m *mailbox) open(l *Loop) error {
	ear, bell, err := openBell()
	if err != nil {
		return err
	}
	m.bell = bell
	m.runner = l.newTask(m.run)
	m.ear.init(l, ear, Read, isInternal|isImmediate, func(w *IO, _ Events) {
		var rings [64]byte
		_, _ = unix.Read(w.Fd(), rings[:]) // only to silence it
	})
	m.ear.Start()
	return nil
}

// Post runs fn on the loop. It may be called from any goroutine, and does not wait.
//
// If it returns nil, fn runs exactly once, in a later iteration or in [Loop.Close], and
// after all that the same goroutine posted or sent before. Otherwise the loop is closed
// and the error is [net.ErrClosed]. The queue has no bound; [Loop.Call] paces a sender.
// At over ten million posts a second, they wake the loop only every 100 µs.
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

// Call must not be called on a loop: it is [Loop.Post], and then waits until fn has
// returned. When Call(w.Stop) returns, w's callback is not running and will not run.
func (l *Loop) Call(fn func()) error {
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

// beginPoll returns how much of wait the poll may block for, and has senders ring the bell
// if it must not sleep through a post.
func (m *mailbox) beginPoll(now, wait time.Duration) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.polling = true
	switch {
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
	if m.batch.empty() {
		m.posts, m.batch = m.batch, m.posts
	}
	if !m.batch.empty() {
		m.runner.Feed(0)
	}
	for i, a := range m.sends {
		m.sends[i] = nil
		a.sent = false
		if a.Active() {
			a.Feed(0)
		} else if !m.batch.empty() { // one of these may start it
			m.batch.push(a.receive)
		}
	}
	m.sends = m.sends[:0]
}

// run is the runner's callback.
func (m *mailbox) run() {
	l := m.runner.loop
	m.runner.feedFirst()
	if l.now >= m.windowEnd {
		m.windowEnd, m.inWindow = l.now+shortestWait, 0
	}
	for !m.batch.empty() {
		if l.preempted() {
			return
		}
		m.inWindow++
		m.batch.pop()()
	}
	m.runner.clearPending()
}

// runPosts runs what has been posted so far, without a poll.
func (l *Loop) runPosts() {
	if !l.mail.batch.empty() { // left over from a Run that was cut short
		l.mail.runner.Feed(0)
		l.invokePending()
	}
	l.mail.endPoll()
	l.invokePending()
}

func (m *mailbox) hasPosts() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.posts.empty()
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
