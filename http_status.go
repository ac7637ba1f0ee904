package ev

import (
	"sync/atomic"
	"time"
)

// statusText has the reasons for the common codes. A reason is optional.
var statusText = [...]string{
	101: "Switching Protocols", 200: "OK", 201: "Created", 202: "Accepted", 204: "No Content",
	205: "Reset Content", 206: "Partial Content",
	301: "Moved Permanently", 302: "Found", 303: "See Other", 304: "Not Modified",
	307: "Temporary Redirect", 308: "Permanent Redirect",
	400: "Bad Request", 401: "Unauthorized", 403: "Forbidden", 404: "Not Found", 405: "Method Not Allowed",
	408: "Request Timeout", 409: "Conflict", 410: "Gone", 413: "Content Too Large", 414: "URI Too Long", 415: "Unsupported Media Type",
	416: "Range Not Satisfiable", 417: "Expectation Failed", 422: "Unprocessable Content", 426: "Upgrade Required",
	429: "Too Many Requests", 431: "Request Header Fields Too Large",
	500: "Internal Server Error", 501: "Not Implemented", 502: "Bad Gateway", 503: "Service Unavailable",
	504: "Gateway Timeout", 505: "HTTP Version Not Supported",
}

func appendStatusLine(b []byte, status int) []byte {
	b = append(append(b, "HTTP/1.1 "...), '0'+byte(status/100), '0'+byte(status/10%10), '0'+byte(status%10), ' ')
	if status < len(statusText) {
		b = append(b, statusText[status]...)
	}
	return append(b, "\r\n"...)
}

type dateField struct {
	second int64
	line   string
}

var lastDate atomic.Pointer[dateField] // formatted once a second, for all loops

func appendDate(b []byte, now time.Time) []byte {
	d := lastDate.Load()
	if d == nil || d.second != now.Unix() {
		d = &dateField{now.Unix(), now.UTC().Format("Date: Mon, 02 Jan 2006 15:04:05 GMT\r\n")}
		lastDate.Store(d)
	}
	return append(b, d.line...)
}

func statusHasNoBody(status int) bool { return status < 200 || status == 204 || status == 304 }
