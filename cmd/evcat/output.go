package main

import (
	"bytes"
	"fmt"
	"os"

	"github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// An output writes stdout. Whatever waits keeps Run alive, so the program cannot end before
// its last byte is out.
type output struct {
	loop    *ev.Loop
	watcher *ev.IO
	instant bool // stdout has no reader to wait for
	moved   meter
	onError func(error)
	onRoom  func() // it is no longer full

	waiting, spare *bytes.Buffer // the loop fills one while ev.Go may be writing the other
	busy           bool          // for good, once a write has failed
	closing        bool
}

func newOutput(loop *ev.Loop, onError func(error)) *output {
	info, err := os.Stdout.Stat()
	null, _ := os.Stat(os.DevNull)
	out := &output{loop: loop, onError: onError, waiting: new(bytes.Buffer), spare: new(bytes.Buffer)}
	out.instant = err == nil && (info.Mode().IsRegular() || os.SameFile(info, null))
	out.watcher = loop.NewIO(stdout, ev.Write, func(*ev.IO, ev.Events) { out.flush() })
	return out
}

// write queues p. The caller is to hold back more for as long as the output is full.
func (out *output) write(p []byte) {
	if out.instant {
		if err := writeStdout(p); err != nil {
			out.onError(err)
		}
		return
	}
	out.moved.count(stdout, len(p))
	refused := false // then stdout may never become ready
	if !out.busy && out.waiting.Len() == 0 {
		n, err := writeNow(p)
		p, refused = p[n:], err != nil && err != unix.EAGAIN
	}
	out.waiting.Write(p)
	if refused {
		out.writeOffLoop()
	}
	out.watch()
}

func (out *output) full() bool { return out.waiting.Len() >= chunkSize }

// close closes stdout after what is queued, so that its reader hears of the peer's EOF
// even if stdin stays open.
func (out *output) close() {
	out.closing = true
	out.watch()
}

func (out *output) watch() {
	switch {
	case out.busy || out.waiting.Len() == 0 && !out.closing:
		out.watcher.Stop()
	case out.waiting.Len() > 0:
		out.watcher.Start()
	default:
		out.closing = false
		if err := out.watcher.Close(); err != nil {
			out.onError(fmt.Errorf("stdout: %w", err))
		}
	}
}

// flush is called when stdout is ready.
func (out *output) flush() {
	wasFull := out.full()
	if n, _ := writeNow(out.waiting.Bytes()); n > 0 {
		out.waiting.Next(n)
	} else {
		out.writeOffLoop()
	}
	if out.watch(); wasFull && !out.full() {
		out.onRoom()
	}
}

// writeOffLoop also finds any error that writeNow has met, since a write's errors last.
func (out *output) writeOffLoop() {
	batch := out.waiting
	out.waiting, out.busy = out.spare, true
	makeRoomToBlock()
	_ = ev.Go(out.loop, func() (*bytes.Buffer, error) { return batch, writeStdout(batch.Next(batch.Len())) }, out.flushed)
}

func (out *output) flushed(spare *bytes.Buffer, err error) {
	if err != nil {
		out.onError(err)
		return
	}
	out.spare, out.busy = spare, false
	out.watch()
}

func writeStdout(p []byte) error {
	for len(p) > 0 {
		n, err := blocking(unix.Write, stdout, p, unix.POLLOUT)
		if err != nil {
			return fmt.Errorf("write stdout: %w", err)
		}
		p = p[n:]
	}
	return nil
}
