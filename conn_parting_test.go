package ev_test

import (
	"io"
	"net"
	"testing"
	"time"

	. "github.com/ev/ev"
)

func TestACutBeforeTheHandoverIsAReset(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{})
		p.write([]byte("a header"))
		check(r.t, p.Detach(func(_ net.Conn, _ []byte, err error) { mustMatch(r.t, err, net.ErrClosed) }))
		check(r.t, p.server.Close())
		peer.isReset()
	})
}

func TestACutRightAfterCloseStillLetsOnClosingWrite(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{OnClosing: func(c *Conn, _ []byte, _ error) { _, _ = c.WriteString(", trailer") }})
		p.write([]byte("body"))
		check(r.t, p.Close())
		check(r.t, p.server.Close())
		peer.receivesAll([]byte("body, trailer"))
		r.until(func() bool { return p.closed })
	})
}

func TestALastFrameDoesNotWaitForItsAnswerForEver(t *testing.T) {
	sayGoodbye := Config{
		OnClosing: func(*Conn, []byte, error) {},
		Frame: func(c *Conn, msg []byte, _ bool) (_, _ []byte, _ error) {
			if said := State[bool](c, nil); msg == nil && !*said {
				*said = true
				c.SetOwing(true, false)
				return nil, []byte("bye"), nil
			}
			return nil, msg, nil
		},
	}
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", sayGoodbye)
		check(r.t, p.Close())
		peer.receives([]byte("bye"))
		peer.halfClose()
		peer.receivesAll(nil)
		p.endsWith()

		*StallTimeoutOf(r.Loop) = time.Millisecond
		p, _ = r.accept("tcp", sayGoodbye)
		check(r.t, p.Close())
		r.until(func() bool { return p.closed })
		r.require(p.reason != nil && p.reason != io.EOF, "it closed with %v", p.reason)
	})
}

func TestACloseGoesOnAfterASendThatItsProtocolRefuses(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.accept("tcp", Config{Frame: func(*Conn, []byte, bool) (_, _ []byte, _ error) { return nil, nil, net.ErrClosed }})
		check(r.t, p.Send([]byte("refused")))
		check(r.t, p.Close())
		peer.receivesAll(nil)
	})
}
