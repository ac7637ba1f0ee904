// Kv is a key-value server that speaks the Redis protocol. It knows PING, GET, SET (with
// EX or PX), DEL, EXPIRE, TTL, ECHO, INFO and QUIT.
//
//	kv [ADDRESS]
package main

import (
	"cmp"
	"errors"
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
	var answer replier
	server, err := loop.Listen("tcp", cmp.Or(flag.Arg(0), "127.0.0.1:6379"), &ev.Config{
		OnInput: func(c *ev.Conn, data []byte, seen int) (int, error) {
			size, err := ev.State[scanner](c, nil).scan(data, seen)
			if size == 0 || err != nil {
				return 0, err
			}
			if args, err = appendArgs(args[:0], data[:size]); len(args) > 0 && err == nil {
				answer.conn = c
				execute(db, &answer, args[0], args[1:])
			}
			return size, err
		},
		OnClosing: func(c *ev.Conn, _ []byte, reason error) {
			if bad, ok := errors.AsType[protocolError](reason); ok {
				answer.conn = c
				answer.fail("%v", bad)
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
