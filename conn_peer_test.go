package ev_test

import (
	"bytes"
	"errors"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// A connPeer is the other end, from package net. The rig's loop runs while it waits.
type connPeer struct {
	wirePeer
	r connRig
}

func (r connRig) peer(nc net.Conn) connPeer { return connPeer{newWirePeer(r.t, nc), r} }

func (r connRig) connect(addr net.Addr) connPeer {
	r.t.Helper()
	nc, err := net.Dial(addr.Network(), addr.String())
	check(r.t, err)
	return r.peer(nc)
}

func (p connPeer) startSending(data []byte) (wait func() error) {
	return p.r.start(func() error { _, err := p.Write(data); return err })
}

func (p connPeer) receives(want []byte) {
	p.t.Helper()
	got := make([]byte, len(want))
	check(p.t, p.r.start(func() error { _, err := io.ReadFull(p, got); return err })())
	p.r.require(bytes.Equal(got, want), "the peer got %.60q, want %.60q", got, want)
}

func (p connPeer) rest() (got []byte, err error) {
	p.t.Helper()
	err = p.r.start(func() (err error) { got, err = io.ReadAll(p); return err })()
	return got, err
}

// receivesAll reads up to a clean EOF.
func (p connPeer) receivesAll(want []byte) {
	p.t.Helper()
	got, err := p.rest()
	p.r.require(err == nil && bytes.Equal(got, want), "the peer got %d bytes %.60q, %v; want %d %.60q", len(got), got, err, len(want), want)
}

// seesReset reads to the end, which must not look clean.
func (p connPeer) seesReset() {
	p.t.Helper()
	got, err := p.rest()
	p.r.require(errors.Is(err, unix.ECONNRESET), "the peer got %d bytes and %v, want a reset", len(got), err)
}

// pings checks that the other end echoes.
func (p connPeer) pings() {
	p.t.Helper()
	p.say("ping\n")
	p.receives([]byte("ping\n"))
}

// seesResetByItself is seesReset for a loop that may have been closed.
func (p connPeer) seesResetByItself() {
	p.t.Helper()
	_, err := io.ReadAll(p)
	mustMatch(p.t, err, unix.ECONNRESET)
}
