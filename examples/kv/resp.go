package main

import (
	"bytes"
	"errors"
	"slices"
	"strconv"

	"github.com/ev/ev"
)

// A command is a count of strings and then each after its length, as in
// "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", or else a line of words, as people type it.

const (
	crlf      = "\r\n"
	maxArgs   = 1024 // bounds the work of looking at an unfinished command again
	maxDigits = 9    // so that a length fits any int
)

var errProtocol = errors.New("not the Redis protocol")

// splitCommand is an ev.Splitter.
func splitCommand(data []byte, seen int) (size int, command []byte, err error) {
	if data[0] != '*' {
		return ev.Lines(data, seen)
	}
	count, size, err := header(data, '*')
	if count > maxArgs {
		return 0, nil, ev.ErrTooLarge
	}
	for ; count > 0; count-- {
		length, skip, err := header(data[size:], '$')
		if skip == 0 {
			return 0, nil, err
		}
		size += skip + length + len(crlf)
		switch {
		case size > len(data) && count > 1:
			return 0, nil, nil
		case size > len(data): // the last length tells the size of the whole
			return size, nil, nil
		case string(data[size-len(crlf):size]) != crlf:
			return 0, nil, errProtocol
		}
	}
	return size, data[:size], err
}

// header reads a line such as "$3\r\n". Its size is 0 if it is unfinished or wrong.
func header(data []byte, kind byte) (number, size int, err error) {
	for i, b := range data {
		switch {
		case i == 0 && b == kind:
		case i > 0 && i <= maxDigits && '0' <= b && b <= '9':
			number = number*10 + int(b-'0')
		case i > 1 && b == '\r' && i+1 == len(data):
		case i > 1 && b == '\r' && data[i+1] == '\n':
			return number, i + len(crlf), nil
		default:
			return 0, 0, errProtocol
		}
	}
	return 0, 0, nil
}

// appendArgs appends the strings of a command from splitCommand, without copying them.
func appendArgs(args [][]byte, command []byte) [][]byte {
	if len(command) == 0 || command[0] != '*' {
		return slices.AppendSeq(args, bytes.FieldsSeq(command))
	}
	_, skip, _ := header(command, '*')
	for rest := command[skip:]; len(rest) > 0; {
		length, skip, _ := header(rest, '$')
		args, rest = append(args, rest[skip:skip+length]), rest[skip+length+len(crlf):]
	}
	return args
}

// A reply is built by appending, so that a command need not allocate.
type reply []byte

func (r reply) line(s string) reply { return append(append(r, s...), crlf...) }

func (r reply) integer(n int64) reply { return r.number(':', n) }

func (r reply) bulk(p []byte) reply { return append(r.number('$', int64(len(p))), p...).line("") }

func (r reply) number(kind byte, n int64) reply {
	return reply(strconv.AppendInt(append(r, kind), n, 10)).line("")
}
