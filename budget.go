package ev

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A budget bounds the memory that the buffers of a loop's connections take together.
//
// The connection whose growth passes the limit becomes the debtor. It may go on, so that it
// can finish its message, while the input of all the others waits until that much has been
// freed again. Meanwhile a patrol aborts the connections that have made no progress for longest.
type budget struct {
	streams *streams
	ledger  *ledger
	debtor  *Conn
	debt    int64 // the debtor's growth, less what the loop has freed since
	patrol  *Timer
	kept    map[*byte]*keptString

	waiting     []*Conn // whose input is held
	tickets     int64   // how many connections have ever waited
	newestFirst bool    // in the latest release
}

const (
	patrolInterval = 100 * time.Millisecond
	// A peer is stalled once so many patrols have seen no progress. Where the others alone
	// take twice the budget, there is no time for that, and the second number applies.
	stalledPatrols, hurriedPatrols = 10, 2
	// A connection that waits for this end, and not for its peer, is spared for so many.
	blamelessPatrols = 30
	// A smaller read is no progress, or a trickle could pin a large buffer for ever.
	smallestProgress = 512
)

// account brings the connection's part of the budget up to date.
func (c *Conn) account() {
	var size int64
	if r := c.extra.rare; !c.hasEnded() {
		size = c.inMemory() - r.borrowed.stringBytes + r.protocolBytes
		if c.extra.rare.tls != nil {
			size += c.extra.rare.tls.wire.size
		}
		if c.in != nil {
			size += int64(cap(c.in.buf))
		}
	}
	const kib = 1 << 10
	if charge := uint32((size + kib - 1) / kib); charge != c.charged {
		delta := (int64(charge) - int64(c.charged)) * kib
		c.charged = charge
		c.streams().budget.add(c, delta)
	}
}

// add enters a change in the memory that c holds. For a string that was shared, c is nil.
func (b *budget) add(c *Conn, delta int64) {
	b.streams.loop.stats.counters[bytesBuffered] += delta
	used, limit := b.ledger.used.Add(delta), b.ledger.limit
	if delta < 0 {
		if c != nil && c.queued() == 0 {
			c.stalls = 0
		}
		b.debt += delta
		finished := c != nil && c == b.debtor && c.queued() == 0
		if b.debt <= 0 || finished || used <= limit-limit/8 {
			b.release()
		}
		return
	}
	if used > limit && b.debtor == nil {
		b.debtor, b.debt = c, 0
	}
	if c == b.debtor {
		b.debt += delta
	}
	if !b.patrol.Active() && b.needsPatrol() {
		b.patrol.Reset(patrolInterval)
	}
}

// obeyBudget holds the connection's input back while another connection is the debtor.
func (c *Conn) obeyBudget() {
	if b := &c.streams().budget; b.debtor != nil {
		b.hold(c)
	}
}

func (b *budget) hold(c *Conn) {
	// A dialed or adopted connection may lead back to this process, where its reading frees memory.
	mayHelp := !c.isServerSide() && b.debtor.queued() > 0
	if c != b.debtor && !mayHelp && !c.held(byBudget) {
		c.setHold(byBudget, true)
		b.waiting = append(b.waiting, c)
		if c.extra.rare.ticket == 0 {
			b.tickets++
			c.rare().ticket = b.tickets
		}
	}
}

// release lets input go on, of which only the first may find room. So the connections that
// have finished their earlier messages, and have taken the replies, go first. The others follow,
// by turns from the newest and from the oldest: a crowd must not keep a new client waiting, nor
// a stream of new clients an old one.
func (b *budget) release() {
	if b.debtor = nil; len(b.waiting) == 0 {
		return
	}
	b.newestFirst = !b.newestFirst
	rank := func(c *Conn) int64 {
		switch {
		case c.is(served) && !c.is(blocked) && c.seen == 0 && c.extra.rare.protocolBytes == 0:
			return math.MinInt64
		case b.newestFirst:
			return -c.extra.rare.ticket
		default:
			return c.extra.rare.ticket
		}
	}
	slices.SortStableFunc(b.waiting, func(x, y *Conn) int { return cmp.Compare(rank(x), rank(y)) })
	for _, c := range b.waiting {
		if !c.is(backlog) {
			c.set(readable)
		}
		c.schedule()
		c.setHold(byBudget, false)
	}
	b.waiting = nil
}

