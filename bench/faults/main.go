//go:build linux

// Command faults puts an echo server through what real clients do, and says what it survived.
//
//	go run ./faults [COMMAND...]
//
// The command takes "WORK PORT", and is ev's server by default. Each case gets a new server.
// The exit status is 1 if any case fails.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ev/ev/bench/harness"
)

var cases = []struct {
	name, work string
	try        func(*harness.Process) error
}{
	{"half-close", "echo", halfClose},
	{"slow-reader", "echo", slowReader},
	{"fd-limit", "echo", fdLimit},
	{"reset-storm", "echo", resetStorm},
	{"flood-fairness", "echo", floodFairness},
	{"idle-cpu", "echo", idleCPU},
	{"split-frames", "frames", splitFrames},
}

var fairWait = flag.Duration("wait", 20*time.Millisecond, "how long a flood may hold up nine in ten pings of another client")

func main() {
	log.SetFlags(0)
	flag.Parse()
	runtime.LockOSThread()
	command := flag.Args()
	if len(command) == 0 {
		harness.Check(harness.Build("serve"))
		command = []string{filepath.Join(harness.Bin(), "serve")}
	}
	passed := 0
	for _, c := range cases {
		server := harness.Serve("0", command, c.work)
		if err := c.try(server); err != nil {
			fmt.Printf("FAIL %s: %v\n", c.name, err)
		} else {
			fmt.Println("ok  ", c.name)
			passed++
		}
		server.Stop()
	}
	fmt.Printf("%d passed, %d failed\n", passed, len(cases)-passed)
	if passed < len(cases) {
		os.Exit(1)
	}
}

func stream() io.Reader { return rand.NewChaCha8([32]byte{1}) }

// expectStream reads c to its end, which must be the first n bytes of stream.
func expectStream(c io.Reader, n int64, pause time.Duration) error {
	want, got, wantBuf, total := stream(), make([]byte, 256<<10), make([]byte, 256<<10), int64(0)
	for total < n {
		m, err := c.Read(got)
		if harness.Must(io.ReadFull(want, wantBuf[:m])); !bytes.Equal(got[:m], wantBuf[:m]) {
			return fmt.Errorf("wrong bytes after %d", total)
		}
		if total += int64(m); err != nil {
			return fmt.Errorf("%d of %d bytes came back, then %w", total, n, err)
		}
		time.Sleep(pause)
	}
	return nil
}

func pingNew(s *harness.Process) error {
	c, err := s.Dial()
	if err != nil {
		return err
	}
	defer c.Close()
	return harness.Ping(c)
}

// A client that has sent everything and shut down its side still gets the whole reply.
func halfClose(s *harness.Process) error {
	const size = 24 << 20
	c := harness.Must(s.Dial())
	defer c.Close()
	go func() { _, _ = io.CopyN(c, stream(), size); _ = c.CloseWrite() }()
	if err := expectStream(c, size, 2*time.Millisecond); err != nil {
		return err
	}
	if _, err := c.Read(make([]byte, 1)); err != io.EOF {
		return fmt.Errorf("want EOF after the reply, got %v", err)
	}
	return nil
}

// A client that sends and does not read costs bounded memory, and loses nothing.
func slowReader(s *harness.Process) error {
	c, before := harness.Must(s.Dial()), s.RSS()
	defer c.Close()
	_ = c.SetWriteDeadline(time.Now().Add(1500 * time.Millisecond))
	sent, _ := io.CopyN(c, stream(), 256<<20)
	if grown := s.RSS() - before; grown > 16<<20 {
		return fmt.Errorf("server grew by %d MiB for one client that sent %d MiB", grown>>20, sent>>20)
	}
	return expectStream(c, sent, 0)
}

