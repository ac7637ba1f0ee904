package ev

import (
	"net"
	"time"
)

// streams is the layer of one loop that serves its connections. It gives each a turn when
// it has something to do, and makes their reads and their writes in batches.
type streams struct {
	loop      *Loop
	task      *Watcher // runs serve
	conns     *Conn    // all of them, linked
	listeners map[listener]struct{}
	budget    budget
	timeouts  timeouts
	warnings  map[string]warning

	ready     []*Conn // waiting for the next round
	round     []*Conn // having their turns, from next on
	next      int
	turns     []turn // of the present batch, from cursor on
	cursor    int
	reads     []transfer
	buffers   []readBuffers // one for each depth, so that a nested Run leaves the outer message alone
	inputSize int           // how much the connection that is in its turn has just read
	visited   time.Duration // when the listeners last had their share of a long round

	dirty   []*Conn // with something to flush
	packets []*PacketConn
	writers []*Conn
	writes  []transfer
	lent    chunk  // stands for the bytes of a large Write during that call
	framed  *chunk // holds what Config.Frame has returned, until that is queued
	scratch []byte // for composing output that is written at once
	staging []byte // for a piece of a file on its way out
	pipe    *relayPipe
}

// A listener is a Server or a PacketConn.
type listener interface {
	Close() error
	poll() // takes the clients or datagrams that are waiting
}

// A turn is a connection's part of a batch.
type turn struct {
	conn    *Conn
	read    *transfer // nil if it did not read
	inPlace bool      // the read went straight into conn.in
}

type readBuffers struct{ wire, decrypted []byte }

const (
	// Output is flushed once this much has been gathered, while it is still in the cache.
	largestGathering = 128 << 10
	// While connections are busy, listeners and timers get their share this often.
	fairInterval = 2 * time.Millisecond
	// With more listeners than this, a random choice of them gets that share.
	mostVisits = 16
)

// A batch's reads share one buffer. These are the logarithms of the least and the most
// that a connection gets of it, which is all.
const smallestShare, largestShare = 11, 18

func (l *Loop) streams() *streams {
	if l.upper == nil {
		s := &streams{
			loop:      l,
			timeouts:  defaultTimeouts,
			listeners: map[listener]struct{}{},
			warnings:  map[string]warning{},
			reads:     make([]transfer, 0, maxBatch), // turns point into it, so it must not move
		}
		s.task = l.newTask(s.serve)
		s.budget = budget{streams: s, ledger: l.ledger, kept: map[*byte]*keptString{}}
		s.budget.patrol = l.newInternalTimer(s.budget.makeRounds)
		l.upper, l.onBlocked = s, (*Loop).warnOfBlocking // this layer needs slog anyway
	}
	return l.upper.(*streams)
}

func (s *streams) add(c *Conn) {
	c.next = s.conns
	if c.next != nil {
		c.next.previous = c
	}
	s.conns = c
	s.loop.hold()
	s.count(openConns, 1)
}

func (s *streams) remove(c *Conn, reason error) {
	if c.next != nil {
		c.next.previous = c.previous
	}
	if c.previous != nil {
		c.previous.next = c.next
	} else {
		s.conns = c.next
	}
	c.previous, c.next = nil, nil
	c.SetRef(true)
	s.loop.release()
	s.countClose(reason)
}

// serve runs one round of turns. Those scheduled meanwhile wait for the next iteration,
// which bounds the work that any connection can cause between two polls.
func (s *streams) serve() {
	if len(s.round) == 0 {
		s.round, s.ready = s.ready, s.round
	}
	s.task.feedFirst()
	turns, gathered := 0, int64(0) // since the last flush
	for {
		for s.cursor < len(s.turns) {
			t := s.turns[s.cursor]
			s.turns[s.cursor] = turn{}
			s.cursor++
			t.conn.takeTurn(t)
			if turns, gathered = turns+1, gathered+t.conn.out.size; turns >= maxBatch || gathered >= largestGathering {
				s.flush()
				turns, gathered = 0, 0
			}
		}
		if s.loop.preempted() && !s.loop.closing {
			return
		}
		if s.next == len(s.round) {
			break
		}
		if len(s.turns) > 0 && s.givesWay() {
			s.task.Stop()
			s.task.FeedLater(0)
			return
		}
		s.readBatch()
	}
	s.round, s.next, s.turns, s.cursor = s.round[:0], 0, s.turns[:0], 0
	s.task.Stop()
	if len(s.ready) > 0 {
		s.task.FeedLater(0)
	}
}

