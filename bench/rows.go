//go:build linux

package main

import (
	"slices"
	"strings"
)

// A row compares ev with its peers on one kind of work.
type row struct {
	name  string
	load  string   // the flags of load, which runs each side; empty if the sides run by themselves
	span  float64  // the measured time, in units of -d
	lines []string // what the sides print the figure under; several give a geometric mean
	unit  string
	ev    string // ev's command
	peers []peer
}

// A peer is another side of a row.
type peer struct {
	name, command string
	line          string  // replaces the row's lines
	load          string  // replaces the row's load
	budget        float64 // a fixed figure in place of a command
	target        float64 // the least ratio that ev should reach, if any
	charted       bool
}

var (
	gnet       = peer{name: "gnet", command: "peer gnet"}
	gnetTuned  = peer{name: "gnet, tuned", command: "peer gnet-tuned"}
	stdNet     = peer{name: "net", command: "peer net"}
	netTuned   = peer{name: "net, tuned", command: "peer net-tuned"}
	evio       = peer{name: "evio", command: "peer evio"}
	nbio       = peer{name: "nbio", command: "peer nbio"}
	netpoll    = peer{name: "netpoll", command: "peer netpoll"}
	fastHTTP   = peer{name: "fasthttp", command: "peer fasthttp"}
	netHTTP    = peer{name: "net/http", command: "peer nethttp"}
	gws        = peer{name: "gws", command: "peer gws"}
	gorilla    = peer{name: "gorilla", command: "peer gorilla"}
	haproxy    = peer{name: "haproxy", command: "peer haproxy"}
	nbioWS     = peer{name: "nbio", command: "peer nbhttp"}
	plainEcho  = peer{name: "ev's plain echo", command: "serve", load: "-work echo"}
	plainEpoll = peer{name: "ev on epoll alone", command: "env EV_BACKEND=epoll serve"}
	park       = peer{name: "floor park", command: "floor park"}
	batch      = peer{name: "floor batch", command: "floor batch"}
	libev      = peer{name: "libev (C)", command: "echo_libev"}
	libevPoll  = peer{name: "libev (C), poll", command: "env LIBEV_FLAGS=2 echo_libev"}
	libevOps   = peer{name: "libev (C)", command: "micro_libev"}
	goTimers   = peer{name: "time.Timer", command: "micro go-timers"}
	channel    = peer{name: "a channel", command: "micro channel"}
	netRPC     = peer{name: "net/rpc", command: "micro netrpc", line: "rpc-netrpc/64"}
	gRPC       = peer{name: "gRPC", command: "micro grpc", line: "rpc-grpc/64"}
	redis      = peer{name: "redis-server", command: "redis-server --bind 127.0.0.1 --port PORT"}
	dialer     = peer{name: "net", command: "client net"}
	fetchers   = []peer{{name: "fasthttp", command: "client fasthttp"}, {name: "net/http", command: "client nethttp"}}
	cats       = []peer{{name: "nc", command: "nc 127.0.0.1 PORT"}, {name: "socat", command: "socat -b 262144 - TCP:127.0.0.1:PORT,nodelay"}}
	receivers  = []peer{{name: "nc", command: "nc -d 127.0.0.1 PORT"}, {name: "socat", command: "socat -b 262144 -u TCP:127.0.0.1:PORT -"}}
)

// These are the ratios of a cost that is within 3% or 5% of another.
const within3, within5 = 1 / 1.03, 1 / 1.05

// These loads have two rows each.
const (
	midSized  = "-work frames -c 100 -size 500 -depth 24"
	lightHTTP = "-work http -c 1 -core 1 -cores 0,1"
)

var timerLines = []string{
	"timer-start-stop/10000", "timer-reset/10000", "timer-start-fire/10000",
	"timer-start-stop/1000000", "timer-reset/1000000", "timer-start-fire/1000000",
}

