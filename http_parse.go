package ev

import (
	"bytes"
	"fmt"
	"net/url"
	"slices"
	"strconv"
)

const (
	maxHTTPHeader = 64 << 10 // also for a trailer
	maxChunkLine  = 4 << 10  // also for all the chunk extensions of one request
)

// An httpError is bad input, with the status that a server answers it with.
type httpError struct {
	status int
	what   string
}

func (e httpError) Error() string { return "ev: HTTP: " + e.what }

func (e httpError) Is(target error) bool {
	return target == ErrTooLarge && (e.status == 413 || e.status == 414 || e.status == 431)
}

func malformed(what string) error { return httpError{400, "malformed " + what} }

var (
	errHeaderTooLarge error = httpError{431, "header too large"}
	errBodyTooLarge   error = httpError{413, "body too large"}
)

// An httpParser reads requests or responses, one after another. Its split cuts the input
// into pieces and changes nothing; take then moves on by one piece.
type httpParser struct {
	responses bool  // which it reads
	bodiless  bool  // the response is to a HEAD
	streaming bool  // body is each piece in turn, rather than all of them
	limit     int64 // on the body, unless streaming

	stage httpStage
	httpHead
	body       []byte
	left       int64 // of the body or chunk
	extensions int
	kept       *chunk // the head, while its body is being read
	gathered   *chunk
}

type httpStage uint8

