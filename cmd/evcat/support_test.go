package main

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ev/ev"
)

// patience bounds every wait for a condition. Only a failing test uses it up.
const patience = 60 * time.Second

// TestMain lets the test binary stand in for evcat, so that -race covers the program too.
func TestMain(m *testing.M) {
	if os.Getenv("EVCAT_TEST_AS_MAIN") != "" {
		main()
		os.Exit(0)
	}
	os.Exit(m.Run())
}

// A rig starts the processes of one test, on one backend.
type rig struct {
	*testing.T
	backend string
}

// eachBackend runs test once for every backend, or only for $EV_BACKEND.
func eachBackend(t *testing.T, test func(t rig)) {
	for _, backend := range []string{"io_uring", "epoll", "poll"} {
		if only := os.Getenv("EV_BACKEND"); only != "" && only != backend {
			continue
		}
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			loop, err := ev.New(ev.Options{Backend: backend})
			if err != nil {
				t.Skip(err)
			}
			_ = loop.Close()
			test(rig{t, backend})
		})
	}
}

func (t rig) run(name string, test func(t rig)) {
	t.Run(name, func(sub *testing.T) { test(rig{sub, t.backend}) })
}

func (t rig) check(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t rig) eventually(what string, cond func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !cond(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("never true:", what)
		}
	}
}

// A transcript may be read while a process writes to it.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

type process struct {
	*exec.Cmd
	t              rig
	stdout, stderr transcript
	exited         chan struct{}
}

// evcat starts the program. A nil stdin is /dev/null, and a nil stdout is recorded.
func (t rig) evcat(args string, stdin io.Reader, stdout io.Writer) *process {
	self, err := os.Executable()
	t.check(err)
	return t.start(self, args, stdin, stdout)
}

func (t rig) start(program, args string, stdin io.Reader, stdout io.Writer) *process {
	p := &process{Cmd: exec.Command(program, strings.Fields(args)...), t: t, exited: make(chan struct{})}
	p.Env = append(os.Environ(), "EVCAT_TEST_AS_MAIN=1", "EV_BACKEND="+t.backend, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	if p.Stdin, p.Stdout, p.Stderr = stdin, stdout, &p.stderr; stdout == nil {
		p.Stdout = &p.stdout
	}
	t.check(p.Start())
	go func() {
		_ = p.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.exited
	})
	return p
}

var listeningLine = regexp.MustCompile(`(?m)^(?:Listening|Bound) on (.*)\n`)

// listening waits for a listener with -v, and returns its address as HOST:PORT or a path.
func (p *process) listening() string {
	p.t.Helper()
	p.t.eventually("it listens", func() bool { return listeningLine.MatchString(p.stderr.String()) || !p.running() })
	match := listeningLine.FindStringSubmatch(p.stderr.String())
	if match == nil {
		p.t.Fatal("it did not listen:", p.stderr.String())
	}
	if host, port, ok := strings.Cut(match[1], " "); ok {
		return net.JoinHostPort(host, port)
	}
	return match[1]
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) exits(status int) *process {
	p.t.Helper()
	p.t.eventually("it exits", func() bool { return !p.running() })
	if p.ProcessState.ExitCode() != status {
		p.t.Fatalf("%v: %v, want status %d; stderr:\n%s", p.Args[1:], p.ProcessState, status, &p.stderr)
	}
	return p
}

// failsWith expects a status, and one line on stderr that names the cause.
func (p *process) failsWith(status int, cause string) {
	p.t.Helper()
	got := p.exits(status).stderr.String()
	if !strings.HasPrefix(got, "evcat: ") || strings.Count(got, "\n") != 1 || !regexp.MustCompile(cause).MatchString(got) {
		p.t.Fatalf("%v: stderr is %q, want one line with %q", p.Args[1:], got, cause)
	}
}

// prints waits until stdout is as long as want, and compares them.
func (p *process) prints(want string) *process {
	p.t.Helper()
	p.t.eventually("it prints enough", func() bool { return len(p.stdout.String()) >= len(want) || !p.running() })
	p.t.same(p.stdout.String(), want)
	return p
}

func (p *process) signal(sig os.Signal) *process {
	p.t.check(p.Process.Signal(sig))
	return p
}

func (t rig) same(got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %d bytes %.40q, want %d bytes %.40q", len(got), got, len(want), want)
	}
}

// A peer is the test's own server.
type peer struct {
	t rig
	*net.TCPListener
	address string
}

func (t rig) peer() peer {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	t.check(err)
	t.Cleanup(func() { _ = ln.Close() })
	t.check(ln.SetDeadline(time.Now().Add(patience)))
	return peer{t, ln, ln.Addr().String()}
}

func (p peer) accept() *net.TCPConn {
	p.t.Helper()
	return p.t.keep(p.Accept()).(*net.TCPConn)
}

func (t rig) dial(network, address string) net.Conn {
	t.Helper()
	return t.keep(net.Dial(network, address))
}

func (t rig) keep(conn net.Conn, err error) net.Conn {
	t.Helper()
	t.check(err)
	t.Cleanup(func() { _ = conn.Close() })
	t.check(conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// closedPort returns an address that refuses connections, and that no one else can take:
// the near end of a connection.
func (t rig) closedPort() string {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	return t.keep(dialer.Dial("tcp", t.peer().address)).LocalAddr().String()
}

func (t rig) echoServer() string { return t.evcat("-lkv -echo 127.0.0.1 0", nil, nil).listening() }

func (t rig) write(w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	t.check(err)
}

// expect reads exactly want.
func (t rig) expect(r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(r, got)
	t.check(err)
	t.same(string(got), want)
}

// expectLast reads want, and then EOF.
func (t rig) expectLast(r io.Reader, want string) {
	t.Helper()
	got, err := io.ReadAll(r)
	t.check(err)
	t.same(string(got), want)
}

// flood writes until conn has taken nothing for a while, and returns how much it took.
func (t rig) flood(conn interface {
	io.Writer
	SetWriteDeadline(time.Time) error
}) (total int) {
	t.Helper()
	for block := make([]byte, 1<<20); total < 128<<20; {
		t.check(conn.SetWriteDeadline(time.Now().Add(200 * time.Millisecond)))
		n, err := conn.Write(block)
		if total += n; n == 0 && os.IsTimeout(err) {
			return total
		} else if !os.IsTimeout(err) {
			t.check(err)
		}
	}
	t.Fatal("the sender was never held back")
	return 0
}

func (t rig) own(f *os.File, err error) *os.File {
	t.Helper()
	t.check(err)
	t.Cleanup(func() { _ = f.Close() })
	_ = f.SetDeadline(time.Now().Add(patience)) // where the file has deadlines
	return f
}

func (t rig) pipe() (r, w *os.File) {
	r, w, err := os.Pipe()
	return t.own(r, err), t.own(w, err)
}

// silence returns a stdin that stays open and has nothing to read.
func (t rig) silence() *os.File {
	r, _ := t.pipe()
	return r
}

func (t rig) file(content string) *os.File {
	path := filepath.Join(t.TempDir(), "file")
	t.check(os.WriteFile(path, []byte(content), 0o600))
	return t.own(os.OpenFile(path, os.O_RDWR, 0))
}

func text(s string) io.Reader { return bytes.NewBufferString(s) }

// bulk is more than the kernel's buffers hold, and the same nowhere.
var bulk = sync.OnceValue(func() string {
	p := make([]byte, 10<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return string(p)
})
