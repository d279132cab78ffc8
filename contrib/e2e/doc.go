// Package e2e has the tests that use mcp as an operator does: the real programs,
// on the machines of a lab.
package e2e
