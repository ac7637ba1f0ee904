package ev

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
)

// What the two heads of an opening handshake say: RFC 6455, section 4, and RFC 7692, section 7.1.
// A server's part makes next to no garbage, which would double the memory of many idle clients.

const (
	fieldKey        = "Sec-WebSocket-Key"
	fieldAccept     = "Sec-WebSocket-Accept"
	fieldVersion    = "Sec-WebSocket-Version"
	fieldProtocol   = "Sec-WebSocket-Protocol"
	fieldExtensions = "Sec-WebSocket-Extensions"

	wsVersion = "13"
	wsKeySize = 16

	withoutTakeover = "permessage-deflate; server_no_context_takeover; client_no_context_takeover"
)

// offer returns the fields of a client's request.
func (ws *WebSocket) offer(key string) []string {
	fields := []string{"Upgrade", "websocket", "Connection", "Upgrade", fieldKey, key, fieldVersion, wsVersion}
	if len(ws.Subprotocols) > 0 {
		fields = append(fields, fieldProtocol, strings.Join(ws.Subprotocols, ", "))
	}
	if ws.Compress {
		fields = append(fields, fieldExtensions, withoutTakeover+"; client_max_window_bits")
	}
	return fields
}

// refusal returns why a request may not open a WebSocket, or nil.
func (ws *WebSocket) refusal(request *httpHead, secure bool) *CloseError {
	h := request.header
	_, _, wellFormed := findDeflate(h)
	origin := h.joined("Origin")
	switch {
	case !hasToken(h.joined("Upgrade"), "websocket") || !hasToken(h.joined("Connection"), "upgrade"):
		return &CloseError{400, "not a WebSocket handshake"}
	case request.method != "GET" || request.old || request.length > 0 || request.chunked:
		return &CloseError{400, "not a GET of HTTP/1.1 without a body"}
	case string(h.joined(fieldVersion)) != wsVersion:
		return &CloseError{426, "unsupported version"}
	case !isKey(h.joined(fieldKey)):
		return &CloseError{400, "malformed " + fieldKey}
	case !wellFormed:
		return &CloseError{400, "malformed " + fieldExtensions}
	case origin != nil && !ws.allows(origin, h.Get("Host"), secure):
		return &CloseError{403, "origin not allowed"}
	}
	for name := range listItems(h.joined(fieldProtocol)) {
		if !isToken(name) {
			return &CloseError{400, "malformed " + fieldProtocol}
		}
	}
	return nil
}

// fields returns the header of the response that makes the refusal e.
func (e *CloseError) fields() []string {
	fields := []string{"Connection", "close", "Content-Type", "text/plain"}
	if e.Code == 426 {
		fields = append(fields, "Connection", "Upgrade", "Upgrade", "websocket", fieldVersion, wsVersion)
	}
	return fields
}

func isKey(text []byte) bool {
	key, err := base64.StdEncoding.AppendDecode(make([]byte, 0, 2*wsKeySize), text)
	return err == nil && len(key) == wsKeySize
}

// allows reports whether a page from origin may connect. A plain connection may have come
// through a proxy that ended its TLS, so there either scheme counts as the same origin.
func (ws *WebSocket) allows(origin, host []byte, secure bool) bool {
	scheme, originHost, _ := bytes.Cut(origin, []byte("://"))
	if equalFold(originHost, string(host)) && (equalFold(scheme, "https") || !secure && equalFold(scheme, "http")) {
		return true
	}
	return slices.ContainsFunc(ws.Origins, func(allowed string) bool { return allowed == "*" || equalFold(origin, allowed) })
}

// agree notes in s what is agreed with a good request. It appends the fields of the 101, apart from Connection.
func (ws *WebSocket) agree(s *wsState, request Header, fields []string) []string {
	fields = append(fields, "Upgrade", "websocket", fieldAccept, acceptance(request.Get(fieldKey)))
	if s.subprotocol = ws.firstOf(request.joined(fieldProtocol)); s.subprotocol != nil {
		fields = append(fields, fieldProtocol, *s.subprotocol)
	}
	if offer, _, _ := findDeflate(request); offer.valid && ws.Compress {
		agreed := withoutTakeover
		if offer.serverBits != 0 {
			agreed += "; server_max_window_bits=" + strconv.Itoa(int(offer.serverBits))
		}
		s.windowBits = cmp.Or(offer.serverBits, largestWindowBits)
		fields = append(fields, fieldExtensions, agreed)
	}
	return fields
}

