package ev

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// This file carries out the opening handshake, for a client and in each of a server's ways.

// Dial opens a WebSocket to a ws or wss URL, as [Loop.Dial] opens a connection: success is
// OnOpen, failure is OnClose alone, and messages may be written meanwhile. A refusal is a
// [*CloseError] with the HTTP status. Redirects are not followed.
//
// The header is names and values in turn. The TLS field of cfg is used only for wss. The Timeout
// of its Dialer, where 0 means 30 s, limits the whole time until OnOpen. If Dial itself returns
// an error, its arguments are invalid and no callback runs.
func (ws WebSocket) Dial(l *Loop, url string, cfg *Config, header ...string) (*Conn, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	scheme, known := map[string]string{"ws": "http", "wss": "https"}[strings.ToLower(scheme)]
	if !known || strings.Contains(rest, "#") {
		return nil, fmt.Errorf("ev: a WebSocket needs a ws or wss URL without a fragment: %w", os.ErrInvalid)
	}
	if err := ws.checkOffer(header); err != nil {
		return nil, err
	}
	nonce := make([]byte, wsKeySize)
	_, _ = rand.Read(nonce) // it never fails
	key := base64.StdEncoding.EncodeToString(nonce)
	x, err := newExchange(&Fetch{URL: scheme + "://" + rest, Header: append(ws.offer(key), header...)}, nil)
	if err != nil {
		return nil, err
	}
	cfg = ws.Config(cfg)
	if secure := cfg.TLS; x.origin.secure {
		cfg.TLS = cmp.Or(secure, new(tls.Config)).Clone()
		cfg.TLS.NextProtos = []string{"http/1.1"}
	} else {
		cfg.TLS = nil
	}
	c := l.Dial("tcp", x.origin.address, cfg)
	s := wsOf(c)
	s.client, s.passage = true, &wsPassage{key: key, request: x.head}
	timeout := wsDialTimeout
	if cfg.Dialer != nil {
		timeout = cmp.Or(cfg.Dialer.Timeout, timeout)
	}
	s.passage.limitHandshake(c, timeout)
	return c, nil
}

func (ws *WebSocket) checkOffer(header []string) error {
	for i, name := range ws.Subprotocols {
		if !isToken([]byte(name)) || slices.Contains(ws.Subprotocols[:i], name) {
			return fmt.Errorf("ev: the subprotocol %q is not a token, or is repeated: %w", name, os.ErrInvalid)
		}
	}
	for pair := range slices.Chunk(header, 2) {
		if strings.HasPrefix(strings.ToLower(pair[0]), "sec-websocket-") {
			return fmt.Errorf("ev: the field %s is the package's to write: %w", pair[0], os.ErrInvalid)
		}
	}
	return nil
}

func (w *wsPassage) limitHandshake(c *Conn, timeout time.Duration) {
	w.startTimer(c, timeout, func(*Timer) { c.Abort(fmt.Errorf("ev: WebSocket handshake: %w", os.ErrDeadlineExceeded)) })
}

// connected is the OnOpen of the stream underneath.
func (p *wsProtocol) connected(c *Conn) {
	if s := wsOf(c); s.client {
		s.write(c, wsVerbatim, s.passage.takeRequest())
	}
}

func (w *wsPassage) takeRequest() (request []byte) {
	request, w.request = w.request, nil
	return request
}

// holdEarly keeps a frame until the handshake is done. The request goes out in its place,
// so that the connection knows that something has been written, which Close must wait for.
func (s *wsState) holdEarly(c *Conn, head, body []byte) (request, _ []byte, err error) {
	w := s.pass()
	w.early = append(append(w.early, head...), body...)
	c.charge(len(head) + len(body))
	if int64(len(w.early)) > c.Config().maxBuffered() {
		return nil, nil, fmt.Errorf("%w: more than MaxBuffered was written before the handshake was done", ErrOverflow)
	}
	return w.takeRequest(), nil, nil
}

