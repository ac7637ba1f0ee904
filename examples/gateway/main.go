// Gateway is a front server on worker loops. Apart from /api/, each path needs the token that
// is in $GATEWAY_TOKEN, as "Authorization: Bearer TOKEN" or as "?token=TOKEN".
//
//	GET /subscribe           a WebSocket that gets all that is published
//	POST /publish            sends its body to every subscriber
//	PUT /upload              stores its body in DIRECTORY, and answers with the file's name
//	/api/...                 is passed on to UPSTREAM, such as http://127.0.0.1:9000
//	/metrics, /debug/pprof/  are served by net/http
//
//	gateway ADDRESS UPSTREAM DIRECTORY
package main

import (
	"cmp"
	"context"
	"crypto/subtle"
	"fmt"
	"log"
	"net/http"
	_ "net/http/pprof"
	"net/url"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/ev/ev"
)

const (
	maxMessage = 64 << 10
	maxBacklog = 1 << 20 // a subscriber that falls so far behind is dropped
	maxUpload  = 4 << 30
	grace      = 10 * time.Second
)

// A gateway does not change once it serves, so all loops may read it.
type gateway struct {
	token, upstream, directory string
	workers                    map[*ev.Loop]*worker
	subscriber                 *ev.Config
	handOver                   func(ev.Reply, *ev.Request)
}

// A worker is the state that belongs to one loop.
type worker struct {
	subscribers map[*ev.Conn]bool
	client      *ev.HTTPClient
}

// route gets each request before any of its body is read.
func (g *gateway) route(w ev.Reply, r *ev.Request) {
	path, query, _ := strings.Cut(string(r.Target), "?")
	switch decoded, err := url.PathUnescape(path); {
	case err != nil || strings.Contains(decoded, "/.."): // the upstream server might leave /api/ by it
		_ = w.Send(400, nil)
	case strings.HasPrefix(path, "/api/"):
		proxy(w, r, g.workers[w.Conn().Loop()].client, g.upstream)
	case !g.hasToken(r.Header, query):
		_ = w.Send(401, nil, "WWW-Authenticate", "Bearer")
	case path == "/subscribe":
		_ = w.Upgrade(g.subscriber) // it answers a bad handshake itself
	case path == "/publish" && r.Method == "POST":
		w.OnBody(maxMessage, nil) // publish gets the whole of it
	case path == "/upload" && r.Method == "PUT":
		upload(w, g.directory)
	default:
		g.handOver(w, r)
	}
}

func (g *gateway) hasToken(header ev.Header, query string) bool {
	values, _ := url.ParseQuery(query)
	given := values.Get("token")
	if words := strings.Fields(string(header.Get("Authorization"))); len(words) == 2 && strings.EqualFold(words[0], "Bearer") {
		given = cmp.Or(given, words[1])
	}
	return subtle.ConstantTimeCompare([]byte(given), []byte(g.token)) == 1
}

// publish answers once every loop has queued the message, so a publisher cannot outrun them.
func (g *gateway) publish(w ev.Reply, r *ev.Request) {
	message := string(r.Body)
	_ = w.Conn().Go(func() func() {
		for loop, worker := range g.workers {
			_ = loop.Call(func() {
				for c := range worker.subscribers {
					_, _ = c.WriteString(message) // a failure goes to OnClose
				}
			})
		}
		return func() { _ = w.Send(204, nil) }
	})
}

func (g *gateway) metrics(w http.ResponseWriter, _ *http.Request) {
	totals := map[string]int64{}
	for loop, worker := range g.workers {
		_ = loop.Call(func() {
			totals["subscribers"] += int64(len(worker.subscribers))
			for name, value := range loop.Stats().Counters() {
				totals[name] += value
			}
		})
	}
	for name, value := range totals {
		fmt.Fprintf(w, "gateway_%s %d\n", name, value)
	}
}

func main() {
	if len(os.Args) != 4 || os.Getenv("GATEWAY_TOKEN") == "" {
		log.Fatal("usage: GATEWAY_TOKEN=TOKEN gateway ADDRESS UPSTREAM DIRECTORY")
	}
	g := &gateway{token: os.Getenv("GATEWAY_TOKEN"), upstream: os.Args[2], directory: os.Args[3], workers: map[*ev.Loop]*worker{}}
	group, err := ev.NewGroup(runtime.GOMAXPROCS(0), ev.Options{})
	check(err)
	for _, loop := range group.Loops() {
		g.workers[loop] = &worker{subscribers: map[*ev.Conn]bool{}, client: loop.NewHTTPClient(nil)}
	}
	g.subscriber = ev.WebSocket{}.Config(&ev.Config{
		OnOpen:     func(c *ev.Conn) { g.workers[c.Loop()].subscribers[c] = true },
		OnClose:    func(c *ev.Conn, _ error) { delete(g.workers[c.Loop()].subscribers, c) },
		MaxMessage: maxMessage, MaxBuffered: maxBacklog,
	})

	http.HandleFunc("GET /metrics", g.metrics)
	web := &http.Server{WriteTimeout: time.Minute}
	listener, handOver := ev.HTTPHandover()
	g.handOver = handOver
	go func() { _ = web.Serve(listener) }() // it ends with Shutdown

	loop, cfg := ev.Default(), ev.HTTPServer(g.publish, g.route)
	cfg.Workers = group
	server, err := loop.Listen("tcp", os.Args[1], cfg)
	check(err)
	stop := loop.NewSignal(syscall.SIGTERM, func(*ev.Watcher) { server.Shutdown(grace, nil) })
	stop.SetRef(false)
	stop.Start()
	log.Println("listening on", server.Addr())
	check(loop.Run(ev.UntilDone))

	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	check(cmp.Or(web.Shutdown(ctx), group.Close()))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
