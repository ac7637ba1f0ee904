// Supervisor keeps a command running. It starts it again when it exits, waiting longer
// each time that it does so soon, and restarts it on SIGHUP or when a file changes. SIGINT
// and SIGTERM stop both. A command that outstays its SIGTERM is killed.
//
//	supervisor [-watch FILE] [-grace DURATION] COMMAND [ARGUMENT...]
package main

import (
	"flag"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/ev/ev"
)

const (
	firstDelay   = 100 * time.Millisecond
	longestDelay = 10 * time.Second // a run that lasts longer was healthy
)

type supervisor struct {
	loop *ev.Loop
	args []string

	cmd      *exec.Cmd // nil between runs
	started  time.Time
	delay    time.Duration // before the last start
	starter  *ev.Timer
	killer   *ev.Timer
	stopping bool
}

func (s *supervisor) start() {
	cmd := exec.Command(s.args[0], s.args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so Ctrl-C reaches only the supervisor
	s.started = s.loop.Now()
	if err := cmd.Start(); err != nil {
		s.retry(err)
		return
	}
	s.cmd = cmd
	s.loop.NewChild(cmd.Process, s.exited).Start()
	log.Println("started process", cmd.Process.Pid)
}

func (s *supervisor) exited(_ *ev.Watcher, err error) {
	if err != nil { // it cannot be watched, so it must not run
		log.Println(err)
		s.signal(syscall.SIGKILL)
	}
	_ = s.cmd.Wait() // returns at once, and leaves the outcome in ProcessState
	state := s.cmd.ProcessState
	s.cmd = nil
	if s.killer.Stop(); s.stopping {
		log.Println("stopped:", state)
	} else {
		s.retry(state)
	}
}

func (s *supervisor) retry(outcome any) {
	if s.loop.Now().Sub(s.started) > longestDelay {
		s.delay = 0
	}
	s.delay = min(max(2*s.delay, firstDelay), longestDelay)
	s.starter.Reset(s.delay)
	log.Printf("%v; starting again in %v", outcome, s.delay)
}

func (s *supervisor) restart() {
	if s.delay = 0; s.cmd == nil && !s.stopping {
		s.starter.Reset(0)
	}
	s.terminate()
}

func (s *supervisor) stop() {
	s.stopping = true
	s.starter.Stop()
	s.terminate()
}

func (s *supervisor) terminate() {
	if s.cmd != nil {
		s.signal(syscall.SIGTERM)
		s.killer.Start()
	}
}

// signal reaches the command's children too. Its group cannot be another's until Wait.
func (s *supervisor) signal(sig syscall.Signal) { _ = syscall.Kill(-s.cmd.Process.Pid, sig) }

func main() {
	watch := flag.String("watch", "", "restart the command when this `file` changes")
	grace := flag.Duration("grace", 5*time.Second, "how long the command has from SIGTERM to SIGKILL")
	if flag.Parse(); flag.NArg() == 0 {
		log.Fatal("usage: supervisor [flags] COMMAND [ARGUMENT...]")
	}

	loop := ev.Default()
	s := &supervisor{loop: loop, args: flag.Args()}
	s.starter = loop.NewTimer(0, 0, func(*ev.Timer) { s.start() })
	s.killer = loop.NewTimer(*grace, 0, func(*ev.Timer) { s.signal(syscall.SIGKILL) })
	s.starter.Start()

	triggers := []*ev.Watcher{
		loop.NewSignal(syscall.SIGHUP, func(*ev.Watcher) { s.restart() }),
		loop.NewSignal(syscall.SIGINT, func(*ev.Watcher) { s.stop() }),
		loop.NewSignal(syscall.SIGTERM, func(*ev.Watcher) { s.stop() }),
	}
	if *watch != "" {
		triggers = append(triggers, loop.NewStat(*watch, func(*ev.Watcher, fs.FileInfo, fs.FileInfo) { s.restart() }))
	}
	for _, w := range triggers {
		w.SetRef(false) // Run ends when there is no process, and none to start
		w.Start()
	}
	if err := loop.Run(ev.UntilDone); err != nil {
		log.Fatal(err)
	}
}
