package ev

import (
	"bytes"
	"fmt"
)

// An httpHead is a start line and header, and what they mean for the connection.
type httpHead struct {
	method           string
	target           []byte
	status           int
	header           Header
	length           int64 // -1 if not given
	hosts, lengths   int   // how many Host and Content-Length fields there are
	codings          int   // how many transfer codings are named
	coded            bool  // there is a Transfer-Encoding field, though it may be empty
	old              bool  // HTTP/1.0
	chunked          bool  // that is the last coding
	close, keepAlive bool
	upgrade          bool // a Connection field says so
	expects          bool // the client waits for 100 Continue
}

func (h *httpHead) isRequest() bool { return h.status == 0 }

// persistent reports whether the sender lets the connection live on.
func (h *httpHead) persistent() bool { return !h.close && (!h.old || h.keepAlive) }

func (h *httpHead) parseRequestLine(line []byte) error {
	n := tokenBytes.span(line)
	if n == 0 || n == len(line) || line[n] != ' ' {
		return malformed("request line")
	}
	rest := line[n+1:]
	end := bytes.IndexByte(rest, ' ')
	if end <= 0 || bytes.IndexByte(rest, '\t') >= 0 || bytes.IndexByte(rest, '#') >= 0 {
		return malformed("request line")
	}
	h.method, h.target = methodName(line[:n]), rest[:end:end]
	return h.parseVersion(rest[end+1:])
}

// methodName allocates only for unusual methods.
func methodName(p []byte) string {
	for _, known := range [...]string{"GET", "POST", "HEAD", "PUT", "DELETE", "PATCH", "OPTIONS"} {
		if string(p) == known {
			return known
		}
	}
	return string(p)
}

func (h *httpHead) parseStatusLine(line []byte) error {
	version, rest, _ := bytes.Cut(line, []byte(" "))
	code, _, _ := bytes.Cut(bytes.TrimLeft(rest, " "), []byte(" "))
	status := parseLength(code)
	if len(code) != 3 || status < 100 {
		return malformed("status line")
	}
	h.status = int(status)
	return h.parseVersion(version)
}

func (h *httpHead) parseVersion(v []byte) error {
	// Bytes wrap, so only a digit is within 9 of '0'.
	if len(v) != len("HTTP/1.1") || string(v[:5]) != "HTTP/" || v[5]-'0' > 9 || v[6] != '.' || v[7]-'0' > 9 {
		return malformed("version")
	}
	if v[5] != '1' && h.isRequest() { // some servers write HTTP/2.0 over a response in HTTP/1's form
		return httpError{505, "unsupported version"}
	}
	h.old = v[5] != '1' || v[7] == '0'
	return nil
}

// tidyResponse returns a copy of a response's head without the faults that clients forgive:
// control characters in the reason, folded lines, and spaces in a name. A name that ends in
// spaces is trimmed. If it would then frame the body, the field is dropped, as other clients
// ignore it, and the framing is doubtful.
func tidyResponse(head []byte) (tidy []byte, doubtful bool) {
	status, fields, _ := bytes.Cut(head, []byte("\n"))
	tidy = append(tidy, status[:textLength(status)]...)
	dropping := false
	for line := range bytes.Lines(fields) {
		folded := isBlank(line[0]) && &line[0] != &fields[0]
		line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
		spaced, _, isField := bytes.Cut(line, []byte(":"))
		name := bytes.TrimRight(spaced, " \t")
		switch {
		case folded && dropping:
		case folded:
			tidy = append(append(tidy, ' '), bytes.TrimLeft(line, " \t")...)
		case isField && len(name) < len(spaced) && framesBody(name):
			dropping, doubtful = true, true
		case isField && bytes.IndexByte(name, ' ') > 0:
			dropping = true
		default:
			dropping = false
			tidy = append(append(append(tidy, "\r\n"...), name...), line[len(spaced):]...)
		}
	}
	return append(tidy, "\r\n"...), doubtful
}

func framesBody(name []byte) bool {
	return equalFold(name, "content-length") || equalFold(name, "transfer-encoding")
}

// parseFields returns the length of the fields at the start of p, with the empty line after them.
func (h *httpHead) parseFields(p []byte) (int, error) {
	for at := 0; ; {
		rest := p[at:]
		text, whole := measureLine(rest)
		if text == 0 && whole > 0 {
			h.header = p[:at:at]
			return at + whole, h.checkFraming()
		}
		name := nameLength(rest)
		if whole == 0 || name == 0 {
			return 0, malformed("field")
		}
		if err := h.noteField(rest[:name], trimBlank(rest[name+1:text])); err != nil {
			return 0, err
		}
		at += whole
	}
}

