package ev_test

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	. "github.com/ev/ev"
)

func TestDecodeDeliversValuesUntilOneDoesNotDecode(t *testing.T) {
	type order struct {
		Item  string
		Sizes []int
	}
	line := func(c *Conn, p []byte) error { _, err := fmt.Fprintf(c, "%s\n", p); return err }
	gobMarshal := func(v any) ([]byte, error) {
		var b bytes.Buffer
		err := gob.NewEncoder(&b).Encode(v)
		return b.Bytes(), err
	}
	for name, codec := range map[string]struct {
		split     Splitter
		write     func(*Conn, []byte) error
		marshal   func(any) ([]byte, error)
		unmarshal func([]byte, any) error
	}{
		"JSON lines":  {Lines, line, json.Marshal, json.Unmarshal},
		"JSON frames": {Frames, (*Conn).WriteFrame, json.Marshal, json.Unmarshal},
		"gob frames":  {Frames, (*Conn).WriteFrame, gobMarshal, func(p []byte, v any) error { return gob.NewDecoder(bytes.NewReader(p)).Decode(v) }},
	} {
		t.Run(name, func(t *testing.T) {
			eachBackend(t, func(t *testing.T, l *Loop) {
				send := func(c *Conn, v any) {
					p, err := codec.marshal(v)
					check(t, errors.Join(err, codec.write(c, p)))
				}
				var cause error
				server := &Config{Split: codec.split, OnMessage: Decode(
					func(p []byte, v any) error { cause = codec.unmarshal(p, v); return cause },
					func(c *Conn, o *order) { send(c, o) },
				)}
				var echoed []order
				client := &Config{Split: codec.split, OnMessage: Decode(codec.unmarshal, func(_ *Conn, o *order) { echoed = append(echoed, *o) })}
				serverCloses, clientCloses := reportCloses(server), reportCloses(client)
				addr := listenLocally(t, l, server)
				c, bystander := l.Dial("tcp", addr, client), l.Dial("tcp", addr, client)
				for _, v := range []any{order{"nail", []int{1, 2}}, order{Item: "glue"}, "no order", order{Item: "unread"}} {
					send(c, v)
				}
				runUntil(t, l, func() bool { return len(serverCloses) > 0 && len(clientCloses) > 0 })
				mustMatch(t, <-serverCloses, cause)
				send(bystander, order{Item: "other"})
				runUntil(t, l, func() bool { return len(echoed) > 2 })
				mustEqual(t, fmt.Sprint(echoed), "[{nail [1 2]} {glue []} {other []}]")
			})
		})
	}
}
