package main

import (
	"time"

	"github.com/ev/ev"
)

// From this size on, WriteString queues a string without a copy.
const smallestShared = 16 << 10

type store struct {
	loop    *ev.Loop
	entries map[string]*entry
}

type entry struct {
	small  []byte    // a small value, which the next SET overwrites
	large  string    // or a large one, which is immutable, so that queued replies can share it
	expiry *ev.Timer // timers are cheap enough to give one to every key that expires
}

// set copies the value, which is only valid during OnInput. The key no longer expires.
func (s *store) set(key, value []byte) {
	e := s.entries[string(key)]
	if e == nil {
		e = new(entry)
		s.entries[string(key)] = e
	}
	if len(value) >= smallestShared {
		e.small, e.large = nil, string(value)
	} else {
		e.small, e.large = append(e.small[:0], value...), ""
	}
	e.persist()
}

// expire removes a key after ttl, or now if that is not positive. It counts the keys found.
func (s *store) expire(key string, ttl time.Duration) int64 {
	e := s.entries[key]
	if e == nil {
		return 0
	}
	if e.persist(); ttl <= 0 {
		delete(s.entries, key)
		return 1
	}
	e.expiry = s.loop.NewTimer(ttl, 0, func(*ev.Timer) { delete(s.entries, key) })
	e.expiry.SetPriority(1) // before the commands of the same iteration
	e.expiry.Start()
	return 1
}

func (e *entry) persist() {
	if e.expiry != nil {
		e.expiry.Stop()
		e.expiry = nil
	}
}

// secondsLeft is -2 for a missing key, and -1 for one that does not expire.
func (s *store) secondsLeft(key []byte) int64 {
	switch e := s.entries[string(key)]; {
	case e == nil:
		return -2
	case e.expiry == nil:
		return -1
	default:
		return int64(e.expiry.Remaining().Round(time.Second) / time.Second)
	}
}
