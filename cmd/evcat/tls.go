package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

type tlsOptions struct {
	on, insecure  bool
	cert, key, ca string // paths
	serverName    string
}

// load returns a configuration that suits a client and a server alike, or nil without TLS.
func (o tlsOptions) load() (*tls.Config, error) {
	if !o.on {
		return nil, nil
	}
	cfg := &tls.Config{ServerName: o.serverName, InsecureSkipVerify: o.insecure}
	if o.cert != "" {
		pair, err := tls.LoadX509KeyPair(o.cert, cmp.Or(o.key, o.cert))
		if err != nil {
			return nil, fmt.Errorf("-cert %s: %w", o.cert, err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	if o.ca != "" {
		pem, err := os.ReadFile(o.ca)
		if err != nil {
			return nil, fmt.Errorf("-ca: %w", err)
		}
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("-ca %s: no certificate in it", o.ca)
		}
		cfg.RootCAs, cfg.ClientCAs, cfg.ClientAuth = pool, pool, tls.RequireAndVerifyClientCert
	}
	return cfg, nil
}
