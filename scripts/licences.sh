# shellcheck shell=bash
# The licences of the crates that we depend on.

# All permissive: none asks more of those who ship the module than to pass on a notice.
allowed_licences=(0BSD Apache-2.0 BSD-2-Clause BSD-3-Clause CC0-1.0 ISC MIT MIT-0 Unicode-3.0
    Unlicense Zlib)

# Prints `name version licence` for each crate of others' that `cargo tree "$@"` lists.
list_crates() {
    cargo tree --locked --prefix none --format '{p}|{l}' "$@" |
        sed -n '/ (\//d; s/ (\*)$//; s/^\([^ ]*\) v\([^ |]*\)[^|]*|/\1 \2 /p' | sort -u
}

# Evaluates the SPDX expression $1, with 1 for each allowed licence and 0 for any other.
licence_is_allowed() {
    local word words formula=
    read -ra words < <(sed 's|[()]| & |g; s|/| OR |g' <<<"$1")
    for word in "${words[@]}"; do
        case $word in
        OR) formula+='||' ;;
        AND | WITH) formula+='&&' ;;
        [\(\)]) formula+=$word ;;
        *) [[ " ${allowed_licences[*]} " == *" $word "* ]] && formula+=' 1' || formula+=' 0' ;;
        esac
    done
    ((formula))
}

check_licences() {
    local crates name version licence refused=
    crates=$(list_crates --workspace --edges normal,build,dev)
    while read -r name version licence; do
        licence_is_allowed "$licence" || refused+=$'\n'"      $name $version: ${licence:-none}"
    done <<<"$crates"
    [[ -z $refused ]] || die "scripts/licences.sh does not allow the licences of:$refused"
}

# The notices that must go with the module's binary, those of C libraries inside crates included.
print_third_party_licences() {
    local crates name version licence folder file
    crates=$(list_crates --package ngx-kafka --package ngx-kafka-spool-tool --edges normal,no-proc-macro)
    echo "The module and its spool tool contain Rust's standard library (MIT OR Apache-2.0) and these crates."
    while read -r name version licence; do
        printf '\n======== %s %s: %s\n' "$name" "$version" "$licence"
        folder=$(crate_folder "$name" "$version")
        find "$folder" -maxdepth 3 -type f \( -iname 'licen[cs]e*' -o -name 'NOTICE*' \) | sort |
            while read -r file; do
                printf '\n-------- %s\n' "${file#"$folder"/}"
                cat "$file"
            done
    done <<<"$crates"
}
