#!/usr/bin/env bash
# Builds, shows, tests and measures ngx_kafka. Each command installs what it lacks.
set -euo pipefail
cd "$(dirname "$0")"

usage() {
    cat <<'TEXT'
usage: ./build.sh [command]

  build      build target/ngx_kafka_module.so for the installed nginx (the default)
  demo       send a few requests through a private nginx and Kafka, and print the records
               --keep            leave both running until interrupted
               --brokers LIST    use this cluster instead of a private one
  test       run the lints and all tests; with arguments, only `cargo test` with those
  bench      measure everything in docs/performance.md [sections, which --help lists]
  simulate   run the client through 100,000 simulated cluster failures [seeds]
  soak       run the long forms of the failure tests [faults] [records]
  fuzz       fuzz each reader of untrusted bytes for ten minutes [seconds]
TEXT
}

command=${1:-build}
case $command in
build | demo | test | bench | simulate | soak | fuzz)
    shift || true
    source scripts/commands.sh
    "command_$command" "$@"
    ;;
help | -h | --help) usage ;;
*)
    usage >&2
    exit 2
    ;;
esac
