//go:build linux

// Command bench builds ev's benchmarks and their peers, runs them in interleaved rounds, and prints
// the medians as Markdown. Run it in its own directory; README.md says more.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/ev/ev/bench/harness"
)

func main() {
	var (
		pattern = flag.String("run", "", "run the rows whose names match this `regexp`")
		rounds  = flag.Int("rounds", 3, "how often to run each side of each row")
		span    = flag.Duration("d", time.Second, "measured time of one run; some rows take half or twice as long")
		svg     = flag.String("svg", "", "draw the headline ratios into this `file`")
		seed    = flag.Uint64("sweep", 0, "in place of the rows, run shapes of work that are drawn from this `seed`")
		shapes  = flag.Int("shapes", 40, "how many shapes a sweep draws")
		verbose = flag.Bool("v", false, "print each command, in a form that can be run again, and its output")
	)
	log.SetFlags(0)
	flag.Parse()
	wanted := harness.Must(regexp.Compile(*pattern))
	pick := func(rows []row) (picked []*result) {
		for _, r := range rows {
			if wanted.MatchString(r.name) {
				picked = append(picked, newResult(r))
			}
		}
		return picked
	}
	first, second := pick(headline), pick(wideRows)
	all := slices.Concat(first, second)
	if *seed != 0 {
		all = pick(drawShapes(*seed, *shapes))
	}
	if len(all) == 0 || *rounds < 1 || flag.NArg() > 0 {
		log.Fatal("nothing to run: see -help")
	}

	run := newRunner(*span, *verbose)
	if *seed != 0 {
		run.sweep(all, *rounds)
		printSweep(all)
	} else {
		for round := range *rounds {
			log.Printf("round %d of %d", round+1, *rounds)
			run.round(all)
		}
		fmt.Printf("%s\nFigures are medians of %d round(s). A ratio is paired within a round, and above 1 ev is ahead.\n", machine(), *rounds)
		printTable("Headline", first)
		printTable("Wide", second)
		if *svg != "" {
			harness.Check(os.WriteFile(*svg, chart(first), 0o644))
		}
	}
	if run.evFailed {
		os.Exit(1)
	}
}
