// Evcat copies between its standard input and output and a socket, as netcat does.
// Run "evcat -h" for its flags.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/ev/ev"
)

// The exit statuses.
const (
	succeeded = 0
	failed    = 1
	misused   = 2
	signalled = 128 // plus the signal's number, as a shell has it
)

// grace is how long output may take to drain after a signal.
const grace = 2 * time.Second

// A cat is one run of the program. It ends when its loop has nothing left to wait for,
// which includes the last write to stdout.
type cat struct {
	*options
	loop     *ev.Loop
	in       *input
	out      *output
	stop     func() // ends the work that is under way
	stopping bool
	status   int
}

func main() {
	o, err := parseArgs(os.Args[1:])
	switch {
	case errors.Is(err, errHelp):
		fmt.Print(help)
	case err != nil:
		fmt.Fprintf(os.Stderr, "evcat: %v (see evcat -h)\n", err)
		os.Exit(misused)
	default:
		c := &cat{options: o, stop: func() {}}
		if err := c.run(); err != nil {
			c.fail(err)
		}
		os.Exit(c.status)
	}
}

func (c *cat) run() (err error) {
	logs := slog.DiscardHandler
	if c.verbose { // only the log tells of a client whose handshake failed
		logs = slog.NewTextHandler(os.Stderr, nil)
	}
	settings := ev.Options{Logger: slog.New(logs)}
	if !c.echo && !c.scan { // for a relay's few descriptors, poll on one thread has the cheapest wake-up
		settings.Backend = cmp.Or(os.Getenv("EV_BACKEND"), "poll")
		runtime.GOMAXPROCS(1)
	}
	if c.loop, err = ev.New(settings); err != nil {
		return err
	}
	defer c.loop.Close()
	c.in, c.out = newInput(c.loop, c.crlf), newOutput(c.loop, c.fail)
	c.watchSignals()
	if err := c.start(); err != nil {
		return err
	}
	return c.loop.Run(ev.UntilDone)
}

func (c *cat) start() error {
	cfg, err := c.streamConfig()
	switch {
	case err != nil:
		return err
	case c.scan:
		c.startScan(cfg)
	case c.echo && c.udp:
		return c.echoDatagrams()
	case c.echo:
		return c.echoStreams(cfg)
	case c.udp:
		c.startDatagrams(cfg.Dialer)
	case c.listen:
		return c.accept(cfg)
	default:
		return c.dial(cfg)
	}
	return nil
}

// watchSignals ends the run at the first SIGINT or SIGTERM, and lets a second one kill it.
func (c *cat) watchSignals() {
	var watchers []*ev.Watcher
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		w := c.loop.NewSignal(sig, func(*ev.Watcher) {
			for _, w := range watchers {
				w.Stop()
			}
			deadline := c.loop.NewTimer(grace, 0, func(*ev.Timer) { c.loop.Break(ev.BreakAll) })
			deadline.SetRef(false)
			deadline.Start()
			if c.keep { // a server has no other way to end
				c.end(succeeded)
			} else {
				c.end(signalled + int(sig))
			}
		})
		w.SetRef(false)
		w.Start()
		watchers = append(watchers, w)
	}
}

// fail ends the run with an error. Only the first is told: the rest follow from it.
func (c *cat) fail(err error) {
	if !c.stopping {
		complain(err)
		c.end(failed)
	}
}

func (c *cat) end(status int) {
	if !c.stopping {
		c.stopping, c.status = true, status
		c.stop()
	}
}

func complain(err error) { fmt.Fprintln(os.Stderr, "evcat:", err) }

// say writes a line to stderr under -v.
func (c *cat) say(words ...any) {
	if c.verbose {
		fmt.Fprintln(os.Stderr, words...)
	}
}