const (
	atHead httpStage = iota
	inBody
	untilClose
	atChunkSize
	inChunk
	atChunkEnd
	atTrailer
	complete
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

// persistent reports whether the sender lets the connection live on.
func (h *httpHead) persistent() bool { return !h.close && (!h.old || h.keepAlive) }

func (p *httpParser) split(data []byte, seen int) (size int, piece []byte, err error) {
	switch p.stage {
	case atHead, atTrailer:
		allowed := data[:min(len(data), maxHTTPHeader)]
		size = blockLength(allowed, seen)
		if size == 0 && len(allowed) == maxHTTPHeader {
			if p.stage == atHead && !bytes.Contains(allowed, []byte("\n")) {
				return 0, nil, httpError{414, "start line too long"}
			}
			return 0, nil, errHeaderTooLarge
		}
	case atChunkSize:
		size, _, _ = Lines(data[:min(len(data), maxChunkLine)], seen)
		if size == 0 && len(data) >= maxChunkLine {
			return 0, nil, malformed("chunk size")
		}
	case atChunkEnd:
		size = len("\r\n")
	case untilClose:
		size = len(data)
	default:
		size = int(min(p.left, int64(len(data))))
		if p.stage == inBody && !p.streaming {
			size = int(p.left) // the Conn gathers it, which saves a copy
		}
	}
	return size, data[:min(size, len(data))], nil
}

// blockLength returns the length of the lines up to and with the first empty one, or 0.
func blockLength(data []byte, seen int) int {
	for at := seen; ; at++ {
		i := bytes.IndexByte(data[at:], '\n')
		if i < 0 {
			return 0
		}
		at += i
		start := at
		if start > 0 && data[start-1] == '\r' {
			start--
		}
		if start == 0 || data[start-1] == '\n' {
			return at + 1
		}
	}
}

func (p *httpParser) take(piece []byte) error {
	if p.streaming {
		p.body = nil
	}
	switch p.stage {
	case atHead:
		return p.takeHead(piece)
	case atChunkSize:
		return p.takeChunkSize(piece)
	case atChunkEnd:
		p.stage = atChunkSize
		if string(piece) != "\r\n" {
			return malformed("chunk")
		}
		return nil
	case atTrailer:
		p.stage = complete
		return checkTrailer(piece)
	default:
		return p.takeData(piece)
	}
}

// checkTrailer checks the fields that are then dropped. A bare LF here is not for us to guess at.
func checkTrailer(lines []byte) error {
	for string(lines) != "\r\n" {
		_, _, rest, ok := cutField(lines)
		if !ok || !bytes.HasSuffix(lines[:len(lines)-len(rest)], []byte("\r\n")) {
			return malformed("trailer")
		}
		lines = rest
	}
	return nil
}

func (p *httpParser) takeData(piece []byte) error {
	p.body = piece
	if !p.streaming && p.stage != inBody {
		if int64(len(p.gathered.bytes())+len(piece)) > p.limit {
			return errBodyTooLarge
		}
		p.gathered = p.gathered.append(piece)
		p.body = slices.Clip(p.gathered.bytes())
	}
	p.left -= int64(len(piece))
	switch {
	case p.left > 0:
	case p.stage == inBody:
		p.stage = complete
	case p.stage == inChunk:
		p.stage = atChunkEnd
	}
	return nil
}

func (p *httpParser) takeChunkSize(line []byte) error {
	digits := hexBytes.span(line)
	extension := line[digits:][:textLength(line[digits:])]
	size, err := strconv.ParseUint(string(line[:digits]), 16, 63)
	if !p.responses { // they are not in the body, whose limit would stop an endless run of them
		p.extensions += len(extension)
	}
	switch {
	case err != nil || digits > 16 || string(line[digits+len(extension):]) != "\r\n":
		return malformed("chunk size")
	case len(extension) > 0 && extension[0] != ';' || p.extensions > maxChunkLine:
		return malformed("chunk extension")
	case !p.streaming && int64(size) > p.limit-int64(len(p.body)):
		return errBodyTooLarge
	case size == 0:
		p.stage = atTrailer
	default:
		p.stage, p.left = inChunk, int64(size)
	}
	return nil
}

// reset follows a complete message, or the end of the connection.
func (p *httpParser) reset() {
	p.stage, p.extensions = atHead, 0
	p.target, p.header, p.body = nil, nil, nil
	p.kept, p.gathered = p.kept.drop(), p.gathered.drop()
}

func (p *httpParser) takeHead(head []byte) error {
	line, fields, ok := cutLine(head)
	if !ok {
		return malformed("start line")
	}
	if len(line) == 0 { // an empty line before a message is ignored
		return nil
	}
	p.httpHead = httpHead{length: -1}
	var err error
	if p.responses {
		unfold(fields)
		err = p.parseStatusLine(line)
	} else {
		err = p.parseRequestLine(line)
	}
	if err == nil {
		err = p.parseFields(fields)
	}
	if err == nil && !p.responses {
		err = p.checkRequest()
	}
	if err != nil {
		return err
	}
	return p.beginBody()
}

func (h *httpHead) parseRequestLine(line []byte) error {
	n := tokenLength(line)
	if n == 0 || n == len(line) || line[n] != ' ' {
		return malformed("request line")
	}
	target, version, _ := bytes.Cut(line[n+1:], []byte(" "))
	if len(target) == 0 || bytes.IndexByte(target, '\t') >= 0 {
		return malformed("request line")
	}
	h.method, h.target = methodName(line[:n]), slices.Clip(target)
	return h.parseVersion(version)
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
	if len(code) != 3 || parseLength(code) < 100 {
		return malformed("status line")
	}
	h.status = int(parseLength(code))
	return h.parseVersion(version)
}

func (h *httpHead) parseVersion(v []byte) error {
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

func (h *httpHead) parseFields(fields []byte) error {
	rest := fields
	for string(rest) != "\r\n" && string(rest) != "\n" {
		name, value, after, ok := cutField(rest)
		if !ok {
			return malformed("field")
		}
		if err := h.noteField(name, value); err != nil {
			return err
		}
		rest = after
	}
	h.header = slices.Clip(fields[:len(fields)-len(rest)])
	switch {
	case h.codings == 0:
		return nil
	case h.length >= 0 || h.old || !h.chunked && h.status == 0:
		return httpError{400, "ambiguous length"}
	case h.codings > 1 || !h.chunked:
		return httpError{501, "unsupported transfer coding"}
	default:
		return nil
	}
}

func (h *httpHead) noteField(name, value []byte) error {
	switch isRequest := h.status == 0; {
	case equalFold(name, "host") && isRequest:
		h.hosts++
		if hostBytes.span(value) < len(value) {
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
	case equalFold(name, "expect") && isRequest && !h.old:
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
	switch path, _, _ := bytes.Cut(h.target, []byte("?")); {
	case h.method == "CONNECT":
		if u, err := url.Parse("http://" + string(h.target)); err == nil && u.Host == string(h.target) && plainHost(u) && u.Port() != "" {
			return nil
		}
	case h.target[0] == '/':
		if wellEscaped(path) {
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
	return u.Hostname() != "" && hostBytes.span([]byte(u.Host)) == len(u.Host)
}

func wellEscaped(path []byte) bool {
	for {
		i := bytes.IndexByte(path, '%')
		if i < 0 {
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

func (p *httpParser) beginBody() error {
	switch {
	case p.responses && (p.bodiless || statusHasNoBody(p.status)):
		p.stage = complete
	case p.chunked:
		p.stage = atChunkSize
	case p.length > p.limit && !p.streaming:
		return errBodyTooLarge
	case p.length > 0:
		p.stage, p.left = inBody, p.length
	case p.length < 0 && p.responses:
		p.stage, p.close = untilClose, true
	default:
		p.stage = complete
	}
	if p.stage != complete {
		p.kept = newChunk(len(p.target) + len(p.header)).append(p.target).append(p.header)
		kept, n := slices.Clip(p.kept.bytes()), len(p.target)
		p.target, p.header = kept[:n:n], kept[n:]
	}
	return nil
}

func statusHasNoBody(status int) bool { return status < 200 || status == 204 || status == 304 }
