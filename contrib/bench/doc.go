// Package bench measures mcp beside its peers, in the lab: make bench.
package bench
