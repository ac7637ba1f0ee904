package ev

import (
	"errors"
	"iter"
	"os"
)

// A counter is an index of Stats.counters.
type counter uint8

const (
	openConns counter = iota
	acceptedConns
	bytesIn
	bytesOut
	bytesBuffered
	firstDropCounter
)

var counterNames = [firstDropCounter]string{"open", "accepted", "bytes_in", "bytes_out", "bytes_buffered"}

// dropCounters follow the others. A connection counts for the first that matches its reason.
var dropCounters = [...]struct {
	name   string
	reason error
}{
	{"dropped_too_large", ErrTooLarge},
	{"dropped_overflow", ErrOverflow},
	{"dropped_over_budget", ErrOverBudget},
	{"dropped_idle", errIdle},
	{"dropped_silent", errSilent},
	{"dropped_stalled", errStalled},
	{"dropped_deadline", os.ErrDeadlineExceeded},
	{"dropped_panic", errPanic},
}

// Counters returns the figures of the loop's connections, by name. The names suit Prometheus
// and expvar, and [maps.Collect] turns them into a map. Only open and bytes_buffered go down.
//
//	open                 connections that have not had their OnClose
//	accepted             connections that came from a server
//	bytes_in, bytes_out  bytes read and written, as the socket has them
//	bytes_buffered       memory that counts against Options.MaxBuffered
//	dropped_too_large    connections closed with ErrTooLarge
//	dropped_overflow     ... with ErrOverflow
//	dropped_over_budget  ... with ErrOverBudget
//	dropped_idle         ... by IdleTimeout
//	dropped_silent       ... by MaxSilence
//	dropped_stalled      ... because the peer took no output during a Close
//	dropped_deadline     ... by another time limit: a dial's, a handshake's, a header's, a shutdown's
//	dropped_panic        ... because a callback panicked
func (s Stats) Counters() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for i, name := range counterNames {
			if !yield(name, s.counters[i]) {
				return
			}
		}
		for i, drop := range dropCounters {
			if !yield(drop.name, s.counters[int(firstDropCounter)+i]) {
				return
			}
		}
	}
}

func (s *streams) count(which counter, n int) { s.loop.stats.counters[which] += int64(n) }

func (s *streams) countClose(reason error) {
	s.count(openConns, -1)
	for i, drop := range dropCounters {
		if errors.Is(reason, drop.reason) {
			s.count(firstDropCounter+counter(i), 1)
			return
		}
	}
}
