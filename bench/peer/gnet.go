//go:build linux

package main

import (
	"encoding/binary"

	"github.com/panjf2000/gnet/v2"
	"github.com/panjf2000/gnet/v2/pkg/logging"

	"github.com/ev/ev/bench/harness"
)

type gnetServer struct {
	gnet.BuiltinEventEngine
	reply   func(gnet.Conn, []byte)
	then    gnet.Action
	scratch []byte
	members map[gnet.Conn]bool // of a broadcast
}

func (s *gnetServer) OnOpen(c gnet.Conn) ([]byte, gnet.Action) {
	if s.members != nil {
		s.members[c] = true
	}
	return nil, gnet.None
}

func (s *gnetServer) OnClose(c gnet.Conn, _ error) gnet.Action {
	delete(s.members, c)
	return gnet.None
}

func (s *gnetServer) OnTraffic(c gnet.Conn) gnet.Action {
	if frames { // peeking at everything copies it, so wait for a whole frame
		if head, err := c.Peek(4); err != nil || c.InboundBuffered() < 4+int(binary.BigEndian.Uint32(head)) {
			return gnet.None
		}
	}
	in, _ := c.Peek(-1)
	if used := answer(in, &s.scratch, func(p []byte) { s.reply(c, p) }); used > 0 {
		_, _ = c.Discard(used)
	}
	return s.then
}

func serveGnet(addr string) error {
	write := func(c gnet.Conn, p []byte) { _, _ = c.Write(p) }
	s, network := &gnetServer{reply: write}, "tcp://"
	options := []gnet.Option{gnet.WithReusePort(true), gnet.WithTCPNoDelay(gnet.TCPNoDelay)}
	switch work {
	case "udp":
		network = "udp://"
	case "once":
		s.then = gnet.Close
	case "workers":
		options = append(options, gnet.WithNumEventLoop(2))
	case "offload":
		s.reply = func(c gnet.Conn, p []byte) { harness.Offload(p, func(p []byte) { _ = c.AsyncWrite(p, nil) }) }
	case "broadcast":
		s.members = map[gnet.Conn]bool{}
		s.reply = func(_ gnet.Conn, p []byte) {
			for c := range s.members {
				write(c, p)
			}
		}
	case "file": // gnet has no sendfile
		buf := make([]byte, len(harness.Content()))
		s.reply = func(c gnet.Conn, p []byte) {
			write(c, buf[:harness.Must(harness.ContentFile().ReadAt(buf[:harness.FileSize(p)], 0))])
		}
	}
	return gnet.Run(s, network+addr, append(options, gnet.WithLogger(quiet{logging.GetDefaultLogger()}))...)
}

// quiet keeps gnet from paying for a line of log at each reset.
type quiet struct{ logging.Logger }

func (quiet) Warnf(string, ...any)  {}
func (quiet) Errorf(string, ...any) {}
