package main

import (
	"fmt"
	"io"

	"github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// An input reads stdin on a goroutine, which stays at most a few chunks ahead of the loop.
type input struct {
	terminal bool
	onReady  func() // next may have something new
	wake     *ev.Async
	chunks   chan []byte // closed after err is set
	err      error
}

// readAhead chunks may be queued, while the loop holds one more and the reader another.
const readAhead = 2

func newInput(loop *ev.Loop) *input {
	in := &input{terminal: isTerminal(stdin)}
	in.wake = loop.NewAsync(func(*ev.Async) { in.onReady() })
	in.wake.SetRef(false)
	return in
}

// start begins to read, in chunks of at most size bytes, unless it has begun already.
// Until then stdin is untouched, so a connect that fails leaves it to the next command.
func (in *input) start(size int, onReady func()) {
	if in.onReady = onReady; in.chunks == nil {
		in.chunks = make(chan []byte, readAhead)
		in.wake.Start()
		go in.readAll(size)
	}
}

// next returns a chunk that is valid until the next call, nil if there is none yet, or
// the error that ended stdin, which is io.EOF at best.
func (in *input) next() ([]byte, error) {
	select {
	case chunk, ok := <-in.chunks:
		if !ok {
			return nil, in.err
		}
		return chunk, nil
	default:
		return nil, nil
	}
}

func (in *input) readAll(size int) {
	const buffers = readAhead + 2
	ring := make([]byte, buffers*size)
	for i := 0; in.err == nil; i = (i + 1) % buffers {
		var chunk []byte
		if chunk, in.err = in.read(ring[i*size:][:size]); in.err == nil {
			in.chunks <- chunk
		} else {
			close(in.chunks)
		}
		_ = in.wake.Send() // fails only while the program exits
	}
}

func (in *input) read(buf []byte) ([]byte, error) {
	if in.terminal { // a background job is stopped as soon as it tries to read
		await(stdin, unix.POLLIN)
	}
	switch n, err := blocking(unix.Read, stdin, buf, unix.POLLIN); {
	case n > 0:
		return buf[:n], nil
	case err == nil, err == unix.EIO && in.terminal, err == unix.EBADF: // the last is nohup's stdin
		return nil, io.EOF
	default:
		return nil, fmt.Errorf("read stdin: %w", err)
	}
}
