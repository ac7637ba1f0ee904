//go:build linux

// Command peer serves one work on one of the libraries that a Go user would pick instead.
//
//	peer LIBRARY[-tuned] WORK PORT
//
// A plain server writes each reply as it is made, the way the library's examples do. A tuned one
// gathers the replies of one read by hand and writes once. Tuned net also reads into larger
// buffers, and moves datagrams in batches.
package main

import (
	"bytes"
	"encoding/binary"
	"log"
	"os"
	"strings"

	"github.com/ev/ev/bench/harness"
)

var libraries = map[string]func(addr string) error{
	"net": serveNet, "gnet": serveGnet, "evio": serveEvio, "nbio": serveNbio,
	"nethttp": serveNetHTTP, "fasthttp": serveFastHTTP, "haproxy": execHAProxy,
	"gws": serveGWS, "gorilla": serveGorilla, "nbhttp": serveNbioWebSocket,
}

var (
	work          string
	tuned         bool
	frames, lines bool // how the work cuts its input, if it does
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: peer LIBRARY[-tuned] WORK PORT")
	}
	var library string
	library, tuned = strings.CutSuffix(os.Args[1], "-tuned")
	work = os.Args[2]
	frames, lines = work == "frames" || work == "broadcast" || work == "file", work == "lines"
	log.Fatal(harness.Pick(libraries, library)("127.0.0.1:" + os.Args[3]))
}

// whole returns the size of the first message of in, or 0 if it has not all arrived.
func whole(in []byte) int {
	if lines {
		return bytes.IndexByte(in, '\n') + 1
	}
	if len(in) >= 4 {
		if size := 4 + int(binary.BigEndian.Uint32(in)); size <= len(in) {
			return size
		}
	}
	return 0
}

// answer passes each whole message of in to write, and returns the bytes used.
func answer(in []byte, scratch *[]byte, write func([]byte)) (used int) {
	if !frames && !lines {
		write(in)
		return len(in)
	}
	out := (*scratch)[:0]
	for size := whole(in); size > 0; size = whole(in[used:]) {
		if tuned {
			out = append(out, in[used:used+size]...)
		} else {
			write(in[used : used+size])
		}
		used += size
	}
	if *scratch = out; len(out) > 0 {
		write(out)
	}
	return used
}
