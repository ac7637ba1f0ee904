package ev

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
)

// A ParsedMessage is what a parser has made of a request or response.
type ParsedMessage struct {
	Method, Target, Host, Body string
	Status                     int
	Header                     http.Header
	Persistent                 bool
	End                        int // its offset in the input
}

// An HTTPReader says what kind of message is parsed, and whether its body is streamed.
type HTTPReader struct{ Responses, Bodiless, Streaming bool }

// ParseInPieces feeds a parser as a Conn does, with reads whose sizes cycle through cuts.
func (r HTTPReader) ParseInPieces(input, cuts []byte) (messages []ParsedMessage, err error) {
	p := httpParser{responses: r.Responses, bodiless: r.Bodiless, streaming: r.Streaming, limit: 1 << 20}
	input = bytes.Clone(input)
	var start, arrived, need, seen int
	var body []byte
	emit := func() {
		m := ParsedMessage{
			Method: p.method, Target: string(p.target), Body: string(body), Status: p.status,
			Header: http.Header{}, Persistent: p.persistent(), End: start,
		}
		for name, value := range p.header.All() {
			m.Header.Add(string(name), string(value))
		}
		if !p.responses {
			m.Host = m.Header.Get("Host")
		}
		messages, body = append(messages, m), nil
		p.reset()
	}
	for read := 0; arrived < len(input); read++ {
		if len(cuts) == 0 {
			arrived = len(input)
		} else {
			arrived = min(arrived+1+int(cuts[read%len(cuts)]), len(input))
		}
		for arrived-start >= max(need, 1) {
			size, piece, err := p.split(input[start:arrived:arrived], seen)
			if err != nil {
				return messages, err
			}
			if size == 0 || size > arrived-start {
				need, seen = size, arrived-start
				break
			}
			if err := p.take(piece); err != nil {
				return messages, err
			}
			if err := p.checkLength(); err != nil {
				return messages, err
			}
			if !p.streaming {
				body = body[:0]
			}
			start, need, seen, body = start+size, 0, 0, append(body, p.body...)
			if p.stage == complete {
				emit()
			}
			clear(piece) // a Conn reuses it
		}
	}
	if p.stage == untilClose {
		emit()
	}
	return messages, nil
}

// Each byte is spoiled once the parser has been shown it, as a line end that would end the
// piece. So the piece comes out whole only if no search goes over old bytes again.
func TestHTTPParserSearchesTrickledInputOnce(t *testing.T) {
	for stage, text := range map[httpStage]string{
		atHead:      "POST / HTTP/1.1\r\nHost: h\r\n" + strings.Repeat("A: b\r\n", 1000) + "\r\n",
		atChunkSize: "1;" + strings.Repeat("x", 1000) + "\r\n",
		atTrailer:   strings.Repeat("A: b\r\n", 1000) + "\r\n",
	} {
		const lookBack = len("\n\r")
		p, data := httpParser{stage: stage}, []byte(text)
		for seen := range len(data) - 1 {
			if size, _, err := p.split(data[:seen+1], seen); size != 0 || err != nil {
				t.Fatalf("stage %d: at byte %d the size is %d, %v", stage, seen, size, err)
			}
			if seen >= lookBack {
				data[seen-lookBack] = '\n'
			}
		}
		if stage == atHead { // a whole head is parsed at once, so its end is sought apart from that
			size, _ := p.splitBlock(data, len(data)-1)
			mustEqual(t, size, len(data))
			data = []byte(text)
		}
		size, _, _ := p.split(data, len(data)-1)
		mustEqual(t, size, len(data))
	}
}
