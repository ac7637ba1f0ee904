package examples

import (
	"syscall"
	"testing"
)

func TestEchoServesUntilASignal(t *testing.T) {
	eachBackend(t, func(t rig) {
		p := t.start("echo", "127.0.0.1:0")
		address := p.address()
		staying, leaving := t.dial(address).send("one"), t.dial(address).send("two")
		leaving.closeWrite()
		leaving.expect("two")
		leaving.expectEOF()
		staying.expect("one")
		p.signal(syscall.SIGTERM)
		staying.expectEOF()
		staying.closeWrite()
		p.succeeds()
	})
}
