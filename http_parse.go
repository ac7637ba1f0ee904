package ev

import (
	"bytes"
	"os"
	"slices"
	"strconv"
)

const (
	maxHTTPHeader     = 64 << 10  // of a request, and also of its trailer
	maxResponseHeader = 300 << 10 // as much as curl reads
	maxChunkLine      = 4 << 10
	maxChunkOverhead  = 16 << 10 // by so much may a request's chunk lines outweigh their data
)

// An httpError is bad input, with the status that a server answers it with.
type httpError struct {
	status int
	what   string
}

func (e httpError) Error() string { return "ev: HTTP: " + e.what }

func (e httpError) Is(target error) bool {
	return target == ErrTooLarge && (e.status == 413 || e.status == 414 || e.status == 431) ||
		target == os.ErrDeadlineExceeded && e.status == 408
}

func malformed(what string) error { return httpError{400, "malformed " + what} }

var (
	errHeaderTooLarge = error(httpError{431, "header too large"})
	errBodyTooLarge   = error(httpError{413, "body too large"})
	errHeaderTimeout  = error(httpError{408, "the header took too long"})
)

// An httpParser reads requests or responses, one after another. Its split finds the next
// piece of the input, and may be asked about the same bytes again; take then moves past it.
type httpParser struct {
	responses bool  // it reads responses, not requests
	bodiless  bool  // the response is to a HEAD
	streaming bool  // body holds only the latest piece
	limit     int64 // on the body; one that is not streamed is also limited to largestMessage

	stage httpStage
	httpHead
	body     []byte
	left     int64  // of the body or chunk
	received int64  // of the body
	overhead int64  // see maxChunkOverhead
	kept     *chunk // the head, while its body is being read
	gathered *chunk // the body so far, if it comes in several pieces
	charged  int    // to the budget, for those two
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

func (p *httpParser) split(data []byte, seen int) (size int, piece []byte, err error) {
	switch p.stage {
	case atHead:
		size, err = p.splitHead(data[:min(len(data), p.maxHeader())], seen)
	case atTrailer:
		size, err = p.splitBlock(data[:min(len(data), p.maxHeader())], seen)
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
	return size, data[:min(size, len(data))], err
}

func (p *httpParser) maxHeader() int {
	if p.responses {
		return maxResponseHeader
	}
	return maxHTTPHeader
}

// splitHead also parses the head. Nearly always that has arrived whole and is good, and then
// one pass does both.
func (p *httpParser) splitHead(data []byte, seen int) (int, error) {
	if seen == 0 {
		if size, err := p.parseHead(data); err == nil {
			return size, nil
		}
	}
	size, err := p.splitBlock(data, seen)
	if err != nil && !bytes.Contains(data, []byte("\n")) {
		return 0, httpError{414, "start line too long"}
	}
	if size == 0 {
		return 0, err
	}
	if _, err = p.parseHead(data[:size]); err != nil && p.responses {
		head, doubtful := tidyResponse(data[:size])
		if n, tidyErr := p.parseHead(head); tidyErr != nil || n == len(head) { // or else tidying has emptied a line
			p.close, err = p.close || doubtful, tidyErr
		}
	}
	return size, err
}

// splitBlock returns the length of the lines up to and with the first empty one, or 0.
func (p *httpParser) splitBlock(data []byte, seen int) (int, error) {
	for at := seen; ; at++ {
		i := bytes.IndexByte(data[at:], '\n')
		if i < 0 && len(data) == p.maxHeader() {
			return 0, errHeaderTooLarge
		}
		if i < 0 {
			return 0, nil
		}
		at += i
		start := at
		if start > 0 && data[start-1] == '\r' {
			start--
		}
		if start == 0 || data[start-1] == '\n' {
			return at + 1, nil
		}
	}
}

func (p *httpParser) take(piece []byte) error {
	if p.streaming {
		p.body = nil
	}
	switch p.stage {
	case atHead:
		if len(piece) <= len("\r\n") { // an empty line before a message is ignored
			return nil
		}
		return p.beginBody()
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

// checkTrailer checks fields that are then dropped, so only where they end matters. A bare LF
// is refused, because a proxy on the way may not have taken it for the end of a line.
func checkTrailer(lines []byte) error {
	for first := true; string(lines) != "\r\n"; first = false {
		text, whole := measureLine(lines)
		wellBegun := bytes.IndexByte(lines[:text], ':') > 0
		if isBlank(lines[0]) { // it continues the line before
			wellBegun = !first
		}
		if !wellBegun || whole != text+len("\r\n") {
			return malformed("trailer")
		}
		lines = lines[whole:]
	}
	return nil
}

func (p *httpParser) takeData(piece []byte) error {
	if int64(len(piece)) > p.allowance() {
		return errBodyTooLarge
	}
	p.body = piece
	p.received += int64(len(piece))
	if !p.streaming && p.stage != inBody {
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
	size, err := strconv.ParseUint(string(line[:digits]), 16, 63)
	extension, endsWell := bytes.CutSuffix(bytes.TrimLeft(line[digits:], " \t"), []byte("\r\n"))
	if !p.responses { // the limit on the body would not stop long lines that carry next to no data
		const freeOverhead = 16
		p.overhead = max(0, p.overhead+int64(len(line))-freeOverhead-2*int64(min(size, maxChunkOverhead)))
	}
	switch {
	case err != nil || !endsWell:
		return malformed("chunk size")
	case len(extension) > 0 && extension[0] != ';', bytes.IndexByte(extension, '\r') >= 0, p.overhead > maxChunkOverhead:
		return malformed("chunk extension")
	case int64(size) > p.allowance():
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
	p.stage, p.received, p.overhead = atHead, 0, 0
	p.dropHead()
	p.dropBody()
}

// keepHead copies the target and the header out of the input, which the connection reuses.
func (p *httpParser) keepHead() {
	if p.kept == nil {
		p.kept = newChunk(len(p.target) + len(p.header)).append(p.target).append(p.header)
		kept, n := slices.Clip(p.kept.bytes()), len(p.target)
		p.target, p.header = kept[:n:n], kept[n:]
	}
}

func (p *httpParser) dropHead() {
	spoil(p.kept.bytes())
	p.target, p.header, p.kept = nil, nil, p.kept.drop()
}

func (p *httpParser) dropBody() {
	spoil(p.gathered.bytes())
	p.body, p.gathered = nil, p.gathered.drop()
}

// charge counts the parser's buffers against the budget. It leaves out the first few bytes,
// because a connection that has once been charged is larger for the rest of its life.
func (p *httpParser) charge(c *Conn) {
	const free = 2 << 10
	if size := max(len(p.kept.bytes())+len(p.gathered.bytes())-free, 0); size != p.charged {
		c.charge(size - p.charged)
		p.charged = size
	}
}

// allowance returns how much more of the body is within the limit.
func (p *httpParser) allowance() int64 {
	if p.streaming {
		return p.limit - p.received
	}
	return min(p.limit, largestMessage) - p.received
}

// checkLength refuses a body that has been announced as too large, before any of it is read.
func (p *httpParser) checkLength() error {
	if p.stage == inBody && p.left > p.allowance() {
		return errBodyTooLarge
	}
	return nil
}

// parseHead returns the length of the head, or of the empty line, at the start of data.
func (p *httpParser) parseHead(data []byte) (size int, err error) {
	p.httpHead = httpHead{length: -1}
	text, line := measureLine(data)
	switch {
	case line == 0:
		err = malformed("start line")
	case text == 0:
		return line, nil
	case p.responses:
		err = p.parseStatusLine(data[:text])
	default:
		err = p.parseRequestLine(data[:text])
	}
	if err == nil {
		size, err = p.parseFields(data[line:])
	}
	if err == nil && !p.responses {
		err = p.checkRequest()
	}
	return line + size, err
}

func (p *httpParser) beginBody() error {
	switch {
	case p.responses && (p.bodiless || statusHasNoBody(p.status)):
		p.stage = complete
	case p.codings > 1 || p.coded && !p.chunked:
		return httpError{501, "unsupported transfer coding"}
	case p.chunked:
		p.stage = atChunkSize
	case p.length > 0:
		p.stage, p.left = inBody, p.length
	case p.length < 0 && p.responses:
		p.stage, p.close = untilClose, true
	default:
		p.stage = complete
	}
	if p.stage != complete {
		p.keepHead()
	}
	return nil
}
