// Package formats has the tests that open what released versions stored, and that hold the JSON of the CLI.
package formats
