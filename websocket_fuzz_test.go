package ev_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	. "github.com/ev/ev"
)

const fuzzedLimit = 300

// serveInPieces gives a WebSocket echo server each piece in a read of its own, and then EOF.
func serveInPieces(t *testing.T, l *Loop, ws WebSocket, pieces ...[]byte) (output *bufio.Reader, reason error) {
	peer, file := wireAndFile(t)
	defer peer.Close()
	mustAdopt(t, l, file, ws.Config(&Config{
		MaxMessage: fuzzedLimit, Linger: -1, OnMessage: echoWithType,
		OnClose: func(_ *Conn, err error) { reason = err },
	}))
	read := make(chan []byte, 1)
	go func() { all, _ := io.ReadAll(peer.in); read <- all }()
	for _, piece := range pieces {
		_, _ = peer.Write(piece) // the server may have closed
		check(t, l.Run(NoWait))
	}
	_ = peer.Conn.(interface{ CloseWrite() error }).CloseWrite()
	check(t, l.Run(UntilDone))
	return bufio.NewReader(bytes.NewReader(receive(t, read))), reason
}

// echoOfFrames returns the frames that answer pieces, inflated and without the close frame, and the close code.
func echoOfFrames(t *testing.T, l *Loop, compress bool, pieces ...[]byte) (frames []wsFrame, code int) {
	request := []byte(withFields(wsRequest, deflateField))
	output, reason := serveInPieces(t, l, WebSocket{Compress: compress}, append([][]byte{request}, pieces...)...)
	_, err := http.ReadResponse(output, nil)
	check(t, err)
	for {
		f, _, err := readFrame(output, false)
		if err == io.EOF || f.first == fin|opClose && output.Buffered() == 0 {
			break
		}
		if check(t, err); f.first&rsv1 != 0 {
			f = wsFrame{f.first &^ rsv1, inflated(f.payload)}
		}
		if len(f.payload) > fuzzedLimit || f.first == fin|opText && !utf8.ValidString(f.payload) {
			t.Fatalf("it sent %v", f)
		}
		frames = append(frames, f)
	}
	status, found := errors.AsType[*CloseError](reason)
	if !found {
		t.Fatalf("closed with %v", reason)
	}
	return frames, status.Code
}

// modelEcho is what echoOfFrames should return without compression. It knows the code only
// for a whole frame, and otherwise returns 0.
func modelEcho(stream []byte) (frames []wsFrame, code int) {
	var message *wsFrame
	for r := bytes.NewReader(stream); r.Len() > 0; {
		if rest := stream[len(stream)-r.Len():]; len(rest) >= 10 && rest[1]&0x7f == 127 && binary.BigEndian.Uint64(rest[2:]) > uint64(len(rest)) {
			return frames, 0 // readFrame would make room for all that is claimed
		}
		f, _, err := readFrame(r, true)
		op := f.first &^ fin
		switch control := op == opClose || op == opPing || op == opPong; {
		case err != nil:
			return frames, 0
		case control && (f.first&fin == 0 || len(f.payload) > 125), !control && op > opBinary, !control && (op == opMore) != (message != nil):
			return frames, 1002
		case op == opClose:
			return frames, modelCloseCode(f.payload)
		case op == opPing:
			frames = append(frames, wsFrame{fin | opPong, f.payload})
		case !control:
			if message == nil {
				message = &wsFrame{first: fin | op}
			}
			switch message.payload += f.payload; {
			case len(message.payload) > fuzzedLimit:
				return frames, 1009
			case f.first&fin != 0 && message.first == fin|opText && !utf8.ValidString(message.payload):
				return frames, 1007
			case f.first&fin != 0:
				frames, message = append(frames, *message), nil
			}
		}
	}
	return frames, 1006
}

func modelCloseCode(payload string) int {
	if len(payload) < 2 {
		return []int{1005, 1002}[len(payload)]
	}
	code := int(payload[0])<<8 | int(payload[1])
	switch {
	case code < 1000, code >= 1004 && code <= 1006, code >= 1015 && code < 3000, code >= 5000:
		return 1002
	case !utf8.ValidString(payload[2:]):
		return 1007
	}
	return code
}

func FuzzWebSocketFrames(f *testing.F) {
	long := strings.Repeat("é", 100)
	for _, frames := range [][]wsFrame{
		{textFrame("hello"), {fin | opBinary, long}, closeFrame(1000, "bye")},
		{{opText, "caf\xc3"}, {fin | opPing, "ping"}, {fin | opPong, ""}, {fin | opMore, "\xa9"}},
		{{opBinary, long}, {fin | opMore, long}},
		{{fin | rsv1 | opText, deflated(long)}, {rsv1 | opText, "\xf3\x48\xcd"}, {fin | opMore, "\xc9\xc9\x07\x00\x00"}},
		{{fin | rsv1 | opText, deflated(long + long)}},
	} {
		stream := encodeFrames(true, frames...)
		for cut := range min(len(stream), 16) {
			f.Add(stream, []byte{byte(cut), 0, 3}, frames[0].first&rsv1 != 0)
		}
	}
	l := newLoop(f)
	f.Fuzz(func(t *testing.T, stream, cuts []byte, compress bool) {
		stream = stream[:min(len(stream), 4096)]
		var pieces [][]byte
		rest := stream
		for _, cut := range cuts[:min(len(cuts), 64)] {
			n := min(1+int(cut), len(rest))
			pieces, rest = append(pieces, rest[:n]), rest[n:]
		}
		want, wantCode := modelEcho(stream)
		if compress {
			want, wantCode = echoOfFrames(t, l, true, stream)
		}
		got, code := echoOfFrames(t, l, compress, append(pieces, rest)...)
		if !slices.Equal(got, want) || code != wantCode && wantCode != 0 {
			t.Fatalf("got %v and %d, want %v and %d", got, code, want, wantCode)
		}
	})
}

func FuzzWebSocketHandshake(f *testing.F) {
	f.Add("v0, v1", `other; a="b", permessage-deflate; server_max_window_bits="10"; client_max_window_bits`, "http://example.com")
	f.Add("", "permessage-deflate; server_no_context_takeover", "null")
	l := newLoop(f)
	f.Fuzz(func(t *testing.T, subprotocols, extensions, origin string) {
		if all := subprotocols + extensions + origin; strings.Contains(all, "\n") || len(all) > 4096 {
			return
		}
		request := withFields(wsRequest, "Sec-WebSocket-Protocol: "+subprotocols, "Sec-WebSocket-Extensions: "+extensions, "Origin: "+origin)
		output, _ := serveInPieces(t, l, WebSocket{Subprotocols: []string{"v1"}, Compress: true}, []byte(request))
		response, err := http.ReadResponse(output, nil)
		check(t, err)
		h, status := response.Header, response.StatusCode
		switch {
		case status == 400 || status == 403:
		case status != 101 || !strings.HasSuffix(strings.ToLower(strings.TrimSpace(origin)), "://example.com"),
			!strings.Contains(subprotocols, h.Get("Sec-WebSocket-Protocol")),
			h.Get("Sec-WebSocket-Extensions") != "" && !strings.Contains(extensions, "permessage-deflate"):
			t.Fatalf("got %d and %v", status, h)
		}
	})
}
