#!/bin/sh
# The LoRA repair of a finished audit, as a Ray job:
#   ray job submit --working-dir jobs -- sh lora.sh RUN [--set KEY=VALUE]
exec ladder repair --config "$(dirname "$0")/lora.yaml" "$@"
