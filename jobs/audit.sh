#!/bin/sh
# An audit, as a Ray job:
#   ray job submit --working-dir jobs -- sh audit.sh DATA --model MODEL --out RUN [--set KEY=VALUE]
exec ladder audit --config "$(dirname "$0")/audit.yaml" "$@"
