//! The identities that Azure and Google give to machines and pods.

use std::time::{SystemTime, UNIX_EPOCH};

use ngx_kafka_tests::endpoint::{Answer, Endpoint};
use ngx_kafka_tests::federated_kafka;
use serde_json::json;

use crate::fixtures::login::{Mint, SHORT};

/// The broker's name stands in for that of a namespace.
const RESOURCE: &str = "https://127.0.0.1";

#[test]
fn a_virtual_machines_identity_lasts_through_expiry() {
    let mint = Mint::new(federated_kafka!());
    let copy = mint.clone();
    let service = Endpoint::start(move |_| {
        let token = copy.issue(Some("machine"), SHORT, &[]);
        Answer::ok(json!({ "access_token": token, "expires_in": SHORT.to_string() }))
    });
    let (topic, setup) = mint.setup("sasl_identity azure client_id=chosen;");
    let setup = setup.env("AZURE_POD_IDENTITY_AUTHORITY_HOST", &service.url(""));
    mint.assert_renews(&topic, &mut setup.env("AZURE_CLIENT_ID", "other").start());
    let call = &service.calls()[0];
    assert_eq!([&call.path, call.header("metadata")], ["/metadata/identity/oauth2/token", "true"]);
    assert_eq!([&call.fields()["resource"], &call.fields()["client_id"]], [RESOURCE, "chosen"]);
}

#[test]
fn an_app_services_identity_lasts_through_expiry() {
    let mint = Mint::new(federated_kafka!());
    let copy = mint.clone();
    let service = Endpoint::start(move |_| {
        let expiry = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + SHORT;
        let token = copy.issue(Some("app"), SHORT, &[]);
        Answer::ok(json!({ "access_token": token, "expires_on": expiry.to_string() }))
    });
    let (topic, setup) = mint.setup("sasl_identity azure; sasl_scope api://kafka/.default;");
    let setup = setup.env("IDENTITY_ENDPOINT", &service.url("/msi/token"));
    mint.assert_renews(&topic, &mut setup.env("IDENTITY_HEADER", "proof").start());
    let call = &service.calls()[0];
    assert_eq!(
        [call.header("x-identity-header"), &call.fields()["resource"]],
        ["proof", "api://kafka"]
    );
}

#[test]
fn a_workload_identity_lasts_through_expiry() {
    let mint = Mint::new(federated_kafka!());
    let copy = mint.clone();
    let entra = Endpoint::start(move |_| {
        Answer::ok(
            json!({ "access_token": copy.issue(Some("pod"), SHORT, &[]), "expires_in": SHORT }),
        )
    });
    let (topic, setup) = mint.setup("sasl_identity azure;");
    let setup = setup.file("jwt", "assertion").env("AZURE_FEDERATED_TOKEN_FILE", "@FOLDER@/jwt");
    let setup = setup.env("AZURE_CLIENT_ID", "client").env("AZURE_TENANT_ID", "tenant");
    mint.assert_renews(&topic, &mut setup.env("AZURE_AUTHORITY_HOST", &entra.url("/")).start());
    let call = &entra.calls()[0];
    assert_eq!(call.path, "/tenant/oauth2/v2.0/token");
    assert_eq!(call.fields()["scope"], format!("{RESOURCE}/.default"));
    assert_eq!(call.fields()["client_assertion"], "assertion");
}

#[test]
fn googles_service_account_lasts_through_expiry() {
    const EMAIL: &str = "nginx@project.iam.gserviceaccount.com";
    let mint = Mint::new(federated_kafka!());
    let copy = mint.clone();
    let service = Endpoint::start(move |call| {
        match call.path.strip_prefix("/computeMetadata/v1/instance/service-accounts/default/") {
            _ if call.header("metadata-flavor") != "Google" => Answer::Status(403, String::new()),
            Some("") => Answer::ok(json!({ "email": EMAIL })),
            Some("token") => {
                let token = copy.issue(Some(EMAIL), SHORT, &[]);
                Answer::ok(json!({ "access_token": token, "expires_in": SHORT }))
            }
            _ => Answer::Status(404, String::new()),
        }
    });
    let (topic, setup) = mint.setup("sasl_identity google;");
    mint.assert_renews(
        &topic,
        &mut setup.env("GCE_METADATA_HOST", &service.server.address()).start(),
    );
}
