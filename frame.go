package ev

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"reflect"
)

// A Splitter finds the first packet in data, which is never empty. It returns the packet's whole
// size as soon as it can tell, and 0 until then. If the whole packet is in data, the Splitter
// also returns the message, which is the packet without its framing. Otherwise it is not asked
// again until size bytes have arrived. An error closes the connection.
//
// The first seen bytes of data were shown to the Splitter before, so a search need not begin
// again. Bytes left over at EOF are no message: they close the connection with an error that
// matches [io.ErrUnexpectedEOF].
type Splitter func(data []byte, seen int) (size int, msg []byte, err error)

const (
	frameHeader = 4
	// A Splitter does not say how much of an unfinished packet is framing, so so much may be.
	framingAllowance = 1 << 10
)

// checkPacket judges a packet that may be too large, of which have bytes have come.
func (c *Config) checkPacket(size, message, have int) error {
	limit := c.maxMessage()
	switch {
	case message > limit:
		return ErrTooLarge
	case size >= 0 && max(size, have) < limit+frameHeader:
		return nil
	case c.splitsWith(Frames) || c.splitsWith(Lines):
		return checkSize(size, have, limit+frameHeader)
	default:
		return checkSize(size, have, limit+framingAllowance)
	}
}

func (c *Config) splitsWith(s Splitter) bool {
	return reflect.ValueOf(c.Split).Pointer() == reflect.ValueOf(s).Pointer()
}

// cutMessage is the error for input that has ended inside a message.
func (c *Config) cutMessage(left int) error {
	if c.splitsWith(Lines) {
		return fmt.Errorf("ev: the last %d bytes lack a newline: %w", left, io.ErrUnexpectedEOF)
	}
	return fmt.Errorf("ev: the last %d bytes are not a whole message: %w", left, io.ErrUnexpectedEOF)
}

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

// WriteFrame writes msg after its length, in the form that [Frames] reads. Where the protocol
// frames each write itself, as WebSocket does, it is the same as Write.
func (c *Conn) WriteFrame(msg []byte) error {
	if err := c.checkWritable(); err != nil {
		return err
	}
	if c.Config().Frame != nil {
		return c.enqueueMessage(msg, false)
	}
	if uint64(len(msg)) > math.MaxUint32 {
		c.Abort(ErrTooLarge) // or the stream would have a hole
		return ErrTooLarge
	}
	var header [frameHeader]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(msg)))
	return c.enqueue(header[:], msg, false)
}

// LengthField returns the [Splitter] for packets whose header holds their length: an unsigned
// number of width bytes, from 1 to 8, that begins at offset. The message is the whole packet,
// because such a header usually has other fields too.
//
// The packet's size is the number plus uncounted. So uncounted is 0 if the length counts the
// header, and otherwise the size of the header and of any trailer. A packet that would be too
// short to hold its own length is bad input.
func LengthField(offset, width int, order binary.ByteOrder, uncounted int) Splitter {
	if offset < 0 || width < 1 || width > 8 || uncounted < 0 {
		panic("ev: LengthField needs a width from 1 to 8, and no negative argument")
	}
	end, padding := offset+width, 0
	bigEndian := order.Uint16([]byte{0, 1}) == 1
	if bigEndian {
		padding = 8 - width
	}
	return func(data []byte, _ int) (int, []byte, error) {
		if len(data) < end {
			return 0, nil, nil
		}
		var field [8]byte
		copy(field[padding:], data[offset:end])
		length := binary.LittleEndian.Uint64(field[:])
		if bigEndian {
			length = binary.BigEndian.Uint64(field[:])
		}
		switch size := min(length, math.MaxInt32) + uint64(uncounted); {
		case size >= math.MaxInt32:
			return 0, nil, ErrTooLarge
		case size < uint64(end):
			return 0, nil, fmt.Errorf("ev: a packet of %d bytes cannot hold its own length: %w", size, os.ErrInvalid)
		case size > uint64(len(data)):
			return int(size), nil, nil
		default:
			return int(size), data[:size], nil
		}
	}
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

var errUndecodable = errors.New("ev: decoding a message")

// Decode returns an OnMessage that passes each message to fn as a T. The unmarshal function, such
// as [encoding/json.Unmarshal], is given a *T and must not keep the bytes. If it returns an
// error, the connection sends the replies written so far and closes.
func Decode[T any](unmarshal func([]byte, any) error, fn func(*Conn, *T)) func(*Conn, []byte) {
	return func(c *Conn, msg []byte) {
		value := new(T)
		if err := unmarshal(msg, value); err != nil {
			c.reject(fmt.Errorf("%w: %w", errUndecodable, err))
		} else {
			fn(c, value)
		}
	}
}
