// Command micro prints the cost of timers, of dispatch, of handing over a function and of a
// remote call, as lines of "name/N COST ns": the CPU time of the process for one operation.
package main

import (
	"bytes"
	"fmt"
	"log"
	"sync"

	"golang.org/x/sys/unix"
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

func main() {
	evTimers(10_000)
	evTimers(1_000_000)
	evChain(5000)
	evPost(1)
	evPost(4)
	evRPC(64)
}
