package ev

import (
	"log/slog"
	"os"
	"testing"
	"time"
)

// This file is all that the tests in package ev_test see of the inside.

const (
	Patience      = patience
	RaceEnabled   = raceEnabled
	KeepAliveIdle = keepAliveIdle
)

// Support lends out the helpers of support_test.go.
var Support = struct {
	Check           func(testing.TB, error)
	Eventually      func(t testing.TB, what string, cond func() bool)
	OpenFDs         func(testing.TB) int
	NoteResources   func(testing.TB) (awaitReturn func())
	EachBackend     func(*testing.T, func(*testing.T, *Loop))
	NewLoop         func(testing.TB) *Loop
	RunUntil        func(t testing.TB, l *Loop, done func() bool)
	RunInBackground func(testing.TB, *Loop)
	Bulk            func() []byte
	BulkFile        func(testing.TB) *os.File
}{check, eventually, openFDs, noteResources, eachBackend, newLoop, runUntil, runInBackground, bulk, bulkFile}

func Receive[T any](t testing.TB, c <-chan T) T { t.Helper(); return receive(t, c) }

func MustEqual[T comparable](t testing.TB, got, want T) { t.Helper(); mustEqual(t, got, want) }

// These return the settings of a loop that a test may replace.

func ClockOf(l *Loop) *func() time.Duration     { return &l.clock }
func LoggerOf(l *Loop) **slog.Logger            { return &l.logger }
func StallTimeoutOf(l *Loop) *time.Duration     { return &l.streams().timeouts.stall }
func ConnectTimeoutOf(l *Loop) *time.Duration   { return &l.streams().timeouts.connect }
func HandshakeTimeoutOf(l *Loop) *time.Duration { return &l.streams().timeouts.handshake }

// DescriptorOf returns a connection's descriptor, or -1 once that is closed.
func DescriptorOf(c *Conn) int { return c.io.Fd() }

// HasTLSOutput reports whether encrypted bytes wait, which Buffered does not tell during a handshake.
func HasTLSOutput(c *Conn) bool { return c.extra.rare.tls.wire.size > 0 }

func ListenerOf(s *Server) int { return s.listener.Fd() }

// KernelQueues returns how much input a socket holds, and how much unacknowledged output.
func KernelQueues(fd int) (input, output int) { return readableBytes(fd), int(unacknowledged(fd)) }

// DropFromPoll does what the loop does when the kernel is too short of memory to watch fd.
func DropFromPoll(l *Loop, fd int) { l.fdKill(int32(fd)) }

// HasCallbacksDue reports whether the next iteration will not wait.
func HasCallbacksDue(l *Loop) bool { return l.occupied != 0 || l.later.live > 0 }

func HasPosts(l *Loop) bool { return l.mail.hasPosts() }

// ImitateFreeBSD has connections assume, until the test ends, that a reset empties their output.
func ImitateFreeBSD(t testing.TB) {
	usual := resetEmptiesOutput
	resetEmptiesOutput = true
	t.Cleanup(func() { resetEmptiesOutput = usual })
}
