# shellcheck shell=bash disable=SC2034,SC2154  # Shares its variables with nginx.sh.
# The variants for another system, processor or C library than this machine's.

# The whole suite on Debian 13's nginx. Its packages and what has been built are kept for next time.
variant_debian_13() {
    local root=$NGX_KAFKA_CACHE/debian-13-suite
    ((EUID == 0)) || { skip "Debian 13, which needs root" && return; }
    [[ -d $root ]] || create_debian_13 "$root"
    copy_project "$root$PWD"
    local shared=("${CARGO_HOME:-$HOME/.cargo}" "${RUSTUP_HOME:-$HOME/.rustup}" "$KAFKA_JARS"
        "$KAFKA_3_JARS" "$ISSUER_JARS" "$AWS_SIGNER_JARS" "${OTLP_JARS-}"
        "$NGX_KAFKA_CACHE/prometheus")
    fetch_crates
    in_root "$root" "${shared[@]}" -- env -u NGINX -u NGINX_SOURCE_DIR -u NGINX_MODULES \
        "$PWD/build.sh" test --test suite
}

# The crates are fetched here, where the network and its certificates are known to work.
fetch_crates() {
    ensure_rust
    cargo fetch --locked
    export CARGO_NET_OFFLINE=true
}

# Follows the Dockerfile without Docker. The base image is Debian 13 with an nginx that is not
# Debian's, laid out as nginx.org's is, and its user is not root.
variant_dockerfile() {
    local work=$PWD/target/dockerfile registry=${CARGO_HOME:-$HOME/.cargo}/registry
    ((EUID == 0)) || { skip "the Dockerfile, which needs root" && return; }
    mkdir -p "$work/downloads"
    create_base_image "$work/base"
    local source version=${vendored_crate#*+}
    source=$(vendored_source)
    tar -czf "$work/downloads/nginx-$version.tar.gz" -C "$source/.." nginx
    fetch_crates

    local instruction arguments stage user from to
    while read -r instruction arguments; do
        case "$instruction $arguments" in
        " " | "#"* | "ARG BASE="*) ;;
        "FROM \$BASE"*)
            stage=$work/final user=nobody
            [[ $arguments != *" AS "* ]] || stage=$work/${arguments##* }
            rm -rf --one-file-system "$stage"
            cp -a "$work/base" "$stage"
            ;;
        USER*) user=$arguments ;;
        "COPY . "*) copy_project "$stage${arguments#. }" ;;
        "COPY --from="*)
            read -r arguments from to <<<"${arguments#--from=}"
            cp -a "$work/$arguments$from." "$stage$to"
            ;;
        RUN*)
            (in_root "$stage" "$registry" "$work/downloads" -- \
                env -u NGINX -u NGINX_SOURCE_DIR -u NGINX_MODULES PATH=/usr/sbin:/usr/bin \
                NGINX_DOWNLOADS="file://$work/downloads" \
                setpriv --reuid "$user" sh -c "$arguments" </dev/null)
            ;;
        *) die "this variant does not know the Dockerfile's $instruction $arguments" ;;
        esac
    done <Dockerfile

    write_launcher "$work/nginx" "source $(printf %q "$PWD/scripts/roots.sh")" \
        in_root "$stage" /tmp -- /usr/sbin/nginx
    NGINX=$work/nginx NGINX_MODULES=/none NGX_KAFKA_MODULE=/usr/lib/nginx/modules/ngx_kafka_module.so \
        run_suite kafka_topic::key tls::a_client_certificate
}

create_base_image() {
    create_debian_13 "$1"
    (in_root "$1" -- sh -c 'apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends libssl3t64 && rm -r /var/lib/apt/lists/*')
    build_vendored image --prefix=/etc/nginx --conf-path=/etc/nginx/nginx.conf \
        --modules-path=/usr/lib/nginx/modules --with-compat --with-threads --with-file-aio \
        --with-http_{ssl,v2,v3,realip}_module --with-stream --with-stream_ssl_module
    install target/image/objs/nginx "$1/usr/sbin"
}

# Writes the script $1, which runs the line $2 and then the command that follows, with its own
# arguments added.
write_launcher() {
    printf '#!/usr/bin/env bash\n%s\n%s "$@"\n' "$2" "$(printf '%q ' "${@:3}")" >"$1"
    chmod +x "$1"
}

# Debian's own arm64 packages under qemu, with the module cross-compiled. There nginx cannot start
# a new binary, and its memory cannot be told from qemu's, so three tests are left out.
# So is one that preloads a library, which would be compiled for this machine's processor.
variant_arm64() {
    local root=$NGX_KAFKA_CACHE/debian-arm64 target=aarch64-unknown-linux-gnu work=$PWD/target/arm64
    [[ $(uname -m) == x86_64 ]] || { skip "arm64, which is run from x86-64" && return; }
    install_packages qemu-user=qemu-aarch64 gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    ensure_rust_target $target
    unpack_packages "$root" arm64 nginx libnginx-mod-http-lua libnginx-mod-stream
    mkdir -p "$work"
    write_launcher "$work/nginx" "" exec qemu-aarch64 -L "$root" "$root/usr/sbin/nginx"
    # Both processors' packages are built from one source, with the same flags.
    nginx=/usr/sbin/nginx
    configure_nginx
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
        with_aarch64_headers cross_compile $target "$work"
    NGINX=$work/nginx NGINX_MODULES=$root/usr/lib/nginx/modules \
        NGX_KAFKA_MODULE=$work/ngx_kafka_module.so \
        run_suite kafka_topic:: formats:: compression:: pass::answers:: stream:: tls:: sasl:: \
        spool:: lua::contract:: --skip every_kind_of_stop --skip the_heap_that_an_outage_took \
        --skip workers_and_a_new_binary --skip a_worker_whose_cluster_could_not_start
}

# nginx on musl, which Debian has without OpenSSL, PCRE and zlib.
variant_musl() {
    local target work=$PWD/target/musl
    target=$(uname -m)-unknown-linux-musl
    install_packages musl-tools=musl-gcc
    ensure_rust_target "$target"
    build_vendored musl --with-cc=musl-gcc "${bare_flags[@]}"
    # Debian's unwinder is built for glibc, so Rust's own stands in for the one that Alpine has.
    mkdir -p "$work/lib"
    cp "$(rustc --print target-libdir --target "$target")/self-contained/libunwind.a" \
        "$work/lib/libgcc_eh.a"
    printf '!<arch>\n' >"$work/lib/libgcc_s.a"
    write_launcher "$work/linker" "" exec musl-gcc -L "$work/lib"
    local name=${target//-/_}
    export "CARGO_TARGET_${name^^}_LINKER=$work/linker" "CC_$name=musl-gcc" \
        "BINDGEN_EXTRA_CLANG_ARGS_$name=-nostdlibinc -isystem /usr/include/$(uname -m)-linux-musl"
    NGINX_SOURCE_DIR=$work cross_compile "$target" "$work"
    test_variant musl "$work/ngx_kafka_module.so" --ignored bare::
}

# Builds the module for Rust's target $1 into the folder $2.
cross_compile() {
    cargo build --locked --release --target-dir target --package ngx-kafka --target "$1"
    replace_file "target/$1/release/libngx_kafka_module.so" "$2/ngx_kafka_module.so"
}
