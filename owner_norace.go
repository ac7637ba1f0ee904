//go:build !race

package ev

const raceEnabled = false
