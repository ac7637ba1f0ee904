package ev_test

import (
	"strings"
	"testing"

	. "github.com/ev/ev"
)

func TestPairsLeavesOutWhatConcernsOneConnection(t *testing.T) {
	for fields, want := range map[string]string{ // with | for CRLF
		"": "",
		"Host: h|Cookie:  a |cookie: b|Empty:|Content-Length: 2|":                   "Host,h,Cookie,a,cookie,b,Empty,,Content-Length,2",
		"A: 1|B: 2|C: 3|connection: close, a|CONNECTION: ,c|":                       "B,2",
		"Keep-Alive: 5|TE: trailers|Upgrade: h2c|Proxy-Authorization: secret|A: 1|": "A,1",
		"Content-Length: 1|Transfer-Encoding: chunked|":                             "",
	} {
		header := Header(strings.ReplaceAll(fields, "|", "\r\n"))
		pairs := header.Pairs()
		clear(header)
		mustEqual(t, strings.Join(pairs, ","), want)
	}
}