var headline = slices.Concat([]row{
	served("echo, 256 connections", "-c 256", gnet.chart(), libev.chart(), batch.by(within3), park, stdNet, evio, nbio, netpoll),
	served("echo, 256 connections, epoll alone", "-c 256", park.by(within5), gnet.by(1)).on("env EV_BACKEND=epoll serve"),
	served("echo, 10,000 connections", "-c 10000", gnet.chart(), libev, batch.by(within3)).lasting(2),
	served("echo, 64 KiB", "-c 16 -size 65536", gnet.by(1.15).chart(), park),
	served("echo, one connection", "-c 1 -core 1", gnet.by(0.97).chart()).reading(rate, "round trips/s"),
	served("echo, one connection, CPU", "-c 1 -core 1", gnet.by(0.97), libev),
	served("frames, depth 16", "-work frames -depth 16", gnetTuned.chart(), gnet, batch.by(0.97)),
	served("frames, 500 B, depth 24", midSized, gnetTuned.by(1.05)),
	served("frames, 500 B, depth 24, epoll alone", midSized, gnetTuned.by(0.97)).on("env EV_BACKEND=epoll serve"),
	served("http", "-work http", fastHTTP.by(1.8).chart(), netHTTP.chart()),
	served("http, depth 16", "-work http -depth 16", fastHTTP.by(2).chart()),
	served("http, one connection, two cores", lightHTTP, fastHTTP.by(1)).reading(rate, "round trips/s"),
	served("http, one connection, two cores, CPU", lightHTTP, fastHTTP.by(1.2)),
	served("tls, 1,000 connections", "-work tls -c 1000", stdNet.by(1.6).chart()),
	served("relay", "-work relay", stdNet.by(1.8).chart(), haproxy),
	served("relay, 64 KiB", "-work relay -c 16 -size 65536", stdNet.by(within5), haproxy.by(2)),
	served("relay, 1 MiB", "-work relay -c 4 -size 1048576", stdNet.by(within5), haproxy.by(2)),
	served("udp, bursts of 32 x 1,200 B", "-work burst -c 8 -size 1200", stdNet.by(3.5), netTuned),
	served("dial", "-work dial", dialer.by(1.1)).on("client ev"),
	served("websocket", "-work ws", gws.by(1.6).chart(), gorilla.by(1.5), nbioWS, plainEcho.by(within5)),
	served("websocket, depth 16", "-work ws -depth 16", gws.by(12), gorilla, nbioWS),
	served("websocket, 16 KiB", "-work ws -c 64 -size 16384", gws.by(1.35), gorilla, nbioWS),
	served("websocket, 16 KiB of text", "-work ws -c 64 -size 16384 -text", gws.by(1.35)),
	served("websocket, 4,000 TLS connections", "-work wss -c 4000", gws.by(1.45)).lasting(2),
	served("websocket, broadcast to 5,000", "-work ws-broadcast -c 5000", gws.by(1.8)),
	served("websocket, memory, 10,000 connections", "-work ws -c 10000", peer{name: "the budget", budget: 450}.by(1), nbioWS, gws).reading(memory, "B"),
	served("websocket, memory, 4,000 TLS connections", "-work wss -c 4000", gws.by(3)).lasting(2).reading(memory, "B"),
	served("memory, 10,000 connections", "-c 10000", gnet.by(1.5).chart(), evio, stdNet).lasting(2).reading(memory, "B"),
	served("memory, 1,000 TLS connections", "-work tls -c 1000", stdNet.by(2).chart()).reading(memory, "B"),
	served("memory, 3,000 relayed pairs", "-work relay -c 3000", peer{name: "the budget", budget: 1200}.by(1), haproxy).reading(memory, "B"),
	micro("live heap of an idle connection", "heap", peer{name: "the budget", budget: 256}.by(1)).reading("idle-heap/5000", "B"),
	{name: "timers, geometric mean", ev: "micro timers", lines: timerLines, unit: "ns", peers: []peer{libevOps.by(1.3).chart(), goTimers}},
}, timerRows(), []row{
	micro("chain/5000", "chain", libevOps.by(0.95).chart()),
	micro("post/1", "post", channel.chart()),
	micro("post/4", "post", channel.by(1.2)),
	micro("rpc", "rpc", netRPC.by(2.5).chart(), gRPC).reading("rpc-ev/64", "ns"),
})

