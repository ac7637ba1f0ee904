package main

import (
	"cmp"
	"context"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ev/ev"
)

// pipeBody passes a request's body to a pipe, one piece at a time. The client is held back
// while nobody reads the pipe.
func pipeBody(w ev.Reply, pipe *io.PipeWriter) {
	var copied []byte
	w.OnBody(maxUpload, func(piece []byte, last bool) {
		copied = append(copied[:0], piece...)
		_ = w.Conn().Go(func() func() {
			if _, err := pipe.Write(copied); last {
				pipe.CloseWithError(err)
			}
			return nil
		})
	})
}

func upload(w ev.Reply, directory string) {
	body, pipe := io.Pipe()
	w.OnClose(func(err error) { pipe.CloseWithError(err) })
	pipeBody(w, pipe)
	_ = ev.Go(w.Conn().Loop(), func() (string, error) { return store(body, directory) }, func(name string, err error) {
		if _ = body.Close(); err != nil {
			log.Println("upload:", err)
			_ = w.Send(500, nil)
		} else {
			_ = w.Send(201, []byte(name+"\n"))
		}
	})
}

// store blocks, so it runs off the loop. It leaves no part of a file behind.
func store(body io.Reader, directory string) (name string, err error) {
	f, err := os.CreateTemp(directory, "upload-")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(f, body)
	if err = cmp.Or(err, f.Close()); err != nil {
		_ = os.Remove(f.Name())
	}
	return filepath.Base(f.Name()), err
}

// forwardedFields returns the header to send upstream, as RFC 9110, section 7.6, has it.
func forwardedFields(r *ev.Request) (header []string, mayForward bool) {
	header = append(r.Header.Pairs(), "Via", "1.1 gateway")
	if r.Method != "OPTIONS" && r.Method != "TRACE" {
		return header, true
	}
	for pair := range slices.Chunk(header, 2) {
		if hops, err := strconv.Atoi(pair[1]); err == nil && strings.EqualFold(pair[0], "Max-Forwards") {
			pair[1] = strconv.Itoa(hops - 1)
			return header, hops > 0
		}
	}
	return header, true
}

// proxy streams a request to the upstream server, and the response back.
func proxy(w ev.Reply, r *ev.Request, client *ev.HTTPClient, upstream string) {
	header, mayForward := forwardedFields(r)
	if !mayForward {
		_ = w.Send(501, nil) // the gateway has no OPTIONS or TRACE of its own
		return
	}
	f := &ev.Fetch{Method: r.Method, URL: upstream + string(r.Target), Header: header}
	ctx, cancel := context.WithCancel(context.Background())
	body, pipe := io.Pipe()
	w.OnClose(func(err error) { cancel(); pipe.CloseWithError(err) })
	if r.Header.Get("Content-Length") != nil || r.Header.Get("Transfer-Encoding") != nil {
		f.Upload = body
		pipeBody(w, pipe)
	} else if strings.EqualFold(string(r.Header.Get("Upgrade")), "websocket") {
		f.Header = append(f.Header, "Upgrade", "websocket")
		f.Upgrade = func(response *ev.Response, server *ev.Conn) {
			if err := w.Upgrade(nil, response.Header.Pairs()...); err != nil {
				server.Abort(err)
				return
			}
			ev.Relay(w.Conn(), server)
		}
	}
	started := false
	w.OnDrain(f.Resume)
	f.OnBody = func(response *ev.Response) {
		if !started {
			started = true
			_ = w.Start(response.Status, -1, response.Header.Pairs()...)
		}
		_, _ = w.Write(response.Body)
		f.Pause()
	}
	done := func(_ *ev.Response, err error) {
		switch _ = body.Close(); {
		case err == nil:
			_ = w.End()
		case !started:
			_ = w.Send(502, nil)
		case ctx.Err() == nil: // the client must not take a part of the response for the whole
			w.Conn().Abort(err)
		}
		cancel()
	}
	if err := client.Do(ctx, f, done); err != nil {
		done(nil, err)
	}
}
