package ev_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	. "github.com/ev/ev"
)

func TestRPCReadsWhatIsLeftAtEOF(t *testing.T) {
	const sum, three = `{"jsonrpc":"2.0","method":"sum","params":[1,2],"id":1}`, `{"jsonrpc":"2.0","result":3,"id":1}`
	eachBackend(t, func(t *testing.T, l *Loop) {
		cfg, _ := exampleRPC()
		reasons := reportCloses(cfg)
		addr := serveInBackground(t, l, cfg)
		for _, c := range []struct {
			rest, response string
			reason         error
		}{
			{sum, three, io.EOF},
			{"[" + sum + "]\r", "[" + three + "]", io.EOF},
			{`{"jsonrpc":"2.0","method":"later","id":1}`, `{"jsonrpc":"2.0","result":"late","id":1}`, io.EOF},
			{`{"jsonrpc":"2.0","method":"update","params":[1]}`, "", io.EOF},
			{sum[:len(sum)-1], rpcParseError, io.ErrUnexpectedEOF},
		} {
			p := dialWire(t, addr)
			p.say(sum + "\n" + c.rest)
			p.halfClose()
			if p.hearJSON(three); c.response != "" {
				p.hearJSON(c.response)
			}
			p.hearEOF()
			mustMatch(t, receive(t, reasons), c.reason)
		}
	})
}

func TestRPCCallerReadsAResponseThatEndsWithEOF(t *testing.T) {
	eachBackend(t, func(t *testing.T, l *Loop) {
		runInBackground(t, l)
		c := newRPCCaller(t, l)
		c.call(t.Context())
		c.say(`{"jsonrpc":"2.0","result":[1,2],"id":1}`)
		c.halfClose()
		mustEqual(t, receive(t, c.outcomes), "[1 2]")
	})
}

func TestRPCCallGetsItsOwnResultAfterSetConfig(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		for _, between := range []*Config{RPC(), nil} {
			cfg, held := keepRPCReplies()
			_, c := connectedPair(t, r.Loop, cfg, RPC())
			var failure error
			result := 0
			check(t, Invoke(t.Context(), c, "hold", nil, func(_ int, err error) { failure = err }))
			c.SetConfig(between)
			c.SetConfig(RPC())
			check(t, Invoke(t.Context(), c, "hold", nil, func(n int, _ error) { result = n }))
			r.until(func() bool { return len(*held) == 2 })
			(*held)[0](1, nil)
			(*held)[1](2, nil)
			r.until(func() bool { return result != 0 && failure != nil })
			mustEqual(t, result, 2)
			mustMatch(t, failure, net.ErrClosed)
		}
	})
}

func TestRPCCallSurvivesSetConfigToACopy(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		cfg, _ := exampleRPC()
		_, c := connectedPair(t, r.Loop, cfg, RPC())
		outcome := errors.New("none yet")
		check(t, Invoke(t.Context(), c, "later", nil, func(_ string, err error) { outcome = err }))
		changed := *c.Config()
		changed.MaxMessage = 100
		c.SetConfig(&changed)
		r.until(func() bool { return outcome == nil })
	})
}

func TestRPCRefusesAReplacedCallbackByName(t *testing.T) {
	l := newLoop(t)
	for name, replace := range map[string]func(*Config){
		"Split":      func(cfg *Config) { cfg.Split = Frames },
		"OnMessage":  func(cfg *Config) { cfg.OnMessage = echoBytes },
		"OnEOF":      func(cfg *Config) { cfg.OnEOF = nil },
		"OnShutdown": func(cfg *Config) { cfg.OnShutdown = stayOpen },
		"OnClosing":  func(cfg *Config) { cfg.OnClosing = func(*Conn, []byte, error) {} },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if refusal := fmt.Sprint(recover()); !strings.Contains(refusal, "Config."+name) {
					t.Errorf("the panic is %s", refusal)
				}
			}()
			cfg := RPC()
			replace(cfg)
			_, _ = l.Listen("tcp", "127.0.0.1:0", cfg)
		})
	}
}

func TestRPCCloseInAHandlerWaitsForNoReplyAndEndsItsBatch(t *testing.T) {
	const leave = `{"jsonrpc":"2.0","method":"leave","id":1}`
	eachConnRig(t, func(r connRig) {
		cfg, held := keepRPCReplies()
		Handle(cfg, "leave", func(c *Conn, _ any, _ func(any, error)) { _ = c.Close() })
		server := r.listen("tcp", cfg)
		for _, request := range []string{leave, "[" + leave + "," + strings.TrimSpace(holdRequest) + "]"} {
			peer := r.connect(server.Addr())
			peer.say(request + "\n")
			peer.receivesAll(nil)
		}
		mustEqual(t, len(*held), 0)
	})
}

func TestRPCOverWebSocketCompletesTheClosingHandshakeAfterAShutdown(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		cfg, held := keepRPCReplies()
		reasons := reportCloses(cfg)
		server := r.listen("tcp", WebSocket{}.Config(cfg))
		peer := r.join(server)
		peer.sends(textFrame(holdRequest))
		r.until(func() bool { return len(*held) == 1 })
		server.Shutdown(-1, nil)
		r.settle()
		(*held)[0](1, nil)
		peer.next()
		peer.getsClose(1001)
		peer.sends(closeFrame(1001, ""))
		peer.halfClose()
		r.until(func() bool { return len(reasons) > 0 })
		reason := <-reasons
		status, _ := errors.AsType[*CloseError](reason)
		r.require(status != nil && status.Code == 1001, "closed with %v", reason)
	})
}

func TestRPCServesAWholeBatchAfterCloseWrite(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		cfg, held := keepRPCReplies()
		cfg.OnOpen = func(c *Conn) { _ = c.CloseWrite() }
		notification := strings.TrimSpace(holdNotification)
		r.connect(r.listen("tcp", cfg).Addr()).say("[" + notification + "," + notification + "]\n")
		r.until(func() bool { return len(*held) == 2 })
	})
}
