// Package install has the tests of the two ways to install mcp.
package install
