//go:build linux

// Package harness starts a process under test on loopback and reads what it costs from /proc.
// It also holds what all sides of a benchmark must do alike.
package harness

import (
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A Process is a command under test, which listens on or dials a port of 127.0.0.1.
type Process struct {
	Port int
	Cmd  *exec.Cmd
}

// New prepares "COMMAND... WORK PORT" to run on the given cores, and to die with the thread that
// starts it. A command that has the word PORT in it gets the number there, and nothing more.
func New(cores string, command []string, work string, port int) *Process {
	if !strings.Contains(strings.Join(command, " "), "PORT") {
		command = slices.Concat(command, []string{work, "PORT"})
	}
	cmd := exec.Command("taskset", "-c", cores)
	for _, word := range command {
		cmd.Args = append(cmd.Args, strings.ReplaceAll(word, "PORT", strconv.Itoa(port)))
	}
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return &Process{port, cmd}
}

// Listen opens a free port.
func Listen() (l net.Listener, port int) {
	l = Must(net.Listen("tcp", "127.0.0.1:0"))
	return l, l.Addr().(*net.TCPAddr).Port
}

// Serve starts a server on a free port, and waits until it answers.
func Serve(cores string, command []string, work string) *Process {
	l, port := Listen()
	Check(l.Close())
	p := New(cores, command, work, port)
	Check(p.Cmd.Start())
	for end := time.Now().Add(20 * time.Second); !p.answers(work); time.Sleep(10 * time.Millisecond) {
		if p.Exited() || time.Now().After(end) {
			log.Fatalf("%v is not listening", p.Cmd.Args)
		}
	}
	time.Sleep(50 * time.Millisecond)
	return p
}

func (p *Process) answers(work string) bool {
	network := "tcp"
	if UsesDatagrams(work) {
		network = "udp"
	}
	c, err := net.Dial(network, fmt.Sprint("127.0.0.1:", p.Port))
	if err != nil {
		return false
	}
	defer c.Close()
	return network == "tcp" || Ping(c) == nil
}

// Ping waits at most 3 seconds for an echo.
func Ping(c net.Conn) error {
	_ = c.SetDeadline(time.Now().Add(3 * time.Second))
	if _, err := c.Write([]byte("ping")); err != nil {
		return err
	}
	_, err := io.ReadFull(c, make([]byte, 4))
	return err
}

// Exited reports whether the process has ended by itself.
func (p *Process) Exited() bool {
	return strings.Contains(string(Must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Pid())))), ") Z ")
}

// Stop kills the process.
func (p *Process) Stop() { _ = p.Cmd.Process.Kill(); _ = p.Cmd.Wait() }

// Pid returns the process's id.
func (p *Process) Pid() int { return p.Cmd.Process.Pid }

// Dial opens a connection that gives up after 20 seconds.
func (p *Process) Dial() (*net.TCPConn, error) {
	c, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: p.Port})
	if err != nil {
		return nil, err
	}
	return c, c.SetDeadline(time.Now().Add(20 * time.Second))
}

// CPU returns how long all threads of the process have run, in user and kernel mode.
func (p *Process) CPU() (d time.Duration) {
	for _, path := range p.glob("task/*/schedstat") {
		d += time.Duration(field(path, 0))
	}
	return d
}

// RSS returns the process's resident memory in bytes.
func (p *Process) RSS() int {
	return field(fmt.Sprintf("/proc/%d/statm", p.Pid()), 1) * os.Getpagesize()
}

// FDs returns the number of descriptors that the process has open.
func (p *Process) FDs() int { return len(p.glob("fd/*")) }

func (p *Process) glob(pattern string) []string {
	return Must(filepath.Glob(fmt.Sprintf("/proc/%d/%s", p.Pid(), pattern)))
}

func field(path string, i int) int {
	return Must(strconv.Atoi(strings.Fields(string(Must(os.ReadFile(path))))[i]))
}

// Check ends the program if err is set.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Must returns v, unless [Check] ends the program.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}

// Pick returns the entry that a command's argument names, or ends the program with the choices.
func Pick[T any](table map[string]T, name string) T {
	v, ok := table[name]
	if !ok {
		log.Fatalf("%q is none of %v", name, slices.Sorted(maps.Keys(table)))
	}
	return v
}
