package ev

import (
	"cmp"
	"math"
	"net"
	"reflect"
	"time"

	"golang.org/x/sys/unix"
)

// socketOptions are settings for a TCP socket.
type socketOptions []struct{ level, name, value int }

// tcpOptions returns what package net sets on each TCP connection, given how to keep it alive.
func tcpOptions(keepAlive net.KeepAliveConfig) socketOptions {
	options := socketOptions{{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1}}
	if !keepAlive.Enable {
		return options
	}
	seconds := func(d time.Duration) int { return int(math.Ceil(cmp.Or(d, 15*time.Second).Seconds())) }
	return append(options, socketOptions{
		{unix.IPPROTO_TCP, keepAliveIdle, seconds(keepAlive.Idle)},
		{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, seconds(keepAlive.Interval)},
		{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, cmp.Or(keepAlive.Count, 9)},
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
	}...)
}

var defaultTCPOptions = tcpOptions(net.KeepAliveConfig{Enable: true})

// apply leaves out negative values, which mean "as it is" to package net too.
func (options socketOptions) apply(fd int) {
	for _, o := range options {
		if o.value > 0 {
			_ = unix.SetsockoptInt(fd, o.level, o.name, o.value) // net ignores failure too
		}
	}
}

// keepAliveOf returns how the clients of a listener, whose descriptor is fd, are to be kept alive.
func keepAliveOf(ln net.Listener, fd int) net.KeepAliveConfig {
	if on, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE); on != 0 {
		option := func(name int) int {
			value, _ := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, name) // on failure, the default applies
			return value
		}
		return net.KeepAliveConfig{
			Enable: true, Count: option(unix.TCP_KEEPCNT),
			Idle:     time.Duration(option(keepAliveIdle)) * time.Second,
			Interval: time.Duration(option(unix.TCP_KEEPINTVL)) * time.Second,
		}
	}
	// Package net keeps the ListenConfig in a private field, and applies it only in Accept.
	var lc reflect.Value
	if tcp, ok := ln.(*net.TCPListener); ok {
		lc = reflect.ValueOf(tcp).Elem().FieldByName("lc")
	}
	if !lc.IsValid() || lc.Type() != reflect.TypeFor[net.ListenConfig]() {
		return net.KeepAliveConfig{Enable: true}
	}
	if own := lc.FieldByName("KeepAliveConfig"); own.FieldByName("Enable").Bool() {
		return net.KeepAliveConfig{
			Enable: true, Count: int(own.FieldByName("Count").Int()),
			Idle:     time.Duration(own.FieldByName("Idle").Int()),
			Interval: time.Duration(own.FieldByName("Interval").Int()),
		}
	}
	idle := time.Duration(lc.FieldByName("KeepAlive").Int())
	return net.KeepAliveConfig{Enable: idle >= 0, Idle: idle}
}
