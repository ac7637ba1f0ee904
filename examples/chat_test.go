package examples

import (
	"bufio"
	"net/http"
	"strings"
	"testing"
)

func (t rig) chat() (tcp, web string) {
	p := t.start("chat", "127.0.0.1:0", "127.0.0.1:0")
	return p.address(), p.address()
}

func (c client) name() string { return c.conn.LocalAddr().String() }

// request makes an HTTP request, and returns the body of the response.
func (c client) request(path string, status int) stream {
	c.t.Helper()
	req, err := http.NewRequest("GET", "http://chat"+path, nil)
	c.t.check(err)
	c.t.check(req.Write(c.conn))
	resp, err := http.ReadResponse(c.Reader, req)
	if c.t.check(err); resp.StatusCode != status {
		c.t.Fatal(path, resp.Status)
	}
	return stream{c.t, bufio.NewReader(resp.Body)}
}

const finalText, masked = 0x81, 0x80 // in the first two bytes of a WebSocket frame

// browser opens the chat's WebSocket.
func (t rig) browser(address string) client { return t.webSocket(address, "/chat") }

func (t rig) webSocket(address, target string) client {
	c := t.dial(address).send("GET " + target + " HTTP/1.1\r\nHost: chat\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
		"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n")
	c.expect("HTTP/1.1 101")
	c.find("^\r\n")
	return c
}

func TestChatJoinsTCPClientsAndBrowsers(t *testing.T) {
	eachBackend(t, func(t rig) {
		tcp, web := t.chat()
		t.dial(web).request("/", 200).find("WebSocket")
		t.dial(web).request("/other", 404)
		ann := t.dial(tcp)
		ann.expect("* " + ann.name() + " joined\n")
		browser := t.browser(web)
		heard := func(line string) {
			ann.expect(line + "\n")
			browser.expect(string([]byte{finalText, byte(len(line) + 1)}) + line + "\n")
		}
		heard("* " + browser.name() + " joined")
		ann.send("hello\xff\r\n")
		heard(ann.name() + ": hello\ufffd")
		browser.send(string([]byte{finalText, masked | 10, 0, 0, 0, 0}) + "two\n\nlines")
		heard(browser.name() + ": two  lines")
		t.check(browser.conn.Close())
		ann.expect("* " + browser.name() + " left\n")
	})
}

func TestChatDropsMembersThatDoNotRead(t *testing.T) {
	eachBackend(t, func(t rig) {
		tcp, web := t.chat()
		deaf, browser := t.dial(tcp), t.browser(web)
		deaf.find("joined")
		talker, speech := t.dial(tcp), strings.Repeat(strings.Repeat("x", 4000)+"\n", 16)
		slow := map[string]bool{"* " + deaf.name() + " was too slow\n": true, "* " + browser.name() + " was too slow\n": true}
		for len(slow) > 0 {
			talker.send(speech)
			for range 16 {
				line, err := talker.ReadString('\n')
				t.check(err)
				delete(slow, line)
			}
		}
		talker.send("still here\n").find("still here")
	})
}
