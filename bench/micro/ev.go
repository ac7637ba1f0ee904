//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ev/ev"
	"github.com/ev/ev/bench/harness"
)

func newLoop() *ev.Loop { return harness.Must(ev.New(ev.Options{})) }

func evTimers(n int) {
	loop, fired := newLoop(), 0
	defer loop.Close()
	timers, count := make([]*ev.Timer, n), func(*ev.Timer) { fired++ }
	for i := range timers {
		timers[i] = loop.NewTimer(0, 0, count)
	}
	runtime.GC() // or the collection that making them set off would be measured
	// A server starts its timers from callbacks, so run does its work in one.
	var due func()
	hook := loop.NewHook(ev.Check, func(*ev.Watcher) { due() })
	run := func(mode ev.Mode, work func()) {
		due = work
		hook.Feed(0)
		harness.Check(loop.Run(mode))
	}
	startAll := func(least, unit time.Duration, spread int) func() {
		return func() {
			for _, t := range timers {
				t.Reset(least + time.Duration(next()%spread)*unit)
			}
		}
	}
	stopAll := func() {
		for i := range timers {
			timers[int64(i)*7919%int64(n)].Stop()
		}
	}
	measure("timer-start-stop", n, ops, func() {
		for range ops / n {
			run(ev.NoWait, startAll(10*time.Second, time.Millisecond, 60000))
			run(ev.NoWait, stopAll)
		}
	})
	run(ev.NoWait, startAll(10*time.Second, time.Millisecond, 50000))
	measure("timer-reset", n, ops, func() {
		for left := ops; left > 0; left -= 256 {
			run(ev.NoWait, func() {
				for range min(left, 256) {
					timers[next()%n].Reset(time.Minute)
				}
			})
		}
	})
	run(ev.NoWait, stopAll)
	measure("timer-start-fire", n, ops, func() {
		for range ops / n {
			run(ev.UntilDone, startAll(0, time.Nanosecond, n*100))
		}
	})
	if fired != ops {
		log.Fatalf("%d timers fired, want %d", fired, ops)
	}
}

func evChain(n int) {
	const tokens, hops = 100, 300_000
	loop, pairs, token, left := newLoop(), make([][2]int, n), []byte{'x'}, hops
	defer loop.Close()
	raw := func(call uintptr, fd int) { // as in C, no scheduler hears of the call
		if n, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&token[0])), 1); n != 1 {
			log.Fatal(errno)
		}
	}
	var onward []int32 // by the descriptor that is read: the one to write to
	pass := func(w *ev.IO, _ ev.Events) {
		raw(unix.SYS_READ, w.Fd())
		raw(unix.SYS_WRITE, int(onward[w.Fd()]))
		if left--; left == 0 {
			loop.Break(ev.BreakAll)
		}
	}
	for i := range pairs {
		pairs[i] = harness.Must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0))
		reader := loop.NewIO(pairs[i][0], ev.Read, pass)
		reader.Start()
		defer unix.Close(pairs[i][1])
		defer reader.Close()
	}
	onward = make([]int32, pairs[n-1][0]+1)
	for i, pair := range pairs {
		onward[pair[0]] = int32(pairs[(i+1)%n][1])
	}
	harness.Check(loop.Run(ev.NoWait))
	for i := range tokens {
		harness.Must(unix.Write(pairs[i*(n/tokens)][1], token))
	}
	measure("chain", n, hops, func() { harness.Check(loop.Run(ev.UntilDone)) })
}

func evPost(senders int) {
	loop, count := newLoop(), 0
	defer loop.Close()
	task := func() {
		if count++; count == ops {
			loop.Break(ev.BreakAll)
		}
	}
	measure("post", senders, ops, func() {
		for range senders {
			go func() {
				for range ops / senders {
					harness.Check(loop.Post(task))
				}
			}()
		}
		harness.Check(loop.Run(ev.Forever))
	})
}

// evRPC gives the server and the client a loop each, as they would have in two processes.
func evRPC(callers int) {
	group, service := harness.Must(ev.NewGroup(2, ev.Options{})), ev.RPC()
	defer group.Close()
	ev.Handle(service, "echo", func(_ *ev.Conn, params [1][]byte, reply func([]byte, error)) { reply(params[0], nil) })
	var server *ev.Server
	var client *ev.Conn
	serving, calling := group.Next(), group.Next()
	harness.Check(serving.Call(func() { server = harness.Must(serving.Listen("tcp", "127.0.0.1:0", service)) }))
	harness.Check(calling.Call(func() { client = calling.Dial("tcp", server.Addr().String(), ev.RPC()) }))
	calls("rpc-ev", callers, func(in []byte) []byte {
		return harness.Must(ev.Await[[]byte](context.Background(), client, "echo", [1][]byte{in}))
	})
}

// evHeap dials with bare descriptors, so that only the accepted ends are on the heap.
func evHeap(n int) {
	live := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // pools take two cycles to empty
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	loop, served := newLoop(), 0
	defer loop.Close()
	server := harness.Must(loop.Listen("tcp", "127.0.0.1:0", &ev.Config{OnMessage: func(c *ev.Conn, msg []byte) {
		_, _ = c.Write(msg)
		served++
	}}))
	connect := func() {
		fd := harness.DialFD(unix.SOCK_STREAM, server.Addr().(*net.TCPAddr).Port)
		harness.Must(unix.Write(fd, []byte("x")))
		harness.Must(unix.FcntlInt(uintptr(fd), unix.F_DUPFD, n+100)) // out of the loop's table of descriptors
		harness.Check(unix.Close(fd))
		for before := served; served == before; {
			harness.Check(loop.Run(ev.Once))
		}
	}
	connect() // the loop makes its own buffers at the first
	before := live()
	for range n {
		connect()
	}
	fmt.Printf("idle-heap/%d %.1f B\n", n, (live()-before)/float64(n))
}
