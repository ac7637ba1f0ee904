package ev

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
)

// A Splitter finds the first packet in data, which is never empty. It returns the packet's
// whole size as soon as it can tell, and 0 until then. If that is within data it also
// returns the message, which is the packet without its framing. If it is beyond, the
// Splitter is not asked again until so much has arrived. An error closes the connection.
//
// The first seen bytes of data were shown to it before, so a search need not begin again.
// Bytes left over at EOF are no message: they close the connection with
// [io.ErrUnexpectedEOF].
type Splitter func(data []byte, seen int) (size int, msg []byte, err error)

const frameHeader = 4

// Frames is the [Splitter] for messages that follow their length, as four big-endian bytes.
func Frames(data []byte, _ int) (size int, msg []byte, err error) {
	if len(data) < frameHeader {
		return 0, nil, nil
	}
	length := binary.BigEndian.Uint32(data)
	if length > math.MaxInt32-frameHeader {
		return 0, nil, ErrTooLarge
	}
	size = frameHeader + int(length)
	if size > len(data) {
		return size, nil, nil
	}
	return size, data[frameHeader:size], nil
}

// WriteFrame is [Conn.Write] of a message for [Frames].
func (c *Conn) WriteFrame(msg []byte) error {
	if uint64(len(msg)) > math.MaxUint32 {
		c.Abort(ErrTooLarge) // or the stream would have a hole
		return ErrTooLarge
	}
	if err := c.admit(frameHeader + len(msg)); err != nil {
		return err
	}
	var header [frameHeader]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(msg)))
	c.out.write(header[:])
	c.enqueue(msg)
	return nil
}

// Lines is the [Splitter] for messages that end in "\n" or "\r\n".
func Lines(data []byte, seen int) (size int, msg []byte, err error) {
	i := bytes.IndexByte(data[seen:], '\n')
	if i < 0 {
		return 0, nil, nil
	}
	msg = data[:seen+i]
	if len(msg) > 0 && msg[len(msg)-1] == '\r' {
		msg = msg[:len(msg)-1]
	}
	return seen + i + 1, msg, nil
}

// Decode returns an OnMessage that passes each message to fn as a T. The unmarshal
// function, such as [encoding/json.Unmarshal], is given a *T and must not keep the bytes.
// Its error closes the connection, after the replies so far.
func Decode[T any](unmarshal func([]byte, any) error, fn func(*Conn, *T)) func(*Conn, []byte) {
	return func(c *Conn, msg []byte) {
		value := new(T)
		if err := unmarshal(msg, value); err != nil {
			c.reject(fmt.Errorf("ev: decoding a message: %w", err))
		} else {
			fn(c, value)
		}
	}
}
