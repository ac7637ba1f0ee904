package ev_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// answerLater returns a Config whose method "get" answers after a delay, with as many bytes as its
// param says. mostOpen is the largest number of calls that were waiting for that at once.
func answerLater(delay time.Duration) (cfg *Config, mostOpen *int) {
	cfg, mostOpen, open := RPC(), new(int), 0
	Handle(cfg, "get", func(c *Conn, size [1]int, reply func(string, error)) {
		open++
		*mostOpen = max(*mostOpen, open)
		c.Loop().NewTimer(delay, 0, func(*Timer) { open--; reply(strings.Repeat("x", size[0]), nil) }).Start()
	})
	return cfg, mostOpen
}

// An rpcTally counts the calls that have not yet ended.
type rpcTally struct {
	r    connRig
	open int
}

// get makes calls at once, each of which must bring a result of the size.
func (y *rpcTally) get(c *Conn, calls, size int) {
	for range calls {
		y.open++
		check(y.r.t, Invoke(y.r.t.Context(), c, "get", [1]int{size}, func(result string, err error) {
			if y.open--; (err != nil || len(result) != size) && !y.r.t.Failed() {
				y.r.t.Errorf("got %d bytes, %v; want %d", len(result), err, size)
			}
		}))
	}
}

// wait runs the loop until all calls have ended. Only a lack of progress uses up its patience.
func (y *rpcTally) wait() {
	y.r.t.Helper()
	for y.open > 0 {
		before := y.open
		y.r.until(func() bool { return y.open < before })
	}
}

// skipHeavyRPC leaves out tests that encode some hundred megabytes of JSON, where that is slow.
func skipHeavyRPC(t *testing.T) {
	if testing.Short() || RaceEnabled {
		t.Skip("too slow")
	}
}

func TestRPCCallerThatReadsGetsEveryLargeResult(t *testing.T) {
	skipHeavyRPC(t)
	eachConnRig(t, func(r connRig) {
		cfg, _ := answerLater(50 * time.Millisecond)
		tally := rpcTally{r: r}
		tally.get(r.Dial("tcp", listenLocally(t, r.Loop, cfg), RPC()), 2000, 64<<10)
		tally.wait()
	})
}

func TestRPCTakesNoMoreCallsThanItHasRoomToAnswer(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		cfg, mostOpen := answerLater(0)
		cfg.MaxBuffered = 1 << 20
		tally := rpcTally{r: r}
		tally.get(r.Dial("tcp", listenLocally(t, r.Loop, cfg), RPC()), 300, 32<<10)
		tally.wait()
		r.require(*mostOpen > 1 && *mostOpen <= 32, "%d calls were open at once", *mostOpen)
	})
}

func TestRPCAnswersAnyNumberOfCallsThatAreMadeAtOnce(t *testing.T) {
	skipHeavyRPC(t)
	eachConnRig(t, func(r connRig) {
		cfg, _ := answerLater(50 * time.Millisecond)
		tally := rpcTally{r: r}
		tally.get(r.Dial("tcp", listenLocally(t, r.Loop, cfg), RPC()), 100_000, 1)
		tally.wait()
	})
}

func TestRPCEndsThatFloodEachOtherGetEveryResult(t *testing.T) {
	skipHeavyRPC(t)
	eachConnRig(t, func(r connRig) {
		tally := rpcTally{r: r}
		client, _ := answerLater(50 * time.Millisecond)
		server, _ := answerLater(50 * time.Millisecond)
		server.OnOpen = func(c *Conn) { tally.get(c, 100_000, 1) }
		tally.get(r.Dial("tcp", listenLocally(t, r.Loop, server), client), 100_000, 1)
		tally.wait()
	})
}

