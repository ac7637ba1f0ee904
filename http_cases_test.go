package ev_test

import (
	"strings"
)

// The messages that the server's and client's tests send, and that the fuzzer starts from.

const (
	maxHTTPHeader = 64 << 10
	maxChunkLine  = 4 << 10

	plainGet    = "GET / HTTP/1.1\r\nHost: h\r\n\r\n"
	postHead    = "POST / HTTP/1.1\r\nHost: h\r\n"
	chunkedHead = postHead + "Transfer-Encoding: chunked\r\n\r\n"
	okHead      = "HTTP/1.1 200 OK\r\n"
	plainOK     = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
)

// goodRequests come with their method, target, host and body, as the handler gets them.
var goodRequests = []struct{ name, text, want string }{
	{"plain", plainGet, "GET / h "},
	{"query", "DELETE /a%20b?c=%&d HTTP/1.1\r\nhOsT: \t[::1]:80 \r\nX: a\tlong value, caf\xc3\xa9\r\n\r\n", "DELETE /a%20b?c=%&d [::1]:80 "},
	{"unusual method", "M-SEARCH / HTTP/1.9\r\nHost:\r\n\r\n", "M-SEARCH /  "},
	{"bare line feeds", "GET / HTTP/1.1\nHost: h\n\n", "GET / h "},
	{"empty lines first", "\r\n\n" + plainGet, "GET / h "},
	{"length", postHead + "Content-Length: 005\r\n\r\nhello", "POST / h hello"},
	{"no length", postHead + "\r\n", "POST / h "},
	{"chunks", chunkedHead + "2\r\nhe\r\n00A;x=\"y\"\r\nllo, world\r\n0\r\n\r\n", "POST / h hello, world"},
	{"trailer", postHead + "Trailer: Sum\r\nTransfer-Encoding: Chunked\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\nHost: x\r\n\r\n", "POST / h a"},
	{"whole URL", "GET http://other:8/p?q HTTP/1.1\r\nHost: h\r\nX: y\r\n\r\n", "GET /p?q other:8 "},
	{"whole URL with escapes", "GET http://h/a%2F..%2Fb^ HTTP/1.1\r\nHost: x\r\n\r\n", "GET /a%2F..%2Fb^ h "},
	{"whole URL without a path", "GET http://[::1]?q HTTP/1.1\r\nHost: x\r\n\r\n", "GET /?q [::1] "},
	{"blanks after chunk sizes", chunkedHead + "1   \r\no\r\n1\t;n=1\r\nk\r\n0 \r\n\r\n", "POST / h ok"},
	{"padded chunk size", chunkedHead + "00000000000000002;\x01\r\nok\r\n0\r\n\r\n", "POST / h ok"},
	{"signed chunks", chunkedHead + strings.Repeat("28;s="+strings.Repeat("x", 80)+"\r\n"+strings.Repeat("a", 40)+"\r\n", 55) + "0\r\n\r\n", "POST / h " + strings.Repeat("a", 55*40)},
	{"empty codings", postHead + "Transfer-Encoding:\r\nTransfer-Encoding: ,chunked,\r\n\r\n0\r\n\r\n", "POST / h "},
	{"empty expectations", postHead + "Expect:\r\nExpect: ,\r\nExpect: 100-continue,\r\n\r\n", "POST / h "},
	{"untidy trailer", chunkedHead + "0\r\nA : b\r\n c\r\n\r\n", "POST / h "},
	{"length as trailer", postHead + "Trailer: Content-Length\r\n\r\n", "POST / h "},
	{"asterisk", "OPTIONS * HTTP/1.1\r\nHost: h\r\n\r\n", "OPTIONS * h "},
	{"HTTP/1.0", "PUT / HTTP/1.0\r\nConnection: x, Keep-Alive\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\na", "PUT /  a"},
}

