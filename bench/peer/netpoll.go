//go:build linux && (amd64 || arm64)

package main

import (
	"context"
	"encoding/binary"

	"github.com/cloudwego/netpoll"
)

// netpoll does not build for 32 bits. It serves echo and frames alone.
func init() { libraries["netpoll"] = serveNetpoll }

func serveNetpoll(addr string) error {
	l, err := netpoll.CreateListener("tcp", addr)
	if err != nil {
		return err
	}
	loop, err := netpoll.NewEventLoop(func(_ context.Context, c netpoll.Connection) error {
		r, w := c.Reader(), c.Writer()
		for r.Len() > 0 {
			n := r.Len()
			if frames {
				head, err := r.Peek(4)
				if err != nil {
					return err
				}
				n = 4 + int(binary.BigEndian.Uint32(head))
			}
			p, err := r.Next(n)
			if err != nil {
				return err
			}
			_, _ = w.WriteBinary(p)
		}
		err := w.Flush()
		_ = r.Release()
		return err
	})
	if err != nil {
		return err
	}
	return loop.Serve(l)
}
