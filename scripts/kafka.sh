# shellcheck shell=bash
# Fetches Apache Kafka's jars, and those that tests of logins need, from Maven Central into the cache.

pinned_kafka=4.3.1
# The last that lua-resty-kafka can write to.
pinned_kafka_3=3.9.1

# Puts the dependencies of the file $2 into the new folder $1. Further arguments are for Maven.
copy_jars() {
    mvn --batch-mode --quiet --file "${@:2}" -DoutputDirectory="$1.$$" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies >&2 &&
        mv -T "$1.$$" "$1"
}

# Prints the folder that holds the jars of version $1.
fetch_kafka() {
    local version=$1 scala=2.13
    local folder=$NGX_KAFKA_CACHE/kafka-$version
    if [[ ! -d $folder ]]; then
        install_packages maven=mvn || return
        printf '%s\n' 2.4 "$version" | sort -VC || scala=2.12
        say "downloading Apache Kafka $version to $folder"
        copy_jars "$folder" scripts/kafka.pom.xml -Dkafka="$version" -Dscala=$scala || return
    fi
    echo "$folder"
}

# Tells the tests where Kafka is. KAFKA_VERSION chooses another release than the pinned one.
ensure_kafka() {
    unset KAFKA_JARS
    install_packages default-jdk-headless=javac || return
    export KAFKA_VERSION=${KAFKA_VERSION:-$pinned_kafka}
    local jars
    jars=$(fetch_kafka "$KAFKA_VERSION") && export KAFKA_JARS=$jars
}

ensure_kafka_3() {
    local jars
    jars=$(fetch_kafka "$pinned_kafka_3") && export KAFKA_3_JARS=$jars
}

# Prints the folder that holds version $3 of the library $2 of the group $1.
fetch_library() {
    local folder=$NGX_KAFKA_CACHE/$2-$3
    if [[ ! -d $folder ]]; then
        install_packages maven=mvn || return
        say "downloading $2 $3 to $folder"
        copy_jars "$folder" scripts/library.pom.xml \
            -Dlibrary.group="$1" -Dlibrary.name="$2" -Dlibrary.version="$3" || return
    fi
    echo "$folder"
}

# A KDC, an OAuth issuer, and AWS's signer, with which a broker checks tokens.
ensure_login_services() {
    local issuer aws
    install_packages krb5-kdc=krb5kdc krb5-admin-server=kadmin.local || return
    issuer=$(fetch_library no.nav.security mock-oauth2-server 2.1.10) &&
        aws=$(fetch_library software.amazon.awssdk auth 2.51.2) &&
        export ISSUER_JARS=$issuer AWS_SIGNER_JARS=$aws
}
