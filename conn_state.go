package ev

// A connState is a set of facts about a connection.
type connState uint64

const (
	// What it is.
	accepted connState = 1 << iota
	dialed
	notSocket  // a pipe, terminal or file
	notTCP     // so the kernel holds no unacknowledged bytes
	writeOnly  // so it has no input, not even EOF
	filtered   // its bytes pass through extra.filter
	timed      // activity postpones the idle timeout
	background // it does not keep Run alive

	// Where it is in its life.
	connecting
	handshaking
	opened       // OnOpen has been called
	shuttingDown // its server is
	closing      // Close has been called
	hasty        // and there is no need to wait for the peer to close too
	detaching    // Detach has been called
	broken       // the socket has failed; what input it has left is being delivered
	ended        // the descriptor is closed
	gone         // OnClose has been called

	// The callbacks that it is owed, and its turn.
	openOwed
	drainOwed
	shutdownOwed
	scheduled
	inTurn
	missedTurn // because a nested Run found it in its turn

	// Input.
	readable  // so the poll says
	muted     // the poll is not asked: it said so when no input was wanted
	hungUp    // nor asked about errors any more
	inPlace   // the read is going straight into Conn.in
	paused    // by the user
	congested // by HighWater
	withheld  // by a rate or by the filter
	backlog   // Conn.in may hold whole messages
	rejected  // after bad input
	sawEOF
	bareEOF // the socket's, where the filter's own should have come
	toldEOF

	// Output.
	dirty     // it is in streams.dirty
	written   // since the last OnDrain
	blocked   // the socket is full
	endsLarge // the last write was a large one
	trailed   // large writes are followed by small ones, so gathering them saves a packet
	finWanted
	trailerQueued
	finSent

	undeliverable = connecting | handshaking | openOwed | paused | congested | rejected | closing | detaching | ended
	unwritable    = finWanted | detaching | broken | ended
)

// is reports whether any of the states holds.
func (c *Conn) is(states connState) bool { return c.state&states != 0 }

func (c *Conn) set(states connState) { c.state |= states }

func (c *Conn) unset(states connState) { c.state &^= states }

// setIf sets the states if on, and otherwise unsets them.
func (c *Conn) setIf(states connState, on bool) {
	if on {
		c.set(states)
	} else {
		c.unset(states)
	}
}