// Each call is answered only after a call back, which is answered only after another. The small
// MaxBuffered puts every connection beyond the load at which it would stop reading.
func TestRPCEndsThatCallEachOtherBackDoNotDeadlockInACrowd(t *testing.T) {
	pairs := 1000
	if testing.Short() || RaceEnabled {
		pairs = 50
	}
	eachConnRig(t, func(r connRig) {
		const calls, depth = 20, 3
		open, cfg := 0, RPC()
		cfg.MaxBuffered = 32 << 10
		Handle(cfg, "bounce", func(c *Conn, left [1]int, reply func(int, error)) {
			if left[0] == 0 {
				reply(0, nil)
			} else if err := Invoke(t.Context(), c, "bounce", [1]int{left[0] - 1}, func(n int, err error) { reply(n+1, err) }); err != nil {
				reply(0, err)
			}
		})
		begin := func(c *Conn) {
			for range calls {
				open++
				check(t, Invoke(t.Context(), c, "bounce", [1]int{depth}, func(n int, err error) {
					open--
					if !t.Failed() && (n != depth || err != nil) {
						t.Errorf("got %d, %v", n, err)
					}
				}))
			}
		}
		server := r.listen("tcp", cfg)
		flood := strings.Repeat(`{"jsonrpc":"2.0","method":"bounce","params":[1],"id":1}`+"\n", calls)
		for i := range pairs {
			near, far := connectedPair(t, r.Loop, cfg, cfg)
			begin(near)
			begin(far)
			if i%10 == 0 { // these peers never answer a call back, and half of them are gone
				begin(r.Dial("tcp", server.Addr().String(), cfg))
				stalled := r.connect(server.Addr())
				if stalled.say(flood); i%20 == 0 {
					stalled.reset()
				}
			}
			check(t, r.Run(NoWait))
		}
		r.until(func() bool { return open == 0 })
	})
}

// keepRPCReplies returns a Config whose method "hold" keeps each reply function for the test.
func keepRPCReplies() (*Config, *[]func(int, error)) {
	cfg, held := RPC(), new([]func(int, error))
	Handle(cfg, "hold", func(_ *Conn, _ json.RawMessage, reply func(int, error)) { *held = append(*held, reply) })
	return cfg, held
}

const holdNotification = `{"jsonrpc":"2.0","method":"hold"}` + "\n"

func TestRPCStopsReadingAtItsLimitsAndGoesOnAfterAReply(t *testing.T) {
	padded := func(request string) string {
		return fmt.Sprintf("%s%*s}\n", request[:len(request)-2], 1024-len(request)+1, "")
	}
	for name, c := range map[string]struct {
		request            string
		maxBuffered, limit int
	}{
		"calls":                  {holdRequest, RPC().MaxBuffered, 1 << 16},
		"notifications":          {holdNotification, RPC().MaxBuffered, 1 << 16},
		"bytes of calls":         {padded(holdRequest), 128 << 10, 64},
		"bytes of notifications": {padded(holdNotification), 128 << 10, 64},
	} {
		t.Run(name, func(t *testing.T) {
			if c.limit > 1000 {
				skipHeavyRPC(t)
			}
			eachConnRig(t, func(r connRig) {
				cfg, held := keepRPCReplies()
				cfg.MaxBuffered = c.maxBuffered
				sent := r.connect(r.listen("tcp", cfg).Addr()).startSending([]byte(strings.Repeat(c.request, c.limit+10)))
				r.until(func() bool { return len(*held) >= c.limit })
				runtime.GC() // this must not make the notifications look finished
				r.iterationsIn(150 * time.Millisecond)
				mustEqual(t, len(*held), c.limit)
				for _, reply := range (*held)[:10] {
					reply(0, nil)
				}
				r.until(func() bool { return len(*held) == c.limit+10 })
				check(t, sent())
			})
		})
	}
}

func TestRPCHandlerNeedNotReplyToNotifications(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // as in a program whose heap is large
	eachConnRig(t, func(r connRig) {
		cfg, heard := RPC(), 0
		cfg.MaxBuffered = 16 << 10
		Handle(cfg, "hold", func(*Conn, any, func(any, error)) { heard++ })
		sent := r.connect(r.listen("tcp", cfg).Addr()).startSending([]byte(strings.Repeat(holdNotification, 5000)))
		r.until(func() bool { return heard == 5000 })
		check(t, sent())
	})
}

