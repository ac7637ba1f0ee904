package ev

import (
	"errors"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// told checks what the backend has been told about fd since this was last called.
func (r *loopRig) told(fd int, want ...Events) {
	r.t.Helper()
	r.require(slices.Equal(r.spy.told[fd], want), "the backend was told %v, want %v", r.spy.told[fd], want)
	delete(r.spy.told, fd)
}

func TestWatchersOfOneFDSeeOnlyTheirOwnEvents(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, peer := r.sockets()
		r.io("reader", fd, Read)
		writer, both := r.io("writer", fd, Write), r.io("both", fd, Read|Write)
		r.step("writer:W both:W")
		r.send(peer)
		r.step("reader:R writer:W both:RW")
		writer.Stop()
		both.Stop()
		r.step("reader:R")
		r.told(fd, Read|Write, Read)
	})
}

func TestChangesToAnFDCostOneBackendCallAtMost(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, _ := r.sockets()
		w := r.io("w", fd, Write)
		w.Stop()
		w.Start()
		w.Set(Read)
		r.step("")
		r.told(fd, Read)
		w.Set(Write)
		w.Set(Read)
		r.step("")
		r.told(fd)
		w.Stop()
		w.Start()
		r.step("")
		r.told(fd, Read)
	})
}

func TestSetDropsPendingEventsThatAreNoLongerWanted(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd := r.readable()
		a, b := r.io("a", fd, Read|Write), r.io("b", fd, Read|Write)
		r.hook("check", Check, func() { a.Set(Write); b.Set(0) })
		r.step("check a:W")
	})
}

func TestReopenedFDIsWatchedThoughItsMaskIsUnchanged(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, _ := r.sockets()
		w := r.io("w", fd, Read)
		r.step("")
		next, peer := r.sockets()
		for range 2 { // a new file, then a duplicate of the same one
			r.post("swap", w.Stop, func() { r.reopen(fd, next) }, w.Start)
			r.step("swap")
			r.send(peer)
			r.step("w:R")
			_, err := unix.Read(fd, make([]byte, 1))
			check(r.t, err)
		}
	})
}

func TestEventOfTheOldFileNeverReachesTheNewWatcher(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd := r.readable()
		next, peer := r.sockets()
		old := r.io("old", fd, Read)
		r.io("first", r.readable(), Read|OneShot, func() {
			r.require(old.Pending(), "they are not in one batch")
			old.Stop()
			r.reopen(fd, next)
			r.io("new", fd, Read)
		}).SetPriority(1)
		r.step("first:R")
		old.Stop()
		r.step("")
		r.send(peer)
		r.step("new:R")
	})
}

func TestFDClosedBeforeThePollKillsItsWatchersAlone(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		good, bad := r.readable(), r.readable()
		r.io("good", good, Read).SetPriority(-1)
		var a, b *IO
		a = r.io("a", bad, Read, func() { r.require(!a.Active() && !b.Active(), "they are still active") })
		b = r.io("b", bad, Write)
		r.shut(bad)
		r.step("a:RWE b:RWE good:R")
		r.step("good:R")
	})
}

func TestWildFDGetsAnErrorAndCostsNoMemory(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		for _, fd := range []int{-1, math.MinInt, 900, 1 << 24, math.MaxInt} {
			w := r.io("w", fd, Read)
			r.expect("")
			r.run(UntilDone, "w:RWE")
			r.require(!w.Active() && len(r.anfds) < 4096, "fd %d: active, or a table of %d", fd, len(r.anfds))
		}
	})
}

func TestPollDoesNotBlockWhileAnErrorIsPending(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.timer("timeout", patience, 0)
		fd := r.readable()
		r.io("w", fd, Read)
		r.shut(fd)
		r.run(Once, "w:RWE")
	})
}

func TestKilledFDCanBeWatchedAgain(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, next := r.readable(), r.readable()
		w := r.io("w", fd, Read)
		r.shut(fd)
		r.step("w:RWE")
		r.reopen(fd, next)
		w.Start()
		r.step("w:R")
	})
}

func TestRegularFilesAreAlwaysReady(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		for _, path := range []string{filepath.Join(r.t.TempDir(), "file"), os.DevNull} {
			fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT, 0o600)
			check(r.t, err)
			w := r.io("w", r.lift(fd), Read|Write)
			r.run(Once, "w:RW")
			w.Set(Read)
			r.run(Once, "w:R")
			w.Stop()
			r.sleeps()
			w.Start()
			r.run(Once, "w:R")
			w.Stop()
			quiet, _ := r.sockets()
			r.reopen(w.Fd(), quiet)
			w.Start()
			r.sleeps()
		}
	})
}

