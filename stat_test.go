package ev

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// stat starts a watcher that notes the file's sizes, as in "none>3".
func (r *loopRig) stat(path string) *Watcher {
	size := func(info fs.FileInfo) any {
		if info == nil {
			return "none"
		}
		return info.Size()
	}
	w := r.NewStat(path, func(_ *Watcher, before, after fs.FileInfo) { r.note(fmt.Sprintf("%v>%v", size(before), size(after))) })
	w.Start()
	return w
}

// statStory puts a watched file through every kind of change, with a pause after each.
func (r *loopRig) statStory(pause func()) {
	path := filepath.Join(r.t.TempDir(), "missing", "parent", "file")
	dir, spare := filepath.Dir(path), filepath.Join(r.t.TempDir(), "spare")
	write := func(path, text string) error { return os.WriteFile(path, []byte(text), 0o600) }
	age := func(path string) error { return os.Chtimes(path, rigMidnight, rigMidnight) }
	r.stat(path)
	after := func(err error, want string) {
		r.t.Helper()
		check(r.t, err)
		pause()
		r.step(want)
	}
	after(os.MkdirAll(dir, 0o700), "")
	after(write(path, "a"), "none>1")
	after(write(path+".neighbour", "a"), "")
	after(write(path, "abc"), "1>3")
	after(age(path), "3>3")
	after(write(spare, "xyz"), "")
	after(age(spare), "")
	after(os.Rename(spare, path), "3>3") // only its identity differs
	after(os.Chmod(path, 0o400), "3>3")
	after(os.Remove(path), "3>none")
	after(write(spare, "ab"), "")
	after(os.Symlink(spare, path), "none>2")
	after(write(spare, "abcd"), "2>4")
	after(os.RemoveAll(dir), "4>none")
	after(os.Mkdir(dir, 0o700), "")
	after(write(path, "a"), "none>1")
	after(nil, "")
}

func TestStatSeesEveryChangeWithinASecondWithoutHints(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.spy.instead = func(time.Duration) error { return nil }
		r.statStory(r.takes(time.Second))
	})
}

func TestStatSeesARewriteThatKeepsSizeAndTime(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		path := filepath.Join(r.t.TempDir(), "file")
		rewrite := func(text string) fs.FileInfo {
			check(r.t, errors.Join(os.WriteFile(path, []byte(text), 0o600), os.Chtimes(path, rigMidnight, rigMidnight)))
			info, err := os.Stat(path)
			check(r.t, err)
			return info
		}
		old := rewrite("old")
		r.stat(path)
		eventually(r.t, "the file system's clock moves", func() bool { return changeTime(rewrite("new")) != changeTime(old) })
		r.time += time.Second
		r.step("3>3")
	})
}

func TestStatIgnoresChangesWhileItIsStopped(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		path := filepath.Join(r.t.TempDir(), "file")
		stopped := r.stat(path)
		r.stat(path)
		stopped.Stop()
		check(r.t, os.WriteFile(path, nil, 0o600))
		stopped.Start()
		r.time += time.Second
		r.step("none>0")
	})
}
