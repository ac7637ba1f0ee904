package ev

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"
)

// A warning is the state of one kind of complaint, which is logged at most once a second.
type warning struct {
	quietUntil time.Duration
	suppressed int
}

func (c *Conn) debug(msg string, reason error) {
	if log := c.Loop().log(); log.Enabled(context.Background(), slog.LevelDebug) {
		args := []any{"peer", c.RemoteAddr()}
		if reason != nil {
			args = append(args, "reason", reason)
		}
		log.Debug(msg, args...)
	}
}

func (c *Conn) warn(msg string, err error) {
	c.streams().warn(msg, "peer", c.RemoteAddr(), "error", err)
}

func (s *streams) warn(msg string, args ...any) { s.complain(slog.LevelWarn, msg, args...) }

func (s *streams) complain(level slog.Level, msg string, args ...any) {
	w, now := s.warnings[msg], s.loop.clock()
	if now < w.quietUntil {
		w.suppressed++
		s.warnings[msg] = w
		return
	}
	if w.suppressed > 0 {
		args = append(args, "suppressed", w.suppressed)
	}
	s.warnings[msg] = warning{quietUntil: now + time.Second}
	s.loop.log().Log(context.Background(), level, msg, args...)
}

// shield runs a callback whose panic is to be logged and cost nothing else.
func (s *streams) shield(fn func()) {
	defer func() {
		if value := recover(); value != nil {
			_ = s.reportPanic(value, debug.Stack())
		}
	}()
	fn()
}

var errPanic = errors.New("ev: panic in a callback")

// reportPanic logs what was recovered from a callback, and returns it as an error.
func (s *streams) reportPanic(value any, stack []byte) error {
	if value == nil {
		value = "runtime.Goexit"
	}
	s.complain(slog.LevelError, "ev: panic in a callback", "panic", value, "stack", string(stack))
	if err, ok := value.(error); ok {
		return fmt.Errorf("%w: %w", errPanic, err)
	}
	return fmt.Errorf("%w: %v", errPanic, value)
}
