#!/bin/sh
# Training, as a Ray job:
#   ray job submit --working-dir jobs -- sh train.sh DATA --model BASE --out MODEL [--set KEY=VALUE]
exec ladder train --config "$(dirname "$0")/train.yaml" "$@"
