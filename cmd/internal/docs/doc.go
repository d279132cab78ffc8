// Package docs has the tests that hold the manual to the code. With -update they
// rewrite its generated parts.
package docs
