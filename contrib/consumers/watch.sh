#!/bin/sh
# Prints each error as it happens, with the stock nats CLI and jq. Run mcp context first.
nats --context mcp sub 'mcp.event.>' --raw "$@" |
	jq --unbuffered -r 'select(.severity == "error") | "\(.time) \(.kind): \(.message)"'
