//! Turns the features of the nginx being built for into `ngx_feature` conditions, and links the
//! unwinder.

fn main() {
    // Rust would take it from libgcc_s, which nginx does not load and small images do not have.
    println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");

    println!("cargo::rerun-if-env-changed=DEP_NGINX_FEATURES");
    println!("cargo::rustc-check-cfg=cfg(ngx_feature, values(any()))");
    for feature in std::env::var("DEP_NGINX_FEATURES").unwrap_or_default().split(',') {
        println!("cargo::rustc-cfg=ngx_feature=\"{}\"", feature.trim());
    }
}
