# shellcheck shell=bash
# Has real SDKs and a browser send to the examples in nginx-conf/gateway.

pinned_senders=(segment-analytics-python==2.4.0 opentelemetry-sdk==1.46.2
    opentelemetry-exporter-otlp-proto-http==1.46.2 cloudevents==2.2.0)
pinned_segment_node=@segment/analytics-node@3.1.0

command_senders() {
    local folder
    folder=$NGX_KAFKA_CACHE/senders-$(cksum <<<"${pinned_senders[*]} $pinned_segment_node" | cut -d' ' -f1)
    install_packages npm=npm chromium=chromium
    if [[ ! -d $folder ]]; then
        python3 -m pip --version &>/dev/null || install_packages python3-pip
        say "installing the SDKs of Segment, OpenTelemetry and CloudEvents into $folder"
        python3 -m pip install --quiet --disable-pip-version-check \
            --target "$folder.$$/python" "${pinned_senders[@]}"
        npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder.$$" \
            "$pinned_segment_node"
        mv -T "$folder.$$" "$folder"
    fi
    # The tests clear the environment, on which a wrapper such as pyenv's would depend.
    SENDER_LIBRARIES=$folder SENDER_PYTHON=$(python3 -c 'import sys; print(sys.executable)') \
        SENDER_NODE=$(node --print process.execPath) \
        command_test --test suite -- --ignored pass::senders
}