// Out of descriptors, a server neither spins nor quits, serves those it has, and recovers.
func fdLimit(s *harness.Process) error {
	first := harness.Must(s.Dial())
	defer first.Close()
	harness.Check(harness.Ping(first))
	harness.Check(unix.Prlimit(s.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64}, nil))
	var crowd []net.Conn
	for range 200 {
		if c, err := s.Dial(); err == nil {
			crowd = append(crowd, c)
		}
	}
	err := errors.Join(sleeps(s, 100*time.Millisecond), harness.Ping(first))
	for _, c := range crowd {
		_ = c.Close()
	}
	if err != nil {
		return err
	}
	return pingNew(s)
}

func sleeps(s *harness.Process, allowed time.Duration) error {
	before := s.CPU()
	time.Sleep(time.Second)
	if used := s.CPU() - before; used > allowed {
		return fmt.Errorf("%v of CPU in an idle second", used)
	}
	return nil
}

// Clients that vanish with replies on the way leave no descriptor behind.
func resetStorm(s *harness.Process) error {
	before, payload := s.FDs(), make([]byte, 32<<10)
	for i := range 2000 {
		c, err := s.Dial()
		if err != nil {
			return err
		}
		_, _ = c.Write(payload[:i*16])
		_ = c.SetLinger(0)
		_ = c.Close()
	}
	time.Sleep(time.Second)
	if left := s.FDs() - before; left > 2 {
		return fmt.Errorf("%d descriptors left open", left)
	}
	return pingNew(s)
}

// One client at full speed does not hold up another.
func floodFairness(s *harness.Process) error {
	flood, quiet := harness.Must(s.Dial()), harness.Must(s.Dial())
	defer flood.Close()
	defer quiet.Close()
	go func() { _, _ = io.CopyN(flood, stream(), 2<<30) }()
	go func() { _, _ = io.Copy(io.Discard, flood) }()
	var waits []time.Duration
	for end := time.Now().Add(time.Second); time.Now().Before(end); time.Sleep(time.Millisecond) {
		start := time.Now()
		if err := harness.Ping(quiet); err != nil {
			return err
		}
		waits = append(waits, time.Since(start))
	}
	if slices.Sort(waits); waits[len(waits)*9/10] > *fairWait {
		return fmt.Errorf("one ping in ten took over %v", waits[len(waits)*9/10])
	}
	return nil
}

// Connections that are silent, or half closed with a reply unread, use no CPU.
func idleCPU(s *harness.Process) error {
	for i := range 100 {
		c := harness.Must(s.Dial())
		defer c.Close()
		if i%25 == 0 {
			_ = c.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
			_, _ = io.CopyN(c, stream(), 16<<20)
			_ = c.CloseWrite()
		}
	}
	time.Sleep(300 * time.Millisecond)
	return sleeps(s, 20*time.Millisecond)
}

// Frames, empty ones too, come back whole however the stream is cut, and not before they are whole.
func splitFrames(s *harness.Process) error {
	var all []byte
	for _, n := range []int{0, 1, 3, 0, 255, 256, 1000, 2} {
		all = append(append(all, 0, 0, byte(n>>8), byte(n)), harness.Must(io.ReadAll(io.LimitReader(stream(), int64(n))))...)
	}
	c := harness.Must(s.Dial())
	defer c.Close()
	for _, piece := range []int{1, 2, 3, 5, 7, 259, len(all)} {
		for part := range slices.Chunk(all, piece) {
			if _, err := c.Write(part); err != nil {
				return err
			}
			time.Sleep(50 * time.Microsecond)
		}
		got := make([]byte, len(all))
		if _, err := io.ReadFull(c, got); err != nil || !bytes.Equal(got, all) {
			return fmt.Errorf("wrong reply to pieces of %d bytes (%v)", piece, err)
		}
	}
	harness.Must(c.Write([]byte{0, 0, 0, 9, 1}))
	_ = c.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
	if n, _ := c.Read(make([]byte, 1)); n > 0 {
		return errors.New("half a frame was answered")
	}
	return nil
}
