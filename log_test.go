package ev_test

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/ev/ev"
)

// recordLog makes the loop log at every level, without times.
func (r connRig) recordLog() *strings.Builder {
	log := new(strings.Builder)
	*LoggerOf(r.Loop) = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
	return log
}

func TestOpensAndTimeoutsAreLoggedWithThePeer(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		log := r.recordLog()
		p, peer := r.accept("tcp", Config{})
		p.SetConfig(p.observe(Config{IdleTimeout: time.Millisecond}))
		p.endsWith(os.ErrDeadlineExceeded)
		mustEqual(r.t, log.String(), fmt.Sprintf(`level=DEBUG msg="ev: connection opened" peer=%v
level=DEBUG msg="ev: connection closed" peer=%[1]v reason="ev: connection idle: i/o timeout"
`, peer.LocalAddr()))
	})
}

func TestTroubleIsLoggedOnceASecond(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		log, pass := r.recordLog(), r.freeze()
		for _, pause := range []time.Duration{0, 0, 999 * time.Millisecond, time.Millisecond} {
			pass(pause)
			p, peer := r.accept("unix", Config{Split: Frames})
			peer.say("\xff\xff\xff\xff")
			p.endsWith(ErrTooLarge)
		}
		p, _ := r.accept("unix", Config{OnOpen: func(*Conn) { panic(io.ErrNoProgress) }})
		p.endsWith(io.ErrNoProgress)
		for part, times := range map[string]int{
			`level=WARN msg="ev: bad input"`: 2, "suppressed=2\n": 1, `level=ERROR msg="ev: panic in a callback"`: 1, "log_test.go": 2,
		} {
			r.require(min(strings.Count(log.String(), part), 2) == times, "want %q %d times in\n%s", part, times, log)
		}
	})
}
