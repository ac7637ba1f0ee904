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
	lines    *crlfLines // nil unless -C was given

	readable bool   // so the poll says, in this very callback
	tried    bool   // a read has been made
	busy     bool   // a goroutine is reading
	chunk    []byte // read, and not yet taken
	err      error
}

func newInput(loop *ev.Loop, crlf bool) *input {
	in := &input{loop: loop, terminal: isTerminal(stdin)}
	if crlf {
		in.lines = new(crlfLines)
	}
	in.watcher = loop.NewIO(stdin, ev.Read, func(w *ev.IO, _ ev.Events) {
		in.readable = true
		if in.onReady(); in.readable { // not wanted yet
			in.readable = false
			w.Stop()
		}
	})
	in.watcher.SetRef(false)
	return in
}

// start begins to read, in chunks of at most size bytes. Until then stdin is untouched, so a
// connect that fails leaves it to the next command.
func (in *input) start(size int, onReady func()) {
	if in.onReady = onReady; in.buf == nil {
		in.buf = make([]byte, size)
	}
	in.watch()
}

// next returns a chunk that is valid until the next call, nil if there is none yet, or
// the error that ended stdin, which is io.EOF at best.
func (in *input) next() (chunk []byte, err error) {
	// Some descriptors that cannot be read never become ready, so the first read does not wait
	// for that. A terminal's does, since a background job is stopped as soon as it tries.
	if in.readable || !in.tried && !in.terminal {
		switch n, err := readNow(in.buf); {
		case err == errMustBlock, err == unix.EAGAIN && in.readable: // the last is a file that is not cached
			in.busy = true
			makeRoomToBlock()
			go in.readOffLoop()
		case err != unix.EAGAIN:
			in.take(n, err)
		}
		in.readable, in.tried = false, true
	}
	chunk, in.chunk = in.chunk, nil
	in.watch()
	return chunk, in.err
}

func (in *input) watch() {
	if in.busy || in.chunk != nil || in.err != nil {
		in.watcher.Stop()
	} else {
		in.watcher.Start()
	}
}

// readOffLoop does not use ev.Go, for which the program would wait.
func (in *input) readOffLoop() {
	n, err := blocking(unix.Read, stdin, in.buf, unix.POLLIN)
	_ = in.loop.Post(func() { // fails only while the program exits
		in.busy = false
		in.take(n, err)
		in.onReady()
	})
}

// take notes the result of a read.
func (in *input) take(n int, err error) {
	switch {
	case n > 0:
		in.chunk = in.buf[:n]
		if in.lines != nil {
			in.chunk = in.lines.convert(in.chunk)
		}
		in.moved.count(stdin, n)
	case err == nil, err == unix.EIO && in.terminal, err == unix.EBADF: // the last is nohup's stdin
		in.err = io.EOF
	default:
		in.err = fmt.Errorf("read stdin: %w", err)
	}
}

// A crlfLines puts a CR before each LF of a stream that has none.
type crlfLines struct {
	previous  byte // it may be from the chunk before
	converted []byte
}

// convert returns bytes that are valid until the next call.
func (c *crlfLines) convert(chunk []byte) []byte {
	c.converted = c.converted[:0]
	for _, b := range chunk {
		if b == '\n' && c.previous != '\r' {
			c.converted = append(c.converted, '\r')
		}
		c.converted, c.previous = append(c.converted, b), b
	}
	return c.converted
}