// firstOf returns the first of the subprotocols that is in a list, or nil.
func (ws *WebSocket) firstOf(list []byte) *string {
	for i, own := range ws.Subprotocols {
		for name := range listItems(list) {
			if string(name) == own {
				return &ws.Subprotocols[i]
			}
		}
	}
	return nil
}

// confirm judges the response to a client's offer, and notes in s what is agreed.
func (ws *WebSocket) confirm(s *wsState, response *httpHead) error {
	h := response.header
	chosen := h.joined(fieldProtocol)
	s.subprotocol = ws.firstOf(chosen)
	deflate, extensions, _ := findDeflate(h)
	switch {
	case response.status != 101:
		return &CloseError{response.status, "from the server, in place of 101"}
	case !equalFold(h.joined("Upgrade"), "websocket") || !hasToken(h.joined("Connection"), "upgrade"):
		return wsViolation("a response that is no upgrade to WebSocket")
	case string(h.joined(fieldAccept)) != acceptance([]byte(s.passage.key)):
		return wsViolation("a wrong " + fieldAccept)
	case chosen != nil && (s.subprotocol == nil || !isToken(chosen)):
		return wsViolation("a subprotocol that was not offered")
	case h.Get(fieldExtensions) == nil:
		return nil
	case extensions > 1 || !ws.Compress || !deflate.valid || !deflate.serverStartsAfresh || deflate.clientBitsOpen:
		return wsViolation("an extension on terms that were not offered")
	}
	s.windowBits = cmp.Or(deflate.clientBits, largestWindowBits)
	return nil
}

// acceptance returns the proof that a server has understood the request with this key.
func acceptance(key []byte) string {
	sum := sha1.Sum(append(append(make([]byte, 0, 64), key...), "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"...))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// deflateParams are the parameters of an offer of permessage-deflate, or of the response.
type deflateParams struct {
	valid                                  bool
	serverStartsAfresh, clientStartsAfresh bool
	serverBits, clientBits                 uint8 // 0 if not given
	clientBitsOpen                         bool  // client_max_window_bits has no value, as in an offer it need not
}

// findDeflate returns the first valid permessage-deflate in a header, and counts all its
// extensions. It may cut at each comma and semicolon, since even a quoted value must be a token.
func findDeflate(h Header) (first deflateParams, extensions int, wellFormed bool) {
	for item := range listItems(h.joined(fieldExtensions)) {
		extensions++
		name, rest, more := bytes.Cut(item, []byte(";"))
		params := deflateParams{valid: string(trimBlank(name)) == "permessage-deflate"}
		for wellFormed = isToken(trimBlank(name)); wellFormed && more; {
			var param []byte
			param, rest, more = bytes.Cut(rest, []byte(";"))
			name, value, hasValue := bytes.Cut(param, []byte("="))
			name, value = trimBlank(name), unquote(trimBlank(value))
			wellFormed = isToken(name) && (!hasValue || isToken(value))
			params.valid = params.valid && params.set(name, value)
		}
		if !wellFormed {
			return deflateParams{}, extensions, false
		}
		if !first.valid {
			first = params
		}
	}
	return first, extensions, true
}

// set reports whether the parameter is a known one, with a valid value, and is not repeated.
func (p *deflateParams) set(name, value []byte) (valid bool) {
	before, bits := *p, parseWindowBits(value)
	switch string(name) {
	case "server_no_context_takeover":
		p.serverStartsAfresh = true
		return !before.serverStartsAfresh && len(value) == 0
	case "client_no_context_takeover":
		p.clientStartsAfresh = true
		return !before.clientStartsAfresh && len(value) == 0
	case "server_max_window_bits":
		p.serverBits = bits
		return before.serverBits == 0 && bits != 0
	case "client_max_window_bits":
		p.clientBits, p.clientBitsOpen = bits, len(value) == 0
		return before.clientBits == 0 && !before.clientBitsOpen && (bits != 0 || len(value) == 0)
	default:
		return false
	}
}

// parseWindowBits returns 0 for an invalid value.
func parseWindowBits(value []byte) uint8 {
	for bits := smallestWindowBits; bits <= largestWindowBits; bits++ {
		if string(value) == strconv.Itoa(bits) {
			return uint8(bits)
		}
	}
	return 0
}

func unquote(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' || value[len(value)-1] != '"' {
		return value
	}
	return bytes.ReplaceAll(value[1:len(value)-1], []byte(`\`), nil)
}

func isToken(p []byte) bool { return len(p) > 0 && tokenBytes.covers(p) }
