//go:build race

package ev

// The race detector allocates, and makes sync.Pool drop what it is given.
const raceEnabled = true
