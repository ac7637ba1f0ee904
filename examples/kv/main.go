// Kv is a key-value server that speaks the Redis protocol. It knows PING, GET, SET (with
// EX or PX), DEL, EXPIRE and TTL.
//
//	kv [ADDRESS]
package main

import (
	"cmp"
	"flag"
	"log"

	"github.com/ev/ev"
)

func main() {
	flag.Usage = func() { log.Print("usage: kv [ADDRESS]") }
	flag.Parse()
	loop := ev.Default()
	db := &store{loop: loop, entries: map[string]*entry{}}

	// One loop runs one callback at a time, so the store needs no lock, and all clients
	// can share these buffers.
	var args [][]byte
	var answer reply
	server, err := loop.Listen("tcp", cmp.Or(flag.Arg(0), "127.0.0.1:6379"), &ev.Config{
		Split: splitCommand,
		OnMessage: func(c *ev.Conn, command []byte) {
			if args = appendArgs(args[:0], command); len(args) > 0 {
				answer = db.execute(answer[:0], args[0], args[1:])
				_, _ = c.Write(answer) // the replies to a pipeline leave together
			}
		},
		HighWater: -1, // Redis clients write a whole pipeline before they read
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Println("listening on", server.Addr())
	if err := loop.Run(ev.UntilDone); err != nil {
		log.Fatal(err)
	}
}
