// Package contract has the tests that hold what other programs rely on, and the rules for imports.
package contract
