package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// identity returns the paths of a self-signed certificate, of its key, and of both in one.
func (t rig) identity() (cert, key, both string) {
	public, private, err := ed25519.GenerateKey(nil)
	t.check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}, DNSNames: []string{"ev.test"}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	t.check(err)
	cert = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	der, err = x509.MarshalPKCS8PrivateKey(private)
	t.check(err)
	key = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	return t.file(cert).Name(), t.file(key).Name(), t.file(cert + key).Name()
}

func TestTLSVerifiesTheServer(t *testing.T) {
	eachBackend(t, func(t rig) {
		cert, key, _ := t.identity()
		address := t.evcat("-lv -echo -tls -cert "+cert+" -key "+key+" 127.0.0.1 0", nil, nil).listening()
		t.evcat(address+" -tls -ca "+cert, text(bulk()), nil).exits(0).prints(bulk())
		t.evcat(address+" -servername ev.test -ca "+cert, text("named"), nil).exits(0).prints("named")
		t.evcat(address+" -insecure", text("unverified"), nil).exits(0).prints("unverified")
		t.evcat(address+" -tls", text("secret"), nil).failsWith(1, "certificate")
		t.evcat(address+" -servername other.test -ca "+cert, nil, nil).failsWith(1, "other.test")
		t.evcat(address+" -ca "+key, nil, nil).failsWith(1, "no certificate")
		t.evcat(address+" -cert "+cert, nil, nil).failsWith(1, "private key")
		t.evcat(t.peer().address+" -insecure -w 0.2", nil, nil).failsWith(1, "timeout")
	})
}

func TestTLSListenerWaitsForAClientThatItTrusts(t *testing.T) {
	eachBackend(t, func(t rig) {
		serverCert, _, serverPair := t.identity()
		clientCert, _, clientPair := t.identity()
		server := t.evcat("-lv -cert "+serverPair+" -ca "+clientCert+" 127.0.0.1 0", text("down"), nil)
		args := server.listening() + " -ca " + serverCert
		t.evcat(args, t.silence(), nil).failsWith(1, "certificate required")
		t.evcat(args+" -cert "+clientPair, text("up"), nil).exits(0).prints("down")
		server.exits(0).prints("up")
	})
}
