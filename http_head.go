package ev

import (
	"bytes"
	"fmt"
	"net/url"
)

// An httpHead is a start line and header, and what they mean for the connection.
type httpHead struct {
	method           string
	target           []byte
	status           int
	header           Header
	length           int64 // -1 if not given
	hosts, codings   int   // how many fields gave one
	old              bool  // HTTP/1.0
	chunked          bool
	close, keepAlive bool
	expects          bool // 100-continue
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
	if end <= 0 || bytes.IndexByte(rest, '\t') >= 0 {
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
	code, _, _ := bytes.Cut(rest, []byte(" "))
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
	if v[5] != '1' {
		return httpError{505, "unsupported version"}
	}
	h.old = v[7] == '0'
	return nil
}

// unfold turns the obsolete continuation lines, which a client must take, into spaces.
func unfold(fields []byte) {
	for at := 0; ; {
		i := bytes.IndexByte(fields[at:], '\n')
		at += i + 1 // the start of the next line
		if i < 0 || at == len(fields) {
			return
		}
		if fields[at] == ' ' || fields[at] == '\t' {
			fields[at-1] = ' '
			if i > 0 && fields[at-2] == '\r' {
				fields[at-2] = ' '
			}
		}
	}
}

// parseFields returns the length of the fields at the start of p, with the empty line after them.
func (h *httpHead) parseFields(p []byte) (int, error) {
	for at := 0; ; {
		rest := p[at:]
		text, whole := measureLine(rest)
		if text == 0 && whole > 0 {
			h.header = p[:at:at]
			return at + whole, h.checkCodings()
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

func (h *httpHead) checkCodings() error {
	switch {
	case h.codings == 0:
		return nil
	case h.length >= 0 || h.old || !h.chunked && h.isRequest():
		return httpError{400, "ambiguous length"}
	case h.codings > 1 || !h.chunked:
		return httpError{501, "unsupported transfer coding"}
	default:
		return nil
	}
}

func (h *httpHead) noteField(name, value []byte) error {
	switch {
	case equalFold(name, "host") && h.isRequest():
		h.hosts++
		if !hostBytes.covers(value) {
			return malformed("Host")
		}
	case equalFold(name, "connection"):
		h.close = h.close || hasToken(value, "close")
		h.keepAlive = h.keepAlive || hasToken(value, "keep-alive")
	case equalFold(name, "content-length"):
		if h.length >= 0 { // even if it agrees: a proxy before us may have read it otherwise
			return httpError{400, "ambiguous length"}
		}
		h.length = parseLength(value)
		if h.length < 0 {
			return malformed("Content-Length")
		}
	case equalFold(name, "transfer-encoding"):
		h.codings += 1 + bytes.Count(value, []byte(","))
		h.chunked = equalFold(trimBlank(value[bytes.LastIndexByte(value, ',')+1:]), "chunked")
	case equalFold(name, "trailer"):
		if hasToken(value, "content-length") || hasToken(value, "transfer-encoding") || hasToken(value, "trailer") {
			return malformed("Trailer")
		}
	case equalFold(name, "expect") && h.isRequest() && !h.old:
		h.expects = true
		if !equalFold(value, "100-continue") {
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
		u, err := url.Parse("http://" + string(h.target))
		if err == nil && u.Host == string(h.target) && plainHost(u) && u.Port() != "" {
			return nil
		}
	case h.target[0] == '/':
		if wellEscaped(h.target) {
			return nil
		}
	case string(h.target) == "*" && h.method == "OPTIONS":
		return nil
	default:
		if u, err := url.ParseRequestURI(string(h.target)); err == nil && plainHost(u) && u.User == nil {
			h.moveHost(u)
			return nil
		}
	}
	return malformed("target")
}

// plainHost reports whether u has a host that can stand in a Host field.
func plainHost(u *url.URL) bool {
	return u.Hostname() != "" && hostBytes.covers([]byte(u.Host))
}

// wellEscaped checks up to the query.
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

// moveHost gives a request for a whole URL the usual form. The URL's host overrules the field.
func (h *httpHead) moveHost(u *url.URL) {
	header := fmt.Appendf(nil, "Host: %s\r\n", u.Host)
	for name, value := range h.header.All() {
		if !equalFold(name, "host") {
			header = fmt.Appendf(header, "%s: %s\r\n", name, value)
		}
	}
	h.target, h.header = []byte(u.RequestURI()), header
}
