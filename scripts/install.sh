# shellcheck shell=bash disable=SC2154  # nginx.sh sets what is known of the nginx.
# Puts the module and the Lua library where an nginx finds them, and the spool tool on the path.

debian_package=libnginx-mod-http-kafka

# Where ngx_lua looks without being told, unless nginx lives in a private prefix.
default_lua_dir() {
    local prefix
    prefix=$(nginx_flag --prefix /usr/local/nginx)
    if [[ $nginx_release == openresty/* ]]; then
        realpath -ms "$prefix/../site/lualib"
    elif [[ $prefix == /usr/* || $prefix == /etc/* ]]; then
        echo /usr/local/share/lua/5.1
    else
        echo "$prefix/lualib"
    fi
}

# An nginx in a private prefix gets the spool tool beside itself.
tool_dir() {
    local prefix
    prefix=$(nginx_flag --prefix /usr/local/nginx)
    if [[ $prefix == /usr/* || $prefix == /etc/* ]]; then
        echo /usr/local/bin
    else
        echo "$prefix/sbin"
    fi
}

# Builds ngx-kafka-spool, and copies it to $1 without its line tables.
build_tool() {
    cargo build --locked --release --target-dir target --package ngx-kafka-spool-tool
    objcopy --strip-debug target/release/ngx-kafka-spool "$1"
    chmod 755 "$1"
}

# Copies $1 to $2, with the mode $3 if there is one, through sudo only if that is needed.
install_file() {
    local folder=$2
    until [[ -e $folder ]]; do folder=$(dirname "$folder"); done
    [[ -d $folder ]] || folder=$(dirname "$folder")
    if [[ -w $folder ]]; then
        replace_file "$@"
    else
        as_root bash -c "$(declare -f replace_file); replace_file \"\$@\"" - "$@" ||
            die "cannot write $2: run this as root, or use --destdir"
    fi
}

# The module without its line tables, which are four fifths of it. Its functions keep their names.
strip_module() {
    objcopy --strip-debug "$module" "$1"
    chmod 644 "$1"
}

# $1 is put before every path, and $2 is the folder for Lua.
install_module() {
    local destdir=$1 lua_dir=$2 installed enabled file
    installed=$(nginx_path --modules-path modules)/ngx_kafka_module.so
    enabled=$(dirname "$(nginx_path --conf-path conf/nginx.conf)")/modules-enabled
    if [[ -z $destdir ]] && dpkg-query -S "$installed" &>/dev/null; then
        die "$installed belongs to the package $debian_package: upgrade or remove that instead"
    fi
    local library=$destdir$lua_dir/resty/kafka
    if [[ -e $library/producer.lua && ! -e $library/internal/native.lua ]]; then
        die "$library holds lua-resty-kafka, which this would overwrite:" \
            "remove it first, or name another folder with --lua-dir"
    fi

    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    strip_module "$scratch/module"
    build_tool "$scratch/tool"
    install_file "$scratch/module" "$destdir$installed"
    install_file "$scratch/tool" "$destdir$(tool_dir)/ngx-kafka-spool" 755
    while IFS= read -r file; do
        install_file "lib/$file" "$destdir$lua_dir/$file"
    done < <(find lib -name '*.lua' -printf '%P\n')
    say "installed $destdir$installed, $destdir$(tool_dir)/ngx-kafka-spool," \
        "and the Lua library in $destdir$lua_dir"

    if [[ -d $enabled ]]; then
        # After ngx_lua's 50.
        echo "load_module $installed;" >"$scratch/conf"
        install_file "$scratch/conf" "$destdir$enabled/70-mod-http-kafka.conf"
        say "$enabled/70-mod-http-kafka.conf loads it when nginx is next restarted"
    else
        say "put this at the top of nginx.conf, after any other load_module, and restart nginx:" \
            $'\n'"      load_module $installed;"
    fi
    if [[ $lua_dir != /usr/local/share/lua/5.1 && $lua_dir != */site/lualib ]]; then
        say "for Lua, put this in http:" $'\n'"      lua_package_path \"$lua_dir/?.lua;;\";"
    fi
}
