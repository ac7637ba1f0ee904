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
type wheel struct {
	base     time.Duration // no deadline is earlier
	levels   uint16        // bit i is set if occupied[i] is not 0
	occupied [wheelLevels]uint64
	slots    [wheelLevels][1 << digitBits]slot
	ties     []*Timer
}

type slot struct {
	head     *Timer
	earliest time.Duration // of the deadlines filed here, some of which may have gone
}

const (
	digitBits   = 6
	wheelLevels = 63/digitBits + 1
)

// schedule sets t's deadline. Pushing one back only stores the number.
func (w *wheel) schedule(t *Timer, at time.Duration) {
	stays := t.link != nil && at >= t.at
	if t.at = at; !stays {
		t.unlink()
		w.file(t)
	}
}

func (w *wheel) file(t *Timer) {
	level := uint(bits.Len64(uint64(t.at^w.base)|1)-1) / digitBits
	digit := uint(t.at>>(level*digitBits)) % (1 << digitBits)
	s := &w.slots[level][digit]
	if s.head == nil {
		s.earliest = t.at
		w.occupied[level] |= 1 << digit
		w.levels |= 1 << level
	} else {
		s.earliest = min(s.earliest, t.at)
		s.head.link = &t.next
	}
	t.next, t.link, s.head = s.head, &s.head, t
}

func (t *Timer) unlink() {
	if t.link == nil {
		return
	}
	if *t.link = t.next; t.next != nil {
		t.next.link = t.link
	}
	t.next, t.link = nil, nil
}

// first returns the earliest slot that holds a timer, or nil.
func (w *wheel) first() *slot {
	for w.levels != 0 {
		level := bits.TrailingZeros16(w.levels)
		digits := &w.occupied[level]
		if s := &w.slots[level][bits.TrailingZeros64(*digits)]; s.head != nil {
			return s
		}
		if *digits &= *digits - 1; *digits == 0 {
			w.levels &^= 1 << level
		}
	}
	return nil
}

// earliest returns a time before which no timer is due.
func (w *wheel) earliest() time.Duration {
	if s := w.first(); s != nil {
		return s.earliest
	}
	return never
}

// expire takes out the timers that are due at now, and passes them to fire in order.
func (w *wheel) expire(now time.Duration, fire func(*Timer)) {
	for s := w.first(); s != nil && s.earliest <= now; s = w.first() {
		next := s.head
		w.base, s.head = s.earliest, nil
		for t := next; t != nil; t = next {
			if next = t.next; t.at > w.base {
				w.file(t)
			} else {
				t.next, t.link = nil, nil
				w.ties = append(w.ties, t)
			}
		}
		if len(w.ties) > 1 {
			slices.SortFunc(w.ties, func(a, b *Timer) int { return cmp.Compare(a.order, b.order) })
		}
		for i, t := range w.ties {
			w.ties[i] = nil
			fire(t)
		}
		w.ties = w.ties[:0]
	}
}
