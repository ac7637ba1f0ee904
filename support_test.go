package ev

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"
)

// patience bounds every wait for a condition. Only a failing test uses it up.
const patience = 30 * time.Second

// eachBackend runs test once for every backend, or only for $EV_BACKEND, with a new loop.
// It sets that variable, so further loops, groups and child processes use the same one.
func eachBackend(t *testing.T, test func(t *testing.T, l *Loop)) {
	t.Helper()
	only := os.Getenv("EV_BACKEND")
	for _, b := range backends {
		if only != "" && only != b.name {
			continue
		}
		t.Run(b.name, func(t *testing.T) {
			t.Setenv("EV_BACKEND", b.name)
			if b.name == "io_uring" {
				probe, err := New(Options{})
				if err != nil {
					t.Skip(err)
				}
				check(t, probe.Close())
			}
			test(t, newLoop(t))
		})
	}
}

// newLoop returns a silent loop that is closed when the test ends.
func newLoop(t testing.TB) *Loop {
	t.Helper()
	l, err := New(Options{Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runUntil runs l on the test's goroutine until done, which it asks after each iteration.
func runUntil(t testing.TB, l *Loop, done func() bool) {
	t.Helper()
	tick := l.NewTimer(time.Millisecond, time.Millisecond, func(*Timer) {}) // done may depend on other goroutines
	tick.Start()
	defer tick.Stop()
	for end := time.Now().Add(patience); !done(); {
		if time.Now().After(end) {
			t.Fatal("the condition never held")
		}
		check(t, l.Run(Once))
	}
}

// runInBackground runs l on another goroutine until the test ends, and then closes it.
// From here on the test reaches the loop through Call and Post alone.
func runInBackground(t testing.TB, l *Loop) {
	ended := make(chan error, 1)
	go func() { ended <- l.Run(Forever) }()
	t.Cleanup(func() {
		_ = l.Post(func() { _ = l.Close() }) // fails if the test has closed it
		check(t, receive(t, ended))
	})
}

// receive returns the next value from c.
func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("nothing was received")
		panic("unreachable")
	}
}

// eventually waits until cond holds.
func eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !cond(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("never true: " + what)
		}
	}
}

// openFDs counts the process's descriptors.
func openFDs(t testing.TB) int {
	t.Helper()
	dir, err := os.Open("/dev/fd")
	check(t, err)
	defer dir.Close()
	names, err := dir.Readdirnames(0) // on macOS, ReadDir fails while a kqueue is open
	check(t, err)
	return len(names)
}

func mustEqual[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.300s, want %.300s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// bulkFile returns an open file that holds bulk.
func bulkFile(t testing.TB) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bulk")
	check(t, os.WriteFile(path, bulk(), 0o644))
	f, err := os.Open(path)
	check(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// noteResources returns a function that waits until no more descriptors and goroutines are in use than now.
func noteResources(t testing.TB) (awaitReturn func()) {
	fds, goroutines := openFDs(t), runtime.NumGoroutine()
	return func() {
		t.Helper()
		eventually(t, "the descriptors are closed", func() bool { return openFDs(t) <= fds })
		eventually(t, "the goroutines have ended", func() bool { return runtime.NumGoroutine() <= goroutines })
	}
}

// bulk is 2 MiB in which a lost or moved piece shows.
var bulk = sync.OnceValue(func() []byte {
	p := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
})
