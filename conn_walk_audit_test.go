package ev_test

import (
	"bytes"
	"errors"
	"io"
	"net"

	. "github.com/ev/ev"
)

// comesToRest checks that the connection, left alone, does not spin, and that it sits
// neither on a message nor on an OnDrain.
func (w *connWalk) comesToRest() {
	for i := 0; i == 0 || HasCallbacksDue(w.r.Loop) || HasPosts(w.r.Loop); i++ {
		if check(w.r.t, w.r.Run(NoWait)); i == 1000 {
			w.require(false, "it spins")
			return
		}
	}
	if w.random.IntN(2) == 0 { // so that the end also meets full queues
		return
	}
	w.note("rest")
	w.await("a message or an OnDrain is overdue", func() bool {
		w.peer.read(largestRead)
		if w.closed || w.stopped || w.closeCalled || w.closings > 0 || w.peerLeft {
			return true
		}
		left := w.peer.sent[len(w.delivered):]
		inputDue := len(left) > 0 && (!w.splitsLines || bytes.Contains(left, []byte("\n")))
		overdue := inputDue && w.takesInput() || w.drainDue && !w.outputEnded
		return !overdue
	})
}

// finish has the peer end in good order, and waits for both ends to be done.
func (w *connWalk) finish() {
	w.paused, w.owing, w.held = false, false, false
	w.Resume()
	w.SetOwing(false, false)
	w.peer.halfClose()
	var rest chan []byte
	w.await("it does not end", func() bool {
		if w.peer.read(largestRead); w.eofs > 0 {
			_ = w.Close()
		}
		if w.detached != nil && rest == nil {
			rest = make(chan []byte, 1)
			go func() { got, _ := io.ReadAll(w.detached); _ = w.detached.Close(); rest <- got }()
		}
		return w.closed && w.peer.sawEnd && (rest == nil || len(rest) == 1)
	})
	if len(rest) == 1 {
		w.unread = append(w.unread, <-rest...)
	}
	w.peer.close()
	_ = w.server.Close()
	check(w.r.t, w.r.Run(NoWait)) // for the account of the last Sends
}

// audit compares the two ends' accounts.
func (w *connWalk) audit() {
	lost, told := len(w.peer.arrived) < len(w.written), errors.Is(w.reason, ErrUnsent)
	w.require(bytes.HasPrefix(w.written, w.peer.arrived), "the output is garbled")
	w.require(w.states == 0 && w.detaches == 0 && w.closings <= 1, "a callback did not run once")
	w.require(w.Buffered() == 0, "output is kept")
	if w.peerLeft {
		return
	}
	if w.network == "tcp" || w.secure { // a plain unix socket has no reset
		w.require(!w.peer.sawCleanEnd || !lost && !w.mustReset, "a cut stream had a clean end")
	}
	lateReset := w.serverClosed && w.peer.wire.reset // input that follows the close destroys what the kernel holds
	w.require(told || !lost || lateReset, "output was lost unreported")
	w.require(lost || !told || w.cut && w.network == "tcp", "ErrUnsent is false") // TCP may not have acknowledged it yet
	if w.cut {
		return
	}
	w.require(!lost && w.peer.sawCleanEnd, "the output did not end in good order")
	w.require(w.closings == 1 || w.detached != nil, "OnClosing did not run")
	switch left := w.peer.sent[len(w.delivered):]; {
	case w.detached != nil:
		toldOnClosing := w.closings > 0 && len(w.unread) == 0 // of a message that EOF has cut
		w.require((bytes.Equal(left, w.unread) || toldOnClosing) && w.reason == nil, "Detach lost input")
	case errors.Is(w.reason, io.EOF):
		w.require(len(left) == 0, "input was lost")
	case errors.Is(w.reason, io.ErrUnexpectedEOF):
		w.require(len(left) > 0 && !bytes.Contains(left, []byte("\n")), "input was lost")
	default:
		w.require(w.reason == nil || w.shutDown && errors.Is(w.reason, net.ErrClosed), "the reason is wrong")
	}
}
