// Package examples tests the programs in the directories below, as their users run them.
package examples

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ev/ev"
)

// patience bounds every wait for a condition. Only a failing test uses it up.
const patience = 60 * time.Second

var binaries string

func racing() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "examples"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaries)
	args := []string{"build", "-buildvcs=false", "-o", binaries}
	if racing() {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, "./...")...).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	m.Run()
}

// A rig runs the programs of one test, on one backend.
type rig struct {
	*testing.T
	backend string
}

// eachBackend runs test for every backend at once, or only for $EV_BACKEND.
func eachBackend(t *testing.T, test func(t rig)) {
	// The cache of go test learns of the programs' sources only if a test looks at them.
	_ = filepath.Walk(".", func(string, fs.FileInfo, error) error { return nil })
	for _, name := range []string{"io_uring", "epoll", "poll"} {
		if only := os.Getenv("EV_BACKEND"); only == "" || only == name {
			t.Run(name, func(t *testing.T) {
				probe, err := ev.New(ev.Options{Backend: name})
				if err != nil {
					t.Skip(err)
				}
				_ = probe.Close()
				t.Parallel()
				test(rig{t, name})
			})
		}
	}
}

func (t rig) check(err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// A stream is read against a deadline.
type stream struct {
	t rig
	*bufio.Reader
}

// expect reads exactly want.
func (s stream) expect(want string) {
	s.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(s, got); string(got[:n]) != want {
		s.t.Fatalf("got %d bytes %.80q (%v), want %d bytes %.80q", n, got[:n], err, len(want), want)
	}
}

func (s stream) expectEOF() {
	s.t.Helper()
	if rest, err := io.ReadAll(s); len(rest) > 0 || err != nil {
		s.t.Fatalf("got %.80q (%v), want EOF", rest, err)
	}
}

// find skips to a line that matches pattern, and returns its last group.
func (s stream) find(pattern string) string {
	s.t.Helper()
	for re, previous := regexp.MustCompile(pattern), ""; ; {
		line, err := s.ReadString('\n')
		if match := re.FindStringSubmatch(line); match != nil {
			return match[len(match)-1]
		} else if err != nil {
			s.t.Fatalf("no %q after %.200q: %v", pattern, previous, err)
		}
		previous = line
	}
}

// A program's stream is its stdout and stderr.
type program struct {
	stream
	cmd   *exec.Cmd
	stdin io.Writer
}

func (t rig) start(name string, args ...string) *program {
	r, w, err := os.Pipe()
	t.check(err)
	defer w.Close()
	t.check(r.SetDeadline(time.Now().Add(patience)))
	p := &program{stream: stream{t, bufio.NewReader(r)}, cmd: exec.Command(filepath.Join(binaries, name), args...)}
	p.cmd.Env = append(os.Environ(), "EV_BACKEND="+t.backend, "GATEWAY_TOKEN="+token, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	p.cmd.Stdout, p.cmd.Stderr = w, w
	p.stdin, err = p.cmd.StdinPipe()
	t.check(err)
	t.check(p.cmd.Start())
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
		_ = r.Close()
	})
	return p
}

func (p *program) address() string { return p.find(`listening on (\S+)`) }

func (p *program) signal(sig os.Signal) { p.t.check(p.cmd.Process.Signal(sig)) }

func (p *program) succeeds() {
	p.t.Helper()
	rest, err := io.ReadAll(p)
	p.t.check(err)
	if err := p.cmd.Wait(); err != nil {
		p.t.Fatalf("%v\n%s", err, rest)
	}
}

// staysUnder checks the most memory that the program has had resident, where Linux tells it
// and the race detector does not add to it.
func (p *program) staysUnder(limit int) {
	p.t.Helper()
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status); match != nil && !racing() {
		peak, _ := strconv.Atoi(string(match[1]))
		if p.t.Logf("at most %d KiB were resident", peak); peak<<10 > limit {
			p.t.Errorf("that is more than %d KiB", limit>>10)
		}
	}
}

type client struct {
	stream
	conn net.Conn
}

func (t rig) dial(address string) client { return t.client(net.Dial("tcp", address)) }

func (t rig) client(conn net.Conn, err error) client {
	t.Helper()
	t.check(err)
	t.check(conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return client{stream{t, bufio.NewReader(conn)}, conn}
}

func (c client) send(text string) client {
	c.t.Helper()
	_, err := io.WriteString(c.conn, text)
	c.t.check(err)
	return c
}

func (c client) closeWrite() { c.t.check(c.conn.(interface{ CloseWrite() error }).CloseWrite()) }
