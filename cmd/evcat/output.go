package main

import (
	"fmt"
	"os"

	"github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// An output writes stdout with two buffers: the loop fills one while ev.Go writes the
// other. That keeps Run alive, so the program cannot end before its last byte is out.
type output struct {
	loop    *ev.Loop
	instant bool // stdout has no reader to wait for, so the loop writes it and saves a copy
	onError func(error)
	onRoom  func() // it is no longer full

	waiting, spare []byte
	busy           bool // for good, once a write has failed
	closing        bool
}

func newOutput(loop *ev.Loop, onError func(error)) *output {
	info, err := os.Stdout.Stat()
	null, _ := os.Stat(os.DevNull)
	return &output{loop: loop, onError: onError, instant: err == nil && (info.Mode().IsRegular() || os.SameFile(info, null))}
}

// write queues p. The caller is to hold back more for as long as the output is full.
func (out *output) write(p []byte) {
	if !out.instant {
		out.waiting = append(out.waiting, p...)
		out.flush()
	} else if err := writeStdout(p); err != nil {
		out.onError(err)
	}
}

func (out *output) full() bool { return len(out.waiting) >= chunkSize }

// close closes stdout after what is queued, so that its reader hears of the peer's EOF
// even if stdin stays open.
func (out *output) close() {
	out.closing = true
	out.flush()
}

func (out *output) flush() {
	switch {
	case out.busy:
	case len(out.waiting) > 0:
		batch := out.waiting
		out.waiting, out.busy = out.spare, true
		_ = ev.Go(out.loop, func() ([]byte, error) { return batch[:0], writeStdout(batch) }, out.flushed)
	case out.closing:
		out.closing = false
		if err := os.Stdout.Close(); err != nil {
			out.onError(err)
		}
	}
}

func (out *output) flushed(spare []byte, err error) {
	if err != nil {
		out.onError(err)
		return
	}
	wasFull := out.full()
	out.spare, out.busy = spare, false
	if out.flush(); wasFull {
		out.onRoom()
	}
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
