package ev

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"testing"
)

// A parsedMessage is what a parser has made of a request or response.
type parsedMessage struct {
	Method, Target, Host, Body string
	Status                     int
	Header                     http.Header
	Persistent                 bool
	End                        int // its offset in the input
}

// parseInPieces feeds p as a Conn does, with reads whose sizes cycle through cuts.
func parseInPieces(p httpParser, input, cuts []byte) (messages []parsedMessage, err error) {
	input = bytes.Clone(input)
	var start, arrived, need, seen int
	var body []byte
	emit := func() {
		m := parsedMessage{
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

var (
	schemeAndHost = regexp.MustCompile(`^[^/]*//[^/?]*/?`)
	// stricterThanTheGrammar matches the errors of net/http for messages that are to be read.
	stricterThanTheGrammar = regexp.MustCompile(`transfer.encoding|chunk length|bad trailer key|^parse "`)
	// forgiven matches a response that net/http reads in another way than curl, or not at all.
	forgiven = regexp.MustCompile(`(?is)HTTP/(1\.0.*transfer-encoding|[^1])|\t *:|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\r[^\n]`)
)

// parseWithNetHTTP reads the message at offset.
func parseWithNetHTTP(p httpParser, input []byte, offset int) (m parsedMessage, err error) {
	source := bytes.NewReader(bytes.TrimLeft(input[offset:], "\r\n")) // its server skips these itself
	r := bufio.NewReaderSize(source, 2*len(input))
	var body io.Reader
	if p.responses {
		method := map[bool]string{false: "GET", true: "HEAD"}[p.bodiless]
		resp, err := http.ReadResponse(r, &http.Request{Method: method})
		if err != nil {
			return m, err
		}
		m, body = parsedMessage{Status: resp.StatusCode, Header: resp.Header, Persistent: !resp.Close}, resp.Body
	} else {
		req, err := http.ReadRequest(r)
		if err != nil {
			return m, err
		}
		m, body = parsedMessage{Method: req.Method, Target: req.RequestURI, Host: req.Host, Header: req.Header, Persistent: !req.Close}, req.Body
		if req.URL.IsAbs() {
			m.Target = schemeAndHost.ReplaceAllLiteralString(req.RequestURI, "/")
		}
	}
	all, err := io.ReadAll(body)
	m.Body, m.End = string(all), len(input)-source.Len()-r.Buffered()
	return m, err
}

// comparable removes what net/http edits out of a header or into it.
func (m parsedMessage) comparable() parsedMessage {
	m.Header = m.Header.Clone()
	for _, name := range []string{"Host", "Transfer-Encoding", "Trailer", "Connection", "Cache-Control"} {
		delete(m.Header, name)
	}
	if m.Method == "CONNECT" { // the target is the host
		m.Host = m.Target
	}
	return m
}

func FuzzHTTPParser(f *testing.F) {
	const requests, responses, responsesToHead = 0, 1, 2
	for _, bad := range badRequests {
		if len(bad.text) < 1000 {
			f.Add([]byte(bad.text), []byte{0}, uint8(requests))
		}
	}
	for _, good := range goodRequests {
		f.Add([]byte(good.text+good.text), []byte{0, 7}, uint8(requests))
	}
	for _, response := range cannedResponses {
		f.Add([]byte(response.text), []byte{0}, uint8(responses))
		f.Add([]byte(response.text+response.text), []byte{3, 40}, uint8(responsesToHead))
	}
	for _, response := range doubtfulResponses {
		f.Add([]byte(response), []byte{0}, uint8(responses))
	}
	f.Fuzz(func(t *testing.T, input, cuts []byte, kind uint8) {
		input = input[:min(len(input), 16<<10)] // beyond that, net/http limits chunks' overhead
		p := httpParser{responses: kind%3 != requests, bodiless: kind%3 == responsesToHead, limit: 1 << 20}
		whole, wholeErr := parseInPieces(p, input, nil)
		if cut, err := parseInPieces(p, input, cuts); err != wholeErr || !reflect.DeepEqual(cut, whole) {
			t.Fatalf("whole: %+v, %v\ncut: %+v, %v", whole, wholeErr, cut, err)
		}
		p.streaming = true
		if streamed, _ := parseInPieces(p, input, cuts); !reflect.DeepEqual(streamed, whole) {
			t.Fatalf("whole: %+v\nstreamed: %+v", whole, streamed)
		}
		offset := 0
		for _, ours := range whole {
			theirs, err := parseWithNetHTTP(p, input, offset)
			excused := err != nil && stricterThanTheGrammar.MatchString(err.Error()) || p.responses && forgiven.Match(input[offset:ours.End])
			if offset = ours.End; excused {
				continue
			}
			if p.responses { // the client keeps fewer connections, and tidies the fields
				ours.Header, theirs.Header = nil, nil
				theirs.Persistent = theirs.Persistent && ours.Persistent
			}
			if err != nil || !reflect.DeepEqual(ours.comparable(), theirs.comparable()) {
				t.Fatalf("ev: %#v\nnet/http: %#v, %v", ours, theirs, err)
			}
		}
	})
}
