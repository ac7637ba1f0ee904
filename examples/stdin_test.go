package examples

import (
	"io"
	"testing"
	"time"
)

func TestStdinTakesItsInputAndEnds(t *testing.T) {
	eachBackend(t, func(t rig) {
		p := t.start("stdin")
		_, err := io.WriteString(p.stdin, "hello")
		t.check(err)
		p.expect(`stdin is readable: "hello"` + "\n")
		p.expectEOF()
		p.succeeds()
	})
}

func TestStdinEndsAtTheTimeout(t *testing.T) {
	t.Parallel()
	eachBackend(t, func(t rig) {
		began := time.Now()
		p := t.start("stdin")
		p.expect("no input for 5.5 s\n")
		if p.succeeds(); time.Since(began) < 5500*time.Millisecond {
			t.Error("the timer was early")
		}
	})
}
