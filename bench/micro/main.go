//go:build linux

// Command micro prints the cost of timers, of dispatch, of handing over a function and of a
// remote call, as lines of "name/N COST ns": the CPU time of the process for one operation.
//
//	micro [GROUP...]
//
// The default groups are timers, chain, post and rpc, on ev. Go's usual ways are go-timers, channel,
// netrpc and grpc. The group heap prints the bytes of live heap that an idle connection holds.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ev/ev/bench/harness"
)

const ops = 1_000_000

var seed uint64 = 1

// next is the generator of ../c/micro_libev.c, so that all sides get the same delays.
func next() int { seed = seed*6364136223846793005 + 1442695040888963407; return int(seed >> 33) }

func measure(name string, n, count int, body func()) {
	cpu := func() int64 {
		var t unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t)
		return t.Nano()
	}
	start := cpu()
	body()
	fmt.Printf("%s/%d %.1f ns\n", name, n, float64(cpu()-start)/float64(count))
}

// calls times 64-byte echo calls from the given number of goroutines, client and server together.
func calls(name string, callers int, call func([]byte) []byte) {
	const count = 64_000
	payload := bytes.Repeat([]byte{7}, 64)
	measure(name, callers, count, func() {
		var done sync.WaitGroup
		for range callers {
			done.Go(func() {
				for range count / callers {
					if !bytes.Equal(call(payload), payload) {
						log.Fatal("wrong reply")
					}
				}
			})
		}
		done.Wait()
	})
}

var groups = map[string]func(){
	"timers":    func() { evTimers(10_000); evTimers(1_000_000) },
	"chain":     func() { evChain(5000) },
	"post":      func() { evPost(1); evPost(4) },
	"rpc":       func() { evRPC(64) },
	"heap":      func() { evHeap(5000) },
	"go-timers": func() { goTimers(10_000); goTimers(1_000_000) },
	"channel":   func() { goPost(1); goPost(4) },
	"netrpc":    func() { calls("rpc-netrpc", 64, netRPC()) },
	"grpc":      func() { calls("rpc-grpc", 64, gRPC()) },
}

func main() {
	names := os.Args[1:]
	if len(names) == 0 {
		names = []string{"timers", "chain", "post", "rpc"}
	}
	for _, name := range names {
		harness.Pick(groups, name)()
	}
}
