package ev

import (
	"io"
	"net"
)

// streams is the layer of one loop that serves its connections. It gives each a turn when
// it has something to do, and makes their reads and their writes in batches.
type streams struct {
	loop      *Loop
	task      *Watcher // runs serve
	conns     *Conn    // all of them, linked
	listeners map[io.Closer]struct{}
	timeouts  timeouts
	warnings  map[string]warning
	scratch   []byte // for composing output that is written at once

	ready   []*Conn // waiting for the next round
	round   []*Conn // having their turns, from next on
	next    int
	turns   []turn // of the present batch, from cursor on
	cursor  int
	reads   []transfer
	buffers []readBuffers // by depth, so that a nested Run leaves the outer message alone

	dirty   []*Conn // with something to flush
	packets []*PacketConn
	writers []*Conn
	writes  []transfer
}

// A turn is a connection's part of a batch.
type turn struct {
	conn *Conn
	read *transfer // nil if it did not read
}

type readBuffers struct{ wire, decoded []byte }

// A batch's reads share one buffer. These are the logarithms of the least and the most
// that a connection gets of it, which is all.
const smallestShare, largestShare = 11, 18

func (l *Loop) streams() *streams {
	if l.upper == nil {
		s := &streams{
			loop:      l,
			timeouts:  defaultTimeouts,
			listeners: map[io.Closer]struct{}{},
			warnings:  map[string]warning{},
			reads:     make([]transfer, 0, maxBatch), // turns point into it, so it must not move
		}
		s.task = l.newTask(s.serve)
		l.upper = s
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
}

func (s *streams) remove(c *Conn) {
	if c.next != nil {
		c.next.previous = c.previous
	}
	if c.previous != nil {
		c.previous.next = c.next
	} else {
		s.conns = c.next
	}
	c.previous, c.next = nil, nil
	c.setBackground(false)
	s.loop.release()
}

// serve runs one round of turns. Those scheduled meanwhile wait for the next iteration,
// which bounds the work that any connection can cause between two polls.
func (s *streams) serve() {
	if len(s.round) == 0 {
		s.round, s.ready = s.ready, s.round
	}
	s.task.feedFirst()
	unflushed := 0
	for {
		for s.cursor < len(s.turns) {
			t := s.turns[s.cursor]
			s.turns[s.cursor] = turn{}
			s.cursor++
			t.conn.takeTurn(t.read)
			unflushed++
		}
		if s.loop.preempted() && !s.loop.closing {
			return
		}
		if s.next == len(s.round) {
			break
		}
		if unflushed >= maxBatch { // while the sockets are still in the cache
			s.flush()
			unflushed = 0
		}
		s.readBatch()
	}
	s.round, s.next = s.round[:0], 0
	s.task.Stop()
	if len(s.ready) > 0 {
		s.task.FeedLater(0)
	}
}

// readBatch takes the next connections of the round, and reads for those that should.
func (s *streams) readBatch() {
	s.turns, s.cursor, s.reads = s.turns[:0], 0, s.reads[:0]
	free := s.readBuffers().wire
	alone := false // what is not a socket cannot be read in a batch
	for ; s.next < len(s.round) && len(s.turns) < maxBatch && !alone; s.next++ {
		c := s.round[s.next]
		t := turn{conn: c}
		if c.is(readable) {
			share := 1 << min(c.share, largestShare)
			if share > len(free) || c.is(notSocket) && len(s.reads) > 0 {
				break
			}
			if s.next == len(s.round)-1 {
				share = len(free)
			}
			if buf := c.readInto(free[:share:share]); len(buf) > 0 {
				s.reads = append(s.reads, transfer{fd: c.io.fd, buf: buf})
				t.read = &s.reads[len(s.reads)-1]
				free = free[share:]
				alone = c.is(notSocket)
			}
		}
		c.unset(scheduled | readable)
		s.round[s.next] = nil
		s.turns = append(s.turns, t)
	}
	if alone {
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

// flushSoon has c's output sent before the loop next polls.
func (c *Conn) flushSoon() {
	if !c.is(dirty) {
		c.set(dirty)
		c.streams.dirty = append(c.streams.dirty, c)
	}
}

// flush sends what has been gathered. Each connection's first chunk, which is nearly
// always its only one, goes in a batch.
func (s *streams) flush() {
	for i := 0; i < len(s.dirty); {
		s.writers, s.writes = s.writers[:0], s.writes[:0]
		for ; i < len(s.dirty) && len(s.writes) < maxBatch; i++ {
			c := s.dirty[i]
			if k, n := c.nextOutput(); n > 0 && k.file == nil && !c.is(notSocket) {
				s.writers = append(s.writers, c)
				s.writes = append(s.writes, transfer{fd: c.io.fd, buf: k.bytes()[:n]})
			} else {
				c.transmit()
			}
		}
		s.loop.transferAll(Write, s.writes)
		for j, c := range s.writers {
			t := &s.writes[j]
			c.sent(t.n, len(t.buf), t.errno)
			c.transmit()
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
	s.each(func(c *Conn) { c.drop(net.ErrClosed) })
	for s.conns != nil { // until every OnClose has run
		s.serve()
	}
}

// each calls fn, which runs no callback, for every connection.
func (s *streams) each(fn func(*Conn)) {
	for c := s.conns; c != nil; c = c.next {
		fn(c)
	}
}
