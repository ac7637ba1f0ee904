// Proxy forwards TCP connections to a target, in constant memory and with half-closes
// and resets intact. Given a certificate it speaks TLS to its clients. On SIGINT or SIGTERM it stops
// accepting, and gives the connections that it has some time to finish.
//
//	proxy [-listen ADDRESS] [-cert FILE -key FILE] [-grace DURATION] TARGET
package main

import (
	"crypto/tls"
	"flag"
	"io"
	"log"
	"os"
	"syscall"
	"time"

	"github.com/ev/ev"
)

func logTrouble(_ *ev.Conn, reason error) {
	if reason != io.EOF {
		log.Println("closed:", reason)
	}
}

func main() {
	address := flag.String("listen", "127.0.0.1:8000", "the `address` to listen on")
	cert := flag.String("cert", "", "a certificate `file`, to serve TLS")
	key := flag.String("key", "", "its private key `file`")
	grace := flag.Duration("grace", 30*time.Second, "how long connections may go on after a signal")
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: proxy [flags] TARGET")
	}

	loop := ev.Default()
	front := &ev.Config{
		OnOpen:  func(client *ev.Conn) { ev.Relay(client, loop.Dial("tcp", flag.Arg(0), nil)) },
		OnClose: logTrouble,
	}
	if *cert != "" || *key != "" {
		pair, err := tls.LoadX509KeyPair(*cert, *key)
		if err != nil {
			log.Fatal(err)
		}
		front.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	}
	server, err := loop.Listen("tcp", *address, front)
	if err != nil {
		log.Fatal(err)
	}
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		w := loop.NewSignal(sig, func(w *ev.Watcher) {
			w.Stop() // the same signal again kills the process
			server.Shutdown(*grace, nil)
			log.Println("shutting down")
		})
		w.SetRef(false) // Run ends with the last connection
		w.Start()
	}
	log.Println("listening on", server.Addr())
	if err := loop.Run(ev.UntilDone); err != nil {
		log.Fatal(err)
	}
}
