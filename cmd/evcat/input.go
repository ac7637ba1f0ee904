package main

import (
	"fmt"
	"io"

	"github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// An input reads stdin, a chunk each time that it is asked and stdin is ready.
type input struct {
	loop     *ev.Loop
	watcher  *ev.IO
	terminal bool
	onReady  func() // next may have something new
	buf      []byte
	moved    meter

	readable bool
	busy     bool   // a goroutine is reading
	chunk    []byte // what it has read
	err      error
}

func newInput(loop *ev.Loop) *input {
	in := &input{loop: loop, terminal: isTerminal(stdin)}
	in.watcher = loop.NewIO(stdin, ev.Read, func(w *ev.IO, _ ev.Events) {
		in.readable = true
		if in.onReady(); in.readable { // not wanted yet
			w.Stop()
		}
	})
	in.watcher.SetRef(false)
	return in
}

// start begins to watch stdin, for chunks of at most size bytes. Until then it is untouched,
// so a connect that fails leaves it to the next command.
func (in *input) start(size int, onReady func()) {
	if in.onReady = onReady; in.buf == nil {
		in.buf = make([]byte, size)
	}
	in.watch()
}

// next returns a chunk that is valid until the next call, nil if there is none yet, or
// the error that ended stdin, which is io.EOF at best.
func (in *input) next() (chunk []byte, err error) {
	if in.busy || in.chunk != nil || in.err != nil {
		chunk, in.chunk = in.chunk, nil
		in.watch()
		return chunk, in.err
	}
	if in.readable { // only then, since a background job is stopped as soon as it tries to read
		in.readable = false
		if n := readNow(in.buf); n > 0 {
			chunk = in.buf[:n]
			in.moved.count(stdin, n)
		} else {
			in.busy = true
			makeRoomToBlock()
			go in.readOffLoop()
		}
	}
	in.watch()
	return chunk, nil
}

func (in *input) watch() {
	if in.busy || in.err != nil {
		in.watcher.Stop()
	} else {
		in.watcher.Start()
	}
}

// readOffLoop does not use ev.Go, for which the program would wait.
func (in *input) readOffLoop() {
	n, err := blocking(unix.Read, stdin, in.buf, unix.POLLIN)
	_ = in.loop.Post(func() { // fails only while the program exits
		switch in.busy = false; {
		case n > 0:
			in.chunk = in.buf[:n]
		case err == nil, err == unix.EIO && in.terminal, err == unix.EBADF: // the last is nohup's stdin
			in.err = io.EOF
		default:
			in.err = fmt.Errorf("read stdin: %w", err)
		}
		in.onReady()
	})
}
