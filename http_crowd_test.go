package ev_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

func TestHTTPClientsThatStallStayWithinTheBudget(t *testing.T) {
	const budget, clients = 8 << 20, 40
	small := bulk()[:4<<10]
	for name, request := range map[string]string{
		"one large reply": getRequest("/large"),
		"a pipeline":      strings.Repeat(plainGet, 2000),
	} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && name != "a pipeline" {
				t.Skip("a stall takes a second to be noticed")
			}
			eachBackend(t, func(t *testing.T, probe *Loop) {
				l, err := New(Options{Logger: *LoggerOf(probe), MaxBuffered: budget})
				check(t, err)
				t.Cleanup(func() { _ = l.Close() })
				r, most := connRig{l, t}, int64(0)
				cfg := HTTPServer(func(w Reply, r *Request) {
					if string(r.Target) == "/large" {
						_ = w.Send(200, bulk())
					} else {
						_ = w.Send(200, small)
					}
				})
				closes, server := reportCloses(cfg), r.listen("unix", cfg)
				for range clients {
					p := r.connect(server.Addr())
					go func() { _, _ = io.WriteString(p, request) }()
				}
				r.until(func() bool {
					for name, value := range l.Stats().Counters() {
						if name == "bytes_buffered" {
							most = max(most, value)
						}
					}
					return len(closes) > 0 && errors.Is(<-closes, ErrOverBudget)
				})
				r.require(most > 0 && most < 2*budget, "%d bytes were buffered", most)
				reader := r.connect(server.Addr())
				reader.say("GET /large HTTP/1.0\r\n\r\n")
				got, err := reader.rest()
				r.require(err == nil && strings.HasSuffix(string(got), string(bulk())), "a new client got %d bytes, %v", len(got), err)
			})
		})
	}
}

func TestAPipelineOfFilesTakesFewDescriptors(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		const clients = 20
		file := bulkFile(r.t)
		server := r.listen("unix", HTTPServer(func(w Reply, _ *Request) {
			_ = w.Start(200, 16<<10)
			_ = w.SendFile(file, 0, 16<<10)
			_ = w.End()
		}))
		before := openFDs(r.t)
		for range clients {
			r.connect(server.Addr()).say(strings.Repeat(plainGet, 200))
		}
		r.settle()
		taken := openFDs(r.t) - before
		r.require(taken <= clients*6, "%d clients have taken %d descriptors", clients, taken)
	})
}

func TestAnIdleHTTPConnectionHoldsNoRequest(t *testing.T) {
	const conns = 400
	eachConnRig(t, func(r connRig) {
		served := 0
		server := r.listen("unix", HTTPServer(func(w Reply, _ *Request) { served++; _ = w.Send(200, nil) }))
		clients := make([]int, 0, conns+1)
		r.t.Cleanup(func() {
			for _, fd := range clients {
				_ = unix.Close(fd)
			}
		})
		ask := func() {
			fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
			check(r.t, err)
			clients = append(clients, fd)
			check(r.t, unix.Connect(fd, &unix.SockaddrUnix{Name: server.Addr().String()}))
			sendNow(fd, []byte(plainGet+chunkedHead+"1\r\na\r\n0\r\n\r\n"))
			for served = 0; served < 2; {
				check(r.t, r.Run(Once))
			}
		}
		ask() // the loop's own buffers are not the connections'
		before := liveHeap()
		for range conns {
			ask()
		}
		r.settle()
		each := (liveHeap() - before) / conns
		r.require(each < 600, "an idle connection holds %d bytes", each)
	})
}
