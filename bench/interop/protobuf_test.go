package interop

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ev/ev"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

func unmarshalProto(frame []byte, v any) error { return proto.Unmarshal(frame, v.(proto.Message)) }

// Decode takes any generated message; a Duration is one that comes with the library.
func Example_protobuf() {
	loop := must(ev.New(ev.Options{}))
	server := must(loop.Listen("tcp", "127.0.0.1:0", &ev.Config{
		Split: ev.Frames,
		OnMessage: ev.Decode(unmarshalProto, func(_ *ev.Conn, d *durationpb.Duration) {
			fmt.Println(d.AsDuration())
			_ = loop.Close()
		}),
	}))
	_ = loop.Dial("tcp", server.Addr().String(), nil).WriteFrame(must(proto.Marshal(durationpb.New(90 * time.Second))))
	_ = loop.Run(ev.UntilDone)
	// Output: 1m30s
}

func TestDecodeDeliversProtobufUntilAFrameDoesNotDecode(t *testing.T) {
	eachBackend(t, func(ctx context.Context, t *testing.T, l *ev.Loop) {
		var got []time.Duration
		closes := make(chan error, 1)
		_ = l.Post(func() {
			server := must(l.Listen("tcp", "127.0.0.1:0", &ev.Config{
				Split:     ev.Frames,
				OnMessage: ev.Decode(unmarshalProto, func(_ *ev.Conn, d *durationpb.Duration) { got = append(got, d.AsDuration()) }),
				OnClose:   func(_ *ev.Conn, reason error) { closes <- reason },
			}))
			c, second := l.Dial("tcp", server.Addr().String(), nil), must(proto.Marshal(durationpb.New(time.Second)))
			for _, frame := range [][]byte{second, nil, second[:1], second} { // the zero message has no bytes
				_ = c.WriteFrame(frame)
			}
		})
		if reason := receive(ctx, closes); !errors.Is(reason, proto.Error) || fmt.Sprint(got) != "[1s 0s]" {
			t.Errorf("got %v, then %v", got, reason)
		}
	})
}
