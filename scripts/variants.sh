# shellcheck shell=bash disable=SC2154  # Shares its variables with nginx.sh and vendored.sh.
# Builds that the everyday tests do not make.

# shellcheck disable=SC2034
variants=(bare dynamic static patched boringssl musl arm64 dockerfile debian_13 oldest_rust)

# Without SSL, stream, PCRE, zlib, threads and --with-compat.
bare_flags=(--without-pcre --without-http_rewrite_module --without-http_gzip_module
    --without-http-cache --with-poll_module)

# Type-checks the code that stands in for what such an nginx lacks.
lint_without_options() {
    configure_copy "$nginx_source" target/nginx-bare "${bare_flags[@]}"
    NGINX_SOURCE_DIR=$PWD/target/nginx-bare cargo clippy --locked --package ngx-kafka -- -D warnings
}

run_suite() { cargo test --locked --package ngx-kafka-tests --test suite -- "$@"; }

# Runs `cargo test` on the nginx in target/$1 and the module $2, with the arguments that follow.
test_variant() {
    local objs=$PWD/target/$1/objs
    NGINX=$objs/nginx NGINX_MODULES=$objs NGX_KAFKA_MODULE=$2 run_suite "${@:3}"
}

# Installed as a user would, from a source tree that has not been configured.
variant_bare() {
    build_vendored bare "${bare_flags[@]}"
    ./build.sh install --nginx target/bare/objs/nginx --nginx-source "$(vendored_source)" \
        --lua-dir "$PWD/target/bare/lualib"
    test_variant bare "$PWD/target/bare/objs/ngx_kafka_module.so" --ignored bare::
}

variant_dynamic() {
    local root=$PWD/target/dynamic/root
    rm -rf target/dynamic
    build_vendored dynamic --with-http_ssl_module --with-stream --add-dynamic-module="$PWD"
    make --silent -C target/dynamic -f objs/Makefile install_ngx_kafka DESTDIR="$root"
    test_variant dynamic "$root$PWD/target/dynamic/objs/ngx_kafka_module.so" kafka_topic::key stream::
}

# Ours is named before ngx_lua, and must still come after it. These tests depend on that order, on
# the filter's place, or on Lua finding the module's functions. Then those of sockets run
# on level-triggered events, which Debian's nginx lacks.
variant_static() {
    set_test_flags --add-module
    rm -rf target/static
    build_vendored static --add-module="$PWD" "${test_flags[@]}" --with-stream
    test_variant static built-in capture:: lua::contract:: lua::lifetime:: stream:: tls:: \
        lifecycle:: --skip without_its_module --skip the_library_needs_no_stream_module
    NGINX_EVENTS=poll test_variant static built-in connections:: tls:: outage:: lifecycle:: \
        shortage::
}

# The test compiles this nginx again for each structure, with a field added that the module lacks.
variant_patched() {
    build_vendored patched --with-stream --with-cc-opt=-O0
    ./build.sh build --nginx target/patched/objs/nginx --nginx-source target/patched
    NGINX_SOURCE_DIR=$PWD/target/patched test_variant patched "$PWD/$module" --ignored hosts::
}

# On the BoringSSL that Debian has for Android's tools. This nginx has no Lua, and its library's
# store is not the one that the `openssl` command names.
variant_boringssl() {
    local libraries
    install_packages android-libboringssl-dev
    libraries=/usr/lib/$(cc -print-multiarch)/android
    build_vendored boringssl --with-http_ssl_module --with-stream --with-stream_ssl_module \
        --with-debug --with-cc-opt="-I/usr/include/android -Wno-error" \
        --with-ld-opt="-L$libraries -Wl,-rpath,$libraries"
    ./build.sh install --nginx target/boringssl/objs/nginx --nginx-source "$(vendored_source)" \
        --lua-dir "$PWD/target/boringssl/lualib"
    test_variant boringssl "$PWD/target/boringssl/objs/ngx_kafka_module.so" tls:: secret_files:: \
        --skip lua --skip workers_and_a_new_binary --skip a_damaged_store_of_openssls_own
}

variant_oldest_rust() {
    local version folder
    version=$(oldest_rust).0
    folder=$NGX_KAFKA_CACHE/rust-$version
    configure_nginx
    if [[ ! -d $folder ]] && has rustup && rustup toolchain install --profile minimal "$version"; then
        export RUSTUP_TOOLCHAIN=$version
    else
        [[ -d $folder ]] ||
            micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "rust=$version"
        PATH=$folder/bin:$PATH
    fi
    [[ $(rustc --version) == "rustc $version "* ]] || die "could not install Rust $version"
    cargo check --locked --workspace --all-targets --target-dir target/oldest-rust
}
