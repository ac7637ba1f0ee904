//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/ev/ev/bench/harness"
)

const haproxyConfig = `global
  nbthread 1
  maxconn 4000
listen relay
  bind %s
  option splice-auto
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  server upstream %s
`

// execHAProxy serves the relay work alone. It replaces this process, whose cost load measures.
func execHAProxy(addr string) error {
	program, err := exec.LookPath("haproxy")
	if err != nil {
		return err
	}
	config := harness.Must(unix.MemfdCreate("haproxy.cfg", 0))
	harness.Must(unix.Write(config, fmt.Appendf(nil, haproxyConfig, addr, harness.Upstream())))
	return unix.Exec(program, []string{program, "-q", "-db", "-f", fmt.Sprint("/proc/self/fd/", config)}, os.Environ())
}
