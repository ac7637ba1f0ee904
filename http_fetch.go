package ev

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
)

// A Fetch is a request for [HTTPClient.Do], and the handle that paces its response.
type Fetch struct {
	Method string   // "" means GET
	URL    string   // http or https; a user and password become Basic authorization
	Header []string // names and values in turn; Host, User-Agent and the framing of the body are added
	Body   []byte
	// Upload is a body to be streamed in place of Body. It is read off the loop, as fast
	// as the server takes it, and sent in chunks unless Header gives its Content-Length.
	Upload io.Reader
	// OnBody streams the response: it is called once with no Body when the header has
	// arrived, and then with each piece. The final callback gets no Body.
	OnBody func(*Response)
	// Upgrade asks the server to switch to the protocol that an Upgrade field of Header names. If
	// the server answers 101, Upgrade is called just before the final callback, and the
	// connection is then the caller's. The connection has no callbacks, and none of the input
	// that follows the response has been delivered. Give it to [Conn.SetConfig] or [Relay] before
	// returning.
	Upgrade func(r *Response, c *Conn)

	exchange *exchange
}

// Pause holds back the response until Resume.
func (f *Fetch) Pause() {
	if x := f.exchange; x != nil {
		if x.paused = true; x.conn != nil {
			x.conn.Pause()
		}
	}
}

// Resume undoes Pause.
func (f *Fetch) Resume() {
	if x := f.exchange; x != nil {
		if x.paused = false; x.conn != nil {
			x.conn.Resume()
		}
	}
}

// An exchange is a request from Do until its final callback.
type exchange struct {
	origin     origin
	method     string
	head, body []byte
	writer     bodyWriter // frames the upload
	upload     io.Reader  // nil once it has all been read
	onBody     func(*Response)
	onUpgrade  func(*Response, *Conn)
	done       func(*Response, error) // nil once it is finished
	stop       func()                 // stops watching the context

	conn       *Conn // nil while it waits for one, and once it is finished
	last       bool  // it asks to close the connection
	repeatable bool  // it may be sent again, should its connection turn out to be dead
	paused     bool
	reading    bool // from upload
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

func newExchange(f *Fetch, done func(*Response, error)) (*exchange, error) {
	u, err := url.Parse(f.URL)
	if err != nil {
		return nil, err
	}
	x := &exchange{method: cmp.Or(f.Method, "GET"), upload: f.Upload, onBody: f.OnBody, onUpgrade: f.Upgrade, done: done}
	port, known := defaultPorts[u.Scheme]
	x.origin = origin{address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)), secure: u.Scheme == "https"}
	host := hostField(u)
	name, _, validHost := splitHost([]byte(host))
	switch {
	case !known || !validHost || len(name) == 0:
		return nil, fmt.Errorf("ev: %q is not an http or https URL with an ASCII host: %w", u.Redacted(), os.ErrInvalid)
	case !tokenBytes.covers([]byte(x.method)) || x.method == "CONNECT":
		return nil, fmt.Errorf("ev: HTTP method %q: %w", x.method, os.ErrInvalid)
	}
	b := append(append(make([]byte, 0, 256), x.method...), ' ')
	b = append(appendTarget(b, u), " HTTP/1.1\r\n"...)
	var given userFields
	if b, err = given.append(b, f.Header); err != nil {
		return nil, err
	}
	if f.Upgrade != nil {
		if given.upgrade == "" {
			return nil, fmt.Errorf("ev: Fetch.Upgrade needs an Upgrade field in Header: %w", os.ErrInvalid)
		}
		b = append(b, "Connection: Upgrade\r\n"...)
	}
	if !given.host {
		b = append(append(append(b, "Host: "...), host...), "\r\n"...)
	}
	if !given.agent { // some servers refuse a request without one
		b = append(b, "User-Agent: ev\r\n"...)
	}
	if u.User != nil && !given.authorization {
		password, _ := u.User.Password()
		b = base64.StdEncoding.AppendEncode(append(b, "Authorization: Basic "...), []byte(u.User.Username()+":"+password))
		b = append(b, "\r\n"...)
	}
	switch {
	case f.Upload != nil:
		x.writer = bodyWriter{left: given.length, chunked: given.length < 0}
	case len(f.Body) > 0 || x.method == "POST" || x.method == "PUT" || x.method == "PATCH":
		x.writer.left = int64(len(f.Body))
		x.body = f.Body
	default:
		x.writer.left = -1
	}
	x.last = given.close
	x.head = x.writer.appendFraming(b)
	return x, nil
}

// hostField returns the host and port of u without an IPv6 zone, which means nothing to the server.
func hostField(u *url.URL) string {
	address, rest, hasZone := strings.Cut(u.Host, "%")
	if end := strings.LastIndexByte(rest, ']'); hasZone && end >= 0 {
		return address + rest[end:]
	}
	return u.Host
}

// appendTarget appends the path and query of u, and keeps the escapes that they have. Given a
// path with a byte that needs one, u.RequestURI would undo the others, and turn %2F into a slash.
func appendTarget(b []byte, u *url.URL) []byte {
	b = appendEscaped(b, cmp.Or(u.RawPath, u.EscapedPath(), "/"), func(c byte) bool { return pathBytes[c] })
	if u.RawQuery != "" || u.ForceQuery {
		b = appendEscaped(append(b, '?'), u.RawQuery, func(c byte) bool { return c > ' ' && c < 0x7f })
	}
	return b
}

func appendEscaped(b []byte, text string, plain func(byte) bool) []byte {
	for _, c := range []byte(text) {
		if plain(c) {
			b = append(b, c)
		} else {
			b = fmt.Appendf(b, "%%%02X", c)
		}
	}
	return b
}

// pump sends the next piece of the upload.
func (x *exchange) pump() {
	if x.upload == nil || x.reading {
		return
	}
	x.reading = true
	x.conn.SetOwing(true, false) // the server is silent because it waits for the upload
	upload, k := x.upload, newChunk(largestChunk)
	read := func() (int, error) { return io.ReadAtLeast(upload, k.room(), 1) }
	_ = Go(x.conn.Loop(), read, func(n int, err error) { // a closing loop closes the connection
		x.reading = false
		if x.conn == nil { // the buffer may still be in use
			return
		}
		x.conn.SetOwing(false, false)
		switch err {
		case nil:
			_ = x.writer.write(k.room()[:n]) // a failure closes the connection
		case io.EOF:
			x.upload = nil
			_ = x.writer.end()
		default:
			x.conn.Abort(fmt.Errorf("ev: reading the upload: %w", err))
			return
		}
		k.free()
	})
}

func (x *exchange) cancel(cause error) {
	if x.conn != nil {
		x.repeatable = false
		x.conn.Abort(cause)
	} else if x.done != nil { // it is waiting, and its pool will skip it
		x.finish(nil, closedBy(cause))
	}
}

func (x *exchange) finish(r *Response, err error) {
	x.stop()
	done := x.done
	x.conn, x.body, x.done = nil, nil, nil
	done(r, err)
}