// badRequests come with their status from a server whose MaxMessage is 100.
var badRequests = []struct {
	name, text string
	status     int
}{
	{"both lengths", postHead + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
	{"differing lengths", postHead + "Content-Length: 0\r\nContent-Length: 5\r\n\r\n", 400},
	{"equal lengths", postHead + "Content-Length: 0\r\nContent-Length: 0\r\n\r\n", 400},
	{"list of lengths", postHead + "Content-Length: 0, 0\r\n\r\n", 400},
	{"negative length", postHead + "Content-Length: -1\r\n\r\n", 400},
	{"signed length", postHead + "Content-Length: +0\r\n\r\n", 400},
	{"empty length", postHead + "Content-Length:\r\n\r\n", 400},
	{"overflowing length", postHead + "Content-Length: 18446744073709551616\r\n\r\n", 400},
	{"list of codings", postHead + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501},
	{"chunked twice", postHead + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 501},
	{"chunked not last", postHead + "Transfer-Encoding: chunked, identity\r\n\r\n0\r\n\r\n", 400},
	{"empty coding", postHead + "Transfer-Encoding:\r\n\r\n", 400},
	{"chunks in HTTP/1.0", "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
	{"signed chunk", chunkedHead + "+1\r\na\r\n0\r\n\r\n", 400},
	{"space before chunk size", chunkedHead + " 1\r\na\r\n0\r\n\r\n", 400},
	{"bare CR after chunk size", chunkedHead + "1;\rx\r\na\r\n0\r\n\r\n", 400},
	{"word after chunk size", chunkedHead + "1 1\r\na\r\n0\r\n\r\n", 400},
	{"hex prefix", chunkedHead + "0x1\r\na\r\n0\r\n\r\n", 400},
	{"overflowing chunk", chunkedHead + "10000000000000001\r\na\r\n0\r\n\r\n", 400},
	{"bare LF after chunk size", chunkedHead + "1;x\na\r\n0\r\n\r\n", 400},
	{"overlong chunk", chunkedHead + "1\r\nabc0\r\n\r\n", 400},
	{"endless chunk size", chunkedHead + strings.Repeat("0", maxChunkLine), 400},
	{"endless extensions", chunkedHead + strings.Repeat("1;"+strings.Repeat("x", 400)+"\r\na\r\n", 50), 400},
	{"bare LF in trailer", chunkedHead + "0\r\nA: b\n\r\n", 400},
	{"bare LF after trailer", chunkedHead + "0\r\n\n", 400},
	{"request as trailer", chunkedHead + "0\r\n", 400},
	{"fold before any trailer", chunkedHead + "0\r\n A: b\r\n\r\n", 400},
	{"space before colon", postHead + "Content-Length : 0\r\n\r\n", 400},
	{"folded field", postHead + "A: b\r\n c\r\n\r\n", 400},
	{"bare CR", postHead + "A: b\rContent-Length: 5\r\n\r\n", 400},
	{"NUL", postHead + "A: 12345678\x0012345678\r\n\r\n", 400},
	{"no host", "GET / HTTP/1.1\r\n\r\n", 400},
	{"two hosts", postHead + "Host: h\r\n\r\n", 400},
	{"bad host", "GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", 400},
	{"host with colons", "GET / HTTP/1.1\r\nHost: a:b:c\r\n\r\n", 400},
	{"host with a word for a port", "GET / HTTP/1.1\r\nHost: a:b\r\n\r\n", 400},
	{"host with an open bracket", "GET / HTTP/1.1\r\nHost: [::1\r\n\r\n", 400},
	{"host with more after the bracket", "GET / HTTP/1.1\r\nHost: [::1]1\r\n\r\n", 400},
	{"bad escape in a whole URL", "GET http://h/%zz HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"no method", " / HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"two spaces", "GET  / HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"control in target", "GET /\x7f HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"bad escape", "GET /%zz HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"relative target", "GET a HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"user in target", "GET http://u@h/ HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"CONNECT without port", "CONNECT h HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"CONNECT to no valid port", "CONNECT h:65536 HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"CONNECT to port 0", "CONNECT h:00 HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"fragment in target", "GET /a#/../b HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"CONNECT to colons", "CONNECT ::0 HTTP/1.0\n\n", 400},
	{"URL without host", "GET http://:80/ HTTP/1.1\r\nHost: h\r\n\r\n", 400},
	{"no version", "GET /\r\n\r\n", 400},
	{"HTTP/2", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505},
	{"unknown expectation", postHead + "Expect: more\r\n\r\n", 417},
	{"large body", postHead + "Content-Length: 101\r\n\r\n", 413},
	{"body of 4 GiB", postHead + "Content-Length: 4294967296\r\n\r\n", 413},
	{"large body with Expect", postHead + "Expect: 100-continue\r\nContent-Length: 101\r\n\r\n", 413},
	{"large chunks", chunkedHead + "64\r\n" + strings.Repeat("a", 100) + "\r\n1\r\n", 413},
	{"large header", postHead + "A: " + strings.Repeat("a", maxHTTPHeader) + "\r\n\r\n", 431},
	{"large trailer", chunkedHead + "0\r\nA: " + strings.Repeat("a", maxHTTPHeader) + "\r\n\r\n", 431},
	{"long target", "GET /" + strings.Repeat("a", maxHTTPHeader) + " HTTP/1.1\r\nHost: h\r\n\r\n", 414},
}

// cannedResponses are followed by a close. They come with the status, field X and body that
// a client whose MaxMessage is 100 reports, or with its error.
var cannedResponses = []struct{ name, text, want string }{
	{"length", plainOK, "200  ok"},
	{"no reason", "HTTP/1.1 299\r\nContent-Length: 0\r\n\r\n", "299  "},
	{"chunks", "HTTP/1.1 200 OK\r\nX: y\r\nTransfer-Encoding: chunked\r\n\r\n1;e\r\no\r\n1\r\nk\r\n0\r\nT: u\r\n\r\n", "200 y ok"},
	{"until close", "HTTP/1.0 200 OK\r\nX: y\r\n\r\nall of it", "200 y all of it"},
	{"nothing until close", "HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n", "404  "},
	{"interim", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nX: hint\r\n\r\n" + plainOK, "200  ok"},
	{"switch", "HTTP/1.1 101 Switching Protocols\r\n\r\nother", "101  "},
	{"not modified", "HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n", "304  "},
	{"folded field", "HTTP/1.1 204 No Content\r\nX: a\r\n b\n\tc\r\n\r\n", "204 a b c "},
	{"nothing", "", "unexpected EOF"},
	{"short header", "HTTP/1.1 200 OK\r\n", "unexpected EOF"},
	{"short body", "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok", "unexpected EOF"},
	{"no last chunk", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n", "unexpected EOF"},
	{"bad status", "HTTP/1.1 20 OK\r\n\r\n", "ev: HTTP: malformed status line"},
	{"differing lengths", okHead + "Content-Length: 2\r\nContent-Length: 3\r\n\r\nok", "ev: HTTP: ambiguous length"},
	{"control in a value", okHead + "X : a\rb\r\n\r\n", "ev: HTTP: malformed field"},
	{"fold before any field", okHead + " X: y\r\n\r\n", "ev: HTTP: malformed field"},
	{"blank line before any field", okHead + " \r\nContent-Length: 0\r\n\r\n", "ev: HTTP: malformed field"},
	{"control for a status line", "\x01\r\n\r\n", "ev: HTTP: malformed start line"},
	{"spaces in names", okHead + "A B: c\r\n d\r\nX : y\r\nContent-Length: 2\r\n\r\nok", "200 y ok"},
	{"untidy status line", "HTTP/1.1  200 \x01a\rb\r\r\nContent-Length: 2\r\n\r\nok", "200  ok"},
	{"untidy chunks", okHead + "Transfer-Encoding: chunked,\r\n\r\n1  \r\no\r\n00000000000000001 ;n=1\r\nk\r\n0\r\nT: u\r\n v\r\n\r\n", "200  ok"},
	{"coding without a body", "HTTP/1.1 304 Not Modified\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", "304  "},
	{"coding", "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n", "ev: HTTP: unsupported transfer coding"},
	{"large body", "HTTP/1.1 200 OK\r\nContent-Length: 101\r\n\r\n", "ev: HTTP: body too large"},
	{"large until close", "HTTP/1.1 200 OK\r\n\r\n" + strings.Repeat("a", 101), "ev: HTTP: body too large"},
}

// doubtfulResponses each have the body "ok", which a proxy on the way may have ended elsewhere.
var doubtfulResponses = []string{
	okHead + "Content-Length: 2\r\nContent-Length: 2\r\n\r\nok",
	okHead + "Content-Length : 1\r\nContent-Length: 2\r\n\r\nok",
	okHead + "Transfer-Encoding : chunked\r\nContent-Length: 2\r\n\r\nok",
	okHead + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
	"HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
	"HTTP/2.0 200 OK\r\nContent-Length: 2\r\n\r\nok",
}
