package ev

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestInterruptedWaitIsNeitherAnErrorNorEarlyNorPostponed(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread, stop := unix.Gettid(), make(chan bool)
		defer func() { stop <- true }()
		go func() {
			for {
				select {
				case <-stop:
					return
				case <-time.After(time.Millisecond):
					_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
				}
			}
		}()
		began := time.Now()
		r.timer("timer", 50*time.Millisecond, 0)
		r.run(UntilDone, "timer") // a wait that began anew at each signal would never end
		r.require(time.Since(began) >= 50*time.Millisecond, "it fired after %v", time.Since(began))
	})
}

// numbersInUse returns the low descriptors that are open, and whether exec would close each.
func numbersInUse() map[int]bool {
	open := map[int]bool{}
	for fd := range 4096 {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil {
			open[fd] = flags&unix.FD_CLOEXEC != 0
		}
	}
	return open
}

func TestEveryDescriptorOfALoopIsCloseOnExec(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		before := numbersInUse()
		inner := &loopRig{Loop: newLoop(r.t), t: r.t}
		for _, w := range inner.oneOfEach() {
			w.Start()
		}
		inner.step("")
		for fd, closes := range numbersInUse() {
			_, old := before[fd]
			r.require(old || closes, "a child would inherit descriptor %d", fd)
		}
	})
}

func TestNewThatRunsOutOfDescriptorsLeaksNothing(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		var usual unix.Rlimit
		check(r.t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
		r.leaksNothing(func() {
			for limit := uint64(0); ; limit++ { // so that each step fails in its turn
				check(r.t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: usual.Max}))
				l, err := New(Options{})
				check(r.t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))
				if err == nil {
					check(r.t, l.Close())
					return
				}
				r.require(errors.Is(err, unix.EMFILE), "with a limit of %d: %v", limit, err)
			}
		})
	})
}

func TestFailureOfTheKernelsWaitEndsRun(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.step("")
		if b, ok := r.spy.backend.(*epollBackend); ok {
			r.reopen(b.fd, r.readable()) // it is no epoll set now
			r.breathed = never
		} else {
			var usual unix.Rlimit
			check(r.t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
			check(r.t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: usual.Max})) // poll takes no more than that
			defer func() { check(r.t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual)) }()
		}
		err := r.Run(Forever)
		r.require(errors.Is(err, unix.EINVAL), "Run returned %v", err)
	})
}

func TestLoopBlocksOnlyWhileEventsAreBriskAndAPIsSpare(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		b, ok := r.spy.backend.(*epollBackend)
		if !ok {
			r.t.Skip("this backend always blocks")
		}
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
		r.NewTimer(time.Hour, 0, nil).Start()
		beBriskUntil := func(blocks bool) {
			busy := r.NewHook(Idle, func(*Watcher) {})
			busy.Start()
			runUntil(r.t, r.Loop, func() bool { return b.blocks == blocks })
			busy.Stop()
		}
		beBriskUntil(true)
		for b.blocks { // a lull ends it, long before the timer is due
			check(r.t, r.Run(Once))
		}
		r.sleeps()
		beBriskUntil(true)
		runtime.GOMAXPROCS(1) // which the goroutines of package testing may want
		beBriskUntil(false)
	})
}

func TestStatSeesEveryChangeAtOnceThroughInotify(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		r.statStory(func() {})
		r.require(r.time == 0, "the clock moved")
	})
}

func TestStatWatchersShareInotifyAndFreeIt(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		path := filepath.Join(r.t.TempDir(), "file")
		r.leaksNothing(func() {
			first, second := r.stat(path), r.stat(path)
			first.Stop()
			check(r.t, os.WriteFile(path, nil, 0o600))
			r.step("none>0")
			second.Stop()
		})
	})
}

func TestOnlyTheStatWatcherConcernedLooks(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		dir := r.t.TempDir()
		for i := range 100 {
			r.stat(filepath.Join(dir, strconv.Itoa(i)))
		}
		looks := r.timerOrder // each look resets a timer
		check(r.t, errors.Join(os.WriteFile(filepath.Join(dir, "other"), nil, 0o600), os.WriteFile(filepath.Join(dir, "7"), nil, 0o600)))
		r.step("none>0")
		r.require(r.timerOrder == looks+1, "%d watchers looked", r.timerOrder-looks)
	})
}

func TestChildWithoutAPidfdFires(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		cmd, end := r.spawn()
		bare := &os.Process{Pid: cmd.Process.Pid} // as package os makes them where there are no pidfds
		r.child(bare)
		r.sleeps()
		end()
		r.run(UntilDone, childExited)
		r.reap(cmd)
		r.child(bare)
		r.run(UntilDone, childExited)
	})
}

func TestChildThatCannotBeWatchedGetsAnError(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		cmd, _ := r.spawn()
		released, err := os.FindProcess(cmd.Process.Pid)
		check(r.t, err)
		check(r.t, released.Release())
		r.child(released)
		r.run(UntilDone, "active=false,failed=true")

		r.backend = refusingBackend{r.backend}
		r.child(cmd.Process)
		r.run(UntilDone, "active=false,failed=true")
	})
}
