package main

import (
	"math"
	"strconv"
	"time"

	"github.com/ev/ev"
)

type store struct {
	loop    *ev.Loop
	entries map[string]*entry
}

type entry struct {
	value  []byte
	expiry *ev.Timer // timers are cheap enough to give one to every key that expires
}

// execute runs a command, and appends its reply to r.
func (s *store) execute(r reply, name []byte, args [][]byte) reply {
	switch n := len(args); {
	case is(name, "get") && n == 1:
		if e := s.entries[string(args[0])]; e != nil {
			return r.bulk(e.value)
		}
		return r.line("$-1")
	case is(name, "set") && n == 2:
		s.set(args[0], args[1])
		return r.line("+OK")
	case is(name, "set") && n == 4 && (is(args[2], "ex") || is(args[2], "px")):
		unit := time.Second
		if is(args[2], "px") {
			unit = time.Millisecond
		}
		ttl, ok := duration(args[3], unit)
		if !ok || ttl <= 0 {
			return r.line("-ERR invalid expire time")
		}
		s.set(args[0], args[1])
		s.expire(string(args[0]), ttl)
		return r.line("+OK")
	case is(name, "del") && n > 0:
		var removed int64
		for _, key := range args {
			removed += s.expire(string(key), 0)
		}
		return r.integer(removed)
	case is(name, "expire") && n == 2:
		if ttl, ok := duration(args[1], time.Second); ok {
			return r.integer(s.expire(string(args[0]), ttl))
		}
		return r.line("-ERR invalid expire time")
	case is(name, "ttl") && n == 1:
		return r.integer(s.secondsLeft(args[0]))
	case is(name, "ping") && n == 0:
		return r.line("+PONG")
	case is(name, "ping") && n == 1:
		return r.bulk(args[0])
	}
	return r.line("-ERR unknown command, or wrong arguments")
}

// set copies the value, which is only valid during OnMessage. The key no longer expires.
func (s *store) set(key, value []byte) {
	e := s.entries[string(key)]
	if e == nil {
		e = new(entry)
		s.entries[string(key)] = e
	}
	if cap(e.value) > 2*len(value)+16 {
		e.value = nil // a small value must not pin the memory of a large one
	}
	e.value = append(e.value[:0], value...)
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

func duration(digits []byte, unit time.Duration) (time.Duration, bool) {
	n, err := strconv.ParseInt(string(digits), 10, 64)
	return time.Duration(max(n, 0)) * unit, err == nil && n <= math.MaxInt64/int64(unit)
}

// is reports whether word is the lower-case name, in any case.
func is(word []byte, name string) bool {
	if len(word) != len(name) {
		return false
	}
	for i, b := range word {
		if b|('a'-'A') != name[i] {
			return false
		}
	}
	return true
}
