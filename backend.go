package ev

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"
)

// A backend is a way to wait for descriptors.
type backend interface {
	// modify changes the events wanted for fd; 0 means not watched. After an error it is not.
	modify(fd int32, old, want Events) error
	// poll waits for events, at most for wait, and passes them to fdEvent or fdKill.
	poll(wait time.Duration) error
	close()
}

// A backendChoice is a value of [Options.Backend].
type backendChoice struct {
	name     string
	supports Events
	open     func(*Loop) (backend, error)
}

func (l *Loop) openBackend(name string) (err error) {
	name = cmp.Or(name, os.Getenv("EV_BACKEND"))
	err = errors.ErrUnsupported
	for _, choice := range backends {
		if name != "" && name != choice.name || name == "" && choice.name == "io_uring" && callsAreFiltered() {
			continue
		}
		if l.backend, err = choice.open(l); err == nil {
			l.stats.Backend, l.stats.Supports = choice.name, choice.supports
			return nil
		}
	}
	return fmt.Errorf("ev: backend %q: %w", name, err)
}

func (l *Loop) closeBackend() {
	l.backend.close()
	if l.ring != nil {
		l.ring.close()
	}
}

// A loop that never sleeps lets other goroutines run this often. Such a turn is called a breath.
const longestBreath = time.Millisecond

// outOfBreath reports whether the loop has kept its thread long enough to owe the
// program's other goroutines a turn. The backend then gives it.
func (l *Loop) outOfBreath() bool {
	l.breathed = min(l.breathed, l.now)
	if l.now-l.breathed < longestBreath {
		return false
	}
	l.breathed = never
	return true
}
