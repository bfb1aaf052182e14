# shellcheck shell=bash
# Installs the benchmark's peers, and runs it.

command_bench() {
    build_module
    install_packages valgrind=valgrind openssl=openssl util-linux=taskset libnginx-mod-stream
    install_packages libnginx-mod-http-lua lua-nginx-kafka
    [[ -n ${LIBRDKAFKA_PREFIX:-} ]] || install_packages librdkafka-dev
    ensure_kafka || say "Apache Kafka could not be downloaded"
    cargo run --locked --quiet --release --package ngx-kafka-bench -- "$@"
}
