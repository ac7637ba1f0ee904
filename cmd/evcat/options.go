package main

import (
	"errors"
	"time"
)

const never time.Duration = -1

var errHelp = errors.New("help was asked for")

// options are what the command line asks for.
type options struct {
	listen, keep, echo, scan  bool
	udp, unix, ipv4, ipv6     bool
	numeric, noStdin, verbose bool
	crlf, noShutdown          bool
	timeout                   time.Duration // 0 for none
	quitAfter                 time.Duration // or never
	rate                      int           // 0 for none
	tls                       tlsOptions

	url        string // of a WebSocket, which also gives the host and the port
	host       string // or the path of a unix socket
	ports      []int  // one, unless scanning; a unix socket has port 0
	sourceHost string
	sourcePort int
}

func parseArgs(args []string) (*options, error) {
	o := &options{timeout: never, quitAfter: never}
	var localPort string
	var wantsHelp, halfClose bool
	operands, err := flagSet{
		"l": &o.listen, "k": &o.keep, "echo": &o.echo, "z": &o.scan,
		"u": &o.udp, "U": &o.unix, "4": &o.ipv4, "6": &o.ipv6,
		"n": &o.numeric, "p": &localPort, "d": &o.noStdin, "N": &halfClose,
		"s": &o.sourceHost, "C": &o.crlf, "no-shutdown": &o.noShutdown,
		"w": seconds(&o.timeout), "q": seconds(&o.quitAfter), "rate": byteCount(&o.rate),
		"tls": &o.tls.on, "cert": &o.tls.cert, "key": &o.tls.key, "ca": &o.tls.ca,
		"servername": &o.tls.serverName, "insecure": &o.tls.insecure,
		"v": &o.verbose, "h": &wantsHelp, "help": &wantsHelp,
	}.parse(args)
	if err != nil {
		return nil, err
	}
	if wantsHelp {
		return nil, errHelp
	}
	if o.timeout == 0 && o.quitAfter == never { // netcat's idiom for "send it and quit"
		o.quitAfter = 0
	}
	o.timeout = max(o.timeout, 0)
	o.tls.on = o.tls != tlsOptions{}
	o.keep = o.keep || o.echo
	if err := o.checkCombination(localPort != "", halfClose); err != nil {
		return nil, err
	}
	if operands, err = o.parseURL(operands); err != nil {
		return nil, err
	}
	return o, o.parseOperands(operands, localPort)
}

func (o *options) checkCombination(hasLocalPort, halfClose bool) error {
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{o.echo && !o.listen, "-echo needs -l"},
		{o.keep && !o.listen, "-k needs -l"},
		{o.scan && o.listen, "-z does not go with -l"},
		{halfClose && o.noShutdown, "-N does not go with -no-shutdown"},
		{o.ipv4 && o.ipv6, "-4 does not go with -6"},
		{o.unix && (o.udp || o.ipv4 || o.ipv6 || hasLocalPort || o.sourceHost != ""), "-U does not go with -u, -4, -6, -p or -s"},
		{o.udp && (o.tls.on || o.rate > 0), "-u does not go with -tls or -rate"},
		{o.tls.key != "" && o.tls.cert == "", "-key needs -cert"},
		{o.tls.on && o.listen && o.tls.cert == "", "-tls with -l needs -cert"},
		{o.listen && (o.tls.insecure || o.tls.serverName != ""), "-l does not go with -insecure or -servername"},
		{o.tls.on && o.unix && !o.listen && !o.tls.insecure && o.tls.serverName == "", "-tls with -U needs -servername"},
	} {
		if rule.broken {
			return errors.New(rule.text)
		}
	}
	return nil
}
