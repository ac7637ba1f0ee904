package ev_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"net"
	"slices"
	"strings"
	"testing"

	. "github.com/ev/ev"
)

func TestSetConfigDuringADialKeepsTLSOn(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, client := localTLS(0)
		addr, next := acceptWires(r.t)
		c := r.Dial("tcp", addr, &Config{TLS: client})
		_, _ = c.Write([]byte("secret"))
		c.SetConfig(&Config{Split: Lines})
		const handshakeRecord = "\x16\x03"
		connPeer{next(), r}.receives([]byte(handshakeRecord))
	})
}

func TestSetConfigDuringADialSendsEarlierWritesInTheClear(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		server, client := localTLS(0)
		addr, next := acceptWires(r.t)
		c := r.Dial("tcp", addr, nil)
		_, _ = c.Write([]byte("PROXY\n"))
		c.SetConfig(&Config{TLS: client})
		_, _ = c.Write([]byte("secret"))
		peer := next()
		connPeer{peer, r}.receives([]byte("PROXY\n"))
		r.peer(tls.Server(peer.Conn, server)).receives([]byte("secret"))
	})
}

func TestCloseCancelsADialWhoseHelloIsStillQueued(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, client := localTLS(0)
		p := r.dial(r.listen("tcp", nil).Addr(), Config{TLS: client}) // which never answers
		afterPosts := r.NewHook(Check, func(w *Watcher) {
			if HasTLSOutput(p.Conn) {
				w.Stop()
				p.SetConfig(p.observe(Config{TLS: client})) // which must not take the hello for the user's either
				check(r.t, p.Close())
			}
		})
		afterPosts.SetPriority(-1)
		afterPosts.Start()
		p.endsWith(net.ErrClosed)
	})
}

func TestBufferedLeavesOutTheHandshake(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		server, client := localTLS(0)
		client.ServerName = "localhost"
		buffered := -1
		p := r.dial(r.listen("tcp", &Config{TLS: server}).Addr(), Config{TLS: client, OnOpen: func(c *Conn) { buffered = c.Buffered() }})
		r.until(func() bool { return p.opened })
		r.settle()
		r.require(buffered == 0 && p.drains == 0, "%d bytes waited at OnOpen, and OnDrain ran %d times", buffered, p.drains)
	})
}

func TestSendFileOverTLSDoesNotCountAgainstMaxBuffered(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.acceptTLS("unix", Config{MaxBuffered: 32 << 10})
		check(r.t, p.SendFile(bulkFile(r.t), 0, int64(len(bulk()))))
		r.settle()
		p.write([]byte("end"))
		check(r.t, p.Close())
		peer.receivesAll(append(bytes.Clone(bulk()), "end"...))
	})
}

func TestTLSDeliversWhatCameWithTheHandshakeBeforeAReset(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		server, client := localTLS(tls.VersionTLS13)
		client.ServerName = "localhost"
		p := &connProbe{r: r}
		peer := r.connect(r.listen("tcp", p.observe(Config{TLS: server})).Addr())
		wire := &coalescingConn{Conn: peer.Conn}
		check(r.t, r.start(func() error { _, err := tls.Client(wire, client).Write([]byte("why")); return err })())
		peer.say(wire.held.String())
		peer.reset()
		r.until(func() bool { return p.closed })
		r.require(p.received == len("why"), "got %q, opened %v", p.messages, p.opened)
		p.endsByReset()
	})
}

func TestTLSReportsTheAlertThatCameBeforeAReset(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		_, client := localTLS(0)
		addr, next := acceptWires(r.t)
		p := &connProbe{r: r}
		p.Conn = r.Dial("tcp", addr, p.observe(Config{TLS: client}))
		peer := connPeer{next(), r}
		peer.receives([]byte("\x16"))
		peer.say("\x15\x03\x03\x00\x02\x02\x46") // fatal: protocol version
		peer.reset()
		r.until(func() bool { return p.closed })
		r.require(strings.Contains(p.reason.Error(), "protocol version"), "closed with %v", p.reason)
	})
}

func TestNegativeLingerStillEndsTLSWithItsAlert(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		p, peer := r.acceptTLS("unix", Config{Linger: -1})
		p.Throttle(Write, NewRate(500))
		p.write([]byte("bye"))
		check(r.t, p.Close())
		peer.receivesAll([]byte("bye"))
		r.require(!peer.Conn.(*tls.Conn).NetConn().(*eofWatcher).reached, "there was no close_notify")
		p.endsWith()
	})
}

// tlsKeyUpdates returns n times a byte of data and a KeyUpdate that asks for one in return,
// which crypto/tls cannot be made to send. The secret is of TLS_AES_128_GCM_SHA256, and unused.
func tlsKeyUpdates(secret []byte, n int) (wire []byte) {
	expand := func(label string, size byte) []byte {
		info := append(append([]byte{0, size, byte(len(label))}, label...), 0)
		key, _ := hkdf.Expand(sha256.New, secret, string(info), int(size))
		return key
	}
	for range n {
		block, _ := aes.NewCipher(expand("tls13 key", 16))
		aead, _ := cipher.NewGCM(block)
		for number, record := range []string{"x\x17", "\x18\x00\x00\x01\x01\x16"} {
			nonce, header := expand("tls13 iv", 12), []byte{0x17, 3, 3, 0, byte(len(record) + aead.Overhead())}
			nonce[len(nonce)-1] ^= byte(number)
			wire = aead.Seal(append(wire, header...), nonce, []byte(record), header)
		}
		secret = expand("tls13 traffic upd", 32)
	}
	return wire
}

func TestTLSKeyUpdatesAmongDataCountAgainstMaxBuffered(t *testing.T) {
	eachConnRig(t, func(r connRig) {
		server, client := localTLS(tls.VersionTLS13)
		var keys strings.Builder
		client.ServerName, client.KeyLogWriter = "localhost", &keys
		raw, f := wireAndFile(r.t)
		p := r.adopt(f, Config{TLS: server, MaxBuffered: 16 << 10})
		tc := tls.Client(raw.Conn, client)
		check(r.t, r.start(tc.Handshake)())
		if tc.ConnectionState().CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
			r.t.Skip("this processor prefers another cipher")
		}
		_, line, _ := strings.Cut(keys.String(), "CLIENT_TRAFFIC_SECRET_0")
		secret, err := hex.DecodeString(strings.Fields(line)[1])
		check(r.t, err)
		const updates, each = 20000, 50 // bytes; whole ones are sent, so that every read has data
		sent := r.start(func() (err error) {
			for piece := range slices.Chunk(tlsKeyUpdates(secret, updates), 20*each) {
				_, err = raw.Write(piece)
			}
			return err
		})
		r.until(func() bool { return p.closed || p.received == updates })
		r.require(p.closed, "%d bytes are waiting", p.Buffered())
		mustMatch(r.t, p.reason, ErrOverflow)
		_ = sent() // it has been cut off
	})
}

func TestATLSClientWithASessionCacheNeedsNoServerName(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, l *Loop, server, client *tls.Config) {
		r := connRig{l, t}
		client.InsecureSkipVerify, client.ClientSessionCache = true, tls.NewLRUClientSessionCache(1)
		addr := r.listen("unix", tlsEcho(server)).Addr()
		adopted := &connProbe{r: r}
		adopted.Conn, _ = connectedPair(t, l, adopted.observe(Config{TLS: client}), tlsEcho(server))
		for _, p := range []*connProbe{adopted, r.dial(addr, Config{TLS: client})} {
			p.write([]byte("?"))
			p.gets("?") // which follows the ticket
		}
	})
}
