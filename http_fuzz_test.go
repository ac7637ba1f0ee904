package ev_test

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"testing"

	. "github.com/ev/ev"
)

var (
	schemeAndHost = regexp.MustCompile(`^[^/]*//[^/?]*/?`)
	// stricterThanTheGrammar matches the errors of net/http for messages that are to be read.
	stricterThanTheGrammar = regexp.MustCompile(`transfer.encoding|chunk length|bad trailer key|^parse "`)
	// forgiven matches a response that net/http reads in another way than curl, or not at all.
	forgiven = regexp.MustCompile(`(?is)HTTP/(1\.0.*transfer-encoding|[^1])|\t *:|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\r[^\n]`)
)

// parseWithNetHTTP reads the message at offset.
func parseWithNetHTTP(p HTTPReader, input []byte, offset int) (m ParsedMessage, err error) {
	source := bytes.NewReader(bytes.TrimLeft(input[offset:], "\r\n")) // its server skips these itself
	r := bufio.NewReaderSize(source, 2*len(input))
	var body io.Reader
	if p.Responses {
		method := map[bool]string{false: "GET", true: "HEAD"}[p.Bodiless]
		resp, err := http.ReadResponse(r, &http.Request{Method: method})
		if err != nil {
			return m, err
		}
		m, body = ParsedMessage{Status: resp.StatusCode, Header: resp.Header, Persistent: !resp.Close}, resp.Body
	} else {
		req, err := http.ReadRequest(r)
		if err != nil {
			return m, err
		}
		m, body = ParsedMessage{Method: req.Method, Target: req.RequestURI, Host: req.Host, Header: req.Header, Persistent: !req.Close}, req.Body
		if req.URL.IsAbs() {
			m.Target = schemeAndHost.ReplaceAllLiteralString(req.RequestURI, "/")
		}
	}
	all, err := io.ReadAll(body)
	m.Body, m.End = string(all), len(input)-source.Len()-r.Buffered()
	return m, err
}

// unedited removes what net/http edits out of a header or into it.
func unedited(m ParsedMessage) ParsedMessage {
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
		p := HTTPReader{Responses: kind%3 != requests, Bodiless: kind%3 == responsesToHead}
		whole, wholeErr := p.ParseInPieces(input, nil)
		if cut, err := p.ParseInPieces(input, cuts); err != wholeErr || !reflect.DeepEqual(cut, whole) {
			t.Fatalf("whole: %+v, %v\ncut: %+v, %v", whole, wholeErr, cut, err)
		}
		p.Streaming = true
		if streamed, _ := p.ParseInPieces(input, cuts); !reflect.DeepEqual(streamed, whole) {
			t.Fatalf("whole: %+v\nstreamed: %+v", whole, streamed)
		}
		offset := 0
		for _, ours := range whole {
			theirs, err := parseWithNetHTTP(p, input, offset)
			excused := err != nil && stricterThanTheGrammar.MatchString(err.Error()) || p.Responses && forgiven.Match(input[offset:ours.End])
			if offset = ours.End; excused {
				continue
			}
			if p.Responses { // the client keeps fewer connections, and tidies the fields
				ours.Header, theirs.Header = nil, nil
				theirs.Persistent = theirs.Persistent && ours.Persistent
			}
			if err != nil || !reflect.DeepEqual(unedited(ours), unedited(theirs)) {
				t.Fatalf("ev: %#v\nnet/http: %#v, %v", ours, theirs, err)
			}
		}
	})
}
