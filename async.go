package ev

import (
	"errors"
	"net"
)

// An Async is a watcher that other goroutines trigger. Unlike [Loop.Post] it merges
// their sends, needs no memory for each, and keeps Run alive while it is active.
type Async struct {
	Watcher
	fn   func(*Async)
	sent bool // it is in the mailbox, whose lock guards this
}

// NewAsync returns an inactive watcher that calls fn after [Async.Send].
func (l *Loop) NewAsync(fn func(*Async)) *Async {
	a := &Async{fn: fn}
	a.init(l, asyncKind, 0)
	return a
}

// Send may be called from any goroutine. Several sends may share one callback. If the watcher is
// active, a callback always begins after the last send. The error is [net.ErrClosed] if the loop
// is closed.
func (a *Async) Send() error {
	m := &a.loop.mail
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refused {
		return net.ErrClosed
	}
	if !a.sent {
		a.sent = true
		m.sends = append(m.sends, a)
		m.wake()
	}
	return nil
}

func (a *Async) receive() {
	if a.Active() {
		a.feed(0)
	}
}

// Go runs work on a new goroutine, and then calls done on the loop with the result. It keeps Run
// alive until then. If the loop is closed first, done gets [net.ErrClosed] in [Loop.Close] and
// the result is dropped. If the loop is closing already, Go returns [net.ErrClosed] and runs
// neither function. For work that is done for a connection, use [Conn.Go].
func Go[T any](l *Loop, work func() (T, error), done func(T, error)) error {
	l.checkOwner("Go")
	return offload(l, work, done, func(T) {})
}

// offload is Go for a result that must be freed, by drop, if it comes too late.
func offload[T any](l *Loop, work func() (T, error), done func(T, error), drop func(T)) error {
	if l.closing {
		return net.ErrClosed
	}
	finish := func(result T, err error) {
		l.release()
		done(result, err)
	}
	owed := l.NewHook(Cleanup, func(*Watcher) { finish(*new(T), net.ErrClosed) })
	owed.state = isInternal
	owed.Start()
	l.hold()
	go func() {
		var result T
		err := errGoexit
		defer func() {
			deliver := func() {
				if !owed.Active() {
					drop(result)
					return
				}
				owed.Stop()
				finish(result, err)
			}
			if l.Post(deliver) != nil {
				drop(result)
			}
		}()
		result, err = work()
	}()
	return nil
}

var errGoexit = errors.New("ev: the work has ended its goroutine without a result")
