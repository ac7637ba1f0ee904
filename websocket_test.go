package ev_test

import (
	"bytes"
	"compress/flate"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	. "github.com/ev/ev"
)

// The other end of a WebSocket, written apart from the package's own code. Numbers in the
// comments and names of these tests are sections of RFC 6455, unless they say otherwise.

const (
	opMore, opText, opBinary, opClose, opPing, opPong = 0x0, 0x1, 0x2, 0x8, 0x9, 0xa
	fin, rsv1, rsv2, rsv3                             = 0x80, 0x40, 0x20, 0x10

	sampleKey    = "dGhlIHNhbXBsZSBub25jZQ=="
	sampleAccept = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
	wsRequest    = "GET /chat HTTP/1.1\r\nHost: example.com\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
		"Sec-WebSocket-Key: " + sampleKey + "\r\nSec-WebSocket-Version: 13\r\n\r\n"
	wsResponse = "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: PROOF\r\n\r\n"

	deflateField = "Sec-WebSocket-Extensions: permessage-deflate; server_no_context_takeover"
)

// withFields adds lines to a head.
func withFields(head string, lines ...string) string {
	return strings.TrimSuffix(head, "\r\n") + strings.Join(append(lines, ""), "\r\n") + "\r\n"
}

type wsFrame struct {
	first   byte
	payload string
}

func (f wsFrame) String() string {
	return fmt.Sprintf("%#x with %d bytes %.40q", f.first, len(f.payload), f.payload)
}

func textFrame(payload string) wsFrame { return wsFrame{fin | opText, payload} }

func closeFrame(code int, reason string) wsFrame {
	return wsFrame{fin | opClose, string([]byte{byte(code >> 8), byte(code)}) + reason}
}

func encodeFrames(masked bool, frames ...wsFrame) (b []byte) {
	for _, f := range frames {
		start, mask := len(b), []byte{0, 0, 0, 0}
		switch n := len(f.payload); {
		case n < 126:
			b = append(b, f.first, byte(n))
		case n < 65536:
			b = binary.BigEndian.AppendUint16(append(b, f.first, 126), uint16(n))
		default:
			b = binary.BigEndian.AppendUint64(append(b, f.first, 127), uint64(n))
		}
		if masked {
			mask = []byte{0x37, 0xfa, 0x21, 0x3d}
			b[start+1] |= 0x80
			b = append(b, mask...)
		}
		for i := range len(f.payload) {
			b = append(b, f.payload[i]^mask[i%4])
		}
	}
	return b
}

// readFrame checks the masking and the form of the length, for each frame that any test reads.
func readFrame(r io.Reader, masked bool) (f wsFrame, mask []byte, err error) {
	take := func(n uint64) []byte {
		p := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(r, p)
		}
		return p
	}
	head := take(2)
	n, least := uint64(head[1]&0x7f), uint64(0)
	switch n {
	case 126:
		n, least = uint64(binary.BigEndian.Uint16(take(2))), 126
	case 127:
		n, least = binary.BigEndian.Uint64(take(8)), 65536
	}
	if err != nil {
		return f, nil, err
	}
	if n < least || n > 1<<30 || masked != (head[1] >= 0x80) {
		return f, nil, fmt.Errorf("the head %x, with the length %d", head, n)
	}
	if mask = make([]byte, 4); masked {
		mask = take(4)
	}
	payload := take(n)
	for i := range payload {
		payload[i] ^= mask[i%4]
	}
	return wsFrame{head[0], string(payload)}, mask, err
}

func deflated(msg string) string {
	var b bytes.Buffer
	w, _ := flate.NewWriter(&b, flate.DefaultCompression)
	_, _ = io.WriteString(w, msg)
	_ = w.Flush()
	return strings.TrimSuffix(b.String(), "\x00\x00\xff\xff")
}

func inflated(payload string) string {
	msg, _ := io.ReadAll(flate.NewReader(strings.NewReader(payload + "\x00\x00\xff\xff")))
	return string(msg)
}

// A wsPeer is a client or a server, by hand.
type wsPeer struct {
	connPeer
	isClient bool
}

func (p wsPeer) sends(frames ...wsFrame) {
	p.t.Helper()
	check(p.t, p.startSending(encodeFrames(p.isClient, frames...))())
}

func (p wsPeer) next() (f wsFrame) {
	p.t.Helper()
	check(p.t, p.r.start(func() (err error) { f, _, err = readFrame(p.in, !p.isClient); return err })())
	return f
}

func (p wsPeer) gets(frames ...wsFrame) {
	p.t.Helper()
	for _, want := range frames {
		mustEqual(p.t, p.next(), want)
	}
}

func (p wsPeer) getsClose(code int) {
	p.t.Helper()
	f := p.next()
	p.r.require(f.first == fin|opClose && strings.HasPrefix(f.payload, closeFrame(code, "").payload), "got %v, want a close with %d", f, code)
}