// needsPatrol is true from half the loop's share on, so that by the time the limit is
// passed, it is known who has stalled.
func (b *budget) needsPatrol() bool {
	return b.debtor != nil || b.own() > b.ledger.limit/(2*b.ledger.loops)
}

func (b *budget) own() int64 { return b.streams.loop.stats.counters[bytesBuffered] }

func (b *budget) makeRounds() {
	var stalled []*Conn
	slight := b.own() / max(b.streams.loop.stats.counters[openConns], 1) / 2 // to drop less would not help
	b.streams.each(func(c *Conn) {
		if c.weight() > 0 && c.hasStalled() && (c.weight() >= slight || c == b.debtor) {
			stalled = append(stalled, c)
		}
	})
	if b.ledger.used.Load() > b.ledger.limit {
		b.evict(stalled)
	}
	if b.ledger.used.Load() <= b.ledger.limit || b.debtor != nil && b.debtor.weight() == 0 {
		b.release()
	}
	if b.needsPatrol() {
		b.patrol.Reset(patrolInterval)
	}
}

// weight returns the bytes that the connection keeps in memory, alone or with others.
func (c *Conn) weight() int64 { return int64(c.charged)<<10 + c.extra.rare.borrowed.stringBytes }

// hasStalled reports whether the connection's memory has stopped moving, and counts that.
func (c *Conn) hasStalled() bool {
	if c.is(blocked) { // the poll reports room only when there is much of it
		c.unset(blocked)
		c.push(largestBurst)
		c.flushSoon()
	}
	excused := c.waitsForRate() || c.life != established || c.holds == byBudget && !c.is(owing)
	if excused && !c.is(blocked) {
		return false
	}
	c.stalls = min(c.stalls, math.MaxUint8-1) + 1
	return c.stalls >= hurriedPatrols
}

// waitsForPeer reports whether a stall is the peer's fault, and not this end's.
func (c *Conn) waitsForPeer() bool {
	if c.is(blocked) {
		// A peer may have stopped reading because the budget holds back its own output: to this
		// connection, or, if it is a server in this process, to another.
		return c.isServerSide() && c.holds != byBudget
	}
	return c.queued() == 0 && c.wantsInput() && !c.is(owing) && c.parting == staying
}

func (b *budget) evict(stalled []*Conn) {
	slices.SortFunc(stalled, func(x, y *Conn) int {
		return cmp.Or(cmp.Compare(y.stalls, x.stalls), cmp.Compare(y.weight(), x.weight()))
	})
	limit := b.ledger.limit
	for _, c := range stalled {
		used := b.ledger.used.Load()
		overdue := c.stalls > stalledPatrols && used > limit-limit/8 || c.stalls > hurriedPatrols && (used-c.weight())/2 > limit
		if overdue && c.waitsForPeer() {
			c.dropForBudget()
		}
	}
	// Memory that waits for this end, as for a Resume or a reply that never comes, would
	// otherwise hold back the input of all the others for ever.
	for _, c := range stalled {
		if c.stalls > blamelessPatrols && !c.hasEnded() && b.ledger.used.Load() > limit {
			c.dropForBudget()
		}
	}
}

func (c *Conn) dropForBudget() {
	c.warn("ev: dropped a stalled connection", ErrOverBudget)
	c.end(abruptly, ErrOverBudget)
}

// A keptString is immutable bytes that wait in the queues of any number of connections.
type keptString struct {
	budget *budget
	key    *byte // its last byte, which is the same however much of its start has been sent
	size   int64
	users  int
}

// keep queues p, which never changes, without a copy.
func (c *Conn) keep(p []byte) {
	b, key := &c.streams().budget, &p[len(p)-1]
	s := b.kept[key]
	if s == nil {
		s = &keptString{budget: b, key: key}
		b.kept[key] = s
	}
	s.users++
	c.out.pushBack(newStringChunk(p, s, &c.rare().borrowed))
	if growth := int64(len(p)) - s.size; growth > 0 {
		s.size += growth
		b.add(c, growth)
	}
}

func (s *keptString) release() {
	if s.users--; s.users == 0 {
		delete(s.budget.kept, s.key)
		s.budget.add(nil, -s.size)
	}
}
