package ev_test

import (
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// replyLater answers each line in capitals, after work that waits for a value from gate.
func replyLater(gate <-chan struct{}) Config {
	return Config{Split: Lines, OnMessage: func(c *Conn, msg []byte) {
		line := string(msg)
		_ = c.Go(func() func() {
			<-gate
			return func() { _, _ = c.WriteString(strings.ToUpper(line)) }
		})
	}}
}

func TestGoHoldsBackTheNextMessageAndEOF(t *testing.T) {
	eachSecurity(t, func(r connRig, accept acceptor) {
		gate := make(chan struct{})
		p, peer := accept(replyLater(gate))
		peer.say("a\nb\nc\n")
		peer.halfClose()
		for i := range 3 {
			r.until(func() bool { return len(p.messages) > i })
			p.Pause() // which is apart from the wait for the work
			p.Resume()
			r.settle()
			r.require(len(p.messages) == i+1 && !p.closed, "%q were delivered; closed with %v", p.messages, p.reason)
			gate <- struct{}{}
		}
		peer.receivesAll([]byte("ABC"))
		p.endsWith(io.EOF)
	})
}

func TestTheEndOfGoDoesNotUndoAPause(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		gate := make(chan struct{})
		p, peer := r.accept("tcp", replyLater(gate))
		peer.say("a\nb\n")
		p.gets("a")
		p.Pause()
		close(gate)
		peer.receives([]byte("A"))
		r.settle()
		p.gets("a")
		p.Resume()
		peer.receives([]byte("B"))
	})
}

func TestInputWaitsForTheLastOfSeveralGos(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{})
		gate := make(chan struct{})
		for range 3 {
			_ = p.Go(func() func() { <-gate; return nil })
		}
		peer.say("?")
		for range 3 {
			r.settle()
			p.gets()
			gate <- struct{}{}
		}
		p.gets("?")
	})
}

func TestShutdownAndIdleTimeoutWaitForGo(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		gate, pass := make(chan struct{}), r.freeze()
		cfg := replyLater(gate)
		cfg.IdleTimeout = time.Second
		p, peer := r.accept("tcp", cfg)
		peer.say("a\n")
		p.awaitInput(2)
		pass(0)
		p.server.Shutdown(time.Hour, nil)
		pass(time.Minute)
		pass(time.Minute)
		close(gate)
		peer.receivesAll([]byte("A"))
	})
}

func TestACutDuringGoResetsThePeer(t *testing.T) {
	eachSecurity(t, func(r connRig, accept acceptor) {
		gate := make(chan struct{})
		defer close(gate)
		p, peer := accept(replyLater(gate))
		peer.say("a\n")
		p.gets("a")
		check(r.t, p.server.Close())
		peer.seesReset()
	})
}

func TestGoServesACrowdOfWhichSomePanicAndSomeLeave(t *testing.T) {
	const clients = 600
	eachConnRig(t, func(r connRig) {
		r.settle()
		goroutines, closes := runtime.NumGoroutine(), 0
		_, peers := r.crowd(clients, Config{Split: Lines, OnClose: func(*Conn, error) { closes++ }, OnMessage: func(c *Conn, msg []byte) {
			line := string(msg)
			_ = c.Go(func() func() {
				switch line {
				case "panic":
					panic(line)
				case "exit":
					runtime.Goexit()
				}
				return func() { _, _ = c.WriteString(line) }
			})
		}})
		for i, peer := range peers {
			if peer.say([]string{"a\nb\n", "a\nb\n", "panic\n", "exit\n"}[i%4]); i%4 == 1 {
				peer.reset()
			} else {
				peer.halfClose()
			}
		}
		r.until(func() bool { return closes == clients })
		for i, peer := range peers {
			if i%4 == 0 {
				peer.hear("ab")
				peer.hearEOF()
			} else if i%4 > 1 {
				peer.seesResetByItself()
			}
		}
		eventually(r.t, "the goroutines have ended", func() bool { return runtime.NumGoroutine() <= goroutines })
	})
}
