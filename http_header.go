package ev

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"math/bits"
	"os"
	"strconv"
	"strings"
)

// A Header is the field lines of an HTTP message, as they arrived.
type Header []byte

// Get returns the value of the first field of that name, in any case, or nil.
func (h Header) Get(name string) []byte {
	for n, value := range h.All() {
		if equalFold(n, name) {
			return value
		}
	}
	return nil
}

// All yields each field's name and value, in order.
func (h Header) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for line := range bytes.Lines(h) {
			name, value, isField := bytes.Cut(line, []byte(":"))
			if !isField || !yield(name[:len(name):len(name)], trimBlank(value)) {
				return
			}
		}
	}
}

// cutField checks the first line of a header strictly, and takes it apart.
func cutField(lines []byte) (name, value, rest []byte, ok bool) {
	n := tokenBytes.span(lines)
	if n == 0 || n == len(lines) || lines[n] != ':' {
		return nil, nil, nil, false
	}
	value, rest, ok = cutLine(lines[n+1:])
	return lines[:n], trimBlank(value), rest, ok
}

// cutLine checks that p begins with text and a line end. A bare LF is one, as people type it.
func cutLine(p []byte) (line, rest []byte, ok bool) {
	n := textLength(p)
	rest = p[n:]
	if len(rest) > 0 && rest[0] == '\r' {
		rest = rest[1:]
	}
	if len(rest) == 0 || rest[0] != '\n' {
		return nil, nil, false
	}
	return p[:n], rest[1:], true
}

// textLength returns the index of the first control character other than a tab, or len(p).
func textLength(p []byte) int {
	const ones = 0x0101010101010101
	i := 0
	for i+8 <= len(p) {
		// Eight bytes at once. A subtraction that borrows sets a top bit that was clear, so the
		// lowest bit of control belongs to the first byte below a space or equal to DEL.
		word := binary.LittleEndian.Uint64(p[i:])
		belowSpace := word - ' '*ones
		isDelete := (word ^ 0x7f*ones) - ones
		control := (belowSpace | isDelete) &^ word & (0x80 * ones)
		if control == 0 {
			i += 8
			continue
		}
		i += bits.TrailingZeros64(control) / 8
		if p[i] != '\t' {
			return i
		}
		i++
	}
	for i < len(p) && (p[i] >= ' ' && p[i] != 0x7f || p[i] == '\t') {
		i++
	}
	return i
}

const alphanumerics = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

var (
	tokenBytes = newByteSet(alphanumerics + "!#$%&'*+-.^_`|~")
	hostBytes  = newByteSet(alphanumerics + "-._~!$&'()*+,;=%:[]")
	hexBytes   = newByteSet("0123456789ABCDEFabcdef")
)

type byteSet [256]bool

func newByteSet(members string) *byteSet {
	var set byteSet
	for _, b := range []byte(members) {
		set[b] = true
	}
	return &set
}

// span returns the length of the part at the start of p that is all in the set.
func (set *byteSet) span(p []byte) int {
	for i, b := range p {
		if !set[b] {
			return i
		}
	}
	return len(p)
}

func (set *byteSet) covers(p []byte) bool { return set.span(p) == len(p) }

func trimBlank(p []byte) []byte {
	for len(p) > 0 && p[0] <= ' ' {
		p = p[1:]
	}
	for len(p) > 0 && p[len(p)-1] <= ' ' {
		p = p[:len(p)-1]
	}
	return p[:len(p):len(p)]
}

// equalFold compares lengths first, which also keeps Unicode's foldings out of it.
func equalFold(p []byte, s string) bool { return len(p) == len(s) && strings.EqualFold(string(p), s) }

// hasToken reports whether a comma-separated list holds token.
func hasToken(list []byte, token string) bool {
	for item := range bytes.SplitSeq(list, []byte(",")) {
		if equalFold(trimBlank(item), token) {
			return true
		}
	}
	return false
}

// userFields is what the package must know about the fields that a user has given.
type userFields struct {
	date, host, authorization, close bool
	length                           int64 // -1 if not given
}

// appendFields appends pairs of names and values, and refuses any that could add a line.
// It leaves out those that frame the body, which are the package's to write.
func appendFields(b []byte, pairs []string) (_ []byte, given userFields, err error) {
	if len(pairs)%2 != 0 {
		panic("ev: a header needs a value for each name")
	}
	given.length = -1
	for ; len(pairs) > 0; pairs = pairs[2:] {
		start := len(b)
		b = append(append(append(b, pairs[0]...), ": "...), pairs[1]...)
		name, value := b[start:][:len(pairs[0])], b[len(b)-len(pairs[1]):]
		if len(name) == 0 || !tokenBytes.covers(name) || textLength(value) < len(value) {
			return b, given, fmt.Errorf("ev: HTTP field %q: %w", string(name), os.ErrInvalid)
		}
		b = append(b, "\r\n"...)
		switch {
		case equalFold(name, "content-length"):
			given.length = parseLength(trimBlank(value))
			b = b[:start]
		case equalFold(name, "transfer-encoding"):
			b = b[:start]
		case equalFold(name, "connection"):
			given.close = given.close || hasToken(value, "close")
		case equalFold(name, "date"):
			given.date = true
		case equalFold(name, "host"):
			given.host = true
		case equalFold(name, "authorization"):
			given.authorization = true
		}
	}
	return b, given, nil
}

// parseLength returns the value of plain decimal digits, or -1.
func parseLength(digits []byte) int64 {
	n, err := strconv.ParseUint(string(digits), 10, 63)
	if err != nil {
		return -1
	}
	return int64(n)
}
