package ev_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

func postOf(length int, fields ...string) string {
	return fmt.Sprintf("%s%sContent-Length: %d\r\n\r\n", postHead, strings.Join(fields, ""), length)
}

const expectField = "Expect: 100-continue\r\n"

// nowAndLater runs test with an onHeader that decides at once, and with one that decides later.
func nowAndLater(t *testing.T, test func(t *testing.T, l *Loop, decide func(func()))) {
	t.Run("now", func(t *testing.T) {
		eachBackend(t, func(t *testing.T, l *Loop) { test(t, l, func(fn func()) { fn() }) })
	})
	t.Run("later", func(t *testing.T) {
		eachBackend(t, func(t *testing.T, l *Loop) {
			test(t, l, func(fn func()) { l.NewTimer(time.Millisecond, 0, func(*Timer) { fn() }).Start() })
		})
	})
}

func TestOnHeaderRefusesBeforeTheBodyIsSent(t *testing.T) {
	nowAndLater(t, func(t *testing.T, l *Loop, decide func(func())) {
		addr := serveInBackground(t, l, HTTPServer(describeRequest, func(w Reply, _ *Request) {
			decide(func() { _ = w.Send(401, nil) })
		}))
		for _, request := range []string{postOf(1<<30, expectField), postOf(len(plainGet)) + plainGet, postOf(1<<30) + string(bulk())} {
			p := dialWire(t, addr)
			p.say(plainGet + request)
			r, _ := p.hearReply("GET", 401)
			mustEqual(t, r.Close, false)
			r, _ = p.hearReply("POST", 401)
			mustEqual(t, r.Close, true)
			p.hearEOF() // the body has not been taken for a request
		}
	})
}

func TestOnBodyReadsEachFormOfRequestWholeOrInPieces(t *testing.T) {
	nowAndLater(t, func(t *testing.T, l *Loop, decide func(func())) {
		whole := listenLocally(t, l, HTTPServer(describeRequest, func(w Reply, _ *Request) {
			decide(func() { w.OnBody(0, nil) })
		}))
		pieces := serveInBackground(t, l, HTTPServer(nil, func(w Reply, r *Request) {
			text := fmt.Appendf(nil, "%s %s %s ", r.Method, r.Target, r.Header.Get("Host"))
			decide(func() {
				inside := true
				w.OnBody(0, func(piece []byte, last bool) {
					if inside || len(piece) == 0 && !last {
						t.Errorf("a piece of %d bytes, inside OnBody: %v", len(piece), inside)
					}
					if text = append(text, piece...); last {
						_ = w.Send(200, text)
					}
				})
				inside = false
			})
		}))
		for _, addr := range []string{whole, pieces} {
			p := dialWire(t, addr)
			slow, all := newWirePeer(t, trickling(l, p.Conn)), ""
			for _, good := range goodRequests {
				slow.say(good.text)
				p.hearBody(good.want)
				all += good.text
			}
			p.say(all + plainGet)
			p.halfClose()
			for _, good := range goodRequests {
				p.hearBody(good.want)
			}
			p.hearBody("GET / h ")
			p.hearEOF()
		}
	})
}

func TestOnBodyHasALimitOfItsOwn(t *testing.T) {
	nowAndLater(t, func(t *testing.T, l *Loop, decide func(func())) {
		cuts := make(chan error, 10)
		cfg := HTTPServer(func(w Reply, _ *Request) { _ = w.Send(200, nil) }, func(w Reply, r *Request) {
			var take func([]byte, bool)
			if r.Header.Get("Pieces") != nil {
				take = func(_ []byte, last bool) {
					if last {
						_ = w.Send(200, nil)
					}
				}
			}
			decide(func() {
				w.OnBody(4, take)
				w.OnClose(func(err error) { cuts <- err })
			})
		})
		cfg.MaxMessage = 2
		addr := serveInBackground(t, l, cfg)
		for _, mode := range []string{"", "Pieces: yes\r\n"} {
			chunked := postHead + mode + "Transfer-Encoding: chunked\r\n\r\n"
			for _, tooLarge := range []string{postOf(5, mode, expectField), chunked + "3\r\nabc\r\n2\r\n"} {
				p := dialWire(t, addr)
				p.say(postOf(4, mode, expectField))
				p.hearReply("POST", 100)
				p.say("abcd" + chunked + "3\r\nabc\r\n1\r\nd\r\n0\r\n\r\n" + tooLarge)
				p.hearBody("")
				p.hearBody("")
				p.hearReply("POST", 413)
				p.hearEOF()
				mustMatch(t, receive(t, cuts), ErrTooLarge)
			}
		}
	})
}

