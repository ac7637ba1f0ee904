//go:build linux

package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ev/ev/bench/harness"
)

// A result holds a row's figures, one for each round in which the side ran.
type result struct {
	row
	own    []float64
	others [][]float64 // by peer
	ratios [][]float64 // by peer
}

func newResult(r row) *result {
	return &result{row: r, others: make([][]float64, len(r.peers)), ratios: make([][]float64, len(r.peers))}
}

type runner struct {
	span     time.Duration
	verbose  bool
	built    map[string]error  // by program
	outputs  map[string]string // by command line, for rows that share a run within a round
	noticed  map[string]bool
	evFailed bool
}

func newRunner(span time.Duration, verbose bool) *runner {
	// Go raises its own limit on descriptors, but hands it on to programs in C only once it is set.
	var limit syscall.Rlimit
	harness.Check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	harness.Check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	return &runner{span: span, verbose: verbose, built: map[string]error{}, outputs: map[string]string{}, noticed: map[string]bool{}}
}

// round runs the sides of each row one after another, so that they meet the same machine.
func (run *runner) round(results []*result) {
	clear(run.outputs)
	for _, r := range results {
		own, err := run.figure(r.row, peer{command: r.ev})
		if err != nil {
			run.notice(r.name, err)
			run.evFailed = run.evFailed || !errors.Is(err, exec.ErrNotFound)
			continue
		}
		r.own = append(r.own, own)
		for i, p := range r.peers {
			other, err := run.figure(r.row, p)
			if err != nil {
				run.notice(p.name, err)
				continue
			}
			ratio := other / own
			if r.lines[0] == rate {
				ratio = own / other
			}
			r.others[i], r.ratios[i] = append(r.others[i], other), append(r.ratios[i], ratio)
		}
	}
}

func (run *runner) notice(what string, err error) {
	if text := fmt.Sprintf("left out: %s: %v", what, err); !run.noticed[text] {
		run.noticed[text] = true
		log.Print(text)
	}
}

// figure measures one side of a row.
func (run *runner) figure(r row, side peer) (float64, error) {
	if side.command == "" {
		return side.budget, nil
	}
	r.load = cmp.Or(side.load, r.load)
	args, err := run.commandLine(r, side.command)
	if err != nil {
		return 0, err
	}
	output, err := run.output(args)
	if err != nil {
		return 0, err
	}
	if side.line != "" {
		r.lines = []string{side.line}
	}
	words, product := strings.Fields(output), 1.0
	for _, line := range r.lines {
		at := slices.Index(words, line)
		if at < 0 {
			return 0, fmt.Errorf("no %s in %q", line, output)
		}
		if r.load == "" { // micro names a figure before it, and load after
			at += 2
		}
		product *= harness.Must(strconv.ParseFloat(words[at-1], 64))
	}
	return math.Pow(product, 1/float64(len(r.lines))), nil
}

// commandLine builds the programs of one side, and returns the words that run it.
func (run *runner) commandLine(r row, command string) (args []string, err error) {
	program := func(name string) string {
		if _, tried := run.built[name]; !tried {
			run.built[name] = harness.Build(name)
		}
		err = errors.Join(err, run.built[name])
		if path, err := exec.LookPath(filepath.Join(harness.Bin(), name)); err == nil {
			return path
		}
		return name
	}
	args = strings.Fields(command)
	at := 0
	if args[0] == "env" {
		at = 2
	}
	args[at] = program(args[at])
	if strings.Contains(r.load, "redis") {
		program("redis-benchmark")
	}
	if strings.Contains(r.load, "relay") {
		program("peer") // the upstream
	}
	if r.load != "" {
		span := time.Duration(r.span * float64(run.span))
		args = slices.Concat([]string{program("load")}, strings.Fields(r.load), []string{"-d", span.String(), "--"}, args)
	}
	return args, err
}

func (run *runner) output(args []string) (string, error) {
	line := strings.Join(args, " ")
	if output, ok := run.outputs[line]; ok {
		return output, nil
	}
	var stderr bytes.Buffer
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if run.verbose {
		fmt.Fprintf(os.Stderr, "$ %s\n%s%s", line, &stderr, output)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", line, err, bytes.TrimSpace(stderr.Bytes()))
	}
	run.outputs[line] = string(output)
	return string(output), nil
}
