//go:build linux

// Command load starts a process, drives it over loopback and prints what it cost.
//
//	load -work frames -depth 16 -- peer gnet
//
// Every reply is checked byte for byte, so a figure is also a correctness test.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ev/ev/bench/harness"
)

var (
	work    = flag.String("work", "echo", "see ../README.md")
	conns   = flag.Int("c", 256, "connections")
	size    = flag.Int("size", 64, "bytes in a message")
	depth   = flag.Int("depth", 1, "messages sent together before waiting for their replies")
	core    = flag.Int("core", 0, "the core that load runs on; sharing the server's takes wake-ups out of the figures")
	cores   = flag.String("cores", "0", "the cores of the process under test")
	span    = flag.Duration("d", time.Second, "measured time")
	rate    = flag.Int("rate", 0, "send so many messages a second, whatever the replies do, and measure latency")
	short   = flag.Bool("short", false, "make a new connection for each message")
	mixed   = flag.Bool("mixed", false, "send frames of 1 byte to 16 MiB")
	pinTLS  = flag.Bool("pin-tls", false, "keep the load on open TLS connections on its core too")
	browser = flag.Bool("browser", false, "send a browser's HTTP header")
	text    = flag.Bool("text", false, "send WebSocket messages as text, which is ASCII")
)

// A driver keeps the process busy for a time, or until its first reply, and counts the messages.
type driver func(time.Duration) (messages int)

// hosts are the works in which the process dials, and load listens.
var hosts = map[string]func(net.Listener, *exec.Cmd) driver{
	"dial": hostDials, "fetch": hostFetches, "cat": hostCat, "cat-send": hostCatSend, "cat-receive": hostCatReceive,
}

func connect(server *harness.Process) driver {
	switch {
	case *short:
		return connectShort(server)
	case *rate > 0:
		return newFleet(server).paced
	case *work == "tls" || *work == "wss":
		return connectTLS(server)
	case *work == "redis":
		return connectRedis(server)
	case *work == "broadcast" || *work == "ws-broadcast":
		return newFleet(server).broadcast()
	}
	return newFleet(server).flatOut
}

func start() (p *harness.Process, rss int, drive driver) {
	if host := hosts[*work]; host != nil {
		l, port := harness.Listen()
		p = harness.New(*cores, flag.Args(), *work, port)
		drive = host(l, p.Cmd)
		harness.Check(p.Cmd.Start())
		return p, 0, drive
	}
	p = harness.Serve(*cores, flag.Args(), *work)
	rss = p.RSS()
	return p, rss, connect(p)
}

// startUpstream starts the echo server behind a relay, on load's core, and tells the relay of it.
func startUpstream() *harness.Process {
	peer := filepath.Join(filepath.Dir(harness.Must(os.Executable())), "peer")
	p := harness.Serve(strconv.Itoa(*core), []string{peer, "gnet"}, "echo")
	harness.Check(os.Setenv("UPSTREAM", fmt.Sprint("127.0.0.1:", p.Port)))
	return p
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	runtime.LockOSThread()
	time.AfterFunc(2**span+time.Minute, func() { log.Fatal("no reply") })
	if *work == "relay" {
		defer startUpstream().Stop()
	}
	p, rss, drive := start()
	defer p.Stop()
	drive(*span / 4)
	cpu, began := p.CPU(), time.Now()
	messages := float64(drive(*span))
	elapsed := time.Since(began)
	if p.Exited() {
		log.Fatal("the process has exited")
	}
	fmt.Printf("%.0f msg/s %.1f cpu-ns/msg %.0f B/conn", messages/elapsed.Seconds(),
		float64(p.CPU()-cpu)/messages, float64(p.RSS()-rss)/float64(*conns))
	if slices.Sort(waits); len(waits) > 0 {
		fmt.Printf(" %d p99-ns", waits[len(waits)*99/100])
	}
	fmt.Println()
}

// pin moves a thread to load's core; 0 is the calling one.
func pin(thread int) {
	var cpus unix.CPUSet
	cpus.Set(*core)
	harness.Check(unix.SchedSetaffinity(thread, &cpus))
}

// pinAll moves all of load's threads to its core.
func pinAll() {
	runtime.GOMAXPROCS(1)
	for _, thread := range harness.Must(os.ReadDir("/proc/self/task")) {
		pin(harness.Must(strconv.Atoi(thread.Name())))
	}
}
