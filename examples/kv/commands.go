package main

import (
	"math"
	"strconv"
	"time"
)

const many = math.MaxInt

// commands has each command's name, how many arguments it takes, and what it does.
var commands = []struct {
	name        string
	least, most int
	run         func(s *store, r *replier, args [][]byte)
}{
	{"get", 1, 1, get},
	{"set", 2, many, set},
	{"del", 1, many, del},
	{"expire", 2, 2, expire},
	{"ttl", 1, 1, func(s *store, r *replier, args [][]byte) { r.integer(s.secondsLeft(args[0])) }},
	{"ping", 0, 1, ping},
	{"echo", 1, 1, ping},
	{"info", 0, many, func(_ *store, r *replier, _ [][]byte) { r.sharedBulk("# Persistence\r\nloading:0\r\n") }},
	{"quit", 0, many, quit},
}

func execute(s *store, r *replier, name []byte, args [][]byte) {
	for _, command := range commands {
		switch {
		case !is(name, command.name):
			continue
		case len(args) < command.least || len(args) > command.most:
			r.fail("wrong number of arguments for '%s' command", command.name)
		default:
			command.run(s, r, args)
		}
		return
	}
	r.fail("unknown command '%.128s'", name) // clients look for the name, to learn what a server lacks
}

func get(s *store, r *replier, args [][]byte) {
	switch e := s.entries[string(args[0])]; {
	case e == nil:
		r.text("$-1\r\n")
	case e.large != "":
		r.sharedBulk(e.large)
	default:
		r.bulk(e.small)
	}
}

func set(s *store, r *replier, args [][]byte) {
	var amount []byte
	var unit time.Duration
	for options := args[2:]; len(options) > 0; options = options[2:] {
		switch {
		case len(options) > 1 && is(options[0], "ex") && unit != time.Millisecond:
			amount, unit = options[1], time.Second
		case len(options) > 1 && is(options[0], "px") && unit != time.Second:
			amount, unit = options[1], time.Millisecond
		default:
			r.fail("syntax error")
			return
		}
	}
	var ttl time.Duration
	if unit != 0 {
		var valid bool
		if ttl, valid = duration(r, amount, unit); !valid {
			return
		}
		if ttl == 0 {
			r.fail("invalid expire time in 'set' command")
			return
		}
	}
	if s.set(args[0], args[1]); ttl > 0 {
		s.expire(string(args[0]), ttl)
	}
	r.text("+OK\r\n")
}

func del(s *store, r *replier, keys [][]byte) {
	var removed int64
	for _, key := range keys {
		removed += s.expire(string(key), 0)
	}
	r.integer(removed)
}

func expire(s *store, r *replier, args [][]byte) {
	if ttl, valid := duration(r, args[1], time.Second); valid {
		r.integer(s.expire(string(args[0]), ttl))
	}
}

func ping(_ *store, r *replier, args [][]byte) {
	if len(args) == 0 {
		r.text("+PONG\r\n")
	} else {
		r.bulk(args[0])
	}
}

func quit(_ *store, r *replier, _ [][]byte) {
	r.text("+OK\r\n")
	_ = r.conn.Close()
}

// duration reads a number of units, or tells the client that it is not one. The result is
// between 0 and the 292 years that a time.Duration holds.
func duration(r *replier, digits []byte, unit time.Duration) (_ time.Duration, valid bool) {
	n, _ := strconv.ParseInt(string(digits), 10, 64)
	if strconv.FormatInt(n, 10) != string(digits) { // Redis also refuses a plus sign and leading zeros
		r.fail("value is not an integer or out of range")
		return 0, false
	}
	return min(time.Duration(max(n, 0)), math.MaxInt64/unit) * unit, true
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