func (p wsPeer) getsEOF() {
	p.t.Helper()
	var rest []byte
	err := p.r.start(func() (err error) { rest, err = io.ReadAll(p.in); return err })()
	p.r.require(err == nil && len(rest) == 0, "got %.60q, %v; want EOF", rest, err)
}

// leaves ends the TCP connection: a client waits until the server has, and a server does so first.
func (p wsPeer) leaves() {
	p.t.Helper()
	if !p.isClient {
		p.halfClose()
	}
	p.getsEOF()
	_ = p.Close()
}

func (p wsPeer) echoes(msg string) {
	p.t.Helper()
	p.sends(textFrame(msg))
	p.gets(textFrame(msg))
}

func (p wsPeer) response() (response *http.Response) {
	p.t.Helper()
	check(p.t, p.r.start(func() (err error) {
		if response, err = http.ReadResponse(p.in, nil); err == nil {
			_, err = io.Copy(io.Discard, response.Body)
		}
		return err
	})())
	return response
}

func (p wsPeer) request() (request *http.Request) {
	p.t.Helper()
	check(p.t, p.r.start(func() (err error) { request, err = http.ReadRequest(p.in); return err })())
	return request
}

// answers reads the request, and sends the response with the right proof in place of PROOF.
func (p wsPeer) answers(response string) *http.Request {
	p.t.Helper()
	request := p.request()
	p.say(withProof(response, request))
	return request
}

func withProof(response string, request *http.Request) string {
	sum := sha1.Sum([]byte(request.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return strings.ReplaceAll(response, "PROOF", base64.StdEncoding.EncodeToString(sum[:]))
}

// knock connects to a server and sends it a request.
func (r connRig) knock(server *Server, request string) wsPeer {
	r.t.Helper()
	peer := wsPeer{r.connect(server.Addr()), true}
	check(r.t, peer.startSending([]byte(request))())
	return peer
}

// join is knock, and then the server's 101.
func (r connRig) join(server *Server, fields ...string) wsPeer {
	r.t.Helper()
	peer := r.knock(server, withFields(wsRequest, fields...))
	mustEqual(r.t, peer.response().StatusCode, 101)
	return peer
}

// wsAccept returns both ends of an open WebSocket, of which the package has the server's.
func (r connRig) wsAccept(ws WebSocket, cfg Config) (*connProbe, wsPeer) {
	r.t.Helper()
	p := &connProbe{r: r}
	p.server = r.listen("tcp", ws.Config(p.observe(cfg)))
	peer := r.join(p.server, deflateField)
	r.until(func() bool { return p.opened })
	return p, peer
}

// wsDialing returns a client of the package, and a server that has not yet read its request.
func (r connRig) wsDialing(ws WebSocket, cfg Config, target string, header ...string) (*connProbe, wsPeer) {
	r.t.Helper()
	address, next := acceptWires(r.t)
	p := &connProbe{r: r}
	var err error
	p.Conn, err = ws.Dial(r.Loop, "ws://"+address+target, p.observe(cfg), header...)
	check(r.t, err)
	return p, wsPeer{connPeer{next(), r}, false}
}

// wsDial is wsAccept with the roles exchanged.
func (r connRig) wsDial(ws WebSocket, cfg Config) (*connProbe, wsPeer) {
	r.t.Helper()
	p, peer := r.wsDialing(ws, cfg, "/")
	if ws.Compress {
		peer.answers(withFields(wsResponse, deflateField))
	} else {
		peer.answers(wsResponse)
	}
	r.until(func() bool { return p.opened })
	return p, peer
}

type wsOpener func(ws WebSocket, cfg Config) (*connProbe, wsPeer)

// eachRole runs test with the package as the server, and as the client, on every backend.
func eachRole(t *testing.T, test func(r connRig, open wsOpener)) {
	t.Helper()
	t.Run("server", func(t *testing.T) { eachConnRig(t, func(r connRig) { test(r, r.wsAccept) }) })
	t.Run("client", func(t *testing.T) { eachConnRig(t, func(r connRig) { test(r, r.wsDial) }) })
}

// endsWithCode is endsWith for a reason that holds a CloseError.
func (p *connProbe) endsWithCode(code int, want ...error) CloseError {
	p.r.t.Helper()
	p.r.until(func() bool { return p.closed })
	status, found := errors.AsType[*CloseError](p.reason)
	p.r.require(found && status.Code == code, "closed with %v, want the code %d", p.reason, code)
	p.endsWith(append(want, status)...)
	return *status
}

func echoWithType(c *Conn, msg []byte) {
	_, isBinary := c.WebSocket()
	c.SetBinary(isBinary)
	_, _ = c.Write(msg)
}

var wsEcho = Config{OnMessage: echoWithType}

func wsURL(scheme string, addr net.Addr) string { return scheme + "://" + addr.String() + "/" }
