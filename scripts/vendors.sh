# shellcheck shell=bash
# Compares the logins to clouds with what the vendors' own libraries do.

pinned_vendors=(aws-msk-iam-sasl-signer-python==1.0.2 botocore==1.45.8 azure-identity==1.27.1
    google-auth==2.63.7 requests==2.34.2)

command_vendors() {
    export VENDOR_LIBRARIES
    VENDOR_LIBRARIES=$NGX_KAFKA_CACHE/vendors-$(cksum <<<"${pinned_vendors[*]}" | cut -d' ' -f1)
    if [[ ! -d $VENDOR_LIBRARIES ]]; then
        python3 -m pip --version &>/dev/null || install_packages python3-pip
        say "installing the libraries of AWS, Azure and Google into $VENDOR_LIBRARIES"
        python3 -m pip install --quiet --disable-pip-version-check \
            --target "$VENDOR_LIBRARIES.$$" "${pinned_vendors[@]}"
        mv -T "$VENDOR_LIBRARIES.$$" "$VENDOR_LIBRARIES"
    fi
    # The tests clear the environment, on which a wrapper such as pyenv's would depend.
    VENDOR_PYTHON=$(python3 -c 'import sys; print(sys.executable)') \
        command_test --test suite -- --ignored security::vendors
}