func TestRegistrationThatTheKernelLostOrKeptIsRepaired(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, peer := r.sockets()
		same, other := r.dup(fd, 400), r.readable()
		w := r.io("w", fd, Read)
		r.step("")
		w.Stop()
		r.shut(fd)
		r.step("") // removing it fails, and it stays
		r.reopen(fd, same)
		w.Start()
		r.step("") // so adding it fails
		r.send(peer)
		r.step("w:R")
		w.Stop()
		r.reopen(fd, other)
		w.Start()
		r.step("w:R") // and here there is nothing to modify
		w.Stop()
		r.reopen(fd, same)
		r.step("") // nor anything to remove
	})
}

func TestFDClosedWhileADuplicateLivesDoesNotSpin(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, peer := r.sockets()
		other, otherPeer := r.sockets()
		r.dup(fd, 400)
		w := r.io("w", fd, Read)
		r.io("other", other, Read)
		r.post("close", w.Stop, func() { r.shut(fd) })
		r.step("close")
		r.send(peer)
		r.sleeps()
		r.send(otherPeer)
		r.step("other:R")
	})
}

func TestIOCloseLeavesTheKernelsSetAtOnce(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, _ := r.sockets()
		w := r.io("w", fd, Read)
		r.io("other", fd, Read)
		r.step("")
		check(r.t, w.Close())
		r.told(fd, Read, 0)
		r.expect("")
		_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		r.require(err == unix.EBADF && w.Fd() == -1, "it is still open")
		r.require(errors.Is(w.Close(), net.ErrClosed), "it closed twice")
		r.run(UntilDone, "other:RWE")
	})
}

func TestErrorAndHangupWakeReadersAndWriters(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		for _, ends := range [][2]int{{0, 1}, {1, 0}} { // a bare HUP, then ERR
			var pipe [2]int
			pipe[0], pipe[1] = r.pipe()
			r.shut(pipe[ends[1]])
			r.io("reader", pipe[ends[0]], Read|OneShot)
			r.io("writer", pipe[ends[0]], Write|OneShot)
			r.step("reader:R writer:W")
			r.sleeps()
		}
	})
}

func TestFDWithNoInterestLeavesTheKernelsSet(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		fd, peer := r.sockets()
		w := r.io("w", fd, Read)
		r.step("")
		w.Set(Edge)
		r.send(fd) // unread, so that the close is a reset
		r.shut(peer)
		r.sleeps()
		r.told(fd, Read, 0)
		w.Set(Read)
		r.step("w:R")
	})
}

func TestHangupFiresOnFINWithDataUnread(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		if r.Stats().Supports&Hangup == 0 {
			r.t.Skip("this backend tells only when both directions have ended")
		}
		fd, peer := r.sockets()
		r.io("w", fd, Hangup)
		r.send(peer)
		r.step("")
		check(r.t, unix.Shutdown(peer, unix.SHUT_WR))
		r.step("w:H")
	})
}

func TestHangupFiresOnAClosedPipe(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		reader, writer := r.pipe()
		r.io("w", reader, Hangup)
		r.step("")
		r.shut(writer)
		r.await("w:H")
	})
}

func TestOneShotIsInactiveInItsCallbackAndMayRestart(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		var w *IO
		w = r.io("w", r.readable(), Read|OneShot,
			func() { r.require(!w.Active(), "it is active") }, firstTime(func() { w.Start() }))
		r.run(UntilDone, "w:R w:R")
	})
}

func TestEdgeFiresOncePerArrivalOrElseAsLevel(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		again := "edge:R"
		if r.Stats().Supports&Edge != 0 {
			again = ""
		}
		fd, peer := r.sockets()
		r.io("edge", fd, Read|Edge)
		for range 2 {
			r.send(peer)
			r.step("edge:R")
			r.step(again)
		}
		r.io("level", fd, Read)
		r.step("edge:R level:R")
		r.step("edge:R level:R")
	})
}

func TestManyReadyFDsAbove1024AreAllServedInOneIteration(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		const n = 300
		fd := r.readable()
		for range n {
			r.io("w", r.dup(fd, 2000), Read)
		}
		for range 3 { // the buffer of results doubles each time that it is full
			r.notes = nil
			check(r.t, r.Run(NoWait))
		}
		r.require(len(r.notes) == n, "%d calls, want %d", len(r.notes), n)
	})
}

func TestIORunsBeforeATimerAndCanCancelIt(t *testing.T) {
	eachFrozenRig(t, func(r *loopRig) {
		timeout := r.timer("timeout", time.Second, 0)
		r.timer("other", time.Second, 0)
		r.io("data", r.readable(), Read, timeout.Stop)
		r.time += time.Second
		r.step("data:R other")
	})
}
