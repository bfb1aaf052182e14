# shellcheck shell=bash disable=SC2154  # nginx.sh sets what is known of the nginx.
# Tries the finished module in a private nginx, which listens nowhere and connects to nothing.

trial_seconds=30

# The module compares nginx's structures with its own as http and stream are read.
check_loading() { try_module test_configuration "does not load the module"; }

check_running() { try_module start_and_stop "cannot run a worker with the module"; }

# Runs the function $1 on a configuration with the module, and ends with the words $2 if it fails.
try_module() {
    local output
    output=$(in_private_nginx "$1" "$PWD/$module") && return
    # An nginx may need more than this configuration, such as a path for a built-in ngx_lua.
    if [[ $output != *ngx_kafka* ]] && ! in_private_nginx "$1" "" >/dev/null; then
        say "the module was not fully tried, since $nginx fails without it too: $output"
        return
    fi
    die "$nginx $2: $output"
}

# Runs the function $1 in a new folder whose nginx.conf loads the module $2, if there is one.
in_private_nginx() (
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    print_trial_configuration "$2" >"$folder/nginx.conf"
    # nginx takes that variable for a list of inherited sockets.
    "$1" "$folder" env -u NGINX "$nginx" -e stderr -p "$folder" -c nginx.conf 2>&1
)

print_trial_configuration() {
    local kind stream
    stream=${NGINX_MODULES:-$(nginx_path --modules-path modules)}/ngx_stream_module.so
    [[ -z $1 ]] || echo "load_module \"$1\";"
    if has_flag --with-stream=dynamic; then
        [[ ! -f $stream ]] || echo "load_module \"$stream\"; stream {}"
    elif has_flag --with-stream; then
        echo "stream {}"
    fi
    ((EUID != 0)) || echo "user $(id -un) $(id -gn);"
    echo "daemon off; pid nginx.pid; error_log stderr notice; events {}"
    # nginx would otherwise make, or take over, the folders of the one that is installed.
    echo "http { access_log off; client_body_temp_path temp;"
    for kind in proxy fastcgi uwsgi scgi; do
        has_flag "--without-http_${kind}_module" || echo "${kind}_temp_path temp;"
    done
    # Without its check, a cluster connects only once it has a record.
    [[ -z $1 ]] || echo "kafka_cluster { brokers 127.0.0.1:1; check_at_start off; }"
    echo "}"
}

test_configuration() { "${@:2}" -t; }

start_and_stop() {
    local log=$1/log
    : >"$log"
    "${@:2}" >>"$log" 2>&1 &
    local master=$!
    wait_while_running $master grep -q 'start worker process [0-9]' "$log"
    kill -QUIT $master 2>/dev/null
    if ! wait_while_running $master false; then
        echo "it did not stop within $trial_seconds seconds"
        kill -TERM $master
    fi
    wait $master
    if grep -q 'worker process [0-9]* exited with code 0' "$log" &&
        ! grep -qE 'exited on signal|\[(alert|crit|emerg)\].*kafka' "$log"; then
        return
    fi
    grep -v '\[notice\]' "$log" | tail -n 5
    return 1
}

# Waits until the process $1 has ended or the command that follows succeeds. Fails if time runs out.
wait_while_running() {
    local deadline=$((SECONDS + trial_seconds))
    while kill -0 "$1" 2>/dev/null && ! "${@:2}"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.05
    done
}
