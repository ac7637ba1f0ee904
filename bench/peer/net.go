//go:build linux

package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/ev/ev/bench/harness"
)

// room holds the connections of a broadcast.
var room = struct {
	sync.Mutex
	members map[net.Conn]bool
}{members: map[net.Conn]bool{}}

func serveNet(addr string) error {
	if harness.UsesDatagrams(work) {
		return serveNetUDP(harness.Must(net.ListenPacket("udp", addr)).(*net.UDPConn))
	}
	l := harness.Must(net.Listen("tcp", addr))
	if work == "tls" {
		l = tls.NewListener(l, harness.ServerTLS())
	}
	for {
		c, err := l.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // as net/http does when out of descriptors
			continue
		}
		if work == "broadcast" {
			room.Lock()
			room.members[c] = true
			room.Unlock()
		}
		go serveNetConn(c)
	}
}

func serveNetConn(c net.Conn) {
	defer c.Close()
	write, size := func(p []byte) { _, _ = c.Write(p) }, 4096
	if tuned {
		size = 64 << 10
	}
	switch work {
	case "frames", "lines":
		readAll(c, 4096, write)
	case "once":
		var buf [512]byte
		n, _ := c.Read(buf[:])
		write(buf[:n])
	case "relay": // io.Copy splices between two TCP connections
		upstream := harness.Must(net.Dial("tcp", harness.Upstream()))
		defer upstream.Close()
		go func() { _, _ = io.Copy(c, upstream) }()
		_, _ = io.Copy(upstream, c)
	case "offload":
		readAll(c, size, func(p []byte) { harness.Offload(p, write) })
	case "broadcast":
		readAll(c, size, tellRoom)
	case "file": // net calls sendfile at the file's own offset, so each connection opens it anew
		f := harness.Must(os.Open(fmt.Sprint("/proc/self/fd/", harness.ContentFile().Fd())))
		defer f.Close()
		readAll(c, size, func(p []byte) {
			harness.Must(f.Seek(0, io.SeekStart))
			_, _ = io.CopyN(c, f, harness.FileSize(p))
		})
	default:
		_, _ = io.CopyBuffer(struct{ io.Writer }{c}, struct{ io.Reader }{c}, make([]byte, size))
	}
}

// readAll answers c to its end, with room for at least size bytes at each read.
func readAll(c net.Conn, size int, write func([]byte)) {
	var in, scratch []byte
	for {
		in = slices.Grow(in, size)
		n, err := c.Read(in[len(in):cap(in)])
		if err != nil {
			return
		}
		if in = in[:len(in)+n]; tuned && len(in) == cap(in) {
			size = min(2*size, 256<<10)
		}
		if used := answer(in, &scratch, write); used > 0 {
			in = in[:copy(in, in[used:])]
		}
	}
}

func tellRoom(p []byte) {
	room.Lock()
	defer room.Unlock()
	for c := range room.members {
		if _, err := c.Write(p); err != nil {
			delete(room.members, c)
		}
	}
}

func serveNetUDP(c *net.UDPConn) error {
	if tuned {
		return serveBatches(ipv4.NewPacketConn(c))
	}
	for buf := make([]byte, 64<<10); ; {
		n, from, err := c.ReadFromUDPAddrPort(buf)
		if err != nil {
			return err
		}
		for range harness.Copies(work) {
			_, _ = c.WriteToUDPAddrPort(buf[:n], from)
		}
	}
}

func serveBatches(c *ipv4.PacketConn) error {
	copies := harness.Copies(work)
	in, out := make([]ipv4.Message, 64), make([]ipv4.Message, 64*copies)
	for i := range in {
		in[i].Buffers = [][]byte{make([]byte, 64<<10)}
	}
	for i := range out {
		out[i].Buffers = make([][]byte, 1)
	}
	for {
		n, err := c.ReadBatch(in, 0)
		if err != nil {
			return err
		}
		n *= copies
		for i := range n {
			m := &in[i/copies]
			out[i].Buffers[0], out[i].Addr = m.Buffers[0][:m.N], m.Addr
		}
		for sent := 0; sent < n; {
			sent += harness.Must(c.WriteBatch(out[sent:n], 0))
		}
	}
}
