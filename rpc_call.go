package ev

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
)

// An rpcCallback gets a result, which is valid only during the call, or an error.
type rpcCallback func(result json.RawMessage, err error)

// Invoke calls a method over a connection with a Config from [RPC], which need not be open
// yet. The params must encode as a JSON object or array, or be nil. Any number of calls may
// be in flight. The result is decoded as [Handle] decodes params.
//
// Unless Invoke itself fails, done runs once, on the loop. Its error is an [*RPCError] from
// the peer, the context's, or one that matches [net.ErrClosed] and the reason of the close.
func Invoke[R any](ctx context.Context, c *Conn, method string, params any, done func(R, error)) error {
	request, err := encodeRequest(method, params)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	var stop func()
	s := rpcSessionOf(c)
	id, err := s.call(request, func(result json.RawMessage, err error) {
		stop()
		done(decodeResult[R](result, err))
	})
	if err == nil {
		stop = c.Loop().whenDone(ctx, func(cause error) { s.giveUp(id, cause) })
	}
	return err
}

// Await must not be called on a loop: it is [Invoke] for any other goroutine, and waits.
func Await[R any](ctx context.Context, c *Conn, method string, params any) (R, error) {
	return decodeResult[R](await(ctx, c, method, params)) // here, to spare the loop
}

func await(ctx context.Context, c *Conn, method string, params any) (json.RawMessage, error) {
	request, err := encodeRequest(method, params)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	var call struct { // the loop's, until finished
		id     uint64
		result json.RawMessage
		err    error
	}
	rpcMethodsOf(c) // so that a wrong Config panics here, and not on the loop
	var s *rpcSession
	finished := make(chan struct{})
	err = c.Loop().Post(func() {
		s = rpcSessionOf(c)
		call.id, call.err = s.call(request, func(result json.RawMessage, err error) {
			call.result, call.err = bytes.Clone(result), err
			close(finished)
		})
		if call.err != nil {
			close(finished)
		}
	})
	if err != nil {
		return nil, err
	}
	select {
	case <-finished:
		return call.result, call.err
	case <-ctx.Done():
		_ = c.Loop().Post(func() { s.giveUp(call.id, ctx.Err()) }) // a closed loop has dropped it
		return nil, ctx.Err()
	}
}

// Notify is like [Invoke], and also only for the connection's loop, but the peer sends no answer.
func Notify(c *Conn, method string, params any) error {
	request, err := encodeRequest(method, params)
	if err == nil {
		s := rpcSessionOf(c)
		s.inDoubtUntil = s.lastID + 1
		_, err = c.Write(append(request, "}\n"...))
	}
	return err
}

func decodeResult[R any](text []byte, err error) (result R, _ error) {
	if err != nil {
		return result, err
	}
	return decodeValue[R](text)
}

func (s *rpcSession) call(request []byte, done rpcCallback) (id uint64, err error) {
	if s.deaf {
		return 0, net.ErrClosed
	}
	s.lastID++
	request = strconv.AppendUint(append(request, `,"id":`...), s.lastID, 10)
	if _, err := s.conn.Write(append(request, "}\n"...)); err != nil {
		return 0, err
	}
	if s.waiting == nil {
		s.waiting = map[uint64]rpcCallback{}
	}
	s.waiting[s.lastID] = done
	return s.lastID, nil
}

// settle takes a response. It is never answered, or two ends could go on for ever.
func (s *rpcSession) settle(m *rpcMessage) {
	id, err := callNumber(m.id), m.outcome()
	if isAbsent(m.id) && err != nil {
		id = s.onlySuspect()
	}
	if id == 0 || id > s.lastID {
		s.conn.warn("ev: an RPC response to no call", fmt.Errorf("%.200v", err))
		return
	}
	if id >= s.inDoubtUntil {
		s.inDoubtUntil = 0
	}
	s.complete(id, m.result, err)
}

// onlySuspect returns the call that an error without an id must be about, or 0 if that is unclear.
func (s *rpcSession) onlySuspect() uint64 {
	if len(s.waiting) == 1 && s.inDoubtUntil == 0 {
		for id := range s.waiting {
			return id
		}
	}
	return 0
}

// giveUp ends a call that the peer may still answer.
func (s *rpcSession) giveUp(id uint64, cause error) {
	if s.waiting[id] != nil {
		s.inDoubtUntil = max(s.inDoubtUntil, id)
		s.complete(id, nil, cause)
	}
}

// complete ends a call, unless it has ended already.
func (s *rpcSession) complete(id uint64, result json.RawMessage, err error) {
	if done, ok := s.waiting[id]; ok {
		delete(s.waiting, id)
		done(result, err)
		s.closeWhenAnswered(s.leaving)
	}
}

func (s *rpcSession) failCalls(reason error) {
	s.deaf = true
	for _, id := range slices.Sorted(maps.Keys(s.waiting)) {
		s.conn.streams().shield(func() { s.complete(id, nil, closedBy(reason)) }) // one panic must not strand the rest
	}
}
