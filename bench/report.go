//go:build linux

package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/ev/ev"
	"github.com/ev/ev/bench/harness"
)

func median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func machine() string {
	model := runtime.GOARCH
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(harness.Must(os.ReadFile("/proc/cpuinfo"))); m != nil {
		model = string(m[1])
	}
	kernel := bytes.TrimSpace(harness.Must(os.ReadFile("/proc/sys/kernel/osrelease")))
	return fmt.Sprintf("%s, %d cores; Linux %s; %s; ev's backend is %s.",
		model, runtime.NumCPU(), kernel, runtime.Version(), ev.Default().Stats().Backend)
}

// number groups the digits of a large figure, and gives a small one a decimal.
func number(x float64) string {
	if x < 100 {
		return fmt.Sprintf("%.1f", x)
	}
	digits := fmt.Sprintf("%.0f", x)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func verdict(ratio, target float64) string {
	switch {
	case target == 0:
		return ""
	case ratio >= target:
		return fmt.Sprintf("%.2f met", target)
	}
	return fmt.Sprintf("%.2f **missed**", target)
}

func printTable(title string, results []*result) {
	if len(results) == 0 {
		return
	}
	fmt.Printf("\n## %s\n\n| Work | ev | Peer | Its figure | Ratio | Range | Target |\n|---|--:|---|--:|--:|--:|---|\n", title)
	line := func(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }
	for _, r := range results {
		show := func(figures []float64) string {
			if len(figures) == 0 {
				return "left out"
			}
			return number(median(figures)) + " " + r.unit
		}
		name, own := r.name, show(r.own)
		for i, p := range r.peers {
			var ratio, spread, target string
			if ratios := r.ratios[i]; len(ratios) > 0 {
				ratio, target = fmt.Sprintf("%.2f", median(ratios)), verdict(median(ratios), p.target)
				spread = fmt.Sprintf("%.2f to %.2f", slices.Min(ratios), slices.Max(ratios))
			}
			line(name, own, p.name, show(r.others[i]), ratio, spread, target)
			name, own = "", ""
		}
	}
}

// chart draws a bar for each charted peer. It brings its own background, so any page will do.
func chart(results []*result) []byte {
	type bar struct {
		work, peer string
		ratio      float64
	}
	var bars []bar
	top := 2.0
	for _, r := range results {
		for i, p := range r.peers {
			if p.charted && len(r.ratios[i]) > 0 {
				bars = append(bars, bar{r.name, p.name, median(r.ratios[i])})
				top = max(top, math.Ceil(median(r.ratios[i])))
			}
		}
	}
	const width, left, right, head, pitch = 820, 350, 750, 72, 26
	foot := head + pitch*len(bars)
	x := func(ratio float64) float64 { return left + (right-left)*ratio/top }
	var svg bytes.Buffer
	text := func(x float64, y int, attributes, s string) {
		fmt.Fprintf(&svg, "<text x=\"%.0f\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(s))
	}
	const faint = `fill="#59636e"`
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<rect x="0.5" y="0.5" width="%d" height="%d" rx="8" fill="#fff" stroke="#d1d9e0"/>
`, width, foot+60, width-1, foot+59)
	text(20, 30, `font-size="17" font-weight="bold"`, "ev beside its peers")
	text(20, 50, faint, "How many times less CPU or memory ev needs; for one connection, how many times more round trips it makes.")
	for tick := 0.0; tick <= top; tick += math.Ceil(top / 8) {
		fmt.Fprintf(&svg, "<path d=\"M%.0f %dV%d\" stroke=\"#e6eaef\"/>\n", x(tick), head-4, foot)
		text(x(tick), foot+16, faint+` text-anchor="middle"`, fmt.Sprintf("%.0f×", tick))
	}
	for i, b := range bars {
		y, colour := head+pitch*i, "#4493f8"
		if b.ratio < 1 {
			colour = "#e8912d"
		}
		text(20, y+14, "", b.work)
		text(left-10, y+14, faint+` text-anchor="end"`, b.peer)
		fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"18\" rx=\"2\" fill=\"%s\"/>\n", left, y, x(b.ratio)-left, colour)
		text(x(max(b.ratio, 1))+6, y+14, `font-weight="bold"`, fmt.Sprintf("%.2f×", b.ratio))
	}
	fmt.Fprintf(&svg, "<path d=\"M%.0f %dV%d\" stroke=\"#1f2328\" stroke-dasharray=\"4 3\"/>\n", x(1), head-4, foot)
	text(20, foot+44, faint+` font-size="11"`, machine())
	return append(svg.Bytes(), "</svg>\n"...)
}
