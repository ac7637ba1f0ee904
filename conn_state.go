package ev

import (
	"fmt"
	"slices"
)

// A connection is four small state machines: its life, its input, its output, and how far
// an orderly close has come. Each has a table of its legal moves and one function that
// makes them. The states of each are declared so that those which allow more come first,
// and so they can be compared with < and >.

// A life says whether a connection has a descriptor and can carry messages.
type life uint8

const (
	connecting  life = iota // the dial has not succeeded yet
	handshaking             // the TLS handshake is under way
	established             // messages can flow
	ended                   // the descriptor is closed, and OnClose is due
	gone                    // OnClose has been called
)

var lifeMoves = [][]life{
	connecting:  {handshaking, established, ended},
	handshaking: {established, ended},
	established: {handshaking, ended}, // SetConfig may turn on TLS
	ended:       {gone},
	gone:        {},
}

// An inputState says what can still come from the peer.
type inputState uint8

const (
	inputOpen      inputState = iota
	inputRejected             // it was bad, so no more is delivered
	inputExhausted            // its end has been read, but messages or the EOF are still to be delivered
	inputFinished             // nothing is left to read or to deliver
)

var inputMoves = [][]inputState{
	inputOpen:      {inputRejected, inputExhausted},
	inputRejected:  {inputFinished},
	inputExhausted: {inputFinished},
	inputFinished:  {inputExhausted}, // after SetConfig, the new callbacks are told of the EOF too
}

// An outputState says what can still go to the peer.
type outputState uint8

const (
	outputOpen   outputState = iota
	outputFrozen             // writes are refused, and no EOF follows what is queued
	outputEnding             // writes are refused, and EOF follows what is queued
	outputSealed             // TLS's close_notify is queued as well
	outputShut               // EOF has been sent, or the descriptor is closed
	outputFailed             // the socket has failed, but its input may still be delivered
)

var outputMoves = [][]outputState{
	outputOpen:   {outputFrozen, outputEnding, outputShut, outputFailed},
	outputFrozen: {outputOpen, outputEnding, outputShut, outputFailed}, // OnClosing may write
	outputEnding: {outputFrozen, outputSealed, outputShut, outputFailed},
	outputSealed: {outputShut, outputFailed},
	outputShut:   {outputFailed},
	outputFailed: {},
}

// A parting says how far a connection is on its way to an orderly end.
type parting uint8

const (
	staying    parting = iota
	owingReply         // OnClosing has been called; input and output go on until nothing is owed
	announcing         // OnClosing is due, and until then there is no input or output
	closing            // the output is being delivered, and input is discarded
	detaching          // the output is being sent, and then the descriptor is handed over
)

var partingMoves = [][]parting{
	staying:    {announcing, closing, detaching},
	announcing: {owingReply},
	owingReply: {closing, detaching},
	closing:    {},
	detaching:  {},
}

func (c *Conn) moveLife(to life)          { move(c, &c.life, to, lifeMoves) }
func (c *Conn) moveInput(to inputState)   { move(c, &c.input, to, inputMoves) }
func (c *Conn) moveOutput(to outputState) { move(c, &c.output, to, outputMoves) }
func (c *Conn) moveParting(to parting)    { move(c, &c.parting, to, partingMoves) }

// move checks the table only in -race builds, where a fault in this package should be loud.
func move[S ~uint8](c *Conn, state *S, to S, legal [][]S) {
	if raceEnabled && !slices.Contains(legal[*state], to) {
		panic(fmt.Sprintf("ev: illegal move of %T from %d to %d", to, *state, to))
	}
	*state = to
	c.holdByState()
}

func (c *Conn) hasEnded() bool { return c.life >= ended }
func (c *Conn) sawEOF() bool   { return c.input >= inputExhausted }

// takesInput reports whether no close stands in the way of more messages.
func (c *Conn) takesInput() bool { return c.parting <= owingReply && !c.hasEnded() }

// A hold is a reason why input waits. Each has one owner, which alone sets and clears it.
type hold uint8

const (
	byUser       hold = 1 << iota // Pause and Resume
	byWork                        // Conn.Go
	byProtocol                    // SetOwing
	byCongestion                  // checkCongestion
	byBudget                      // the loop's budget
	byState                       // holdByState
	byRate                        // the throttle on reading
	byHandshake                   // the TLS filter, while its goroutine is at work

	// The last two stop only reading. What has been read already is still delivered.
	deliveryHolds = ^(byRate | byHandshake)
)

func (c *Conn) held(by hold) bool { return c.holds&by != 0 }

// setHold holds input back or lets it go on.
func (c *Conn) setHold(by hold, on bool) {
	switch {
	case on:
		c.holds |= by
	case c.held(by):
		c.holds &^= by
		if c.is(backlog) || c.hasEndingDue() {
			c.schedule()
		}
		c.watch()
	}
}

// holdByState sums up the four states in one bit, so that each message costs a single test.
func (c *Conn) holdByState() {
	usable := c.input == inputOpen || c.input == inputExhausted
	if c.life == established && c.is(opened) && usable && c.takesInput() {
		c.holds &^= byState
	} else {
		c.holds |= byState
	}
}

// A connOrigin says how a connection came to be.
type connOrigin uint8

const (
	accepted connOrigin = iota
	dialed
	adopted
	takenOver // adopted from another server, which had read from it
)

// isServerSide reports whether the peer is a client of this end.
func (c *Conn) isServerSide() bool { return c.origin == accepted || c.origin == takenOver }

// A medium is the kind of descriptor that a connection has.
type medium uint8

const (
	tcpSocket   medium = iota
	otherSocket        // the kernel holds no unacknowledged bytes for it
	plainFile          // a pipe or terminal, or a regular file
	outputFile         // a file that has no input, not even an EOF
)

func (m medium) isSocket() bool { return m < plainFile }

// A notice is the progress of a callback that tells of a condition.
type notice uint8

const (
	noticeNone    notice = iota
	noticeAwaited        // the condition is expected, but does not hold yet
	noticeDue            // the callback runs in the next turn
	noticeGiven          // it has run
)

// A connFlag is a fact about a connection that is independent of its states.
type connFlag uint16

const (
	opened     connFlag = 1 << iota // OnOpen has been called
	owing                           // SetOwing says that the peer waits for a reply
	background                      // SetRef says that it does not keep Run alive

	scheduled // it is in the queue for a turn
	readable  // the poll has reported input
	muted     // input came when none was wanted, so the poll is no longer asked about it
	hungUp    // the poll has reported a hang-up, and would repeat that for ever if asked
	backlog   // Conn.in may hold whole messages
	served    // some of its input has been looked at

	dirty     // it is in the queue for a flush
	blocked   // output waits until the poll reports room
	endsLarge // the latest write was the first large one since the flush
	trailed   // its large writes are usually followed by others, so they are gathered too
)

func (c *Conn) is(f connFlag) bool { return c.flags&f != 0 }
func (c *Conn) set(f connFlag)     { c.flags |= f }
func (c *Conn) unset(f connFlag)   { c.flags &^= f }
