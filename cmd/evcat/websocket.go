package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/ev/ev"
)

// longestLine is as much of stdin as is held for one message.
const longestLine = 16 << 20

// parseURL sets the URL if that is the operand, and returns its host and port as operands.
func (o *options) parseURL(operands []string) ([]string, error) {
	if o.unix || len(operands) != 1 || !strings.Contains(operands[0], "://") {
		return operands, nil
	}
	u, err := url.Parse(operands[0])
	switch {
	case err != nil:
		return nil, err
	case u.Scheme != "ws" && u.Scheme != "wss" || u.Hostname() == "":
		return nil, fmt.Errorf("%q is not a ws or wss URL", u.Redacted())
	case o.listen || o.scan || o.udp || o.ipv4 || o.ipv6 || o.crlf:
		return nil, errors.New("a URL does not go with -l, -z, -u, -4, -6 or -C")
	case o.tls.on && u.Scheme == "ws":
		return nil, errors.New("TLS needs a wss URL")
	}
	o.url = operands[0]
	o.noShutdown = o.noShutdown || o.quitAfter != never // many servers stop replying at a close frame
	return []string{u.Hostname(), cmp.Or(u.Port(), map[string]string{"ws": "80", "wss": "443"}[u.Scheme])}, nil
}

// dialWebSocket has the relay send each line as a message, and print each message as a line.
func (r *relay) dialWebSocket() (*ev.Conn, error) {
	r.write = new(lineSender).write
	r.cfg.OnMessage = func(_ *ev.Conn, msg []byte) { r.receive(append(msg, '\n')) }
	r.cfg.OnEOF = nil // a server that has sent its close frame reads no more messages
	r.cfg.Linger = 0  // to wait for the answer to a close frame
	return ev.WebSocket{}.Dial(r.loop, r.url, &r.cfg)
}

// A lineSender holds the start of a line until the rest of it has been read.
type lineSender struct{ begun []byte }

// write takes an empty chunk for the end of stdin, which also ends a line.
func (s *lineSender) write(conn *ev.Conn, chunk []byte) {
	if len(chunk) == 0 && len(s.begun) > 0 {
		chunk = []byte("\n")
	}
	for piece := range bytes.Lines(chunk) {
		seen := len(s.begun)
		s.begun = append(s.begun, piece...)
		if size, line, _ := ev.Lines(s.begun, seen); len(s.begun) > longestLine {
			conn.Abort(errors.New("a line of stdin is longer than 16 MiB"))
		} else if size > 0 {
			_, _ = conn.Write(line) // a failure goes to OnClose
			s.begun = s.begun[:0]
		}
	}
}
