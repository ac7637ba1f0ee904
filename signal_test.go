package ev

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func (r *loopRig) signal(name string, sig unix.Signal) *Watcher {
	w := r.NewSignal(sig, func(*Watcher) { r.note(name) })
	w.Start()
	return w
}

func (r *loopRig) raise(sig unix.Signal) { check(r.t, unix.Kill(os.Getpid(), sig)) }

func TestEveryWatcherOfASignalHearsItOnEveryLoop(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		own := make(chan os.Signal, 1)
		signal.Notify(own, unix.SIGUSR1)
		defer signal.Stop(own)
		other := &loopRig{Loop: newLoop(r.t), t: r.t}
		watchers := []*Watcher{r.signal("w", unix.SIGUSR1), r.signal("w", unix.SIGUSR1), other.signal("w", unix.SIGUSR1)}
		for i, want := range [][2]string{{"w w", "w"}, {"w", "w"}, {"", "w"}, {"", ""}} {
			r.raise(unix.SIGUSR1)
			receive(r.t, own)
			r.await(want[0])
			other.await(want[1])
			r.step("")
			watchers[min(i, 2)].Stop()
		}
	})
}

func TestBurstOfOneSignalDoesNotHideAnother(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		bursts := 0
		r.NewSignal(unix.SIGWINCH, func(*Watcher) { bursts++ }).Start() // harmless if one comes late
		r.signal("other", unix.SIGUSR2)
		for range 10000 {
			r.raise(unix.SIGWINCH)
		}
		r.raise(unix.SIGUSR2)
		r.await("other")
		runUntil(r.t, r.Loop, func() bool { return bursts > 0 })
	})
}

func TestStoppingTheLastWatcherRestoresTheDefaultAction(t *testing.T) {
	const role = "EV_TEST_SIGNAL_VICTIM"
	if os.Getenv(role) != "" {
		r := &loopRig{Loop: newLoop(t), t: t}
		w := r.signal("caught", unix.SIGTERM)
		r.raise(unix.SIGTERM)
		r.await("caught")
		w.Stop()
		_, _ = os.Stdout.WriteString("survived")
		r.raise(unix.SIGTERM)
		time.Sleep(patience)
		return
	}
	eachRig(t, func(r *loopRig) {
		victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		victim.Env = append(os.Environ(), role+"=1")
		out, err := victim.Output()
		exit, ok := errors.AsType[*exec.ExitError](err)
		r.require(ok && exit.Sys().(syscall.WaitStatus).Signal() == unix.SIGTERM && string(out) == "survived", "%v: %s", err, out)
	})
}
