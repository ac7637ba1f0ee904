package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// A flagSet maps each flag's name to its *bool, its *string, or a func(string) error that
// takes its value. Package flag knows neither clusters nor flags after operands.
type flagSet map[string]any

// parse sets the flags in args, and returns the operands.
func (flags flagSet) parse(args []string) (operands []string, err error) {
	for len(args) > 0 && err == nil {
		arg := args[0]
		switch args = args[1:]; {
		case arg == "--":
			return append(operands, args...), nil
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		default:
			args, err = flags.parseOne(arg, args)
		}
	}
	return operands, err
}

// parseOne reads arg as a word (-rate, --rate=1k), or else as a cluster of letters (-lvp80).
// It returns the arguments that are left.
func (flags flagSet) parseOne(arg string, rest []string) ([]string, error) {
	if name, value, attached := strings.Cut(strings.TrimPrefix(arg[1:], "-"), "="); flags[name] != nil {
		return flags.set(name, value, attached, rest)
	}
	for i := 1; i < len(arg); i++ {
		name, value := arg[i:i+1], arg[i+1:]
		switch target := flags[name].(type) {
		case nil:
			return nil, fmt.Errorf("unknown flag %s", arg)
		case *bool:
			*target = true
		default:
			return flags.set(name, value, value != "", rest)
		}
	}
	return rest, nil
}

// set sets one flag. A value that is needed and not attached is taken from rest.
func (flags flagSet) set(name, value string, attached bool, rest []string) ([]string, error) {
	if on, ok := flags[name].(*bool); ok {
		if *on = true; attached {
			return nil, fmt.Errorf("-%s takes no value", name)
		}
		return rest, nil
	}
	if !attached && len(rest) > 0 {
		value, rest = rest[0], rest[1:]
	}
	if value == "" {
		return nil, fmt.Errorf("-%s needs a value", name)
	}
	switch target := flags[name].(type) {
	case *string:
		*target = value
	case func(string) error:
		if err := target(value); err != nil {
			return nil, fmt.Errorf("-%s %s: %w", name, value, err)
		}
	}
	return rest, nil
}

// seconds returns a flag that reads 5, 0.5 or 500ms into d. As in netcat, -1 means never.
func seconds(d *time.Duration) func(string) error {
	return func(s string) (err error) {
		if *d, err = time.ParseDuration(s); err != nil {
			*d, err = time.ParseDuration(s + "s")
		}
		if err != nil {
			return errors.New("not a number of seconds")
		}
		*d = max(*d, never)
		return nil
	}
}

// byteCount returns a flag that reads 500, 64k, 1.5M or 1GiB into n, in powers of 1024.
func byteCount(n *int) func(string) error {
	return func(s string) error {
		number := strings.TrimRight(s, "kKmMgGiB")
		unit, known := map[string]float64{
			"": 1, "k": 1 << 10, "ki": 1 << 10, "m": 1 << 20, "mi": 1 << 20, "g": 1 << 30, "gi": 1 << 30,
		}[strings.ToLower(strings.TrimSuffix(s[len(number):], "B"))]
		value, err := strconv.ParseFloat(number, 64)
		if value *= unit; err != nil || !known || !(value >= 1) {
			return errors.New("not a positive number of bytes, such as 500, 64k or 1.5M")
		}
		*n = int(min(value, math.MaxInt>>1))
		return nil
	}
}
