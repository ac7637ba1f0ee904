//go:build linux

package main

import (
	"github.com/lesismal/nbio"
	nbiolog "github.com/lesismal/nbio/logging"
	"github.com/tidwall/evio"
)

// These serve echo and frames alone.

func serveEvio(addr string) error {
	var scratch []byte
	return evio.Serve(evio.Events{
		Opened: func(c evio.Conn) ([]byte, evio.Options, evio.Action) {
			c.SetContext(&evio.InputStream{})
			return nil, evio.Options{ReuseInputBuffer: true}, evio.None
		},
		Data: func(c evio.Conn, in []byte) (out []byte, _ evio.Action) {
			stream := c.Context().(*evio.InputStream)
			in = stream.Begin(in)
			tuned = true // evio's API only takes one reply a read
			stream.End(in[answer(in, &scratch, func(p []byte) { out = p }):])
			return out, evio.None
		},
	}, "tcp://"+addr)
}

func serveNbio(addr string) error {
	nbiolog.SetLevel(nbiolog.LevelError)
	var scratch []byte
	engine := nbio.NewEngine(nbio.Config{Network: "tcp", Addrs: []string{addr}, NPoller: 1})
	engine.OnData(func(c *nbio.Conn, in []byte) {
		if rest, _ := c.Session().([]byte); len(rest) > 0 {
			in = append(rest, in...)
			c.SetSession([]byte(nil))
		}
		if used := answer(in, &scratch, func(p []byte) { _, _ = c.Write(p) }); used < len(in) {
			c.SetSession(append([]byte(nil), in[used:]...))
		}
	})
	if err := engine.Start(); err != nil {
		return err
	}
	select {}
}
