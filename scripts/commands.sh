# shellcheck shell=bash
# What each of build.sh's commands does. Sourced from the project's root.

source scripts/setup.sh
source scripts/nginx.sh
source scripts/mismatch.sh
source scripts/trial.sh
source scripts/roots.sh
source scripts/vendored.sh
source scripts/install.sh
source scripts/package.sh
source scripts/licences.sh
source scripts/variants.sh
source scripts/foreign.sh
source scripts/kafka.sh
source scripts/processors.sh
source scripts/bench.sh
source scripts/consumers.sh
source scripts/senders.sh
source scripts/vendors.sh

command_build() {
    read_options "--nginx --nginx-source" "$@"
    if [[ -n ${NGINX_SOURCE_DIR:-} && -z $nginx$nginx_source ]]; then
        # That nginx need not be on this machine.
        NGINX_SOURCE_DIR=$(from_caller "$NGINX_SOURCE_DIR")
        install_build_tools
        compile_module
    else
        build_module
    fi
    say "built $PWD/$module for ${nginx:-$NGINX_SOURCE_DIR}"
}

command_install() {
    local destdir='' lua_dir=''
    read_options "--nginx --nginx-source --lua-dir --destdir" "$@"
    build_module
    check_running
    install_module "${destdir:+$(from_caller "$destdir")}" \
        "$(from_caller "${lua_dir:-$(default_lua_dir)}")"
}

command_package() {
    read_options "--nginx --nginx-source" "$@"
    build_module
    build_packages
}

command_demo() {
    build_module
    install_packages kcat=kcat
    if [[ " $* " != *" --brokers"* ]]; then
        ensure_kafka || say "Apache Kafka could not be downloaded"
    fi
    exec cargo run --locked --quiet --package ngx-kafka-tests --bin demo -- "$@"
}

prepare_tests() {
    install_packages kcat=kcat strace=strace valgrind=valgrind openssl=openssl libnginx-mod-stream
    install_packages curl=curl lintian=lintian
    ensure_promtool || die "the tests need promtool"
    ensure_kafka || skip "the tests that need Apache Kafka, each named when its turn comes"
    install_packages libnginx-mod-http-lua lua-nginx-kafka
    ensure_login_services || skip "the tests of logins through other services"
    ensure_otlp_classes || skip "the tests that decode OTLP"
    ensure_kafka_3 || skip "the comparison with lua-resty-kafka"
}

command_test() {
    build_module
    # Only this build has the fail points at which some tests interrupt a worker.
    cargo build --locked --target-dir target --package ngx-kafka
    cargo build --locked --target-dir target --package ngx-kafka-spool-tool
    prepare_tests
    if (($#)); then
        cargo test --locked --workspace "$@"
        return
    fi
    lint
    cargo test --locked --workspace --no-fail-fast
    test_other_processors
    local what
    for what in "${skipped[@]}"; do say "SKIPPED: $what"; done
}

command_variants() {
    local variant
    (($#)) || set -- "${variants[@]}"
    for variant; do
        [[ " ${variants[*]} " == *" $variant "* ]] || die "the variants are: ${variants[*]}"
    done
    prepare_tests
    for variant; do
        say "variant: $variant"
        ("variant_$variant")
    done
}

command_simulate() {
    install_packages gcc=cc libc6-dev
    ensure_rust
    SEEDS=${1:-100000} cargo test --locked --package ngx-kafka-simulation --test '*' \
        -- --nocapture random_faults
}

command_soak() {
    ROUNDS=5 FAULTS=${1:-200} RECORDS=${2:-5000000} \
        command_test --test suite -- --nocapture --test-threads 1 three_brokers chaos
}

command_fuzz() {
    install_packages g++=c++
    ensure_rust
    if ! has cargo-fuzz; then
        say "installing cargo-fuzz"
        cargo install --locked cargo-fuzz
    fi
    local target corpus=$PWD/fuzz/corpus/producer
    mkdir -p "$corpus"
    CORPUS=$corpus cargo test --locked --package ngx-kafka-client --test hostile
    mkdir -p fuzz/corpus/{batches,ring,segment}
    CORPUS=$PWD/fuzz/corpus cargo test --locked --package ngx-kafka-store --test orphan_ring
    CORPUS=$PWD/fuzz/corpus cargo test --locked --package ngx-kafka-spool --test files
    CORPUS=$PWD/fuzz/corpus/batches cargo test --locked --package ngx-kafka-client --test batches
    CORPUS=$PWD/fuzz/corpus cargo test --locked --package ngx-kafka-credentials --test credentials
    CORPUS=$PWD/fuzz/corpus cargo test --locked --package ngx-kafka-render --test redact damaged
    CORPUS=$PWD/fuzz/corpus cargo test --locked --package ngx-kafka-body --test body
    for target in $(cargo fuzz list); do
        # The decoders have no unsafe code for a sanitizer to check, and without one stable Rust does.
        cargo fuzz run --sanitizer none "$target" -- -max_total_time="${1:-600}" -timeout=5
    done
}

lint() {
    ensure_linters
    install_packages g++=c++
    say "linting"
    cargo fmt --all --check
    cargo clippy --locked --workspace --all-targets -- -D warnings
    cargo fmt --manifest-path fuzz/Cargo.toml --check
    cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings
    shellcheck --external-sources build.sh .ci/run scripts/*.sh config config.make
    check_licences
    lint_without_options
    find . -name target -prune -o -name '*.lua' -print0 | xargs -0r luacheck --quiet
}