var errAmbiguous = error(httpError{400, "ambiguous length"})

// checkFraming looks for a body whose end a proxy on the way may have seen elsewhere. Such a
// request is refused. Such a response is read, and is the last on its connection.
func (h *httpHead) checkFraming() error {
	doubtful := h.lengths > 1 || h.coded && (h.lengths > 0 || h.old || !h.chunked)
	if doubtful && h.isRequest() {
		return errAmbiguous
	}
	h.close = h.close || doubtful
	return nil
}

func (h *httpHead) noteField(name, value []byte) error {
	switch {
	case equalFold(name, "host") && h.isRequest():
		h.hosts++
		if _, _, valid := splitHost(value); !valid {
			return malformed("Host")
		}
	case equalFold(name, "connection"):
		for option := range listItems(value) {
			h.close = h.close || equalFold(option, "close")
			h.keepAlive = h.keepAlive || equalFold(option, "keep-alive")
			h.upgrade = h.upgrade || equalFold(option, "upgrade")
		}
	case equalFold(name, "content-length"):
		length := parseLength(value)
		if length < 0 {
			return malformed("Content-Length")
		}
		if h.lengths > 0 && length != h.length {
			return errAmbiguous
		}
		h.length = length
		h.lengths++
	case equalFold(name, "transfer-encoding"):
		h.coded = true
		for coding := range listItems(value) {
			h.codings++
			h.chunked = equalFold(coding, "chunked")
		}
	case equalFold(name, "expect") && h.isRequest() && !h.old:
		h.expects = h.expects || hasToken(value, "100-continue")
		if !h.expects && len(bytes.Trim(value, ", \t")) > 0 {
			return httpError{417, "unsupported expectation"}
		}
	}
	return nil
}

// checkRequest checks the host and the target.
func (h *httpHead) checkRequest() error {
	if h.hosts > 1 || h.hosts == 0 && !h.old {
		return httpError{400, "a request needs one Host"}
	}
	switch {
	case h.method == "CONNECT":
		name, port, valid := splitHost(h.target)
		if number := parseLength(port); valid && len(name) > 0 && number > 0 && number < 1<<16 {
			return nil
		}
	case h.target[0] == '/':
		if wellEscaped(h.target) {
			return nil
		}
	case string(h.target) == "*" && h.method == "OPTIONS":
		return nil
	default:
		return h.parseWholeURL()
	}
	return malformed("target")
}

// splitHost splits the value of a Host field, in which the name and the port may each be empty.
func splitHost(host []byte) (name, port []byte, valid bool) {
	end := hostNameBytes.span(host)
	if bytes.HasPrefix(host, []byte("[")) {
		end = 1 + ipLiteralBytes.span(host[1:])
		if end == 1 || end == len(host) || host[end] != ']' {
			return nil, nil, false
		}
		end++
	}
	port, hasPort := bytes.CutPrefix(host[end:], []byte(":"))
	return host[:end], port, end == len(host) || hasPort && digitBytes.covers(port)
}

// wellEscaped reports whether each % before the query has its two digits.
func wellEscaped(path []byte) bool {
	for {
		i := bytes.IndexByte(path, '%')
		if i < 0 || bytes.IndexByte(path[:i], '?') >= 0 {
			return true
		}
		path = path[i+1:]
		if len(path) < 2 || !hexBytes[path[0]] || !hexBytes[path[1]] {
			return false
		}
	}
}

// parseWholeURL gives a request for a whole URL the usual form. The path and query stay as
// they were sent, and the URL's host overrules the Host field.
func (h *httpHead) parseWholeURL() error {
	scheme, host, _ := bytes.Cut(h.target, []byte("://"))
	var path []byte
	if i := bytes.IndexAny(host, "/?"); i >= 0 {
		host, path = host[:i], host[i:]
	}
	name, _, valid := splitHost(host)
	if !valid || len(name) == 0 || len(scheme) == 0 || !schemeBytes.covers(scheme) || !wellEscaped(path) {
		return malformed("target")
	}
	header := fmt.Appendf(nil, "Host: %s\r\n", host)
	for name, value := range h.header.All() {
		if !equalFold(name, "host") {
			header = fmt.Appendf(header, "%s: %s\r\n", name, value)
		}
	}
	h.target, h.header = append([]byte("/"), bytes.TrimPrefix(path, []byte("/"))...), header
	return nil
}