// givesWay is called between the batches of a round. To the poll, a listener is one descriptor
// among thousands, so it is visited from here. The result says whether timers or other
// watchers are waiting, so that the rest of the round should follow the next poll.
func (s *streams) givesWay() bool {
	l := s.loop
	now := l.clock()
	if now-s.visited < fairInterval || l.closing {
		return false
	}
	visits := 0
	for listener := range s.listeners {
		listener.poll()
		if visits++; visits == mostVisits {
			break
		}
	}
	s.visited = l.clock()
	othersWait := l.timers.earliest() <= now || l.stats.Pending > 0 || l.mail.hasPosts()
	return l.halted() || othersWait && now-l.now >= fairInterval
}

// readBatch takes the next connections of the round, and reads for those that should.
func (s *streams) readBatch() {
	s.turns, s.cursor, s.reads = s.turns[:0], 0, s.reads[:0]
	free := s.readBuffers().wire
	alone := false // what is not a socket cannot be read in a batch
	for ; s.next < len(s.round) && len(s.turns) < maxBatch && !alone; s.next++ {
		c := s.round[s.next]
		t := turn{conn: c}
		if c.is(readable) && !c.splice() {
			share := 1 << min(c.share, largestShare)
			if share > len(free) || !c.medium.isSocket() && len(s.reads) > 0 {
				break
			}
			if s.next == len(s.round)-1 {
				share = len(free)
			}
			if buf, inPlace := c.readInto(free[:share:share]); len(buf) > 0 {
				s.reads = append(s.reads, transfer{fd: c.io.fd, buf: buf})
				t.read, t.inPlace = &s.reads[len(s.reads)-1], inPlace
				free = free[share:]
				alone = !c.medium.isSocket()
			}
		}
		c.unset(scheduled | readable)
		s.round[s.next] = nil
		s.turns = append(s.turns, t)
	}
	if alone {
		s.turns[len(s.turns)-1].conn.keepNonblocking()
		readFile(&s.reads[0])
	} else {
		s.loop.transferAll(Read, s.reads)
	}
}

func (s *streams) readBuffers() *readBuffers {
	for len(s.buffers) <= s.loop.depth {
		s.buffers = append(s.buffers, readBuffers{})
	}
	b := &s.buffers[s.loop.depth]
	if b.wire == nil {
		b.wire = make([]byte, 1<<largestShare)
	}
	return b
}

func (s *streams) stagingBuffer() []byte {
	if s.staging == nil {
		s.staging = make([]byte, largestChunk)
	}
	return s.staging
}

// flush sends what has been gathered. The connections whose output is a single chunk, which
// is nearly all of them, send it in a batch.
func (s *streams) flush() {
	for i := 0; i < len(s.dirty); {
		s.writers, s.writes = s.writers[:0], s.writes[:0]
		for ; i < len(s.dirty) && len(s.writes) < maxBatch; i++ {
			c := s.dirty[i]
			if p := c.batchable(); len(p) > 0 {
				s.writers = append(s.writers, c)
				s.writes = append(s.writes, transfer{fd: c.io.fd, buf: p})
			} else {
				c.flush()
			}
		}
		s.loop.transferAll(Write, s.writes)
		for j, c := range s.writers {
			t := &s.writes[j]
			c.sent(t.n, len(t.buf), t.errno)
			c.flush()
			s.writers[j], t.buf = nil, nil
		}
	}
	clear(s.dirty)
	s.dirty = s.dirty[:0]
	for _, p := range s.packets {
		p.flush()
	}
	clear(s.packets)
	s.packets = s.packets[:0]
}

func (s *streams) close() {
	for l := range s.listeners {
		_ = l.Close()
	}
	s.each(func(c *Conn) { c.cut(cleanlyIfWhole, net.ErrClosed) })
	for s.conns != nil { // until every OnClose has run
		s.serve()
	}
	s.pipe.close()
}

// each calls fn, which runs no callback, for every connection.
func (s *streams) each(fn func(*Conn)) {
	for c := s.conns; c != nil; c = c.next {
		fn(c)
	}
}
