package ev

import (
	"os"
	"os/signal"
)

// NewSignal returns an inactive watcher that calls fn after sig has arrived. A burst may
// give a single call. Every watcher of a signal hears it, on any loop, and so does the
// program's own [signal.Notify]. When the last of them stops, the default action is back.
func (l *Loop) NewSignal(sig os.Signal, fn func(*Watcher)) *Watcher {
	// The runtime owns the threads and their signal masks, which rules out signalfd.
	return l.newSource(fn, func(w *Watcher) func() {
		relay := l.NewAsync(func(*Async) { w.Feed(0) })
		relay.state = isInternal
		relay.SetPriority(maxPriority) // so that w's own priority decides
		relay.Start()
		arrivals := make(chan os.Signal, 1)
		signal.Notify(arrivals, sig)
		go func() {
			for range arrivals {
				_ = relay.Send() // a closed loop has no one to tell
			}
		}()
		return func() {
			signal.Stop(arrivals)
			close(arrivals)
			relay.Stop()
		}
	})
}