func TestRPCReadsForItsOwnCallAndThenRefusesWhatIsTooMuch(t *testing.T) {
	for _, request := range []string{holdRequest, holdNotification} {
		eachConnRig(t, func(r connRig) {
			cfg, held := keepRPCReplies()
			cfg.MaxBuffered = 16 << 10
			var conn *Conn
			cfg.OnOpen = func(c *Conn) { conn = c }
			peer := r.connect(r.listen("tcp", cfg).Addr())
			peer.say(strings.Repeat(request, 300))
			r.until(func() bool { return len(*held) > 0 })
			r.settle()
			r.require(len(*held) < 300, "all requests were taken")

			outcome := errors.New("none yet")
			check(t, Invoke(t.Context(), conn, "ask", nil, func(_ int, err error) { outcome = err }))
			if request == holdRequest {
				peer.receives([]byte(`{"jsonrpc":"2.0","method":"ask","id":1}` + "\n" + `{"jsonrpc":"2.0","error":{"code":-32001`))
				peer.say(`{"jsonrpc":"2.0","result":1,"id":1}` + "\n")
				r.until(func() bool { return outcome == nil })
			} else { // a notification cannot be refused, and must not be lost in silence
				r.until(func() bool { return errors.Is(outcome, ErrOverflow) })
			}
		})
	}
}

func TestRPCResponsesThatWaitInBatchesAreLoad(t *testing.T) {
	batch := func(errors int) []byte { // each error takes 80 bytes
		return []byte("[" + strings.Repeat(`{"jsonrpc":"2.0","method":"missing","id":1},`, errors) + strings.TrimSpace(holdRequest) + "]\n")
	}
	eachConnRig(t, func(r connRig) {
		cfg, held := keepRPCReplies()
		cfg.MaxBuffered = 100_000
		reasons, server := reportCloses(cfg), r.listen("tcp", cfg)
		r.connect(server.Addr()).startSending(bytes.Repeat(batch(250), 5))
		r.until(func() bool { return len(*held) >= 3 })
		r.iterationsIn(150 * time.Millisecond)
		r.require(len(*held) == 3 && len(reasons) == 0, "%d batches are open, and %d connections closed", len(*held), len(reasons))

		r.connect(server.Addr()).startSending(batch(1300))
		r.until(func() bool { return len(reasons) > 0 })
		mustMatch(t, <-reasons, ErrOverflow)
	})
}

func TestRPCOpenRequestsCountInTheBudget(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		buffered := func() int64 { return maps.Collect(r.Stats().Counters())["bytes_buffered"] }
		cfg, held := keepRPCReplies()
		var conn *Conn
		cfg.OnOpen = func(c *Conn) { conn = c }
		r.connect(r.listen("tcp", cfg).Addr()).say(strings.Repeat(holdRequest, 100))
		r.until(func() bool { return len(*held) == 100 })
		mustEqual(t, buffered(), 100*512)
		conn.SetConfig(nil)
		mustEqual(t, buffered(), 0)
	})
}

func TestRPCServesANewClientWhenLongPollsHaveFilledTheBudget(t *testing.T) {
	eachBackend(t, func(t *testing.T, _ *Loop) {
		l, err := New(Options{MaxBuffered: 1 << 20, Logger: slog.New(slog.DiscardHandler)})
		check(t, err)
		defer l.Close()
		r := connRig{l, t}
		cfg, _ := answerLater(0)
		Handle(cfg, "hold", func(*Conn, any, func(any, error)) {})
		reasons, server := reportCloses(cfg), r.listen("tcp", cfg)
		for range 25 { // each takes a twentieth of the budget
			r.connect(server.Addr()).say(strings.Repeat(holdRequest, 100))
			r.iterationsIn(time.Millisecond)
		}
		peer := r.connect(server.Addr())
		peer.say(`{"jsonrpc":"2.0","method":"get","params":[1],"id":1}` + "\n")
		peer.receives([]byte(`{"jsonrpc":"2.0","result":"x","id":1}`))
		r.until(func() bool { return len(reasons) > 0 })
		mustMatch(t, <-reasons, ErrOverBudget)
	})
}
