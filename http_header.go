package ev

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"math/bits"
	"os"
	"slices"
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

// joined returns the values of all the fields of that name as one list, which is what they
// mean, or nil. A field that must stand alone is thus invalid if it is repeated.
func (h Header) joined(name string) (list []byte) {
	for n, value := range h.All() {
		if !equalFold(n, name) {
			continue
		}
		if list == nil {
			list = value
		} else {
			list = append(append(list, ','), value...)
		}
	}
	return list
}

// Pairs returns a copy of the fields that a proxy passes on, as names and values in turn, which
// is the form that [Reply] and [Fetch] take. It leaves out those that concern only the connection
// on which they came: Connection, the fields that it names, Keep-Alive, Proxy-Connection,
// Proxy-Authenticate, Proxy-Authorization, TE, Trailer, Transfer-Encoding and Upgrade. It also
// leaves out a Content-Length that Transfer-Encoding has overruled.
func (h Header) Pairs() []string {
	named := map[string]bool{"content-length": h.Get("Transfer-Encoding") != nil}
	for item := range listItems(h.joined("Connection")) {
		named[strings.ToLower(string(item))] = true
	}
	var pairs []string
	for name, value := range h.All() {
		if lower := strings.ToLower(string(name)); !named[lower] && !slices.Contains(hopByHop, lower) {
			pairs = append(pairs, string(name), string(value))
		}
	}
	return pairs
}

var hopByHop = []string{
	"connection", "keep-alive", "proxy-connection", "proxy-authenticate", "proxy-authorization",
	"te", "trailer", "transfer-encoding", "upgrade",
}

// nameLength returns the length of the name that a field line begins with, or 0.
func nameLength(line []byte) int {
	if n := tokenBytes.span(line); n < len(line) && line[n] == ':' {
		return n
	}
	return 0
}

// measureLine returns the length of the text at the start of p, and of the line with its
// end. That is 0 if no end follows the text. A bare LF is one, as people type it.
func measureLine(p []byte) (text, whole int) {
	text = textLength(p)
	end := text
	if end < len(p) && p[end] == '\r' {
		end++
	}
	if end < len(p) && p[end] == '\n' {
		return text, end + 1
	}
	return text, 0
}

// textLength returns the index of the first control character other than a tab, or len(p).
func textLength(p []byte) int {
	const ones = 0x0101010101010101
	i := 0
	for ; i+8 <= len(p); i += 8 {
		// Eight bytes at once. A subtraction that borrows sets a top bit that was clear, so the
		// lowest bit of control belongs to the first byte below a space or equal to DEL.
		word := binary.LittleEndian.Uint64(p[i : i+8])
		belowSpace := word - ' '*ones
		isDelete := (word ^ 0x7f*ones) - ones
		if control := (belowSpace | isDelete) &^ word & (0x80 * ones); control != 0 {
			first := bits.TrailingZeros64(control) / 8
			if p[i+first] != '\t' {
				return i + first
			}
			i += first + 1 - 8
		}
	}
	for i < len(p) && (p[i] >= ' ' && p[i] != 0x7f || p[i] == '\t') {
		i++
	}
	return i
}

const (
	alphanumerics   = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	hostNameMembers = alphanumerics + "-._~!$&'()*+,;=%"
)

var (
	tokenBytes     = newByteSet(alphanumerics + "!#$%&'*+-.^_`|~")
	hostNameBytes  = newByteSet(hostNameMembers)
	ipLiteralBytes = newByteSet(hostNameMembers + ":")
	pathBytes      = newByteSet(hostNameMembers + ":@/[]")
	schemeBytes    = newByteSet(alphanumerics + "+-.")
	digitBytes     = newByteSet("0123456789")
	hexBytes       = newByteSet("0123456789ABCDEFabcdef")
)

type byteSet [256]bool

func newByteSet(members string) (set byteSet) {
	for _, b := range []byte(members) {
		set[b] = true
	}
	return set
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

func isBlank(b byte) bool { return b == ' ' || b == '\t' }

func trimBlank(p []byte) []byte {
	for len(p) > 0 && p[0] <= ' ' {
		p = p[1:]
	}
	for len(p) > 0 && p[len(p)-1] <= ' ' {
		p = p[:len(p)-1]
	}
	return p[:len(p):len(p)]
}

// equalFold compares without regard to the case of ASCII letters, and of no others.
func equalFold(p []byte, s string) bool {
	if len(p) != len(s) {
		return false
	}
	for i, b := range p {
		if b != s[i] && (b^s[i] != 'a'-'A' || b|0x20-'a' >= 26) {
			return false
		}
	}
	return true
}

// listItems yields the items of a comma-separated list, without the empty ones.
func listItems(list []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for item := range bytes.SplitSeq(list, []byte(",")) {
			if item = trimBlank(item); len(item) > 0 && !yield(item) {
				return
			}
		}
	}
}

// hasToken reports whether a comma-separated list holds token.
func hasToken(list []byte, token string) bool {
	for item := range listItems(list) {
		if equalFold(item, token) {
			return true
		}
	}
	return false
}

// userFields is what the package must know about the fields that a user has given.
type userFields struct {
	date, host, agent, authorization, close bool
	length                                  int64 // -1 if not given
	upgrade                                 string
}

// append appends pairs of names and values, takes note of them, and refuses any that could add a line.
// It leaves out those that frame the body, which are the package's to write.
func (given *userFields) append(b []byte, pairs []string) ([]byte, error) {
	if len(pairs)%2 != 0 {
		panic("ev: a header needs a value for each name")
	}
	given.length = -1
	for ; len(pairs) > 0; pairs = pairs[2:] {
		start := len(b)
		b = append(append(append(b, pairs[0]...), ": "...), pairs[1]...)
		name, value := b[start:][:len(pairs[0])], b[len(b)-len(pairs[1]):]
		if len(name) == 0 || !tokenBytes.covers(name) || textLength(value) < len(value) {
			return b, fmt.Errorf("ev: HTTP field %q: %w", string(name), os.ErrInvalid)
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
		case equalFold(name, "upgrade"):
			given.upgrade = pairs[1]
		case equalFold(name, "date"):
			given.date = true
		case equalFold(name, "host"):
			given.host = true
		case equalFold(name, "user-agent"):
			given.agent = true
		case equalFold(name, "authorization"):
			given.authorization = true
		}
	}
	return b, nil
}

// parseLength returns the value of plain decimal digits, or -1.
func parseLength(digits []byte) int64 {
	n, err := strconv.ParseUint(string(digits), 10, 63)
	if err != nil {
		return -1
	}
	return int64(n)
}
