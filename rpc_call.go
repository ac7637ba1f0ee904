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

// rpcIDs outlast a SetConfig, because responses to the calls that were made before it may still come.
type rpcIDs struct {
	lastID uint64
	// An error without an id may also be about a notification, or about a call that was given up.
	// That doubt lasts until the peer has answered this call or a later one. It is 0 if there is none.
	inDoubtUntil uint64
}

// Invoke calls a method over a connection with a Config from [RPC], which need not be open
// yet. The params must encode as a JSON object or array, or be nil. Any number of calls may
// be in flight. The result is decoded as [Handle] decodes params.
//
// Unless Invoke itself fails, done runs once, on the loop. The error that done gets is a
// [*RPCError] from the peer, the context's error, or, if the connection has closed, an error that
// matches both [net.ErrClosed] and the reason for the close.
func Invoke[R any](ctx context.Context, c *Conn, method string, params any, done func(R, error)) error {
	request, err := encodeRequest(method, params)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	mustSpeakRPC(c)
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

// Await calls a method as [Invoke] does, and waits for the result. It is for goroutines other
// than the loop's, so a callback must not call it.
func Await[R any](ctx context.Context, c *Conn, method string, params any) (R, error) {
	return decodeResult[R](await(ctx, c, method, params)) // decoding here keeps that work off the loop
}

func await(ctx context.Context, c *Conn, method string, params any) (json.RawMessage, error) {
	request, err := encodeRequest(method, params)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	mustSpeakRPC(c)
	var call struct { // only the loop uses this until finished is closed
		session *rpcSession
		id      uint64
		result  json.RawMessage
		err     error
	}
	finished := make(chan struct{})
	err = c.Loop().Post(func() {
		call.session = rpcSessionOf(c)
		call.id, call.err = call.session.call(request, func(result json.RawMessage, err error) {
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
		_ = c.Loop().Post(func() { call.session.giveUp(call.id, ctx.Err()) }) // a closed loop has ended the call
		return nil, ctx.Err()
	}
}

// Notify calls a method as [Invoke] does, but the peer sends no answer. Call it only on the
// connection's loop.
func Notify(c *Conn, method string, params any) error {
	request, err := encodeRequest(method, params)
	if err == nil {
		mustSpeakRPC(c)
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
	if s.deaf || s.methods == nil { // a SetConfig may have overtaken Await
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
	s.update()
	return s.lastID, nil
}

// settle takes a response. Even a bad one is not answered, or two ends could trade errors for ever.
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
		defer s.update() // also after a panic that the connection survives
		done(result, err)
	}
}

func (s *rpcSession) failCalls(reason error) {
	s.deaf = true
	for _, id := range slices.Sorted(maps.Keys(s.waiting)) {
		s.conn.Loop().shield(func() { s.complete(id, nil, closedBy(reason)) }) // a panic in one callback must not cost the others theirs
	}
}
