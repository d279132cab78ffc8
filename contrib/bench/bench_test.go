package bench

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

func BenchmarkSwarm(b *testing.B)   { againstSwarm(run{b, true}) }
func BenchmarkPodman(b *testing.B)  { againstPodman(run{b, true}) }
func BenchmarkProxy(b *testing.B)   { againstProxies(run{b, true}) }
func BenchmarkLine(b *testing.B)    { onSlowLine(run{b, true}) }
func BenchmarkRules(b *testing.B)   { costOfRules(run{b, true}) }
func BenchmarkCalls(b *testing.B)   { costOfCalls(run{b, true}) }
func BenchmarkUDP(b *testing.B)     { costOfUDP(run{b, true}) }
func BenchmarkIdle(b *testing.B)    { idle(run{b, true}) }
func BenchmarkFleet(b *testing.B)   { largeFleet(run{b, true}) }
func BenchmarkSync(b *testing.B)    { largeSync(run{b, true}) }
func BenchmarkOffsite(b *testing.B) { offsite(run{b, true}) }
func BenchmarkSoak(b *testing.B)    { soak(run{b, true}) }

// TestBenchmarksStillRun does a little of each, and judges no figure.
func TestBenchmarksStillRun(t *testing.T) {
	lab.Slow(t)
	works := map[string]func(run){
		"swarm": againstSwarm, "podman": againstPodman,
		"proxy": againstProxies, "line": onSlowLine, "rules": costOfRules, "calls": costOfCalls,
		"udp": costOfUDP, "idle": idle, "fleet": largeFleet, "sync": largeSync, "offsite": offsite, "soak": soak,
	}
	for name, work := range works {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			work(run{t, false})
		})
	}
}

// A run is of full size, or a token one.
type run struct {
	testing.TB
	full bool
}

func size[T any](r run, full, token T) T {
	if r.full {
		return full
	}
	return token
}

// A series is the figures of one contender at one work.
type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

// report prints a median with its range, and its ratio to each of the others, which come as a name and a series.
func (r run) report(what, unit string, s series, others ...any) {
	line := fmt.Sprintf("%-46s %9.5g %s", what, round(s.median()), unit)
	if len(s) > 1 {
		line += fmt.Sprintf(" (%.5g to %.5g, n=%d)", round(slices.Min(s)), round(slices.Max(s)), len(s))
	}
	for pair := range slices.Chunk(others, 2) {
		line += fmt.Sprintf("; %.2f of %s", s.median()/pair[1].(series).median(), pair[0])
	}
	if r.full {
		fmt.Println(line)
	}
}

func round(v float64) float64 {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	return v
}

// interleave runs each contender once in each round, and lets each go first in turn.
func interleave(rounds int, contenders ...func(round int)) {
	for round := range rounds {
		for i := range contenders {
			contenders[(round+i)%len(contenders)](round)
		}
	}
}

func millis(do func()) float64 {
	began := time.Now()
	do()
	return float64(time.Since(began)) / float64(time.Millisecond)
}

func megabytes(size uint64) float64 { return float64(size) / 1e6 }

// shareOfACore returns the percentage that each process uses over a time.
func shareOfACore(over time.Duration, processes ...*lab.Process) (shares []float64) {
	for _, p := range processes {
		shares = append(shares, float64(p.CPU()))
	}
	time.Sleep(over)
	for i, p := range processes {
		shares[i] = 100 * (float64(p.CPU()) - shares[i]) / float64(over)
	}
	return shares
}
