//go:build darwin || freebsd

package main

// No call here is sure not to wait, so all is left to the blocking ones.

func readNow([]byte) (int, error)  { return 0, errMustBlock }
func writeNow([]byte) (int, error) { return 0, errMustBlock }
func widen(int)                    {}
