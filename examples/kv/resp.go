package main

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ev/ev"
)

// A command is a count of strings and then each after its length, as in
// "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", or else a line of words, as people type it.

const (
	crlf       = "\r\n"
	blanks     = " \t\r\n"
	maxCommand = 16 << 20
	maxLine    = 64 << 10
	maxDigits  = 9 // so that a length fits any int
)

// A protocolError is bad input, in the words that Redis has for it.
type protocolError string

func (e protocolError) Error() string { return "Protocol error: " + string(e) }

var errUnfinished = errors.New("more input is needed")

// A scanner finds the end of a command. It remembers how far it has come, so that a command
// that arrives in many pieces is still read only once.
type scanner struct {
	size int // of the count and the strings that are whole
	left int // how many strings are still to come
}

// scan returns the size of the first command, or 0 if that is unfinished.
func (s *scanner) scan(data []byte, seen int) (size int, err error) {
	if data[0] != '*' {
		if size, _, _ = ev.Lines(data, seen); size == 0 && len(data) > maxLine {
			return 0, protocolError("too big inline request")
		}
		return size, nil
	}
	if s.size == 0 {
		s.left, s.size, err = header(data, '*')
	}
	for err == nil && s.left > 0 {
		err = s.skipString(data)
	}
	if err == errUnfinished {
		return 0, nil
	}
	size, *s = s.size, scanner{}
	return size, err
}

func (s *scanner) skipString(data []byte) error {
	length, skip, err := header(data[s.size:], '$')
	switch end := s.size + skip + length + len(crlf); {
	case err != nil:
		return err
	case length < 0 || end > maxCommand:
		return badLength('$')
	case end > len(data):
		return errUnfinished
	case string(data[end-len(crlf):end]) != crlf:
		return badLength('$')
	default:
		s.size, s.left = end, s.left-1
		return nil
	}
}

// header reads a line such as "$3\r\n".
func header(data []byte, kind byte) (number, size int, err error) {
	sign, digits := 1, 0
	for i, b := range data {
		switch {
		case i == 0 && b != kind:
			return 0, 0, protocolError(fmt.Sprintf("expected '%c', got '%c'", kind, b))
		case i == 0:
		case i == 1 && b == '-':
			sign = -1
		case '0' <= b && b <= '9' && digits < maxDigits:
			number, digits = number*10+int(b-'0'), digits+1
		case digits > 0 && b == '\r' && i+1 == len(data):
		case digits > 0 && b == '\r' && data[i+1] == '\n':
			return sign * number, i + len(crlf), nil
		default:
			return 0, 0, badLength(kind)
		}
	}
	return 0, 0, errUnfinished
}

func badLength(kind byte) error {
	if kind == '*' {
		return protocolError("invalid multibulk length")
	}
	return protocolError("invalid bulk length")
}

// appendArgs appends the strings of a whole command, without copying them.
func appendArgs(args [][]byte, command []byte) ([][]byte, error) {
	if command[0] != '*' {
		return appendWords(args, command)
	}
	_, skip, _ := header(command, '*')
	for rest := command[skip:]; len(rest) > 0; {
		length, skip, _ := header(rest, '$')
		args, rest = append(args, rest[skip:skip+length]), rest[skip+length+len(crlf):]
	}
	return args, nil
}

// appendWords appends the words of a line that ends in a line feed. A word may end in a quoted part.
func appendWords(args [][]byte, line []byte) (_ [][]byte, err error) {
	for err == nil {
		if line = bytes.TrimLeft(line, blanks); len(line) == 0 {
			break
		}
		end := bytes.IndexAny(line, blanks+`"'`)
		word := line[:end:end]
		if line = line[end:]; line[0] == '"' || line[0] == '\'' {
			word, line, err = appendQuoted(word, line[1:], line[0])
		}
		args = append(args, word)
	}
	return args, err
}

// appendQuoted appends the text up to the closing quote. Double quotes allow escapes such as \n and \x41.
func appendQuoted(word, text []byte, quote byte) (_, rest []byte, err error) {
	for ; len(text) > 1 && text[0] != quote; text = text[1:] {
		b := text[0]
		if b == '\\' && (quote == '"' || text[1] == quote) {
			b, text = text[1], text[1:]
			if i := strings.IndexByte("abnrt", b); i >= 0 {
				b = "\a\b\n\r\t"[i]
			} else if code, _ := hex.AppendDecode(nil, text[1:min(3, len(text))]); b == 'x' && len(code) == 1 {
				b, text = code[0], text[2:]
			}
		}
		word = append(word, b)
	}
	if len(text) < 2 || strings.IndexByte(blanks, text[1]) < 0 {
		return nil, nil, protocolError("unbalanced quotes in request")
	}
	return word, text[1:], nil
}

// A replier writes replies to a client. The replies to a pipeline leave together, and a write
// that fails closes the connection, so there are no errors to handle.
type replier struct {
	conn *ev.Conn
	buf  []byte // in which a reply is composed
}

func (r *replier) text(s string) { _, _ = r.conn.WriteString(s) }

func (r *replier) integer(n int64) { _, _ = r.conn.Write(r.number(':', n)) }

func (r *replier) bulk(p []byte) {
	r.buf = append(append(r.number('$', int64(len(p))), p...), crlf...)
	_, _ = r.conn.Write(r.buf)
}

// sharedBulk does not copy a large string, however many clients are waiting for it.
func (r *replier) sharedBulk(s string) {
	_, _ = r.conn.Write(r.number('$', int64(len(s))))
	r.text(s)
	r.text(crlf)
}

func (r *replier) number(kind byte, n int64) []byte {
	r.buf = append(strconv.AppendInt(append(r.buf[:0], kind), n, 10), crlf...)
	return r.buf
}

var oneLine = strings.NewReplacer("\r", " ", "\n", " ")

// fail may quote the client's own bytes, which must not end the reply early.
func (r *replier) fail(format string, args ...any) {
	r.text("-ERR " + oneLine.Replace(fmt.Sprintf(format, args...)) + crlf)
}