// shake takes the head of the peer's request or response.
func (p *wsProtocol) shake(c *Conn, s *wsState, data []byte, seen int) (size int, err error) {
	parser := httpParser{responses: s.client}
	size, _, err = parser.split(data, seen)
	bad, malformed := errors.AsType[httpError](err)
	switch interim := parser.status >= 100 && parser.status < 200 && parser.status != 101; {
	case malformed && s.client:
		return 0, wsViolation("a response with a " + bad.what)
	case malformed:
		return 0, s.refuse(c, parser.method, &CloseError{bad.status, bad.what})
	case size <= len("\r\n") || interim: // the head is still to come
		s.pass().limitHandshake(c, wsRequestTimeout)
		return size, nil
	case s.client:
		err = p.confirm(s, &parser.httpHead)
	default:
		err = p.answer(c, s, &parser.httpHead)
	}
	if err == nil {
		p.open(c, s)
	}
	return size, err
}

func (p *wsProtocol) answer(c *Conn, s *wsState, request *httpHead) error {
	if refusal := p.refusal(request, c.TLS() != nil); refusal != nil {
		return s.refuse(c, request.method, refusal)
	}
	s.respond(c, 101, p.agree(s, request.header, append(make([]string, 0, 10), "Connection", "Upgrade")), "")
	return nil
}

func (s *wsState) refuse(c *Conn, method string, refusal *CloseError) error {
	body := refusal.Reason + "\n"
	if method == "HEAD" {
		body = ""
	}
	s.respond(c, refusal.Code, refusal.fields(), body)
	return refusal
}

// respond writes a response whose body, if it has one, ends with the connection.
func (s *wsState) respond(c *Conn, status int, fields []string, body string) {
	b, _ := new(userFields).append(appendStatusLine(c.scratch(), status), fields) // the fields are valid
	b = append(append(appendDate(b, c.Loop().Now()), "\r\n"...), body...)
	s.writing = wsVerbatim
	_ = c.writeScratch(b) // a failure closes the connection
	s.writing = 0
}

// upgrade is Reply.Upgrade for a WebSocket.
func (p *wsProtocol) upgrade(w Reply, request *httpHead, cfg *Config, header []string) error {
	c := w.Conn()
	if refusal := p.refusal(request, c.TLS() != nil); refusal != nil {
		_ = w.Send(refusal.Code, []byte(refusal.Reason+"\n"), refusal.fields()...) // a failure closes the connection too
		return refusal
	}
	var fields []string
	for pair := range slices.Chunk(header, 2) {
		if !strings.EqualFold(pair[0], "Upgrade") { // agree adds this field, and a client refuses a second one
			fields = append(fields, pair...)
		}
	}
	s := wsOf(c)
	opening := *cfg // OnOpen must run in a turn of the connection, and the drain of the 101 brings one
	opening.OnDrain = p.drained
	err := w.switchTo(&opening, p.agree(s, request.header, fields))
	if err == nil {
		s.stage, s.pass().upgraded = wsAgreed, cfg
	}
	return err
}

// finishUpgrade opens a connection that Reply.Upgrade has just handed over, and reports whether this is one.
func (p *wsProtocol) finishUpgrade(c *Conn, s *wsState) bool {
	if s.passage == nil || s.passage.upgraded == nil {
		return false
	}
	c.SetConfig(s.passage.upgraded)
	s.passage.upgraded = nil
	p.open(c, s)
	return true
}

// open sends what was written early, and calls the user's OnOpen unless they have closed already.
func (p *wsProtocol) open(c *Conn, s *wsState) {
	s.stage = wsAgreed
	if w := s.passage; w != nil {
		w.stopTimer()
		s.write(c, wsVerbatim, w.early)
		c.charge(-len(w.early))
		if w.early = nil; w.closing {
			c.SetOwing(false, false) // the close goes on
			return
		}
		if !w.closeSent {
			s.passage = nil
		}
	}
	s.stage = wsOpen
	s.notify(c, p.user.OnOpen)
}