func TestOnBodyHoldsBackTheClientWhilePaused(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		var c *Conn
		var got []byte
		body, paused := bytes.Repeat(bulk(), 10), false
		peer := r.connect(r.listen("tcp", HTTPServer(nil, func(w Reply, _ *Request) {
			c = w.Conn()
			w.OnBody(-1, func(piece []byte, last bool) {
				r.require(!paused, "a piece came during a pause")
				if paused = got == nil; paused {
					c.Pause()
				}
				if got = append(got, piece...); last {
					_ = w.Send(204, nil)
				}
			})
		})).Addr())
		sent := peer.startSending(append([]byte(postOf(len(body))), body...))
		r.until(func() bool { return paused })
		r.settle()
		paused = false
		c.Resume()
		check(r.t, sent())
		peer.receives([]byte("HTTP/1.1 204"))
		r.require(bytes.Equal(got, body), "got %d bytes of %d", len(got), len(body))
	})
}

func TestABodyThatIsCutIsNeverTheLast(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		began, cuts := make(chan bool, 1), make(chan error, 1)
		cfg := HTTPServer(nil, func(w Reply, r *Request) {
			w.OnClose(func(err error) { cuts <- err })
			w.OnBody(0, func(_ []byte, last bool) { began <- last })
		})
		cfg.IdleTimeout = 500 * time.Millisecond
		addr := serveInBackground(t, l, cfg)
		for want, cut := range map[error]func(wirePeer){
			io.ErrUnexpectedEOF:    wirePeer.halfClose,
			os.ErrDeadlineExceeded: func(wirePeer) {},
			net.ErrClosed:          wirePeer.reset,
			errors.New("400"):      func(p wirePeer) { p.say("no size\r\n"); p.hearReply("POST", 400) },
		} {
			p := dialWire(t, addr)
			p.say(chunkedHead + "1\r\na\r\n")
			mustEqual(t, receive(t, began), false)
			cut(p)
			if err := receive(t, cuts); want.Error() != "400" {
				mustMatch(t, err, want)
			}
			mustEqual(t, len(began), 0)
		}
	})
}

func TestAReplyMayStreamWhileItsRequestDoes(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		addr := serveInBackground(t, l, HTTPServer(nil, func(w Reply, _ *Request) {
			w.OnBody(-1, func(piece []byte, last bool) {
				if _, _ = w.Write(piece); last || string(piece) == "!" {
					_ = w.End()
				}
			})
			_ = w.Start(200, -1, "Date", "d")
		}))
		const started = "HTTP/1.1 200 OK\r\nDate: d\r\nTransfer-Encoding: chunked\r\n\r\n"
		p := dialWire(t, addr)
		p.say(postOf(2, expectField))
		p.hear("HTTP/1.1 100 Continue\r\n\r\n" + started)
		p.say("a")
		p.hear("1\r\na\r\n")
		p.say("b" + postOf(1+len(plainGet)) + "!")
		p.hear("1\r\nb\r\n0\r\n\r\n" + started + "1\r\n!\r\n0\r\n\r\n")
		p.say(plainGet)
		p.hearEOF()

		p = dialWire(t, addr)
		p.say(chunkedHead)
		p.hear(started)
		p.say("no size\r\n")
		p.hearEOF() // without the last chunk
	})
}

func TestManyUploadsOfWhichSomeStallAndSomeLeave(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		const clients = 300
		cuts := make(chan error, clients)
		addr := serveInBackground(t, l, HTTPServer(nil, func(w Reply, _ *Request) {
			var body []byte
			w.OnClose(func(err error) { cuts <- err })
			w.OnBody(0, func(piece []byte, last bool) {
				if body = append(body, piece...); last {
					_ = w.Send(200, body)
				}
			})
		}))
		peers := make([]wirePeer, clients)
		for i := range peers {
			peers[i] = dialWire(t, addr)
			peers[i].say(postOf(8, expectField))
			peers[i].hearReply("POST", 100)
			peers[i].say(fmt.Sprintf("%04d", i))
		}
		for i := 0; i < clients; i += 3 {
			peers[i].reset()
			peers[i+1].say("done")
			peers[i+1].hearBody(fmt.Sprintf("%04ddone", i+1))
			mustMatch(t, receive(t, cuts), net.ErrClosed)
		}
		mustEqual(t, len(cuts), 0)
	})
}
