package ev

import (
	"os"
	"runtime"
	"runtime/metrics"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A sleeper is how the epoll backend waits without harming the program's other goroutines.
//
// A goroutine that blocks in epoll_wait keeps its scheduler slot, or P, from others. So the
// loop normally parks in Go's own poller. That takes three epoll calls for each wake-up in place
// of one, so the loop does block while events come briskly and no one else wants its P. It looks
// again at each breath, and never blocks for longer than two.
type sleeper struct {
	// Go's poller watches the relay, which is an epoll set that holds only the loop's set. It is
	// switched off while the loop keeps its thread, or each event would wake another for nothing.
	relay    *os.File
	relayFD  int
	parker   syscall.RawConn
	relaying bool
	direct   bool // the kernel has refused the extra level, so the relay is the loop's set itself

	blocks   bool          // the loop waits in the kernel, and not in Go's poller
	hasSpare bool          // a P was idle at the last breath
	polledAt time.Duration // when the last poll began
	streak   int           // how many polls in a row have been brisk
	census   [2]metrics.Sample
}

const (
	// A poll is brisk if it begins within this time of the one before.
	briskCycle = 250 * time.Microsecond
	// After this many brisk polls in a row, the loop considers blocking.
	briskStreak = 32
	// A loop that other goroutines wake does better to park, since they can then share its
	// thread. It does not block until they have left it alone for this long.
	calmAfterBell = 10 * time.Millisecond
)

func (b *epollBackend) openRelay() (err error) {
	b.relaying = false
	if b.direct {
		b.relayFD, err = unix.FcntlInt(uintptr(b.fd), unix.F_DUPFD_CLOEXEC, 0)
	} else {
		b.relayFD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	}
	if err != nil {
		return os.NewSyscallError("epoll", err)
	}
	_ = unix.SetNonblock(b.relayFD, true) // makes os.NewFile register it; if not, that shows below
	b.relay = os.NewFile(uintptr(b.relayFD), "epoll")
	if err = b.relay.SetDeadline(time.Time{}); err != nil {
		return err
	}
	if b.parker, err = b.relay.SyscallConn(); err != nil || b.direct {
		return err
	}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(b.relayFD, unix.EPOLL_CTL_ADD, b.fd, &unix.EpollEvent{}))
}

// setRelay says whether events in the loop's set reach Go's poller.
func (b *epollBackend) setRelay(on bool) {
	if on == b.relaying {
		return
	}
	if b.relaying = on; b.direct {
		return
	}
	var event unix.EpollEvent
	if on {
		event.Events = unix.EPOLLIN
	}
	_ = unix.EpollCtl(b.relayFD, unix.EPOLL_CTL_MOD, b.fd, &event) // MOD needs no memory; a bad set fails the poll
}

// await fills b.events with what is ready within b.wait.
func (b *epollBackend) await() error {
	l := b.loop
	if b.streak++; l.now-b.polledAt >= briskCycle {
		b.streak = 0
	}
	b.polledAt = l.now
	if owed := l.outOfBreath(); owed || b.streak > briskStreak {
		b.breathe(owed)
	}
	switch {
	case b.wait == 0:
		b.collect(false)
	case b.blocks && (b.hasSpare || isOnlyGoroutine()):
		if b.arm(min(b.wait, 2*longestBreath)) {
			b.collect(true)
		}
		if l.clock()-l.now >= longestBreath { // a lull
			b.blocks, l.breathed = false, never
		}
	default:
		b.blocks = false
		b.setRelay(true)
		return b.parker.Read(b.attempt)
	}
	return nil
}

// tryPoll is called by Go's poller, and reports whether the wait is over. If it is not, the
// goroutine is parked until the set is ready, and then tryPoll is called again.
func (b *epollBackend) tryPoll(uintptr) bool {
	if b.collect(false); b.ready > 0 || b.errno != 0 {
		return true
	}
	b.loop.breathed = never
	return !b.arm(b.wait)
}

// breathe decides how the loop waits from now on. If the loop owes other goroutines a turn,
// it gives them one.
func (b *epollBackend) breathe(owed bool) {
	l := b.loop
	b.hasSpare = b.hasIdleP()
	inNoOnesWay := b.hasSpare || isOnlyGoroutine()
	b.blocks = inNoOnesWay && l.now-l.mail.rungAt > calmAfterBell
	b.streak = 0
	if b.blocks {
		b.armed = never // the next wait pushes the timerfd back, which costs less than its going off
	} else if !owed {
		return
	}
	if !inNoOnesWay {
		b.parkBriefly()
	}
	// A thread that has come out of Go's poller may have been the only one to watch the network
	// and the timers of idle Ps. Gosched wakes another to take over.
	if b.relaying || !b.hasSpare {
		b.setRelay(false)
		runtime.Gosched()
	}
}

// parkBriefly gives a turn to goroutines that wait for the network, which Gosched does not.
func (b *epollBackend) parkBriefly() {
	b.setRelay(true)
	_ = b.parker.Read(b.ringOnce) // the next wait reports a failure
}

// ringAndPark has Go's poller park the goroutine once, with the set made ready to wake it.
func (b *epollBackend) ringAndPark(uintptr) (over bool) {
	if b.hasRung = !b.hasRung; b.hasRung {
		b.loop.mail.ring()
	}
	return !b.hasRung
}

func (s *sleeper) hasIdleP() bool {
	idle := runtime.GOMAXPROCS(0)
	if idle == 1 {
		return false
	}
	s.census[0].Name, s.census[1].Name = "/sched/goroutines/running:goroutines", "/sched/goroutines/runnable:goroutines"
	metrics.Read(s.census[:])
	for _, goroutines := range s.census {
		idle -= int(goroutines.Value.Uint64())
	}
	return idle > 0
}

func isOnlyGoroutine() bool { return runtime.NumGoroutine() == 1 }
