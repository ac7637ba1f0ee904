//go:build linux

package main

import (
	"errors"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ev/ev"
)

func TestEveryRowGetsRightRepliesFromEv(t *testing.T) {
	run := newRunner(20*time.Millisecond, false)
	for _, r := range slices.Concat(headline, wideRows, drawShapes(1, len(sweptWorks))) {
		t.Run(r.name, func(t *testing.T) {
			if runtime.NumCPU() < 2 && strings.Contains(r.load, "-core") {
				t.Skip("needs two cores")
			}
			switch figure, err := run.figure(r, peer{command: r.ev}); {
			case errors.Is(err, exec.ErrNotFound):
				t.Skip(err)
			case err != nil:
				t.Fatal(err)
			case figure <= 0:
				t.Fatalf("the figure is %v", figure)
			}
		})
	}
}

func TestShapesReachTheirBoundsAndKeepWithinThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var largest, widest, deepest int
	for range 100_000 {
		size, conns, depth := streams.draw(random)
		if min(size, conns, depth) < 1 || size > 4<<20 || conns > 10_000 || depth > 256 || size*conns*depth > 32<<20 {
			t.Fatalf("drew %d bytes, %d connections and a depth of %d", size, conns, depth)
		}
		largest, widest, deepest = max(largest, size), max(widest, conns), max(deepest, depth)
	}
	if largest < 4_000_000 || widest < 9900 || deepest < 256 {
		t.Errorf("the most were %d bytes, %d connections and a depth of %d", largest, widest, deepest)
	}
	if few, many := drawShapes(7, 12), drawShapes(7, 40); few[11].load != many[11].load {
		t.Errorf("one shape of one seed was both %q and %q", few[11].load, many[11].load)
	}
}

func TestLoadRefusesAWrongReply(t *testing.T) {
	echoForAFile := served("", "-work file -c 1").on("serve echo PORT")
	_, err := newRunner(time.Millisecond, false).figure(echoForAFile, peer{command: echoForAFile.ev})
	if err == nil || !strings.Contains(err.Error(), "wrong reply") {
		t.Fatalf("got %v, want a wrong reply", err)
	}
}

func TestServeSurvivesFaults(t *testing.T) {
	run := newRunner(0, false)
	faults, err := run.commandLine(row{}, "faults -wait 3s") // as long as any ping may take
	if err != nil {
		t.Fatal(err)
	}
	for _, backend := range []string{"io_uring", "epoll", "poll"} {
		t.Run(backend, func(t *testing.T) {
			loop, err := ev.New(ev.Options{Backend: backend})
			if err != nil && backend == "io_uring" {
				t.Skip(err)
			} else if err != nil {
				t.Fatal(err)
			}
			defer loop.Close()
			serve, err := run.commandLine(row{}, "env EV_BACKEND="+backend+" serve")
			if err != nil {
				t.Fatal(err)
			}
			t.Parallel()
			if output, err := exec.Command(faults[0], slices.Concat(faults[1:], serve)...).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
		})
	}
}
