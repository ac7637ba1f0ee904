// Echo sends back whatever its clients send. It drops those that are idle for a minute,
// and on SIGINT or SIGTERM it delivers what it owes before it exits.
//
//	echo [ADDRESS]
package main

import (
	"cmp"
	"flag"
	"log"
	"os"
	"syscall"
	"time"

	"github.com/ev/ev"
)

func main() {
	flag.Usage = func() { log.Print("usage: echo [ADDRESS]") }
	flag.Parse()
	loop := ev.Default()
	server, err := loop.Listen("tcp", cmp.Or(flag.Arg(0), "127.0.0.1:7000"), &ev.Config{
		OnMessage:   func(c *ev.Conn, msg []byte) { _, _ = c.Write(msg) },
		IdleTimeout: time.Minute,
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		w := loop.NewSignal(sig, func(w *ev.Watcher) {
			w.Stop() // the same signal again kills the process
			server.Shutdown(10*time.Second, nil)
		})
		w.SetRef(false) // Run ends with the server
		w.Start()
	}
	log.Println("listening on", server.Addr())
	if err := loop.Run(ev.UntilDone); err != nil {
		log.Fatal(err)
	}
}
