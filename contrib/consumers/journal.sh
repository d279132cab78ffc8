#!/bin/sh
# Adds an event to a file. If that fails, mcp tries again. Use it as:
#   mcp events -f --durable journal --exec './journal.sh events.tsv'
set -eu
jq -r '[.time, .kind, .message] | @tsv' >>"$1"
