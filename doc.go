// Package ev is an event loop: libev's watchers, and connections built from them.
//
// A [Loop] waits for events and runs the callbacks of its watchers, one at a time.
// There are watchers for descriptors ([Loop.NewIO]), time ([Loop.NewTimer],
// [Loop.NewPeriodic]), signals ([Loop.NewSignal]), processes ([Loop.NewChild]),
// files ([Loop.NewStat]), other goroutines ([Loop.NewAsync]) and the phases of the
// loop itself ([Loop.NewHook]). Make a watcher, start it, and call [Loop.Run].
//
// # Connections
//
// [Loop.Listen] and [Loop.Dial] make stream connections. A [Config] holds their
// callbacks, framing, limits and TLS. This is a server that echoes lines:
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
// An idle [Conn] has no goroutine, and it holds no buffer unless it uses TLS. All the
// connections of a loop share a memory budget, [Options.MaxBuffered]. A [Group] spreads
// connections over several cores, and [Relay] joins two connections, as a proxy does.
//
// [HTTPServer], [WebSocket.Config] and [RPC] each return a Config that speaks a protocol.
// There are also clients for HTTP ([Loop.NewHTTPClient]) and WebSocket ([WebSocket.Dial]),
// UDP sockets ([Loop.ListenPacket]), and ways to take sockets from package net and to give
// them back ([Loop.Adopt], [Loop.Serve], [Conn.Detach]).
//
// # The goroutine rule
//
// A loop, and all that is made from it, belongs to the goroutine that runs it. Call
// their methods from callbacks, or before and after Run. Only these may be called
// from any goroutine: [Loop.Post], [Async.Send], [Conn.Send], [Conn.Loop], [Conn.Config],
// [Server.Addr], [PacketConn.Send], [PacketConn.Addr], [Group.Next] and [Group.Loops].
// [Loop.Call], [Await] and [Group.Close] are for other goroutines only: they wait for a
// loop, so a callback must not call them. A [Config] and a [Rate] belong to no loop, and
// several loops may share them.
//
// A callback that blocks holds up its whole loop. Hand blocking work to [Conn.Go] if it
// is done for a connection, and otherwise to [Go].
//
// # Callbacks and errors
//
// A callback never runs inside the call that caused it. The bytes that a callback gets
// are valid only until it returns. A byte slice that you pass to the package may be
// reused as soon as the call returns.
//
// Misuse of the package panics. Any other failure is an error that [errors.Is] can tell
// apart: [net.ErrClosed], [os.ErrDeadlineExceeded], [io.ErrUnexpectedEOF], an errno, or
// one of this package's errors.
package ev
