package examples

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestSupervisorBacksOff(t *testing.T) {
	eachBackend(t, func(t rig) {
		for outcome, args := range map[string][]string{"exit status 3": {"sh", "-c", "exit 3"}, "no such file or directory": {"./missing"}} {
			p := t.start("supervisor", args...)
			p.find(outcome + "; starting again in 100ms")
			p.find(outcome + "; starting again in 200ms")
			p.signal(syscall.SIGINT)
			p.succeeds()
		}
	})
}

func TestSupervisorRestartsAtASignalOrAChange(t *testing.T) {
	eachBackend(t, func(t rig) {
		path := filepath.Join(t.TempDir(), "settings")
		p := t.start("supervisor", "-watch", path, "sleep", "60")
		p.find("started process")
		for _, trigger := range []func(){
			func() { p.signal(syscall.SIGHUP) },
			func() { t.check(os.WriteFile(path, nil, 0o600)) },
		} {
			trigger()
			p.find("signal: terminated; starting again in 100ms")
			p.find("started process")
		}
		p.signal(syscall.SIGTERM)
		p.find("stopped: signal: terminated")
		p.succeeds()
	})
}

func TestSupervisorKillsACommandThatStays(t *testing.T) {
	eachBackend(t, func(t rig) {
		p := t.start("supervisor", "-grace", "10ms", "sh", "-c", "trap '' TERM; echo deaf; exec sleep 60")
		p.find("deaf")
		p.signal(syscall.SIGTERM)
		p.find("stopped: signal: killed")
		p.succeeds()
	})
}

func TestSupervisorStopsTheCommandsChildren(t *testing.T) {
	eachBackend(t, func(t rig) {
		p := t.start("supervisor", "sh", "-c", "sleep 100 & echo forked; wait")
		p.find("forked")
		p.signal(syscall.SIGTERM)
		p.find("stopped: signal: terminated")
		p.expectEOF() // sleep has the pipe open for as long as it lives
		p.succeeds()
	})
}
