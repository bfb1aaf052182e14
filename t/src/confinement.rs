//! Keeps what the tests run away from real issuers, clouds and KDCs.
//!
//! Every nginx starts with each provider's variables turned off or pointed at a dead end, and a test
//! overrides only those that it uses. One that logs in through another service also gets a library
//! which ends it before it can leave loopback.

use std::env;
use std::process::Command;
use std::sync::LazyLock;

use crate::endpoint::{Answer, Endpoint};
use crate::{Folder, process};

/// The machine that runs the tests may have real ones of these.
const PREFIXES: [&str; 8] =
    ["AWS_", "AZURE_", "IDENTITY_", "IMDS_", "MSI_", "GCE_", "GOOGLE_", "KRB5"];
const SETTINGS: [&str; 3] = ["sasl_token_url", "sasl_identity", "gssapi"];

struct Shared {
    dead_end: String,
    kerberos_settings: String,
}

static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    let endpoint = Endpoint::start(|_| Answer::Status(403, String::new()));
    let folder = Folder::new("confinement");
    let without_dns = "[libdefaults]\ndns_lookup_kdc=false\ndns_lookup_realm=false\n";
    let shared = Shared {
        dead_end: endpoint.url(""),
        kerberos_settings: folder.write("krb5.conf", without_dns).display().to_string(),
    };
    process::keep_until_exit((endpoint, folder));
    shared
});

/// Whether a configuration could have nginx ask another service than Kafka.
pub(crate) fn is_needed(configuration: &str) -> bool {
    let text = configuration.to_lowercase();
    SETTINGS.iter().any(|setting| text.contains(setting))
}

/// An empty value among the caller's later ones turns a variable off.
pub fn redirect(command: &mut Command) {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| PREFIXES.iter().any(|prefix| name.starts_with(prefix))) {
        command.env_remove(name);
    }
    for name in [
        "AWS_ENDPOINT_URL",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT",
        "AZURE_AUTHORITY_HOST",
        "AZURE_POD_IDENTITY_AUTHORITY_HOST",
    ] {
        command.env(name, &SHARED.dead_end);
    }
    for name in ["GCE_METADATA_HOST", "GCE_METADATA_IP"] {
        command.env(name, SHARED.dead_end.trim_start_matches("http://"));
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("KRB5_CONFIG", &SHARED.kerberos_settings);
}

/// The program is ended if it looks up or connects to anything but loopback.
pub fn keep_on_loopback(command: &mut Command) {
    static LIBRARY: LazyLock<String> = LazyLock::new(|| {
        let folder = Folder::new("loopback");
        let [_, preload] = folder.preload(include_str!("loopback_only.c"));
        process::keep_until_exit(folder);
        preload.replace("LD_PRELOAD=", "")
    });
    command.env("LD_PRELOAD", &*LIBRARY);
}
