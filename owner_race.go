//go:build race

package ev

// raceEnabled turns on the checks for misuse that are too slow for an ordinary build.
const raceEnabled = true
