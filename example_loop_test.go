//nolint:errcheck // the examples leave out the checks that would hide their point
package ev_test

import (
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/ev/ev"
)

// exampleLoop returns a new loop. Most programs need only [ev.Default].
func exampleLoop() *ev.Loop {
	loop, err := ev.New(ev.Options{})
	if err != nil {
		log.Fatal(err)
	}
	return loop
}

// exampleLoopInBackground runs a new loop on another goroutine, until stop has closed it.
func exampleLoopInBackground() (loop *ev.Loop, stop func()) {
	loop, done := exampleLoop(), make(chan error)
	go func() { done <- loop.Run(ev.Forever) }()
	return loop, func() {
		loop.Post(func() { loop.Close() })
		<-done
	}
}

func ExampleLoop_NewIO() {
	loop := exampleLoop()
	defer loop.Close()
	var pipe [2]int
	if err := syscall.Pipe(pipe[:]); err != nil {
		log.Fatal(err)
	}
	syscall.SetNonblock(pipe[0], true)

	loop.NewIO(pipe[1], ev.Write|ev.OneShot, func(w *ev.IO, _ ev.Events) {
		syscall.Write(w.Fd(), []byte("hello"))
		w.Close()
	}).Start()
	loop.NewIO(pipe[0], ev.Read, func(w *ev.IO, _ ev.Events) {
		buf := make([]byte, 512)
		if n, err := syscall.Read(w.Fd(), buf); n > 0 {
			fmt.Printf("%s\n", buf[:n])
		} else if err != syscall.EAGAIN {
			fmt.Println("end")
			w.Close()
		}
	}).Start()
	loop.Run(ev.UntilDone)
	// Output:
	// hello
	// end
}

func ExampleLoop_NewTimer() {
	loop := exampleLoop()
	defer loop.Close()
	ticks := 0
	loop.NewTimer(0, time.Millisecond, func(t *ev.Timer) {
		if ticks++; ticks == 3 {
			t.Stop()
		}
		fmt.Println("tick", ticks)
	}).Start()
	loop.Run(ev.UntilDone)
	// Output:
	// tick 1
	// tick 2
	// tick 3
}

func ExampleTimer_Reset() {
	loop := exampleLoop()
	defer loop.Close()
	save := loop.NewTimer(0, 0, func(*ev.Timer) { fmt.Println("saved") })
	for _, edit := range []string{"a", "b"} {
		fmt.Println("edit", edit)
		save.Reset(time.Millisecond) // once the edits have paused
	}
	loop.Run(ev.UntilDone)
	// Output:
	// edit a
	// edit b
	// saved
}

func ExampleLoop_NewPeriodic() {
	loop := exampleLoop()
	defer loop.Close()
	const period = 10 * time.Millisecond // time.Hour would be on the hour
	next := func(now time.Time) time.Time { return now.Truncate(period).Add(period) }
	loop.NewPeriodic(next, func(w *ev.Watcher) {
		fmt.Println("chime")
		w.Stop()
	}).Start()
	loop.Run(ev.UntilDone)
	// Output: chime
}

func ExampleLoop_NewSignal() {
	loop := exampleLoop()
	defer loop.Close()
	loop.NewSignal(syscall.SIGHUP, func(w *ev.Watcher) {
		fmt.Println("reloading")
		w.Stop()
	}).Start()
	syscall.Kill(os.Getpid(), syscall.SIGHUP)
	loop.Run(ev.UntilDone)
	// Output: reloading
}

func ExampleLoop_NewChild() {
	loop := exampleLoop()
	defer loop.Close()
	cmd := exec.Command("sh", "-c", "exit 3")
	if err := cmd.Start(); err != nil {
		log.Fatal(err)
	}
	loop.NewChild(cmd.Process, func(_ *ev.Watcher, err error) {
		if err == nil {
			err = cmd.Wait() // does not block
		}
		fmt.Println(err)
	}).Start()
	loop.Run(ev.UntilDone)
	// Output: exit status 3
}

func ExampleLoop_NewStat() {
	loop := exampleLoop()
	defer loop.Close()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "config")

	loop.NewStat(path, func(w *ev.Watcher, before, after fs.FileInfo) {
		if before == nil {
			fmt.Println(after.Name(), "was created")
			w.Stop()
		}
	}).Start()
	os.WriteFile(path, nil, 0o600)
	loop.Run(ev.UntilDone)
	// Output: config was created
}

func ExampleLoop_NewHook() {
	loop := exampleLoop()
	defer loop.Close()
	loop.NewHook(ev.Cleanup, func(*ev.Watcher) { fmt.Println("closing") }).Start()
	loop.NewHook(ev.Idle, func(*ev.Watcher) { fmt.Println("nothing else to do") }).Start()
	loop.NewHook(ev.Check, func(*ev.Watcher) { fmt.Println("after the poll") }).Start()
	loop.NewHook(ev.Prepare, func(*ev.Watcher) { fmt.Println("before the poll") }).Start()
	loop.Run(ev.Once)
	// Output:
	// before the poll
	// after the poll
	// nothing else to do
	// closing
}

