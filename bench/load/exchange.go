//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"

	"github.com/ev/ev/bench/harness"
)

// An exchange is one batch of messages and the reply expected.
type exchange struct {
	request, reply []byte
	mask           []byte // covers the start of the reply; a zero ignores that byte
	messages       int
}

const plainHeader = "Host: localhost\r\nUser-Agent: load/1.0\r\nAccept: text/plain,*/*;q=0.8\r\n"

var browserHeader = "Host: localhost\r\nConnection: keep-alive\r\nCache-Control: max-age=0\r\n" +
	"sec-ch-ua: \"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\"\r\nsec-ch-ua-mobile: ?0\r\n" +
	"sec-ch-ua-platform: \"Linux\"\r\nUpgrade-Insecure-Requests: 1\r\n" +
	"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\n" +
	"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8\r\n" +
	"Sec-Fetch-Site: same-origin\r\nSec-Fetch-Mode: navigate\r\nSec-Fetch-User: ?1\r\nSec-Fetch-Dest: document\r\n" +
	"Referer: http://localhost/articles/index.html\r\nAccept-Encoding: gzip, deflate, br, zstd\r\n" +
	"Accept-Language: en-GB,en;q=0.9\r\n" + fmt.Sprintf("Cookie: theme=dark; id=%x\r\n", harness.Pattern(160, 0))

func newExchange(server *harness.Process) exchange {
	header := plainHeader
	if *browser {
		header = browserHeader
	}
	switch *work {
	case "http":
		return httpExchange(server, "GET /plaintext HTTP/1.1\r\n"+header+"\r\n", []byte(harness.Greeting))
	case "download":
		return httpExchange(server, fmt.Sprintf("GET /%d HTTP/1.1\r\n%s\r\n", *size, header), harness.Content()[:*size])
	case "upload":
		body := harness.Content()[:*size]
		request := fmt.Sprintf("POST / HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s", header, len(body), body)
		return httpExchange(server, request, harness.Receipt(body))
	case "ws", "wss", "ws-broadcast":
		return webSocketExchange()
	case "burst":
		request, copies := harness.Pattern(*size, 0), harness.Copies(*work)
		return exchange{request: request, reply: bytes.Repeat(request, copies), messages: copies}
	case "file":
		request := binary.BigEndian.AppendUint32([]byte{0, 0, 0, 4}, uint32(*size))
		return exchange{request: request, reply: harness.Content()[:*size], messages: 1}
	}
	sizes := slices.Repeat([]int{*size}, *depth)
	if *mixed {
		sizes = mixedSizes()
	}
	var batch []byte
	for m, n := range sizes {
		switch *work {
		case "frames", "broadcast":
			batch = append(binary.BigEndian.AppendUint32(batch, uint32(n-4)), harness.Pattern(n-4, m)...)
		case "lines":
			batch = fmt.Appendf(batch, "%.*s\n", n-1, fmt.Sprintf("%x", harness.Pattern(n/2, m)))
		default:
			batch = append(batch, harness.Pattern(n, m)...)
		}
	}
	return exchange{request: batch, reply: batch, messages: len(sizes)}
}

// mixedSizes shuffles frames with bodies of 1 byte to 16 MiB: half as many of each fourfold size.
func mixedSizes() (sizes []int) {
	for body, count := 1, 4096; count > 0; body, count = body*4, count/2 {
		sizes = append(sizes, slices.Repeat([]int{4 + body}, count)...)
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(sizes), func(i, j int) { sizes[i], sizes[j] = sizes[j], sizes[i] })
	return sizes
}

// httpExchange learns the reply's header from a first request; only its Date may change.
func httpExchange(server *harness.Process, request string, body []byte) exchange {
	c := harness.Must(server.Dial())
	defer c.Close()
	harness.Must(c.Write([]byte(request)))
	var reply []byte
	for buf, end := make([]byte, 4096), append([]byte("\r\n\r\n"), body...); !bytes.HasSuffix(reply, end); {
		reply = append(reply, buf[:harness.Must(c.Read(buf))]...)
	}
	date := bytes.Index(reply, []byte("\r\nDate: "))
	if date < 0 || !bytes.HasPrefix(reply, []byte("HTTP/1.1 200")) {
		log.Fatalf("want 200 with a Date, got %.300q", reply)
	}
	mask := bytes.Repeat([]byte{0xff}, len(reply))
	clear(mask[date+8:][:29])
	if mask = bytes.Repeat(mask, *depth); *work == "download" {
		mask = mask[:len(mask)-len(body)]
	}
	return exchange{bytes.Repeat([]byte(request), *depth), bytes.Repeat(reply, *depth), mask, *depth}
}

// matches reports whether got is the part of the reply that begins at an offset.
func (x exchange) matches(got []byte, at int) bool {
	if at+len(got) > len(x.reply) {
		return false
	}
	masked := min(max(len(x.mask)-at, 0), len(got))
	var differs byte
	for i, b := range got[:masked] {
		differs |= (b ^ x.reply[at+i]) & x.mask[at+i]
	}
	return differs == 0 && bytes.Equal(got[masked:], x.reply[at+masked:at+len(got)])
}
