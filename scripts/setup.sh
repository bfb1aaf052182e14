# shellcheck shell=bash
# Finds or installs the system's share of what the commands need.

export NGX_KAFKA_CACHE=${NGX_KAFKA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ngx_kafka}
# Debian keeps nginx where only root looks, and rustup keeps cargo where a new shell may not.
PATH=$PATH:/usr/sbin:/sbin:${CARGO_HOME:-$HOME/.cargo}/bin

say() { printf '==> %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null; }

# Copies $1 to $2 as a new file, not as new contents: a running nginx may have the old one mapped.
replace_file() { install -D -m "${3:-644}" "$1" "$2.$$" && mv -f "$2.$$" "$2"; }

# Where cargo has unpacked version $2 of the crate $1.
crate_folder() {
    local folders=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$1-$2")
    [[ -d ${folders[0]} ]] || die "cargo has not unpacked $1 $2"
    echo "${folders[0]}"
}

as_root() {
    if ((EUID == 0)); then "$@"; else has sudo && sudo "$@"; fi
}

# Installs the Debian packages that are missing. An argument is a package, or `package=command`
# where any such command on the path will do. Fails, listing them, when it cannot.
install_packages() {
    local wanted missing=()
    for wanted; do
        if [[ $wanted == *=* ]]; then
            has "${wanted#*=}" && continue
        elif [[ $(dpkg-query -Wf '${db:Status-Status}' "$wanted" 2>/dev/null) == installed ]]; then
            continue
        fi
        missing+=("${wanted%=*}")
    done
    ((${#missing[@]})) || return 0
    if has apt-get; then
        say "installing ${missing[*]}"
        as_root apt-get update -qq &&
            as_root env DEBIAN_FRONTEND=noninteractive \
                apt-get install -y -qq --no-remove --no-install-recommends \
                "${missing[@]}" >&2 && return 0
    fi
    say "please install these, named here as Debian names them: ${missing[*]}"
    return 1
}

oldest_rust() { sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml; }

rust_is_recent() {
    local found
    has cargo && found=$(rustc --version 2>/dev/null | cut -d' ' -f2) &&
        printf '%s\n' "$(oldest_rust)" "$found" | sort -VC
}

ensure_rust() {
    rust_is_recent && return
    # Debian 12 has a current Rust under these names; later releases have rustup.
    if ! has rustup && ! install_packages rustc-web cargo-web; then
        install_packages rustup || true
    fi
    if has rustup && ! rust_is_recent; then
        say "installing Rust's stable toolchain"
        rustup toolchain install stable && export RUSTUP_TOOLCHAIN=stable
    fi
    rust_is_recent || die "please install Rust $(oldest_rust) or newer, with rustup or as rustc-web." \
        "Debian 12 has that in bookworm-security, and it conflicts with rustc"
}

ensure_linters() {
    install_packages shellcheck=shellcheck lua-check=luacheck
    cargo clippy --version &>/dev/null && cargo fmt --version &>/dev/null && return
    if has rustup; then
        say "installing clippy and rustfmt"
        rustup component add clippy rustfmt
    else
        install_packages rust-web-clippy rustfmt-web
    fi
}

# Debian has it only with the server, whose package would start that. So it is only unpacked.
ensure_promtool() {
    local folder=$NGX_KAFKA_CACHE/prometheus
    PATH=$PATH:$folder/usr/bin
    has promtool && return
    say "unpacking promtool into $folder"
    mkdir -p "$folder"
    (cd "$folder" && { apt-get download -qq prometheus ||
        { as_root apt-get update -qq && apt-get download -qq prometheus; }; } &&
        dpkg-deb --extract prometheus_*.deb . && rm prometheus_*.deb)
}

# Names what cannot be run here. In CI everything must.
skip() {
    [[ ${CI:-} == true ]] && die "cannot skip in CI: $*"
    say "SKIPPED: $*"
    skipped+=("$*")
}
skipped=()
