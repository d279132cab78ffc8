package bench

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// loadSeconds is the length of one turn under load.
const loadSeconds = 3

// wrk keeps 64 HTTP/1.1 connections busy. It returns requests a second, and the 99th percentile in milliseconds.
func wrk(r run, from *lab.Machine, url string, flags ...string) (rate, tail float64) {
	lab.Need(r, "wrk")
	args := []string{"wrk", "-t1", size(r, "-c64", "-c2"), fmt.Sprintf("-d%ds", size(r, loadSeconds, 1)), "--timeout", "30s", "--latency"}
	out := from.Must(slices.Concat(args, flags, []string{url})...)
	lab.Lacks(r, out, "Non-2xx", "Socket errors")
	p99, err := time.ParseDuration(figureIn(r, out, ` 99% +(\S+)`))
	lab.Check(r, err)
	return number(r, figureIn(r, out, `Requests/sec: +(\S+)`)), float64(p99) / float64(time.Millisecond)
}

// h2load is wrk for HTTP/2, with eight requests at a time on each of eight connections.
func h2load(r run, from *lab.Machine, url string) (rate, tail float64) {
	lab.Need(r, "h2load")
	log := from.Write("h2load.log", "")
	out := from.Must("h2load", "-t1", size(r, "-c8", "-c1"), "-m8", fmt.Sprint("-D", size(r, loadSeconds, 1)), "--log-file", log, url)
	lab.Contains(r, out, "Application protocol: h2", " 0 failed, 0 errored", " 0 4xx, 0 5xx")

	text, err := os.ReadFile(log)
	lab.Check(r, err)
	var times series
	for line := range strings.Lines(string(text)) { // its start, its status, and the microseconds that it took
		times = append(times, number(r, strings.Fields(line)[2])/1000)
	}
	slices.Sort(times)
	return number(r, figureIn(r, out, `, (\S+) req/s`)), times[len(times)*99/100]
}

func figureIn(r run, text, pattern string) string {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		r.Fatalf("nothing like %s in:\n%s", pattern, text)
	}
	return match[1]
}

func number(r run, text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	lab.Check(r, err)
	return value
}
