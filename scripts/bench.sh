# shellcheck shell=bash
# Installs the benchmark's peers, and runs it.

# Debian's is years old, so the peer is the newest that conda-forge has when the cache is filled.
ensure_librdkafka() {
    [[ -n ${LIBRDKAFKA_PREFIX:-} ]] && return
    local folder=$NGX_KAFKA_CACHE/librdkafka
    if [[ ! -e $folder/lib/librdkafka.so ]]; then
        has micromamba || return
        say "installing librdkafka into $folder"
        micromamba create --quiet --yes --prefix "$folder" --override-channels \
            --channel conda-forge 'librdkafka>=2.14' >&2 || return
    fi
    export LIBRDKAFKA_PREFIX=$folder
}

# Its package would start a system service, and remove another logger. So it is only unpacked.
ensure_rsyslog() {
    local folder=$NGX_KAFKA_CACHE/rsyslog packages=(rsyslog rsyslog-kafka)
    install_packages libestr0 libfastjson4 liblognorm5 librdkafka1 || return
    if [[ ! -d $folder ]]; then
        say "unpacking rsyslog into $folder"
        mkdir -p "$folder.$$"
        (cd "$folder.$$" && { apt-get download -qq "${packages[@]}" ||
            { as_root apt-get update -qq && apt-get download -qq "${packages[@]}"; }; } &&
            dpkg-deb --extract rsyslog_*.deb . && dpkg-deb --extract rsyslog-kafka_*.deb . &&
            rm ./*.deb) && mv -T "$folder.$$" "$folder" || return
    fi
    local modules=("$folder"/usr/lib/*/rsyslog)
    export RSYSLOGD=$folder/usr/sbin/rsyslogd RSYSLOG_MODULES=${modules[0]}
}

command_bench() {
    build_module
    install_packages valgrind=valgrind openssl=openssl util-linux=taskset libnginx-mod-stream
    install_packages libnginx-mod-http-lua lua-nginx-kafka
    if ! ensure_librdkafka; then
        say "a recent librdkafka needs micromamba or LIBRDKAFKA_PREFIX, so Debian's is the peer"
        install_packages librdkafka-dev
    fi
    ensure_rsyslog || say "rsyslog could not be downloaded"
    ensure_kafka || say "Apache Kafka could not be downloaded"
    cargo run --locked --quiet --release --package ngx-kafka-bench -- "$@"
}
