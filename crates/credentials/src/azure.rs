//! Microsoft Entra's workload identity and managed identities.

use std::path::PathBuf;

use ngx_kafka_client::{Address, Millis, Secret};

use crate::http::{Request, Url, escape};
use crate::oauth::AccessToken;
use crate::{ClientProof, Environment, Grant, OAuth, Source, Step};

const AUTHORITY: &str = "https://login.microsoftonline.com";
const INSTANCE_HOST: &str = "http://169.254.169.254";
/// A scope is a resource with this after it.
const ALL_ROLES: &str = "/.default";

pub struct Azure(Identity);

enum Identity {
    /// Kubernetes keeps a token in a file, which Entra exchanges.
    Workload { issuer: OAuth, client_id: String, token_file: PathBuf },
    /// App Service and Container Apps want a secret of theirs back, and a virtual machine does not.
    Managed { url: Url, header: Option<Secret> },
}

impl Azure {
    /// Without a scope, the token is for the namespace of Event Hubs that `broker` is.
    pub fn new(
        client_id: Option<String>,
        scope: &str,
        broker: &Address,
        environment: &mut Environment,
    ) -> Result<Self, String> {
        let namespace = format!("https://{}", broker.host().trim_end_matches('.'));
        let resource = match scope.strip_suffix(ALL_ROLES).unwrap_or(scope) {
            "" => &namespace,
            resource if resource.contains(' ') => return Err("Azure takes only one scope".into()),
            resource => resource,
        };
        let client_id = client_id.or(environment.text("AZURE_CLIENT_ID")?);
        match environment.text("AZURE_FEDERATED_TOKEN_FILE")? {
            Some(path) => workload(client_id, path.into(), resource, environment),
            None => managed(&client_id.unwrap_or_default(), resource, environment),
        }
        .map(Self)
    }
}

impl Source for Azure {
    fn fetch(&self, wall: Millis) -> Step<Grant> {
        let step = match &self.0 {
            Identity::Workload { issuer, client_id, token_file } => {
                issuer.clone().ask_with_assertion(client_id.clone(), token_file.clone(), wall)
            }
            Identity::Managed { url, header } => {
                let mut request = Request::new("GET", url.clone()).header("Metadata", "true");
                if let Some(header) = header {
                    request = request.header("X-IDENTITY-HEADER", header.expose());
                }
                AccessToken::ask(request, wall)
            }
        };
        step.then(|token| Step::Done(Ok(token.into())))
    }

    fn endpoints(&self) -> Vec<&Url> {
        match &self.0 {
            Identity::Workload { issuer, .. } => issuer.endpoints(),
            Identity::Managed { url, .. } => vec![url],
        }
    }
}

fn workload(
    client_id: Option<String>,
    token_file: PathBuf,
    resource: &str,
    environment: &mut Environment,
) -> Result<Identity, String> {
    let tenant = environment.beside("AZURE_FEDERATED_TOKEN_FILE", "AZURE_TENANT_ID")?;
    let client_id = client_id.ok_or("workload identity needs AZURE_CLIENT_ID or \"client_id=\"")?;
    let authority = environment.url("AZURE_AUTHORITY_HOST", "https://")?;
    let authority = authority.map_or_else(|| AUTHORITY.parse(), Ok)?;
    let issuer = OAuth {
        url: authority.join(&format!("{}/oauth2/v2.0/token", escape(&tenant))),
        proof: ClientProof::Assertion(token_file.clone()),
        scope: format!("{resource}{ALL_ROLES}"),
        audience: String::new(),
    };
    Ok(Identity::Workload { issuer, client_id, token_file })
}

fn managed(
    client_id: &str,
    resource: &str,
    environment: &mut Environment,
) -> Result<Identity, String> {
    let query =
        |version| [("api-version", version), ("resource", resource), ("client_id", client_id)];
    let Some(url) = environment.url("IDENTITY_ENDPOINT", "")? else {
        let host = environment.url("AZURE_POD_IDENTITY_AUTHORITY_HOST", "")?;
        let host = host.map_or_else(|| INSTANCE_HOST.parse(), Ok)?;
        let url = host.join("metadata/identity/oauth2/token").with_query(&query("2018-02-01"));
        return Ok(Identity::Managed { url, header: None });
    };
    if environment.any(&["IMDS_ENDPOINT", "IDENTITY_SERVER_THUMBPRINT"])?.is_some() {
        return Err("the identities of Azure Arc and Service Fabric are not supported".into());
    }
    let header = environment.beside("IDENTITY_ENDPOINT", "IDENTITY_HEADER")?;
    let url = url.with_query(&query("2019-08-01"));
    Ok(Identity::Managed { url, header: Some(header.as_str().into()) })
}
