package ev

import (
	"bytes"
	"runtime"
	"strconv"
	"sync/atomic"
)

// An owner tells the goroutine that runs a loop from the others.
type owner struct {
	// waiting is true while the loop waits in the kernel or in Go's poller, when any call must
	// come from another goroutine. Only a caller that breaks the rule races for it.
	waiting bool
	// goroutine is the number of the one inside Run or Close, or 0. Only -race builds set it.
	goroutine atomic.Uint64
}

// claim records that the calling goroutine runs the loop, until resign.
func (o *owner) claim() {
	if raceEnabled {
		o.goroutine.Store(goroutineNumber())
	}
}

func (o *owner) resign() {
	if raceEnabled {
		o.goroutine.Store(0)
	}
}

// isOther reports whether another goroutine is known to be running the loop.
func (o *owner) isOther() bool {
	if raceEnabled {
		running := o.goroutine.Load()
		return running != 0 && running != goroutineNumber()
	}
	return o.waiting
}

// isCaller reports whether the calling goroutine is known to be running the loop.
func (o *owner) isCaller() bool { return raceEnabled && o.goroutine.Load() == goroutineNumber() }

// checkOwner panics if the method named by what has been called from a goroutine other than
// the loop's. An ordinary build notices only while the loop waits; a -race build always does.
func (l *Loop) checkOwner(what string) {
	if l.owner.isOther() {
		panicOffLoop(what)
	}
}

//go:noinline
func panicOffLoop(what string) {
	panic("ev: " + what + " was called from a goroutine other than the one that runs its loop; " +
		"call it inside Loop.Post, or write with Conn.Send or PacketConn.Send")
}

// goroutineNumber takes some microseconds: the runtime tells it only in a stack trace.
func goroutineNumber() uint64 {
	var trace [32]byte // begins "goroutine 18 [running]:"
	words := bytes.Fields(trace[:runtime.Stack(trace[:], false)])
	number, _ := strconv.ParseUint(string(words[1]), 10, 64)
	return number
}

// spoil overwrites bytes that were lent to a callback, in -race builds, so that a program that
// has kept them finds out at once.
func spoil(lent []byte) {
	if raceEnabled {
		for i := range lent {
			lent[i] = 0xDB
		}
	}
}
