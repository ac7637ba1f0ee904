package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// parseOperands sets the host and the ports, from the operands and the value of -p.
func (o *options) parseOperands(operands []string, localPort string) (err error) {
	if o.unix {
		if len(operands) != 1 || operands[0] == "" {
			return errors.New("-U needs one path")
		}
		o.host, o.ports = operands[0], []int{0}
		return nil
	}
	if len(operands) > 0 {
		if host, port, err := net.SplitHostPort(operands[0]); err == nil {
			operands = slices.Concat([]string{host, port}, operands[1:])
		}
	}
	if localPort != "" && o.listen {
		operands = append(operands, localPort)
	} else if localPort != "" {
		if o.sourcePort, err = o.parsePort(localPort); err != nil {
			return err
		}
	}
	if o.listen && len(operands) == 1 {
		operands = []string{o.sourceHost, operands[0]}
	} else if o.listen && len(operands) > 1 && o.sourceHost != "" {
		return errors.New("-l takes a host or -s, not both")
	}
	switch {
	case len(operands) < 2 && o.listen:
		return errors.New("-l needs a port")
	case len(operands) < 2:
		return errors.New("a host and a port are needed")
	}
	o.host, o.sourceHost = withoutBrackets(operands[0]), withoutBrackets(o.sourceHost)
	for _, host := range []string{o.host, o.sourceHost} {
		if _, err := netip.ParseAddr(host); err != nil && o.numeric && host != "" {
			return fmt.Errorf("-n needs an IP address, not %q", host)
		}
	}
	for spec := range strings.SplitSeq(strings.Join(operands[1:], ","), ",") {
		if err := o.addPorts(spec); err != nil {
			return err
		}
	}
	switch {
	case len(o.ports) > 1 && !o.scan:
		return errors.New("only -z takes more than one port")
	case slices.Contains(o.ports, 0) && !o.listen:
		return errors.New("only -l takes port 0")
	}
	return nil
}

func withoutBrackets(host string) string {
	return strings.TrimSuffix(strings.TrimPrefix(host, "["), "]")
}

// addPorts adds a port or a range. The name of a service may have a dash of its own.
func (o *options) addPorts(spec string) error {
	first, err := o.parsePort(spec)
	last := first
	if from, to, isRange := strings.Cut(spec, "-"); err != nil && isRange {
		var errFrom, errTo error
		first, errFrom = o.parsePort(from)
		if last, errTo = o.parsePort(to); errFrom == nil && errTo == nil {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	for port := min(first, last); port <= max(first, last); port++ {
		o.ports = append(o.ports, port)
	}
	return nil
}

func (o *options) parsePort(s string) (int, error) {
	port, err := net.LookupPort(o.network(), s)
	if err != nil || s == "" || s == "-" || s == "+" { // which LookupPort takes for 0
		return 0, fmt.Errorf("%q is neither a port nor a service", s)
	}
	return port, nil
}

func (o *options) protocol() string {
	switch {
	case o.unix:
		return "unix"
	case o.udp:
		return "udp"
	}
	return "tcp"
}

func (o *options) network() string {
	switch {
	case o.ipv4:
		return o.protocol() + "4"
	case o.ipv6:
		return o.protocol() + "6"
	}
	return o.protocol()
}

func (o *options) address(port int) string {
	if o.unix {
		return o.host
	}
	return net.JoinHostPort(o.host, strconv.Itoa(port))
}

// sayConnected uses netcat's words, which scripts look for.
func (c *cat) sayConnected(port int) {
	if c.unix {
		c.say("Connection to", c.host, "succeeded!")
	} else {
		c.say("Connection to", c.host, port, "port ["+c.protocol()+"/*] succeeded!")
	}
}

func (c *cat) sayListening(local net.Addr) { c.say("Listening on", c.spell(local)) }

func (c *cat) sayAccepted(peer net.Addr) { c.say("Connection received on", c.spell(peer)) }

// spell returns an address as the operands that would reach it.
func (o *options) spell(addr net.Addr) string {
	if o.unix || addr == nil {
		return o.host
	}
	host, port, _ := net.SplitHostPort(addr.String())
	return host + " " + port
}
