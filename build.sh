#!/bin/sh
# shellcheck shell=bash
# Builds, installs, shows, tests and measures ngx_kafka. Each command installs what it lacks.

# Alpine has no bash, and BusyBox's tools lack options that the scripts use.
if ! command -v bash >/dev/null || ! realpath -ms . >/dev/null 2>&1 ||
    ! find . -maxdepth 0 -printf '' 2>/dev/null; then
    echo "==> please install bash, and GNU's coreutils, findutils, grep and sed." \
        "On Alpine: apk add bash coreutils findutils grep sed" >&2
    exit 1
fi
# Where sh is bash, it runs in a mode that lacks some of its syntax.
case ${BASH:-} in */bash) ;; *) exec bash "$0" "$@" ;; esac

set -euo pipefail
caller_folder=$PWD
cd "$(dirname "$0")"

usage() {
    cat <<'TEXT'
usage: ./build.sh [command]

  build      build target/ngx_kafka_module.so for the installed nginx (the default)
               --nginx BINARY        for this nginx instead; also for install and package
               --nginx-source DIR    its source, or "download"; not needed for Debian's
  install    build and install the module, the Lua library and ngx-kafka-spool
               --lua-dir DIR         where the library goes
               --destdir DIR         put everything under this folder
  package    build a Debian package and a tarball in target/dist
  demo       send a few requests through a private nginx and Kafka, and print the records
               --keep            leave both running until interrupted
               --brokers LIST    use this cluster instead of a private one
  test       run the lints and all tests; with arguments, only `cargo test` with those
  bench      measure everything in docs/performance.md [sections, which --help lists]
  variants   test other builds of nginx, other systems and the oldest Rust [names]
  consumers  have OpenTelemetry's collector and ClickHouse read the records, and check ECS
  senders    have real SDKs and a browser send to the examples of kafka_pass
  vendors    compare the logins to AWS, Azure and Google with their own libraries
  simulate   run the client through 100,000 simulated cluster failures [seeds]
  soak       run the long forms of the failure tests [faults] [records]
  fuzz       fuzz each reader of untrusted bytes for ten minutes [seconds]
TEXT
}

[[ ${1:---nginx} != --nginx* ]] || set -- build "$@"
command=$1
case $command in
build | install | package | demo | test | variants | bench | consumers | senders | vendors | simulate | soak | fuzz)
    shift
    source scripts/commands.sh
    "command_$command" "$@"
    ;;
help | -h | --help) usage ;;
*)
    usage >&2
    exit 2
    ;;
esac
