# shellcheck shell=bash
# Fetches the programs and schemas of those who read our records, into the cache.

pinned_otlp=1.11.0-alpha
pinned_collector=0.165.1
# It has ClickHouse 25.8. In chDB 4.4, no table with the Kafka engine can be created.
pinned_chdb=3.7.2
# It must be the release that the `ecs` formats name; a test sees to that.
pinned_ecs=9.4.0

command_consumers() {
    ensure_collector
    ensure_clickhouse
    ensure_ecs_schema
    command_test --test suite -- --ignored records::consumers
}

ensure_otlp_classes() {
    local folder=$NGX_KAFKA_CACHE/otlp-$pinned_otlp
    if [[ ! -d $folder ]]; then
        install_packages maven=mvn || return
        say "downloading OpenTelemetry's Protobuf classes to $folder"
        copy_jars "$folder" scripts/otlp.pom.xml -Dotlp="$pinned_otlp" || return
    fi
    export OTLP_JARS=$folder
}

# Builds t/consumers/collector.go, with the versions that the receiver's own go.mod asks for.
ensure_collector() {
    local folder=$NGX_KAFKA_CACHE/collector-$pinned_collector
    local receiver=github.com/open-telemetry/opentelemetry-collector-contrib/receiver/kafkareceiver
    has go || die "please install a current Go, which OpenTelemetry's collector needs"
    say "building the collector's Kafka receiver in $folder"
    install -D -m 644 t/consumers/collector.go "$folder/collector.go"
    (
        cd "$folder" || exit
        if [[ ! -f collector ]]; then
            [[ -f go.mod ]] || go mod init collector
            go get "$receiver@v$pinned_collector"
            go mod tidy
        fi
        CGO_ENABLED=0 go build -o collector .
    )
    export OTEL_COLLECTOR=$folder/collector
}

# chDB is ClickHouse as a library. It listens on no port.
ensure_clickhouse() {
    local folder=$NGX_KAFKA_CACHE/chdb-$pinned_chdb
    export CHDB_PYTHON=$folder/bin/python
    "$CHDB_PYTHON" -c 'import chdb' 2>/dev/null && return
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    say "installing chDB into $folder"
    python3 -m venv "$folder"
    "$CHDB_PYTHON" -m pip install --quiet --disable-pip-version-check "chdb==$pinned_chdb"
}

ensure_ecs_schema() {
    local folder=$NGX_KAFKA_CACHE/ecs-$pinned_ecs
    export ECS_SCHEMA=$folder/fields.json
    [[ -s $ECS_SCHEMA ]] && return
    install_packages npm=npm
    say "downloading the Elastic Common Schema to $folder"
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" \
        "@elastic/ecs@$pinned_ecs"
    (cd "$folder" && node --print \
        'const { EcsFlat, EcsVersion } = require("@elastic/ecs"); JSON.stringify([EcsVersion, EcsFlat])') \
        >"$ECS_SCHEMA"
}
