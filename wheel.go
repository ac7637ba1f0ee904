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
// turn comes, base moves up to it, the timers that are due are sorted, and the rest fall to
// lower levels.
//
// A timer may wait in a slot earlier than its deadline; it is then merely filed again.
// One that stops leaves a hole, so stopping touches no other timer.
type wheel struct {
	base        time.Duration // no deadline is earlier
	levels      uint16        // bit i is set if occupied[i] is not 0
	live, holes int
	blocks      [][]*Timer // by number; a slice, unlike a pointer, is not fetched to be checked for nil
	spare       *block
	due, sorted []entry
	fetched     [blockSize]time.Duration // the deadlines of the block being refiled
	occupied    [wheelLevels]uint64
	slots       [wheelLevels][1 << digitBits]slot
}

type slot struct {
	top      *block
	earliest time.Duration // of the deadlines filed here, some of which may have gone
}

// A block is part of a slot. Unlike a list through the timers, it lets the processor fetch
// many of them from memory at once.
type block struct {
	next   *block
	first  place
	used   uint32
	timers [blockSize]*Timer
}

// A place is a block's number times 64, plus an index in it, plus 1. So 0 is nowhere.
type place uint32

type entry struct {
	at    time.Duration
	timer *Timer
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
	if t.place == 0 || at < t.at {
		w.file(t, at)
	}
	t.at = at
}

// file puts t in its slot. The remainders of shift counts, here and in refile, change no
// value: they spare the compiler's checks for an overlong shift.
func (w *wheel) file(t *Timer, at time.Duration) {
	w.remove(t)
	w.live++
	level := uint(bits.Len64(uint64(at^w.base)|1)-1) / digitBits
	digit := uint(at>>(level*digitBits%64)) % (1 << digitBits)
	s := &w.slots[level][digit]
	if s.top == nil {
		s.earliest = at
		w.occupied[level] |= 1 << digit
		w.levels |= 1 << (level % 16)
	}
	s.earliest = min(s.earliest, at)
	t.place = w.push(&s.top, t)
}

// push adds t to a stack of blocks.
func (w *wheel) push(top **block, t *Timer) place {
	b := *top
	if b == nil || b.used == blockSize {
		b = w.spare
		if b == nil {
			b = &block{first: place(len(w.blocks)*64 + 1)}
			w.blocks = append(w.blocks, b.timers[:])
		}
		w.spare = b.next
		b.next, *top = *top, b
	}
	b.timers[b.used] = t
	b.used++
	return b.first + place(b.used-1)
}

// recycle takes back a block, and returns the one below it.
func (w *wheel) recycle(b *block) (next *block) {
	clear(b.timers[:b.used])
	next = b.next
	b.used = 0
	b.next, w.spare = w.spare, b
	return next
}

func (w *wheel) remove(t *Timer) {
	if t.place != 0 {
		w.blocks[t.place/64][t.place%64-1] = nil
		t.place = 0
		w.live--
		w.holes++
	}
}

// refile empties a slot. Its timers are filed again, or put in due if they are so by the
// given time.
func (w *wheel) refile(level, digit int, by time.Duration) {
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
				w.fetched[i] = t.at
			}
		}
		for i := int(b.used) - 1; i >= 0; i-- {
			t := b.timers[i]
			if t == nil {
				w.holes--
				continue
			}
			t.place = 0
			w.live--
			if at := w.fetched[i]; at > by {
				w.file(t, at)
			} else {
				w.due = append(w.due, entry{at, t})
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

// first returns the position of the earliest slot of a wheel that is not empty.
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
	from := w.earliest()
	for len(w.due) < timerBatch && w.earliest() <= now {
		level, digit := w.first()
		s := &w.slots[level][digit]
		w.base = s.earliest
		if !s.holdsOver(timerBatch) { // a small slot gives up all its due timers at once
			w.base = min(now, w.base|(1<<(level*digitBits)-1))
		}
		w.refile(level, digit, w.base)
	}
	w.sortDue(from)
	for _, e := range w.due {
		fire(e.timer)
	}
	clear(w.due)
	if w.due = w.due[:0]; cap(w.due) > 4*timerBatch {
		w.due, w.sorted = nil, nil // a crowd with one deadline must not cost its memory for ever
	}
}

func (s *slot) holdsOver(n int) bool {
	for b := s.top; b != nil && n >= 0; b = b.next {
		n -= int(b.used)
	}
	return n < 0
}

// sortDue sorts by deadline, from the given time to base, and then by start. A radix sort
// has none of the branches that a processor cannot predict.
func (w *wheel) sortDue(from time.Duration) {
	if len(w.due) < 32 {
		slices.SortFunc(w.due, entry.compare)
		return
	}
	for shift := uint(0); (w.base-from)>>shift != 0; shift += 8 {
		unsorted, sorted := w.due, slices.Grow(w.sorted[:0], len(w.due))[:len(w.due)]
		digit := func(e entry) uint8 { return uint8((e.at - from) >> (shift % 64)) }
		var next [256]int
		for _, e := range unsorted {
			next[digit(e)]++
		}
		sum := 0
		for d, count := range next[:] {
			next[d], sum = sum, sum+count
		}
		for _, e := range unsorted {
			sorted[next[digit(e)]] = e
			next[digit(e)]++
		}
		clear(unsorted)
		w.due, w.sorted = sorted, unsorted
	}
	for rest := w.due; len(rest) > 0; {
		ties := 1
		for ties < len(rest) && rest[ties].at == rest[0].at {
			ties++
		}
		if ties > 1 {
			slices.SortFunc(rest[:ties], entry.compare)
		}
		rest = rest[ties:]
	}
}

func (a entry) compare(b entry) int {
	return cmp.Or(cmp.Compare(a.at, b.at), int(int32(a.timer.order-b.timer.order)))
}
