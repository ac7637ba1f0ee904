// Package ev is an event loop: libev's watchers, and connections built from them.
//
// A [Loop] waits for events and runs the callbacks of its watchers, one at a time.
// There are watchers for descriptors ([Loop.NewIO]), time ([Loop.NewTimer],
// [Loop.NewPeriodic]), signals ([Loop.NewSignal]), processes ([Loop.NewChild]),
// files ([Loop.NewStat]), other goroutines ([Loop.NewAsync]) and the phases of the
// loop itself ([Loop.NewHook]). Make one, start it, and call [Loop.Run].
//
// [Loop.Listen] and [Loop.Dial] make stream connections. A [Config] holds their
// callbacks, framing, limits and TLS; [HTTPServer] and [RPC] fill one in. An idle
// [Conn] owns no buffer and no goroutine. A [Group] spreads them over several cores.
// This is a server that echoes lines:
//
//	loop := ev.Default()
//	_, err := loop.Listen("tcp", "localhost:7000", &ev.Config{
//		Split:     ev.Lines,
//		OnMessage: func(c *ev.Conn, line []byte) { fmt.Fprintf(c, "%s\n", line) },
//	})
//	if err != nil {
//		log.Fatal(err)
//	}
//	log.Fatal(loop.Run(ev.Forever))
//
// There is also an HTTP client ([Loop.NewHTTPClient]), UDP ([Loop.ListenPacket]), and a
// way to and from package net ([Loop.Adopt], [Loop.Serve], [Conn.Detach]).
//
// # The goroutine rule
//
// A loop, and all that is made from it, belongs to the goroutine that runs it. Call
// their methods from callbacks, or before and after Run. Only these may be called
// from anywhere: [Loop.Post], [Async.Send], [Conn.Send], [Conn.Loop], [Conn.Config],
// [Server.Addr], [PacketConn.Send], [PacketConn.Addr], [Group.Next] and [Group.Loops].
// Three more wait for a loop, and so
// must not be called on one: [Loop.Call], [Await] and [Group.Close]. A [Config] and a
// [Rate] belong to no loop, and may be shared by several.
//
// A callback that blocks holds up its whole loop. Hand such work to [Go].
//
// # Callbacks and errors
//
// A callback never runs inside the call that caused it. Bytes passed to a callback are
// valid until it returns; bytes passed to the package are never kept. Misuse panics.
// Failure is an error that [errors.Is] can tell apart: [net.ErrClosed],
// [os.ErrDeadlineExceeded], [io.ErrUnexpectedEOF], an errno, or one of this package's.
package ev
