package ev_test

import (
	"io"
	"testing"
	"time"

	. "github.com/ev/ev"
)

func TestWaitingForASharedRateIsNotIdleness(t *testing.T) {
	const clients, size = 200, 4 << 10 // which take several times IdleTimeout
	for direction, name := range map[Events]string{Write: "downloads", Read: "uploads"} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				var reasons []error
				shared, received := NewRate(1<<20), 0
				cfg := Config{
					IdleTimeout: 250 * time.Millisecond,
					OnMessage:   func(_ *Conn, msg []byte) { received += len(msg) },
					OnClose:     func(_ *Conn, reason error) { reasons = append(reasons, reason) },
				}
				conns, peers := r.crowd(clients, Config{})
				for i, c := range conns {
					c.SetConfig(&cfg)
					if c.Throttle(direction, shared); direction == Write {
						echoBytes(c, bulk()[:size])
						check(r.t, c.Close())
					} else {
						peers[i].say(string(bulk()[:size]))
					}
					peers[i].halfClose()
				}
				r.until(func() bool { return len(reasons) == clients })
				for i, peer := range peers {
					r.require(reasons[i] == nil || reasons[i] == io.EOF, "one was closed with %v", reasons[i])
					if direction == Write {
						peer.hear(string(bulk()[:size]))
					}
					peer.hearEOF()
				}
				r.require(direction == Write || received == clients*size, "%d bytes were received", received)
			})
		})
	}
}

func TestConnectionsThatHaveGoneLeaveTheirRateToOthers(t *testing.T) {
	for name, leave := range map[string]func(*Conn, connPeer){
		"reset":   func(_ *Conn, peer connPeer) { peer.reset() },
		"aborted": func(c *Conn, _ connPeer) { c.Abort(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			eachConnRig(t, func(r connRig) {
				shared, closes := NewRate(20), 0 // so that even a byte for each would outlast the test's patience
				conns, peers := r.crowd(1000, Config{OnClose: func(*Conn, error) { closes++ }, OnOpen: func(c *Conn) {
					c.Throttle(Write, shared)
					echoBytes(c, bulk()[:1000])
				}})
				for i, c := range conns {
					leave(c, peers[i])
				}
				r.until(func() bool { return closes == len(conns) })
				p, peer := r.accept("tcp", Config{})
				p.Throttle(Write, shared)
				p.write([]byte("hi"))
				peer.receives([]byte("hi"))
			})
		})
	}
}

func TestEachOfACrowdGetsItsShareOfARateEverySecondOrSo(t *testing.T) {
	const perSecond, size = 10 << 20, 512 << 10
	eachConnRig(t, func(r connRig) {
		shared := NewRate(perSecond)
		conns, _ := r.crowd(1000, Config{})
		for _, c := range conns {
			c.Throttle(Write, shared)
			_, _ = c.WriteString(bulkText()[:size])
		}
		r.until(func() bool {
			moved, starved := 0, 0
			for _, c := range conns {
				if moved += size - c.Buffered(); c.Buffered() == size {
					starved++
				}
			}
			r.require(moved < 2*perSecond, "%d have got nothing of the first %d bytes", starved, moved)
			return starved == 0
		})
	})
}

func TestAPeerThatDoesNotReadLeavesItsRateToOthers(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		shared := NewRate(20 << 20)
		conns, peers := r.crowd(20, Config{})
		for _, c := range conns {
			c.Throttle(Write, shared)
			_, _ = c.WriteString(bulkText()[:2<<20])
		}
		peers[len(peers)-1].receives(bulk())
		r.settle()
	})
}
