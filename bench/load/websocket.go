//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ev/ev/bench/harness"
)

func speaksWebSocket() bool { return strings.HasPrefix(*work, "ws") }

// upgrade makes the opening handshake, with the sample key of RFC 6455 and no extension.
func upgrade(c io.ReadWriter) {
	harness.Must(io.WriteString(c, "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n"))
	var reply []byte
	for buf := make([]byte, 1024); !bytes.HasSuffix(reply, []byte("\r\n\r\n")); {
		n := harness.Must(c.Read(buf))
		if reply = append(reply, buf[:n]...); n == 0 {
			log.Fatalf("the handshake ended after %q", reply)
		}
	}
	if !bytes.HasPrefix(reply, []byte("HTTP/1.1 101")) || !bytes.Contains(reply, []byte("s3pPLMBiTxaQ9kYGzzhZRbK+xOo=")) {
		log.Fatalf("want 101 with the accepted key, got %q", reply)
	}
}

// upgradeFD is upgrade for a non-blocking socket.
func upgradeFD(fd int) {
	harness.Check(unix.SetNonblock(fd, false))
	upgrade(blockingFD(fd))
	harness.Check(unix.SetNonblock(fd, true))
}

type blockingFD int

func (fd blockingFD) Read(p []byte) (int, error)  { return unix.Read(int(fd), p) }
func (fd blockingFD) Write(p []byte) (int, error) { return unix.Write(int(fd), p) }

// webSocketExchange sends masked messages, and expects each back as one frame of the same type.
func webSocketExchange() exchange {
	const finalText, finalBinary, masked = 0x81, 0x82, 0x80
	x := exchange{messages: *depth}
	for m := range *depth {
		first, payload := byte(finalBinary), harness.Pattern(*size, m)
		if *text {
			first, payload = finalText, fmt.Appendf(nil, "%x", payload)[:*size]
		}
		x.reply = append(appendLength(append(x.reply, first), 0), payload...)
		key := []byte{0x37, 0xfa, 0x21, byte(m)}
		x.request = append(appendLength(append(x.request, first), masked), key...)
		for i, b := range payload {
			x.request = append(x.request, b^key[i%4])
		}
	}
	return x
}

func appendLength(b []byte, maskBit byte) []byte {
	switch {
	case *size < 126:
		return append(b, maskBit|byte(*size))
	case *size < 1<<16:
		return binary.BigEndian.AppendUint16(append(b, maskBit|126), uint16(*size))
	default:
		return binary.BigEndian.AppendUint64(append(b, maskBit|127), uint64(*size))
	}
}
