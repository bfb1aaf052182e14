# shellcheck shell=bash disable=SC2154  # nginx.sh sets what is known of the nginx.
# Packs the module, the spool tool, the Lua library, the examples and the manual.

project_version() { sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml; }

# Fills the folder $1 with what both packages hold.
gather_files() {
    mkdir -p "$1"
    strip_module "$1/ngx_kafka_module.so"
    build_tool "$1/ngx-kafka-spool"
    cp -r packaging/ngx-kafka-spool.1 lib docs nginx-conf README.md LICENSE "$1"
    print_third_party_licences >"$1/THIRD-PARTY-LICENSES"
    chmod -R u=rwX,go=rX "$1"
}

# Debian's own helpers write the scripts that enable the module, and its dependency on nginx's ABI.
build_debian_package() {
    local files=$1 dist=$2
    install_packages debhelper dpkg-dev nginx-dev
    cp -r packaging/debian "$files"
    local maintainer="${DEBFULLNAME:-The ngx_kafka authors} <${DEBEMAIL:-authors@ngx-kafka.invalid}>"
    sed -i "/^Source:/a Maintainer: $maintainer" "$files/debian/control"
    cat >"$files/debian/changelog" <<TEXT
$debian_package ($(project_version)) unstable; urgency=medium

  * Built for $(debian_abi).

 -- $maintainer  $(date -R -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
TEXT
    cp LICENSE "$files/debian/copyright"
    (cd "$files" && make -f debian/rules binary DEB_RULES_REQUIRES_ROOT=no >../log 2>&1) ||
        die "packaging failed: $(tail -n 20 "$files/../log")"
    mv "$files"/../*.deb "$dist"
}

build_packages() {
    local dist=$PWD/target/dist work=$PWD/target/package name
    name=ngx_kafka-$(project_version)-${nginx_release/\//-}-$(uname -m)
    rm -rf "$dist" "$work"
    mkdir -p "$dist"
    gather_files "$work/$name"
    tar -czf "$dist/$name.tar.gz" --sort=name --owner=0 --group=0 --numeric-owner -C "$work" "$name"
    if debian_abi >/dev/null; then
        build_debian_package "$work/$name" "$dist"
    else
        say "$nginx is not Debian's, so there is only a tarball"
    fi
    for name in "$dist"/*; do say "built $name"; done
}
