package ev

import (
	"bytes"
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
	errHeaderTooLarge = error(httpError{431, "header too large"})
	errBodyTooLarge   = error(httpError{413, "body too large"})
)

// An httpParser reads requests or responses, one after another. Its split cuts the input
// into pieces, and may be asked again; take then moves on by one piece.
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

func (p *httpParser) split(data []byte, seen int) (size int, piece []byte, err error) {
	switch p.stage {
	case atHead:
		size, err = p.splitHead(data[:min(len(data), maxHTTPHeader)], seen)
	case atTrailer:
		size, err = splitBlock(data[:min(len(data), maxHTTPHeader)], seen)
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

// splitHead also parses the head. Nearly always that has arrived whole and is good, and then
// one pass does both.
func (p *httpParser) splitHead(data []byte, seen int) (int, error) {
	if seen == 0 {
		if size, err := p.parseHead(data); err == nil {
			return size, nil
		}
	}
	size, err := splitBlock(data, seen)
	switch {
	case err != nil && !bytes.Contains(data, []byte("\n")):
		return 0, httpError{414, "start line too long"}
	case size == 0:
		return 0, err
	case p.responses:
		unfold(data[bytes.IndexByte(data, '\n')+1 : size])
	}
	return p.parseHead(data[:size])
}

// splitBlock returns the length of the lines up to and with the first empty one, or 0.
func splitBlock(data []byte, seen int) (int, error) {
	for at := seen; ; at++ {
		i := bytes.IndexByte(data[at:], '\n')
		if i < 0 && len(data) == maxHTTPHeader {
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

// checkTrailer checks the fields that are then dropped. A bare LF here is not for us to guess at.
func checkTrailer(lines []byte) error {
	for string(lines) != "\r\n" {
		text, whole := measureLine(lines)
		if nameLength(lines) == 0 || whole != text+len("\r\n") {
			return malformed("trailer")
		}
		lines = lines[whole:]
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
