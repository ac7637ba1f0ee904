package ev

import (
	"errors"
	"strconv"
)

// A bodyWriter frames the body of an outgoing message.
type bodyWriter struct {
	conn    *Conn
	left    int64 // of the length that was announced; -1 if none was
	chunked bool
	discard bool // the message has no body, whatever its header says
}

var errBodyLength = errors.New("ev: HTTP: the body is not of the announced length")

// appendFraming ends a header with the field that tells how the body is framed.
func (w *bodyWriter) appendFraming(b []byte) []byte {
	if w.chunked {
		b = append(b, "Transfer-Encoding: chunked\r\n"...)
	} else if w.left >= 0 {
		b = append(strconv.AppendInt(append(b, "Content-Length: "...), w.left, 10), "\r\n"...)
	}
	return append(b, "\r\n"...)
}

func (w *bodyWriter) write(p []byte) error {
	return w.frame(int64(len(p)), func() error {
		_, err := w.conn.Write(p)
		return err
	})
}

// frame surrounds the size bytes that send writes.
func (w *bodyWriter) frame(size int64, send func() error) error {
	switch c := w.conn; {
	case w.discard || size == 0: // an empty chunk would be the end
		_, err := c.Write(nil) // OnDrain follows, for a writer who waits for it
		return err
	case w.chunked:
		_ = c.writeScratch(append(strconv.AppendInt(c.scratch(), size, 16), "\r\n"...))
		err := send()
		_ = c.writeScratch(append(c.scratch(), "\r\n"...))
		return err
	case w.left >= 0 && size > w.left:
		c.Abort(errBodyLength)
		return errBodyLength
	case w.left >= 0:
		w.left -= size
	}
	return send()
}

func (w *bodyWriter) end() error {
	switch c := w.conn; {
	case w.discard:
	case w.chunked:
		_ = c.writeScratch(append(c.scratch(), "0\r\n\r\n"...))
	case w.left > 0:
		c.Abort(errBodyLength)
		return errBodyLength
	}
	_, err := w.conn.Write(nil)
	return err
}
