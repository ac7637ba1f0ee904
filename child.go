package ev

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// NewChild returns an inactive watcher that stops and calls fn once p has exited. It does not
// reap p. Call Wait to reap it and to get its status; Wait then does not block, unless an
// [os/exec.Cmd] is still copying its output. An error passed to fn means that p cannot be
// watched.
//
// On Linux without pidfds, as before 5.4 and under some emulators, an exit is seen within 100 ms.
func (l *Loop) NewChild(p *os.Process, fn func(*Watcher, error)) *Watcher {
	var failure error
	exited := func(w *Watcher) {
		w.Stop()
		fn(w, failure)
	}
	return l.newSource(exited, func(w *Watcher) func() {
		fd, err := openProcess(p)
		if errors.Is(err, os.ErrNoHandle) {
			failure = nil
			return checkForExit(w, p)
		}
		failure = err
		if errors.Is(err, os.ErrProcessDone) {
			failure = nil
		}
		if err != nil {
			w.FeedLater(0)
			return nil
		}
		exit := new(IO)
		exit.init(l, fd, Read, isInternal|isImmediate, func(_ *IO, ev Events) {
			if ev&Error != 0 {
				failure = errors.New("ev: the backend cannot watch the process")
			}
			w.Feed(0)
		})
		exit.Start()
		return func() { _ = exit.Close() }
	})
}

// checkForExit feeds w once p has exited, where no descriptor tells of that. It asks often at
// first, since many children are brief. SIGCHLD would not do: only a parent gets it.
func checkForExit(w *Watcher, p *os.Process) (stop func()) {
	var timer *Timer
	pause := time.Millisecond
	timer = w.loop.newInternalTimer(func() {
		if errors.Is(p.Signal(syscall.Signal(0)), os.ErrProcessDone) || isZombie(p.Pid) {
			w.Feed(0)
		}
		timer.Reset(pause)
		pause = min(2*pause, 100*time.Millisecond)
	})
	timer.SetPriority(maxPriority) // so that w's own priority decides
	timer.Start()
	return timer.Stop
}
