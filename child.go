package ev

import (
	"errors"
	"os"
)

// NewChild returns an inactive watcher that stops and calls fn once p has exited. It does
// not reap p: call Wait for that and for the status, which then does not block, unless an
// [os/exec.Cmd] is still copying its output. The error says that p cannot be watched.
func (l *Loop) NewChild(p *os.Process, fn func(*Watcher, error)) *Watcher {
	var failure error
	exited := func(w *Watcher) {
		w.Stop()
		fn(w, failure)
	}
	return l.newSource(exited, func(w *Watcher) func() {
		fd, err := openProcess(p)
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
