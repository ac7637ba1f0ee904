package ev_test

import (
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/ev/ev"
	"golang.org/x/sys/unix"
)

// Of the members of a room on two workers, some never read and some vanish. The rest hear all, in order.
func TestWebSocketBroadcastsToACrowd(t *testing.T) {
	crowd, rounds := 1000, 20
	if testing.Short() || RaceEnabled {
		crowd = 100
	}
	line := func(i int) string { return strconv.Itoa(i) + strings.Repeat(" tick", i*i) }
	eachConnRig(t, func(r connRig) {
		var members sync.Map
		var joined, left atomic.Int64
		ws := WebSocket{Compress: true}
		server := r.listen("tcp", ws.Config(&Config{
			Workers: r.workers(2), Linger: 100 * time.Millisecond,
			OnOpen:  func(c *Conn) { members.Store(c, true); joined.Add(1) },
			OnClose: func(*Conn, error) { left.Add(1) },
		}))
		var clients []*connProbe
		var leavers []wsPeer
		for i := range crowd {
			switch i % 20 {
			case 0:
				r.join(server) // it never reads
			case 1:
				leavers = append(leavers, r.join(server, deflateField))
			default:
				p := &connProbe{r: r}
				_, err := WebSocket{Compress: i%2 == 0}.Dial(r.Loop, wsURL("ws", server.Addr()), p.observe(Config{}))
				check(r.t, err)
				clients = append(clients, p)
			}
		}
		r.until(func() bool { return joined.Load() == int64(crowd) })
		var want []string
		for i := range rounds {
			text := line(i)
			want = append(want, text)
			for member := range members.Range {
				c := member.(*Conn)
				check(r.t, c.Loop().Post(func() { _, _ = c.WriteString(text) }))
			}
			if i < len(leavers) {
				leavers[i].reset()
			}
		}
		for _, p := range clients {
			p.gets(want...)
		}
		server.Shutdown(-1, nil)
		for _, p := range clients {
			p.endsWithCode(1001, io.EOF)
		}
		r.until(func() bool { return left.Load() == int64(crowd) })
	})
}

func TestWebSocketSendsFromManyGoroutinesKeepTheirOrder(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{}, Config{})
		const senders, each = 4, 50
		for sender := range senders {
			go func() {
				for i := range each {
					_ = p.Send([]byte{byte(sender), byte(i)})
				}
			}()
		}
		var counts [senders]byte
		for range senders * each {
			msg := peer.next().payload
			mustEqual(r.t, msg[1], counts[msg[0]])
			counts[msg[0]]++
		}
	})
}

func TestWebSocketKeepsOneCopyOfALargeBroadcast(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for _, compress := range []bool{false, true} {
			if compress && RaceEnabled { // which makes pools forget at random
				continue
			}
			var members []*Conn
			server := r.listen("unix", WebSocket{Compress: compress}.Config(&Config{OnOpen: func(c *Conn) { members = append(members, c) }}))
			var last wsPeer
			for range 50 {
				last = r.join(server, deflateField)
			}
			text := strings.Map(func(c rune) rune { return 'a' + c%16 }, string(bulk())) // it deflates to some 600 KB
			before := liveHeap()
			for _, c := range members {
				_, _ = c.WriteString(text)
			}
			grown := liveHeap() - before
			r.require(grown < 8<<20, "50 queues took %d bytes, with compression %v", grown, compress)
			f := last.next()
			r.require(f == textFrame(text) && !compress || inflated(f.payload) == text, "got %v", f)
		}
	})
}

func TestWebSocketThatIsIdleHoldsLittle(t *testing.T) {
	const crowd = 200
	eachConnRig(t, func(r connRig) {
		echoed := 0
		server := r.listen("unix", WebSocket{Compress: true}.Config(&Config{OnMessage: func(c *Conn, msg []byte) { echoed++; echoBytes(c, msg) }}))
		talk := withFields(wsRequest, deflateField) + string(encodeFrames(true, wsFrame{fin | rsv1 | opText, deflated(strings.Repeat("x", 5000))}))
		admit := func() int64 {
			for range crowd {
				sendNow(r.bareClient(server), []byte(talk))
				want := echoed + 1
				r.until(func() bool { return echoed == want })
			}
			r.settle()
			return liveHeap()
		}
		before := admit()
		each := (admit() - before) / crowd
		r.require(each < 1024, "a connection and the test's record of its client hold %d bytes", each)
	})
}

