//go:build linux

package harness

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Greeting is the body that every HTTP server answers with.
const Greeting = "Hello, World!"

// ServerTLS returns a configuration with a new P-256 certificate.
func ServerTLS() *tls.Config {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	der := Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
}

// Pattern returns n bytes in which a shift or a swap shows. Each seed gives others.
func Pattern(n, seed int) []byte {
	p := make([]byte, n)
	for i := range p {
		p[i] = byte(i*7 + i>>8 + seed)
	}
	return p
}

// ContentSize is the size of the largest body or file.
const ContentSize = 4 << 20

// Content is what bodies and files are the start of.
var Content = sync.OnceValue(func() []byte { return Pattern(ContentSize, 0) })

// Upstream returns the address of the echo server that a relay passes its connections on to.
func Upstream() string { return os.Getenv("UPSTREAM") }

// ContentFile is a nameless regular file that holds the content.
var ContentFile = sync.OnceValue(func() *os.File {
	f := Must(os.CreateTemp("", "content"))
	Check(os.Remove(f.Name()))
	Must(f.Write(Content()))
	return f
})

// Download returns the body for a path of the form "/SIZE".
func Download(path []byte) []byte { return Content()[:Must(strconv.Atoi(string(path[1:])))] }

// Receipt returns the answer to an upload, which is its end.
func Receipt(body []byte) []byte { return body[max(len(body)-64, 0):] }

// FileSize returns how much of the file a request asks for, in its last four bytes.
func FileSize(request []byte) int64 { return int64(binary.BigEndian.Uint32(request[len(request)-4:])) }

var jobs = sync.OnceValue(func() chan<- func() {
	queue := make(chan func(), 4096)
	go func() {
		for job := range queue {
			job()
		}
	}()
	return queue
})

// Offload has another goroutine call send with a copy of msg, in order.
func Offload(msg []byte, send func([]byte)) {
	own := bytes.Clone(msg)
	jobs() <- func() { send(own) }
}

// DialFD returns a non-blocking socket of the given type, connected to a port of 127.0.0.1.
func DialFD(kind, port int) int {
	fd := Must(unix.Socket(unix.AF_INET, kind, 0))
	Check(unix.Connect(fd, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}))
	if kind == unix.SOCK_STREAM {
		Check(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
		Check(unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})) // no TIME_WAIT
	}
	return Must(fd, unix.SetNonblock(fd, true))
}

// UsesDatagrams reports whether a work is served over UDP.
func UsesDatagrams(work string) bool { return work == "udp" || work == "burst" }

// Copies returns how many times a server of datagrams sends each one back.
func Copies(work string) int {
	if work == "burst" {
		return 32
	}
	return 1
}
