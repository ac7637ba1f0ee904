package ev

import (
	"io/fs"
	"os"
)

// NewStat returns an inactive watcher that calls fn when the file at path has been
// created, removed, replaced, or changed in size, mode, or time of modification or of status
// change. Symbolic links are followed. A FileInfo is nil where the file could not be seen.
// Changes in quick succession may give one call.
//
// The watcher looks once a second, and on Linux also as soon as inotify hints at a change.
// It looks from the loop, so a stalled network file system stalls the loop.
func (l *Loop) NewStat(path string, fn func(w *Watcher, before, after fs.FileInfo)) *Watcher {
	var reported, current fs.FileInfo
	changed := func(w *Watcher) {
		before := reported
		reported = current
		fn(w, before, current)
	}
	return l.newSource(changed, func(w *Watcher) func() {
		var timer *Timer
		look := func() {
			l.files.watch(path, &timer.Watcher) // first, so that no change falls in between
			current, _ = os.Stat(path)
			timer.Reset(l.untilNextSecond())
		}
		timer = l.newInternalTimer(func() {
			look()
			if !sameState(reported, current) {
				w.Feed(0)
			}
		})
		timer.SetPriority(maxPriority) // so that w's own priority decides
		look()
		reported = current
		return func() {
			timer.Stop()
			l.files.forget(&timer.Watcher)
		}
	})
}

func sameState(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() &&
		a.ModTime().Equal(b.ModTime()) && changeTime(a) == changeTime(b)
}