func TestWebSocketFragmentsCountAgainstTheBudget(t *testing.T) {
	eachBackend(t, func(t *testing.T, silent *Loop) {
		l, err := New(Options{Logger: *LoggerOf(silent), MaxBuffered: 1 << 20})
		check(t, err)
		defer l.Close()
		r := connRig{l, t}
		p, peer := r.wsAccept(WebSocket{}, Config{})
		part := string(bulk()[:500_000])
		peer.startSending(encodeFrames(true, wsFrame{opBinary, part}, wsFrame{opMore, part}, wsFrame{opMore, part}))
		p.endsWith(ErrOverBudget)
	})
}

func TestWebSocketMessageAllocatesNothing(t *testing.T) {
	if RaceEnabled {
		t.Skip("the race detector allocates")
	}
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{}, Config{})
		p.SetConfig(WebSocket{}.Config(&wsEcho)) // the probe allocates
		fd := duplicateSocket(r.t, peer.Conn)
		defer unix.Close(fd)
		for _, size := range []int{10, 3000, 2 * largeWrite} {
			msg := strings.Repeat("x", size)
			request := encodeFrames(peer.isClient, textFrame(msg), wsFrame{opBinary, msg}, wsFrame{fin | opPing, "x"}, wsFrame{fin | opMore, ""})
			reply := encodeFrames(!peer.isClient, textFrame(msg), wsFrame{fin | opPong, "x"}, wsFrame{fin | opBinary, msg})
			allocations := testing.AllocsPerRun(5, func() { // which rounds down, so each run has many messages
				for range 10 {
					for sent, got := 0, 0; got < len(reply); _ = r.Run(NoWait) {
						sent += sendNow(fd, request[sent:])
						n, _ := unix.Read(fd, reply)
						got += max(n, 0)
					}
				}
			})
			r.require(allocations == 0, "%v allocations for 20 messages of %d bytes", allocations, size)
		}
	})
}

func TestWebSocketKeepsToARate(t *testing.T) {
	eachRole(t, func(r connRig, open wsOpener) {
		p, peer := open(WebSocket{}, Config{})
		p.Throttle(Write, NewRate(500_000))
		msg, began := string(bulk()[:50_000]), time.Now()
		_, _ = p.WriteString(msg)
		peer.gets(wsFrame{fin | opBinary, msg})
		r.require(time.Since(began) > 50*time.Millisecond, "it took only %v", time.Since(began))
	})
}

func TestWebSocketCarriesRPC(t *testing.T) {
	eachWayIn(t, func(r connRig, serve func(*Config) *Server) {
		var answer func(string, error)
		methods := RPC()
		Handle(methods, "add", func(_ *Conn, p [2]int, reply func(int, error)) { reply(p[0]+p[1], nil) })
		Handle(methods, "wait", func(_ *Conn, _ any, reply func(string, error)) { answer = reply })
		server := serve(WebSocket{}.Config(methods))

		caller := RPC()
		caller.Linger = -1 // it will close while the server owes it a reply
		c, err := WebSocket{}.Dial(r.Loop, wsURL("ws", server.Addr()), caller)
		check(r.t, err)
		var sum int
		check(r.t, r.start(func() (err error) { sum, err = Await[int](context.Background(), c, "add", []int{1, 2}); return err })())
		mustEqual(r.t, sum, 3)

		waits := textFrame(`{"jsonrpc": "2.0",` + "\n" + `"id": 1, "method": "wait"}`) // a message may span lines
		answersBeforeClosing := func(peer wsPeer, code int) {
			r.t.Helper()
			peer.seesNothing()
			answer("done", nil)
			f := peer.next()
			r.require(f.first == fin|opText && strings.Contains(f.payload, `"result":"done"`), "got %v", f)
			peer.getsClose(code)
		}
		peer := r.join(server)
		peer.sends(waits, closeFrame(1000, ""))
		answersBeforeClosing(peer, 1000)

		peer = r.join(server)
		peer.sends(waits, wsFrame{fin | 3, ""})
		answersBeforeClosing(peer, 1002)

		var failure error
		check(r.t, Invoke(context.Background(), c, "wait", nil, func(_ string, err error) { failure = err }))
		r.settle()
		check(r.t, c.Close())
		r.until(func() bool { return failure != nil })
		mustMatch(r.t, failure, net.ErrClosed)

		peer = r.join(server)
		peer.sends(waits)
		r.settle()
		server.Shutdown(-1, nil)
		answersBeforeClosing(peer, 1001)
	})
}
