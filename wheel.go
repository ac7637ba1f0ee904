package ev

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
)

// A wheel orders timers exactly, to the nanosecond, at a cost that does not depend on
// their number. It is a radix heap: a deadline is read as digits in base 64, and a timer
// waits in the slot named by its highest digit that differs from base. When that slot's
// turn comes, base moves up to it and its timers fall to lower levels.
//
// A timer may wait in a slot earlier than its deadline; it is then merely filed again.
// One that stops leaves a hole, so stopping touches no other timer.
type wheel struct {
	base        time.Duration // no deadline is earlier
	levels      uint16        // bit i is set if occupied[i] is not 0
	occupied    [wheelLevels]uint64
	slots       [wheelLevels][1 << digitBits]slot
	live, holes int
	spare       *block
	ties        []*Timer
	fetched     [blockSize]struct { // of the block being refiled
		at     time.Duration
		header watcherState // read only to have it in the cache
	}
}

type slot struct {
	top      *block
	earliest time.Duration // of the deadlines filed here, some of which may have gone
}

// A block is part of a slot. Unlike a list through the timers, it lets the processor fetch
// many of them from memory at once.
type block struct {
	next   *block
	used   int
	timers [blockSize]*Timer
}

const (
	// More at once would hold up I/O, and leave the cache before their callbacks.
	timerBatch = 4096

	blockSize   = 62 // makes a block 512 bytes
	digitBits   = 6
	wheelLevels = 63/digitBits + 1
)

// schedule sets t's deadline. Pushing one back only stores the number.
func (w *wheel) schedule(t *Timer, at time.Duration) {
	stays := t.link != nil && at >= t.at
	t.at = at
	if !stays {
		w.remove(t)
		w.live++
		w.file(t, at)
	}
}

// file puts t in its slot. The remainders of shift counts, here and in refile, change no
// value: they spare the compiler's checks for an overlong shift.
func (w *wheel) file(t *Timer, at time.Duration) {
	level := uint(bits.Len64(uint64(at^w.base)|1)-1) / digitBits
	digit := uint(at>>(level*digitBits%64)) % (1 << digitBits)
	s := &w.slots[level][digit]
	if s.top == nil {
		s.earliest = at
		w.occupied[level] |= 1 << digit
		w.levels |= 1 << (level % 16)
	}
	s.earliest = min(s.earliest, at)
	t.link = w.push(&s.top, t)
}

// push adds t to a stack of blocks, and returns its place.
func (w *wheel) push(top **block, t *Timer) **Timer {
	b := *top
	if b == nil || b.used == blockSize {
		b = w.spare
		if b == nil {
			b = new(block)
		}
		w.spare = b.next
		b.next, *top = *top, b
	}
	place := &b.timers[b.used]
	*place = t
	b.used++
	return place
}

// recycle takes back a block whose places are all nil, and returns the one below it.
func (w *wheel) recycle(b *block) (next *block) {
	next = b.next
	b.used = 0
	b.next, w.spare = w.spare, b
	return next
}

func (w *wheel) remove(t *Timer) {
	if t.link != nil {
		*t.link, t.link = nil, nil
		w.live--
		w.holes++
	}
}

// refile empties a slot. Its timers are filed again, or put in ties if they are due by the
// given time.
func (w *wheel) refile(level, digit int, due time.Duration) {
	s := &w.slots[level][digit]
	top := s.top
	s.top = nil
	w.occupied[level] &^= 1 << (digit % 64)
	if w.occupied[level] == 0 {
		w.levels &^= 1 << (level % 16)
	}
	for b := top; b != nil; b = w.recycle(b) {
		for i, t := range b.timers[:b.used] { // a loop this short has all its loads under way at once
			if t != nil {
				w.fetched[i].at, w.fetched[i].header = t.at, t.state
			}
		}
		for i, t := range b.timers[:b.used] {
			b.timers[i] = nil
			switch {
			case t == nil:
				w.holes--
			case w.fetched[i].at > due:
				w.file(t, w.fetched[i].at)
			default:
				t.link = nil
				w.ties = append(w.ties, t)
				w.live--
			}
		}
	}
}

// compact closes the holes once they far outnumber the timers.
func (w *wheel) compact() {
	if w.holes <= 4*w.live {
		return
	}
	for level, digits := range w.occupied {
		for ; digits != 0; digits &= digits - 1 {
			w.refile(level, bits.TrailingZeros64(digits), -1)
		}
	}
}

// first returns the place of the earliest slot of a wheel that is not empty.
func (w *wheel) first() (level, digit int) {
	level = bits.TrailingZeros16(w.levels)
	return level, bits.TrailingZeros64(w.occupied[level])
}

// earliest returns a time before which no timer is due.
func (w *wheel) earliest() time.Duration {
	if w.live == 0 {
		return never
	}
	level, digit := w.first()
	return w.slots[level][digit].earliest
}

// expire takes out the timers that are due at now, and passes them to fire in order.
func (w *wheel) expire(now time.Duration, fire func(*Timer)) {
	w.compact()
	for fired := 0; w.live > 0 && fired < timerBatch; {
		level, digit := w.first()
		earliest := w.slots[level][digit].earliest
		if earliest > now {
			return
		}
		w.base = earliest
		w.refile(level, digit, earliest)
		if len(w.ties) > 1 {
			slices.SortFunc(w.ties, func(a, b *Timer) int { return cmp.Compare(a.order, b.order) })
		}
		for i, t := range w.ties {
			w.ties[i] = nil
			fire(t)
		}
		fired += len(w.ties)
		w.ties = w.ties[:0]
	}
}
