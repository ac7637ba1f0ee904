//go:build linux

package main

import (
	"cmp"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ev/ev/bench/harness"
)

// The sweep draws shapes of work at random, so that ev is not tuned to the fixed rows alone.

// A sweptWork is a work with the peers that may be the best at it, and the bounds of its shapes.
type sweptWork struct {
	name  string
	peers []peer
	bounds
}

type bounds struct {
	header   int // bytes that load counts in the size of a message, beside its body
	largest  int // bytes in a message's body, or 0 if the work has no size
	conns    int
	inFlight int // bytes, for all connections together
}

// overhead is what each message adds to the bytes in flight. It keeps one round of small messages
// short beside the measured time, and stands for what the kernel charges for a datagram.
const overhead = 512

var (
	streams = bounds{largest: harness.ContentSize, conns: 10_000, inFlight: 32 << 20}
	framed  = bounds{header: 4, largest: harness.ContentSize, conns: 10_000, inFlight: 32 << 20}
	unsized = bounds{conns: 10_000, inFlight: 32 << 20}
	// net needs six descriptors for each pair of connections that it splices.
	pairs = bounds{largest: harness.ContentSize, conns: 1800, inFlight: 32 << 20}
	// All datagrams in flight must fit the server's socket, or one is lost and its client waits for ever.
	datagrams = bounds{largest: 65_507, conns: 10_000, inFlight: 80 << 10}
)

var sweptWorks = []sweptWork{
	{"echo", []peer{gnet, netTuned}, streams},
	{"frames", []peer{gnetTuned, netTuned}, framed},
	{"http", []peer{fastHTTP}, unsized},
	{"download", []peer{fastHTTP, netHTTP}, streams},
	{"upload", []peer{fastHTTP, netHTTP}, streams},
	{"ws", []peer{gws, gorilla}, streams},
	{"wss", []peer{gws, gorilla}, streams},
	{"relay", []peer{stdNet, haproxy}, pairs},
	{"tls", []peer{stdNet, netTuned}, streams},
	{"udp", []peer{gnet, netTuned}, datagrams},
}

// placements give the server one core, and so GOMAXPROCS=1, with the load on the same core or on the
// other; or both cores, and so GOMAXPROCS=2.
var placements = []string{"-cores 0 -core 0", "-cores 0 -core 1", "-cores 0,1 -core 1"}

// drawShapes goes through the works in turn. A shape depends only on the seed and on its number.
func drawShapes(seed uint64, count int) (rows []row) {
	for i := range count {
		random, work := rand.New(rand.NewPCG(seed, uint64(i))), sweptWorks[i%len(sweptWorks)]
		size, conns, depth := work.draw(random)
		load := fmt.Sprintf("-work %s -size %d -c %d -depth %d %s", work.name, size, conns, depth, placements[random.IntN(len(placements))])
		rows = append(rows, served(fmt.Sprintf("%d: %s", i+1, load), load+" -pin-tls", work.peers...).lasting(0.4))
	}
	return rows
}

// draw picks the size freely, and then connections and a depth that keep within the bounds.
// A third of the shapes have no pipeline, since most clients have none.
func (b bounds) draw(random *rand.Rand) (size, conns, depth int) {
	upTo := func(most int) int { // each doubling is as likely as any other
		return int(math.Pow(float64(most+1), random.Float64()))
	}
	size = b.header + upTo(b.largest)
	room := max(b.inFlight/(size+overhead), 1)
	deepest := 256
	if random.IntN(3) == 0 {
		deepest = 1
	}
	for {
		if conns, depth = upTo(b.conns), upTo(deepest); conns*depth <= room {
			return size, conns, depth
		}
	}
}

const (
	worstShapes = 10
	sweepTarget = 0.95
)

// sweep runs each shape once and the worst ones again, since one short run may have been unlucky.
// It leaves the results in order, the worst first.
func (run *runner) sweep(results []*result, rounds int) {
	again := results
	for round := range rounds {
		log.Printf("round %d of %d: %d shape(s)", round+1, rounds, len(again))
		run.round(again)
		slices.SortStableFunc(results, func(a, b *result) int {
			_, x := a.bestPeer()
			_, y := b.bestPeer()
			return cmp.Compare(x, y)
		})
		again = results[:min(worstShapes, len(results))]
	}
}

// bestPeer returns the index of the peer to which ev's ratio is lowest, and that ratio.
// If nothing could be compared, they are -1 and infinity.
func (r *result) bestPeer() (index int, ratio float64) {
	index, ratio = -1, math.Inf(1)
	for i, ratios := range r.ratios {
		if len(ratios) > 0 && median(ratios) < ratio {
			index, ratio = i, median(ratios)
		}
	}
	return index, ratio
}

func printSweep(results []*result) {
	fmt.Printf("%s\nFigures are medians of CPU time for a message. Above a ratio of 1, ev is ahead. The worst shapes come first.\n\n", machine())
	fmt.Print("| Shape | ev | Best peer | Its figure | Ratio | Range | Rounds | Target |\n|---|--:|---|--:|--:|--:|--:|---|\n")
	for _, r := range results {
		i, ratio := r.bestPeer()
		if i < 0 {
			fmt.Printf("| %s | left out |\n", r.name)
			continue
		}
		fmt.Printf("| %s | %s ns | %s | %s ns | %.2f | %.2f to %.2f | %d | %s |\n", r.name, number(median(r.own)), r.peers[i].name,
			number(median(r.others[i])), ratio, slices.Min(r.ratios[i]), slices.Max(r.ratios[i]), len(r.ratios[i]), verdict(ratio, sweepTarget))
	}
}