var wideRows = []row{
	wide("accept, server closes", "-work once -short -c 64", gnet, stdNet),
	wide("accept, client resets", "-short -c 64", gnet, stdNet),
	wide("broadcast, 64 B to 5,000", "-work broadcast -c 5000", gnet, stdNet),
	wide("broadcast, 64 B to 5,000, the ring against epoll alone", "-work broadcast -c 5000", plainEpoll),
	wide("broadcast, 16 x 64 B to 2,000", "-work broadcast -c 2000 -depth 16", gnetTuned, netTuned),
	wide("broadcast, 16 KiB to 2,000", "-work broadcast -c 2000 -size 16384", gnet, stdNet),
	wide("send from a goroutine, 64 B", "-work offload", gnet, stdNet),
	wide("send from a goroutine, 64 B, two cores", "-work offload -cores 0,1", gnet, stdNet),
	wide("send from a goroutine, 32 KiB", "-work offload -c 64 -size 32768", gnet, netTuned),
	wide("two workers, 64 B", "-work workers -cores 0,1", gnet, stdNet),
	wide("two workers, 64 KiB", "-work workers -cores 0,1 -c 64 -size 65536", gnet, netTuned),
	wide("frames, 1 B to 16 MiB", "-work frames -mixed -c 2", gnet, gnetTuned, stdNet, netTuned).lasting(2),
	wide("frames, 4 KiB, depth 16", "-work frames -c 64 -size 4096 -depth 16", gnetTuned, netTuned),
	wide("frames, 1 MiB", "-work frames -c 8 -size 1048576", gnet, stdNet).lasting(1),
	wide("lines, 64 B, depth 16", "-work lines -depth 16", gnetTuned, netTuned),
	wide("lines, 32 KiB", "-work lines -c 16 -size 32768", gnet, stdNet),
	wide("udp, 64 B", "-work udp -c 64", gnet, stdNet, netTuned),
	wide("udp, 1,200 B, depth 32", "-work udp -c 2 -size 1200 -depth 32", gnet, stdNet, netTuned),
	wide("udp, 8 KiB", "-work udp -c 8 -size 8192", gnet, stdNet, netTuned),
	wide("file, 4 KiB", "-work file -c 64 -size 4096", gnet, stdNet),
	wide("file, 1 MiB", "-work file -c 8 -size 1048576", gnet, stdNet),
	wide("tls handshake", "-work tls -short -c 16", stdNet).lasting(1),
	wide("tls, 128 KiB", "-work tls -c 16 -size 131072", netTuned),
	wide("http, browser's header", "-work http -browser", fastHTTP, netHTTP),
	wide("http, browser's header, depth 16", "-work http -browser -depth 16", fastHTTP),
	wide("http, 16 KiB reply", "-work download -c 64 -size 16384", fastHTTP, netHTTP),
	wide("http, 1 MiB reply", "-work download -c 8 -size 1048576", fastHTTP, netHTTP),
	wide("http, 16 KiB request", "-work upload -c 64 -size 16384", fastHTTP, netHTTP),
	wide("http, 1 MiB request", "-work upload -c 8 -size 1048576", fastHTTP, netHTTP),
	wide("http client, 64 B", "-work fetch", fetchers...).on("client ev"),
	wide("http client, 1 MiB", "-work fetch -size 1048576", fetchers...).on("client ev"),
	wide("poll backend, 16 connections", "-c 16", libevPoll, gnet).on("env EV_BACKEND=poll serve"),
	wide("poll backend, 2,000 connections", "-c 2000", libevPoll, gnet).on("env EV_BACKEND=poll serve"),
	wide("evcat, 64 B there and back", "-work cat", cats...).on("evcat 127.0.0.1 PORT"),
	wide("evcat, sending, a MiB", "-work cat-send -size 1048576", cats...).on("evcat 127.0.0.1 PORT"),
	wide("evcat, receiving, a MiB", "-work cat-receive -size 1048576", receivers...).on("evcat -d 127.0.0.1 PORT"),
	wide("kv, 3 B, depth 16", "-work redis -c 50 -size 3 -depth 16", redis).on("kv 127.0.0.1:PORT"),
	wide("kv, 4 KiB, depth 16", "-work redis -c 50 -size 4096 -depth 16", redis).on("kv 127.0.0.1:PORT"),
	wide("latency, echo at 40,000/s", "-core 1 -rate 40000", gnet, stdNet).lasting(1).reading(latency, "ns p99"),
	wide("latency, http at 20,000/s", "-work http -core 1 -rate 20000", fastHTTP, netHTTP).lasting(1).reading(latency, "ns p99"),
}

// The figures that load prints.
const rate, cpu, memory, latency = "msg/s", "cpu-ns/msg", "B/conn", "p99-ns"

func served(name, load string, peers ...peer) row {
	return row{name: name, load: load, span: 1, lines: []string{cpu}, unit: "ns", ev: "serve", peers: peers}
}

// wide makes a shorter row, in which ev should be no slower than any peer.
func wide(name, load string, peers ...peer) row {
	r := served(name, load).lasting(0.5)
	for _, p := range peers {
		r.peers = append(r.peers, p.by(1))
	}
	return r
}

func micro(name, group string, peers ...peer) row {
	return row{name: name, lines: []string{name}, unit: "ns", ev: "micro " + group, peers: peers}
}

func timerRows() (rows []row) {
	for _, line := range timerLines {
		libev := libevOps
		if strings.HasSuffix(line, "/10000") {
			libev = libev.by(1)
		}
		rows = append(rows, micro(line, "timers", libev))
	}
	return rows
}

func (r row) on(command string) row         { r.ev = command; return r }
func (r row) lasting(span float64) row      { r.span = span; return r }
func (r row) reading(line, unit string) row { r.lines, r.unit = []string{line}, unit; return r }
func (p peer) by(target float64) peer       { p.target = target; return p }
func (p peer) chart() peer                  { p.charted = true; return p }
