package main

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestArgumentsAsPeopleTypeThem(t *testing.T) {
	const s = time.Second
	for args, want := range map[string]options{
		"host 80":                    {host: "host", ports: []int{80}},
		"host:http -v":               {host: "host", ports: []int{80}, verbose: true},
		"[::1]:80 -6n":               {host: "::1", ports: []int{80}, ipv6: true, numeric: true},
		"[::1] 80":                   {host: "::1", ports: []int{80}},
		"::1 80 -N":                  {host: "::1", ports: []int{80}},
		"-l 1234":                    {listen: true, ports: []int{1234}},
		"-l :1234":                   {listen: true, ports: []int{1234}},
		"-l -p 1234":                 {listen: true, ports: []int{1234}},
		"-lvnp 1234":                 {listen: true, verbose: true, numeric: true, ports: []int{1234}},
		"-lp1234 host":               {listen: true, host: "host", ports: []int{1234}},
		"-l --echo -4u 0":            {listen: true, echo: true, keep: true, ipv4: true, udp: true, ports: []int{0}},
		"-p 99 host 80":              {host: "host", ports: []int{80}, sourcePort: 99},
		"-Cs a -no-shutdown b 80":    {host: "b", ports: []int{80}, sourceHost: "a", crlf: true, noShutdown: true},
		"-ns [::1] [::1]:80":         {numeric: true, host: "::1", ports: []int{80}, sourceHost: "::1"},
		"-l -s a -p 80":              {listen: true, host: "a", ports: []int{80}, sourceHost: "a"},
		"-zvw5 host 22-20 ssh 1,3-4": {scan: true, verbose: true, timeout: 5 * s, host: "host", ports: []int{20, 21, 22, 22, 1, 3, 4}},
		"host -w 0.5 80 -q 2m":       {host: "host", ports: []int{80}, timeout: s / 2, quitAfter: 120 * s},
		"-q -1 -d host 80":           {host: "host", ports: []int{80}, noStdin: true},
		"-rate 64k host 80":          {host: "host", ports: []int{80}, rate: 64 << 10},
		"--rate=1.5MiB host 80":      {host: "host", ports: []int{80}, rate: 3 << 19},
		"-lkU -- -a:b":               {listen: true, keep: true, unix: true, host: "-a:b", ports: []int{0}},
		"-ca=f host https":           {host: "host", ports: []int{443}, tls: tlsOptions{on: true, ca: "f"}},
	} {
		if want.quitAfter == 0 {
			want.quitAfter = never
		}
		if got, err := parseArgs(strings.Fields(args)); err != nil || !reflect.DeepEqual(*got, want) {
			t.Errorf("%s: got %+v, %v\nwant %+v", args, got, err, want)
		}
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"":                       "a host and a port",
		"host":                   "a host and a port",
		"host:":                  "neither a port",
		"host -":                 "neither a port",
		"host 65536":             "neither a port",
		"host no-such":           "neither a port",
		"host 0":                 "only -l",
		"host 1-2":               "only -z",
		"-l":                     "needs a port",
		"-l host:1 -p 2":         "only -z",
		"-lx 1":                  "unknown flag -lx",
		"host 1 -w":              "-w needs a value",
		"-w soon host 1":         "-w soon",
		"-tls=no host 1":         "takes no value",
		"-rate 0 host 1":         "positive",
		"-rate NaN host 1":       "positive",
		"-rate 1kk host 1":       "positive",
		"-n host 1":              "IP address",
		"-ns host ::1 1":         "IP address",
		"-l -s a b 1":            "not both",
		"-N -no-shutdown host 1": "-N does not",
		"-Us a path":             "-U does not",
		"-k host 1":              "-k needs -l",
		"-echo host 1":           "-echo needs -l",
		"-lz 1":                  "-z does not",
		"-46 host 1":             "-4 does not",
		"-uU path":               "-U does not",
		"-U a b":                 "one path",
		"-u -tls host 1":         "-u does not",
		"-l -tls 1":              "needs -cert",
		"-key f host 1":          "-key needs",
		"-U -tls path":           "needs -servername",
	} {
		if _, err := parseArgs(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}

func TestHelpAndBadUsage(t *testing.T) {
	r := rig{T: t}
	r.evcat("-h", nil, nil).exits(0).prints(help)
	r.evcat("--help", nil, nil).exits(0).prints(help)
	r.evcat("-x", nil, nil).prints("").failsWith(2, "unknown flag -x")
}
