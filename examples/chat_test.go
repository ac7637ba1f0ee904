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
func (c client) request(method, path, body string, status int) stream {
	c.t.Helper()
	req, err := http.NewRequest(method, "http://chat"+path, strings.NewReader(body))
	c.t.check(err)
	c.t.check(req.Write(c.conn))
	resp, err := http.ReadResponse(c.Reader, req)
	if c.t.check(err); resp.StatusCode != status {
		c.t.Fatal(method, path, resp.Status)
	}
	return stream{c.t, bufio.NewReader(resp.Body)}
}

func TestChatJoinsTCPClientsAndBrowsers(t *testing.T) {
	eachBackend(t, func(t rig) {
		tcp, web := t.chat()
		t.dial(web).request("GET", "/", "", 200).find("EventSource")
		t.dial(web).request("GET", "/other", "", 404)
		ann := t.dial(tcp)
		ann.expect("* " + ann.name() + " joined\n")
		browser, poster := t.dial(web), t.dial(web)
		events := browser.request("GET", "/events", "", 200)
		heard := func(line string) {
			ann.expect(line + "\n")
			events.expect("data: " + line + "\n\n")
		}
		heard("* " + browser.name() + " joined")
		ann.send("hello\r\n")
		heard(ann.name() + ": hello")
		poster.request("POST", "/say", "two\n\nlines", 204)
		heard(poster.name() + ": two  lines")
		t.check(browser.conn.Close())
		ann.expect("* " + browser.name() + " left\n")
	})
}

func TestChatDropsMembersThatDoNotRead(t *testing.T) {
	eachBackend(t, func(t rig) {
		tcp, web := t.chat()
		deaf, browser := t.dial(tcp), t.dial(web)
		deaf.find("joined")
		browser.request("GET", "/events", "", 200)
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
