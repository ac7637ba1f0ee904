//go:build darwin || freebsd

package main

// No call here is sure not to wait, so all is left to the blocking ones.

func readNow([]byte) int  { return 0 }
func writeNow([]byte) int { return 0 }
func widen(int)           {}
