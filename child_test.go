package ev

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// spawn starts a process that exits with status 3 when end is called.
func (r *loopRig) spawn() (cmd *exec.Cmd, end func()) {
	cmd = exec.Command("sh", "-c", "read line; exit 3")
	stdin, err := cmd.StdinPipe()
	check(r.t, err)
	check(r.t, cmd.Start())
	end = func() { _ = stdin.Close() }
	r.t.Cleanup(func() { end(); _ = cmd.Wait() })
	return cmd, end
}

func (r *loopRig) child(p *os.Process) {
	r.NewChild(p, func(w *Watcher, err error) { r.note(fmt.Sprintf("active=%v,failed=%v", w.Active(), err != nil)) }).Start()
}

func (r *loopRig) reap(cmd *exec.Cmd) {
	r.t.Helper()
	err := cmd.Wait()
	r.require(cmd.ProcessState.ExitCode() == 3, "Wait returned %v", err)
}

const childExited = "active=false,failed=false"

func TestChildWatcherFiresAtExitAndReapsNoOne(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		r.leaksNothing(func() {
			other, endOther := r.spawn()
			cmd, end := r.spawn()
			r.child(cmd.Process)
			endOther()
			r.sleeps()
			end()
			r.run(UntilDone, childExited)
			r.reap(cmd)
			r.reap(other)
		})
	})
}

func TestChildThatHasAlreadyExitedOrBeenWaitedForFires(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		cmd, end := r.spawn()
		end()
		for _, then := range []func(){func() {}, func() { r.reap(cmd) }, func() {}} {
			r.child(cmd.Process)
			r.expect("")
			r.run(UntilDone, childExited)
			then()
		}
	})
}

func TestChildThatIsWaitedForWhileWatchedFires(t *testing.T) {
	eachRig(t, func(r *loopRig) {
		cmd, end := r.spawn()
		r.child(cmd.Process)
		r.step("")
		end()
		r.reap(cmd)
		r.run(UntilDone, childExited)
	})
}
