package ev

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf8"
)

// The frames of RFC 6455, section 5, as bytes.

// A wsKind is the first byte of a frame: its flags and its opcode.
type wsKind byte

const (
	wsContinuation wsKind = 0x0
	wsText         wsKind = 0x1
	wsBinary       wsKind = 0x2
	wsClose        wsKind = 0x8
	wsPing         wsKind = 0x9
	wsPong         wsKind = 0xa

	wsFinal      wsKind = 0x80
	wsCompressed wsKind = 0x40 // RSV1, as RFC 7692 uses it
	wsReserved   wsKind = 0x30

	wsVerbatim wsKind = 0xff // stands for bytes that are not to be framed
)

func (k wsKind) opcode() wsKind { return k & 0x0f }

const (
	wsMasked       = 0x80 // in the second byte
	wsLength16     = 126  // in the second byte: the length is in the next two
	wsLength64     = 127  // in the second byte: the length is in the next eight
	wsMaskSize     = 4
	wsLargestHead  = 2 + 8 + wsMaskSize
	wsLargestShort = 125 // the largest payload whose length fits the second byte, and so of a control frame
)

// A wsHead is what precedes the payload of a frame.
type wsHead struct {
	kind   wsKind
	masked bool
	size   int    // of the head, whose last bytes are the mask if it has one
	length uint64 // of the payload
}

// parseWSHead returns a head of size 0 until the length has arrived. The mask may still be to come.
func parseWSHead(data []byte) (wsHead, error) {
	if len(data) < 2 {
		return wsHead{}, nil
	}
	h := wsHead{kind: wsKind(data[0]), masked: data[1]&wsMasked != 0, size: 2, length: uint64(data[1] &^ wsMasked)}
	var least uint64 // a smaller length has a shorter form, which must be used
	switch {
	case h.length <= wsLargestShort:
	case h.length == wsLength16 && len(data) >= 4:
		h.size, h.length, least = 4, uint64(binary.BigEndian.Uint16(data[2:])), wsLargestShort+1
	case h.length == wsLength64 && len(data) >= 10:
		h.size, h.length, least = 10, binary.BigEndian.Uint64(data[2:]), 1<<16
	default:
		return wsHead{}, nil
	}
	if h.length < least || h.length >= 1<<63 {
		return h, wsViolation("a malformed length")
	}
	if h.masked {
		h.size += wsMaskSize
	}
	return h, nil
}

// appendWSHead appends the head of a frame that is not masked.
func appendWSHead(b []byte, kind wsKind, length int) []byte {
	switch {
	case length <= wsLargestShort:
		return append(b, byte(kind), byte(length))
	case length < 1<<16:
		return binary.BigEndian.AppendUint16(append(b, byte(kind), wsLength16), uint16(length))
	default:
		return binary.BigEndian.AppendUint64(append(b, byte(kind), wsLength64), uint64(length))
	}
}

// appendMasked appends a frame with a new random mask, given its head without one.
func appendMasked(b, head, payload []byte) []byte {
	second, maskAt := len(b)+1, len(b)+len(head)
	b = append(append(append(b, head...), 0, 0, 0, 0), payload...)
	b[second] |= wsMasked
	mask := b[maskAt:][:wsMaskSize]
	_, _ = rand.Read(mask) // it never fails
	applyMask(b[maskAt+wsMaskSize:], mask)
	return b
}

// applyMask masks or unmasks p in place. Four words at a time is three times as fast as one.
func applyMask(p, mask []byte) {
	order := binary.LittleEndian
	word := uint64(order.Uint32(mask))
	word |= word << 32
	for ; len(p) >= 32; p = p[32:] {
		order.PutUint64(p, order.Uint64(p)^word)
		order.PutUint64(p[8:], order.Uint64(p[8:])^word)
		order.PutUint64(p[16:], order.Uint64(p[16:])^word)
		order.PutUint64(p[24:], order.Uint64(p[24:])^word)
	}
	for i := range p {
		p[i] ^= mask[i%wsMaskSize]
	}
}

// A CloseError says how a WebSocket ended. [errors.As] finds one in the reason that OnClose
// gets, and [Conn.CloseFor] sends one to the peer.
type CloseError struct {
	// Code is a status code of RFC 6455. It is 1005 if the close frame had none, and 1006 if
	// there was no close frame. Below 1000, it is the HTTP status that refused the handshake.
	Code int
	// Reason is for people who debug. Only its first 123 bytes are sent.
	Reason string
}

func (e *CloseError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("ev: WebSocket status %d %s", e.Code, e.Reason))
}

// The status codes of RFC 6455, section 7.4.1, that the package itself uses.
const (
	closeNormal    = 1000
	closeGoingAway = 1001
	closeViolation = 1002
	closeNoStatus  = 1005
	closeAbnormal  = 1006
	closeBadData   = 1007
	closeTooLarge  = 1009
	closeFailure   = 1011
)

func wsViolation(what string) error { return &CloseError{closeViolation, what} }

// maySend reports whether a code may stand in a close frame. IANA has added 1012 to 1014 to the RFC's.
func maySend(code int) bool {
	return 1000 <= code && code <= 1003 || 1007 <= code && code <= 1014 || 3000 <= code && code <= 4999
}

// parseClose reads the payload of a close frame.
func parseClose(payload []byte) (*CloseError, error) {
	switch {
	case len(payload) == 0:
		return &CloseError{Code: closeNoStatus}, nil
	case len(payload) == 1 || !maySend(int(binary.BigEndian.Uint16(payload))):
		return nil, wsViolation("an invalid close code")
	case !utf8.Valid(payload[2:]):
		return nil, &CloseError{closeBadData, "a close reason that is not UTF-8"}
	}
	return &CloseError{int(binary.BigEndian.Uint16(payload)), string(payload[2:])}, nil
}

// payload returns the payload of a close frame that comes as near to e as the RFC allows.
func (e *CloseError) payload() []byte {
	code := e.Code
	if code == closeNoStatus {
		return nil
	}
	if !maySend(code) {
		code = closeFailure
	}
	reason := e.Reason[:min(len(e.Reason), wsLargestShort-2)]
	return append(binary.BigEndian.AppendUint16(nil, uint16(code)), strings.ToValidUTF8(reason, "")...)
}
