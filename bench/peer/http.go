//go:build linux

package main

import (
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/valyala/fasthttp"

	"github.com/ev/ev/bench/harness"
)

func serveNetHTTP(addr string) error {
	bodies := sync.Pool{New: func() any { return new([harness.ContentSize]byte) }}
	reply := func(w http.ResponseWriter, body []byte) {
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body)
	}
	return http.ListenAndServe(addr, harness.Pick(map[string]http.HandlerFunc{
		"http": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			_, _ = io.WriteString(w, harness.Greeting)
		},
		"download": func(w http.ResponseWriter, r *http.Request) { reply(w, harness.Download([]byte(r.URL.Path))) },
		"upload": func(w http.ResponseWriter, r *http.Request) {
			buf := bodies.Get().(*[harness.ContentSize]byte)
			defer bodies.Put(buf)
			n, _ := io.ReadFull(r.Body, buf[:r.ContentLength])
			reply(w, harness.Receipt(buf[:n]))
		},
	}, work))
}

func serveFastHTTP(addr string) error {
	reply := func(c *fasthttp.RequestCtx, body []byte) {
		c.SetContentType("text/plain")
		c.Response.SetBodyRaw(body)
	}
	return fasthttp.ListenAndServe(addr, harness.Pick(map[string]fasthttp.RequestHandler{
		"http": func(c *fasthttp.RequestCtx) {
			c.SetContentType("text/plain")
			c.SetBodyString(harness.Greeting)
		},
		"download": func(c *fasthttp.RequestCtx) { reply(c, harness.Download(c.RequestURI())) },
		"upload":   func(c *fasthttp.RequestCtx) { reply(c, harness.Receipt(c.PostBody())) },
	}, work))
}
