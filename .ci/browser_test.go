package ci

import (
	"bufio"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A browser is headless Chromium, driven through its debugging pipe.
type browser struct {
	*testing.T
	commands *os.File
	replies  *bufio.Reader
	lastID   int
}

func startBrowser(t *testing.T, flags ...string) *browser {
	need(t, "chromium", "--version")
	profile := must(os.MkdirTemp("", "chromium"))
	flags = append(flags, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-pipe", "--user-data-dir="+profile)
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	itsInput, commands, err := os.Pipe()
	must(0, err)
	defer itsInput.Close()
	replies, itsOutput, err := os.Pipe()
	must(0, err)
	defer itsOutput.Close()
	cmd := exec.Command("chromium", flags...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{itsInput, itsOutput}, &syscall.SysProcAttr{Setpgid: true}
	must(0, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the group has its helper processes too
		_, _, _, _ = cmd.Wait(), commands.Close(), replies.Close(), os.RemoveAll(profile)
	})
	must(0, replies.SetReadDeadline(time.Now().Add(2*patience)))
	return &browser{T: t, commands: commands, replies: bufio.NewReader(replies)}
}

type object = map[string]any

// await reads what the browser says until the reply with this id.
func (b *browser) await(id int) object {
	for {
		var said struct {
			ID            int
			Result, Error object
		}
		text := must(b.replies.ReadBytes(0))
		must(0, json.Unmarshal(text[:len(text)-1], &said))
		if said.Error != nil || said.Result["exceptionDetails"] != nil {
			b.Fatalf("the browser said %s", text)
		}
		if said.ID == id {
			return said.Result
		}
	}
}

func (b *browser) call(session any, method string, params object) object {
	b.lastID++
	command := object{"id": b.lastID, "method": method, "params": params}
	if session != nil {
		command["sessionId"] = session
	}
	must(b.commands.Write(append(must(json.Marshal(command)), 0)))
	return b.await(b.lastID)
}

// openTab returns a function that runs a script in the page, and waits for its value.
func (b *browser) openTab(url string) (run func(script string) string) {
	target := b.call(nil, "Target.createTarget", object{"url": "about:blank"})["targetId"]
	session := b.call(nil, "Target.attachToTarget", object{"targetId": target, "flatten": true})["sessionId"]
	run = func(script string) string {
		reply := b.call(session, "Runtime.evaluate", object{"expression": script, "awaitPromise": true, "returnByValue": true})
		return fmt.Sprint(reply["result"].(object)["value"])
	}
	if failure := b.call(session, "Page.navigate", object{"url": url})["errorText"]; failure != nil {
		b.Fatal(failure)
	}
	run(until(`location.href != "about:blank" && document.readyState == "complete"`))
	return run
}

func until(condition string) string {
	return "new Promise(done => setInterval(() => " + condition + " && done(), 10))"
}

func TestTwoTabsChat(t *testing.T) {
	b, program := startBrowser(t), filepath.Join(t.TempDir(), "chat")
	project{T: t, dir: ".."}.run("go", "build", "-buildvcs=false", "-o", program, "./examples/chat")
	chat := exec.CommandContext(t.Context(), program, "127.0.0.1:0", "127.0.0.1:0")
	log := bufio.NewReader(must(chat.StderrPipe()))
	must(0, chat.Start())
	t.Cleanup(func() { _ = chat.Wait() })
	must(log.ReadString('\n'))
	_, address, _ := strings.Cut(strings.TrimSpace(must(log.ReadString('\n'))), "listening on ")

	tabs := []func(string) string{b.openTab("http://" + address), b.openTab("http://" + address)}
	for _, tab := range tabs {
		tab(until(`lines.textContent.includes("joined")`))
	}
	for i, tab := range tabs {
		tab(fmt.Sprintf(`text.value = "<b>from %d</b>"; form.requestSubmit()`, i))
		other := tabs[1-i]
		other(until(fmt.Sprintf(`lines.textContent.includes("from %d")`, i)))
		if html := other("lines.innerHTML"); !strings.Contains(html, fmt.Sprintf(": &lt;b&gt;from %d&lt;/b&gt;\n", i)) {
			t.Errorf("the page shows %q", html)
		}
	}
}

// browserTalk is the client's part of the conversation in websocket_test.go.
const browserTalk = `((url, messages) => new Promise(done => {
	const ws = new WebSocket(url, ["v1"]);
	let sent;
	ws.binaryType = "arraybuffer";
	ws.onclose = e => done(e.wasClean ? e.code + " " + e.reason : "not clean: " + e.code);
	ws.onopen = () => {
		const m = messages.shift();
		if (!m) return ws.close(4000, "done");
		const bytes = Uint8Array.from(atob(m.Data), c => c.charCodeAt(0));
		ws.send(sent = m.Binary ? bytes : new TextDecoder().decode(bytes));
	};
	ws.onmessage = e => {
		const same = typeof sent == "string" ? e.data === sent : new Uint8Array(e.data).join() == sent.join();
		same ? ws.onopen() : done("a wrong echo");
	};
}))`

func TestWebSocketWithABrowser(t *testing.T) {
	eachSetting(t, func(s setting) {
		var flags []string
		scheme := "http://"
		if s.serverTLS != nil {
			key := sha256.Sum256(must(x509.ParseCertificate(s.serverTLS.Certificates[0].Certificate[0])).RawSubjectPublicKeyInfo)
			flags, scheme = []string{"--ignore-certificate-errors-spki-list=" + base64.StdEncoding.EncodeToString(key[:])}, "https://"
		}
		b := startBrowser(s.T, flags...)
		s.converse(evServer, func(_ setting, url string, messages []message) string {
			_, address, _ := strings.Cut(url, "://")
			return b.openTab(scheme + address)(fmt.Sprintf("%s(%q, %s)", browserTalk, url, must(json.Marshal(messages))))
		})
	})
}