func ExampleWatcher_SetPriority() {
	loop := exampleLoop()
	defer loop.Close()
	for priority, name := range []string{"usual", "urgent"} {
		w := loop.NewHook(ev.Idle, func(*ev.Watcher) { fmt.Println(name) })
		w.SetPriority(priority)
		w.Feed(0) // it is never started, so it runs only when fed
	}
	loop.Run(ev.UntilDone)
	// Output:
	// urgent
	// usual
}

// A long job is done a step in each iteration, with other events in between.
func ExampleWatcher_FeedLater() {
	loop := exampleLoop()
	defer loop.Close()
	step := 0
	loop.NewHook(ev.Idle, func(w *ev.Watcher) {
		if step++; step < 2 {
			w.FeedLater(0)
		}
		fmt.Println("step", step)
	}).FeedLater(0)
	loop.NewTimer(0, 0, func(*ev.Timer) { fmt.Println("timer") }).Start()
	loop.Run(ev.UntilDone)
	// Output:
	// step 1
	// timer
	// step 2
}

func ExampleWatcher_SetRef() {
	loop := exampleLoop()
	defer loop.Close()
	report := loop.NewTimer(time.Hour, time.Hour, func(*ev.Timer) { log.Print(loop.Stats()) })
	report.SetRef(false)
	report.Start()
	loop.Run(ev.UntilDone)
	fmt.Println("returned with", loop.Stats().Active, "active")
	// Output: returned with 1 active
}

func ExampleLoop_Break() {
	loop := exampleLoop()
	defer loop.Close()
	loop.NewTimer(0, 0, func(*ev.Timer) { loop.Break(ev.BreakNow) }).Start()
	loop.NewTimer(0, 0, func(*ev.Timer) { fmt.Println("the rest") }).Start()
	loop.Run(ev.Forever)
	fmt.Println(loop.Stats().Pending, "pending")
	loop.Run(ev.UntilDone)
	// Output:
	// 1 pending
	// the rest
}

func ExampleGo() {
	loop := exampleLoop()
	defer loop.Close()
	ev.Go(loop, exec.Command("echo", "done").Output, func(out []byte, err error) {
		fmt.Printf("%q %v\n", out, err) // on the loop again
	})
	loop.Run(ev.UntilDone)
	// Output: "done\n" <nil>
}

func ExampleLoop_NewAsync() {
	loop := exampleLoop()
	defer loop.Close()
	ready := loop.NewAsync(func(w *ev.Async) {
		fmt.Println("woken")
		w.Stop()
	})
	ready.Start()
	go ready.Send()
	loop.Run(ev.UntilDone)
	// Output: woken
}

// Another goroutine starts, feeds and stops a watcher by posting. A posted Stop does not
// wait: the callback may still run until the loop gets to it.
func ExampleLoop_Post() {
	loop := exampleLoop()
	defer loop.Close()
	called := make(chan bool)
	w := loop.NewTimer(time.Hour, 0, func(w *ev.Timer) { called <- w.Active() })
	go func() {
		loop.Post(w.Start)
		loop.Post(func() { w.Feed(0) })
		fmt.Println("fed; active:", <-called)
		loop.Post(w.Stop)
		loop.Post(func() { loop.Break(ev.BreakAll) })
	}()
	loop.Run(ev.Forever)
	fmt.Println("stopped; active:", w.Active())
	// Output:
	// fed; active: true
	// stopped; active: false
}

// A finalizer is a posted function that stops a watcher and frees what its callback used.
// It runs once, after the last callback, even if the loop is closed before its turn.
func ExampleLoop_Post_finalizer() {
	loop := exampleLoop()
	w := loop.NewTimer(time.Hour, 0, func(*ev.Timer) {})
	w.Start()
	loop.Post(func() {
		w.Stop()
		fmt.Println("freed")
	})
	loop.Close()
	// Output: freed
}

// The blocking stop: once Call has returned, the callback is not running and will not run.
func ExampleLoop_Call() {
	loop, stop := exampleLoopInBackground()
	defer stop()
	ticks := make(chan bool, 1)
	w := loop.NewTimer(0, time.Millisecond, func(*ev.Timer) {
		select {
		case ticks <- true:
		default:
		}
	})
	loop.Post(w.Start)
	fmt.Println("ticked:", <-ticks)
	fmt.Println("stopped:", loop.Call(w.Stop))
	close(ticks) // safe now
	// Output:
	// ticked: true
	// stopped: <nil>
}
