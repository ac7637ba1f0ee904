package ev

import (
	"bytes"
	"compress/flate"
	"io"
	"slices"
	"sync"
)

// The permessage-deflate of RFC 7692. Both ends agree to compress each message by itself, so
// a connection keeps no compressor, and one compressed broadcast suits all its receivers.

const (
	smallestDeflated = 128 // in a shorter message, package flate does not look for repeats

	// A sender leaves flushMarker off the end of each message. The receiver puts it back, and
	// adds an empty final block so that a whole message can be told from a cut one.
	flushMarker = "\x00\x00\xff\xff"
	deflateTail = flushMarker + "\x01" + flushMarker

	// A message may go on after a final block. That costs a copy of the window each time.
	maxFinalBlocks = 1024

	smallestWindowBits, largestWindowBits = 8, 15
)

var inflaters = sync.Pool{New: func() any { return &inflater{flate: flate.NewReader(new(bytes.Reader))} }}

type inflater struct {
	source bytes.Reader
	flate  io.Reader
}

// inflate returns the message in a payload, which it frees. The caller frees the message.
func inflate(payload *chunk, limit int) (*chunk, error) {
	payload = payload.append([]byte(deflateTail))
	defer payload.free()
	z := inflaters.Get().(*inflater)
	defer inflaters.Put(z)
	defer z.source.Reset(nil)
	z.source.Reset(payload.bytes())
	out := newChunk(min(z.source.Len(), limit))
	for finals := 0; z.source.Len() > len(deflateTail); finals++ {
		_ = z.flate.(flate.Resetter).Reset(&z.source, out.bytes()) // it never fails
		switch err := out.readFrom(z.flate, limit); {
		case len(out.bytes()) > limit || finals == maxFinalBlocks:
			return out.drop(), wsTooLarge()
		case err != io.EOF:
			return out.drop(), &CloseError{closeBadData, "a message that does not inflate"}
		}
	}
	return out, nil
}

// readFrom appends from r until that fails, or until k holds more than limit.
func (k *chunk) readFrom(r io.Reader, limit int) (err error) {
	for n := 0; err == nil && len(k.buf) <= limit; k.buf = k.buf[:len(k.buf)+n] {
		if len(k.room()) == 0 {
			k.resize(1)
		}
		n, err = r.Read(k.room())
	}
	return err
}

var deflaters = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.BestSpeed) // the level is valid
	return &deflater{flate: w}
}}

type deflater struct {
	flate *flate.Writer
	out   *chunk
}

func (z *deflater) Write(p []byte) (int, error) {
	z.out = z.out.append(p)
	return len(p), nil
}

// deflate returns the payload for msg, or nil if that would save nothing. The caller frees the chunk.
func deflate(msg []byte, windowBits uint8) *chunk {
	z := deflaters.Get().(*deflater)
	defer deflaters.Put(z)
	// Package flate has only the largest window. A smaller one is kept by starting afresh each
	// time that it is full.
	stretch := len(msg)
	if windowBits < largestWindowBits {
		stretch = 1 << windowBits
	}
	for piece := range slices.Chunk(msg, stretch) {
		z.flate.Reset(z)
		_, _ = z.flate.Write(piece) // z.Write never fails
		_ = z.flate.Flush()
	}
	out := z.out
	z.out = nil
	if out.buf = out.buf[:len(out.buf)-len(flushMarker)]; len(out.buf) >= len(msg) {
		return out.drop()
	}
	return out
}
