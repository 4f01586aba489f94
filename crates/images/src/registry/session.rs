//! Requests to one repository on one endpoint, with one credential.

use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{
    ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, LOCATION, RANGE, RETRY_AFTER, WWW_AUTHENTICATE,
};
use reqwest::{Method, Response, StatusCode, Url};
use serde_json::Value;

use super::challenge::Challenge;
use super::client::{STALL_TIMEOUT, read_body};
use super::credentials::{Credential, Keyring};
use super::hosts::{Endpoint, Hosts};
use super::{RegistryError, retry};
use crate::digest::Digest;
use crate::error::{Cause, printable};
use crate::limits::{Exceeded, KIB, MAX_DOCUMENT_BYTES};
use crate::manifest::ACCEPTED_TYPES;
use crate::reference::{Reference, Version};

const MAX_REDIRECTS: usize = 10;
/// For a token or an error's explanation.
const MAX_REPLY_BYTES: u64 = 64 * KIB;

#[derive(Clone)]
pub(crate) struct Session {
    hosts: Arc<Hosts>,
    endpoint: Endpoint,
    reference: Reference,
    credential: Option<Credential>,
    /// The answer to the endpoint's last challenge.
    authorization: Option<HeaderValue>,
}

impl Session {
    /// Every way to ask for an image, in the order to try them. An endpoint gets only the
    /// credentials that name its own host.
    pub fn all(hosts: &Arc<Hosts>, reference: &Reference, keyring: &Keyring) -> Vec<Self> {
        let mut sessions = Vec::new();
        for endpoint in hosts.endpoints(&reference.registry) {
            let found = keyring.lookup(&endpoint.host, &endpoint.repository(&reference.repository));
            let anonymous = found.is_empty().then_some(None);
            sessions.extend(found.into_iter().map(Some).chain(anonymous).map(|credential| Self {
                hosts: hosts.clone(),
                endpoint: endpoint.clone(),
                reference: reference.clone(),
                credential,
                authorization: None,
            }));
        }
        sessions
    }

    pub fn host(&self) -> &str {
        &self.endpoint.host
    }

    /// All that decides which answers this session gets.
    pub fn identity(&self) -> [&str; 3] {
        let login = self.credential.as_ref();
        [self.host(), login.map_or("", |c| &c.username), login.map_or("", |c| &c.password)]
    }

    /// What the name stands for now. This uses HEAD, which Docker Hub does not count as a pull.
    pub async fn current_digest(&mut self) -> Result<Digest, Cause> {
        let version = self.reference.version.clone();
        match (self.request_manifest(Method::HEAD, &version).await, &version) {
            (Ok(_), Version::Digest(digest)) => return Ok(digest.clone()),
            (Ok(response), Version::Tag(_)) => {
                if let Some(digest) = stated_digest(&response) {
                    return Ok(digest);
                }
            }
            // Not every registry has HEAD.
            (Err(RegistryError::Status { .. }), _) => {}
            (Err(error), _) => return Err(error.into()),
        }
        Ok(self.manifest(&version).await?.0)
    }

    /// A manifest or an index, checked against its digest.
    pub async fn manifest(&mut self, version: &Version) -> Result<(Digest, Vec<u8>), Cause> {
        let response = self.request_manifest(Method::GET, version).await?;
        let expected = match version {
            Version::Digest(digest) => Some(digest.clone()),
            Version::Tag(_) => stated_digest(&response),
        };
        // Schema 1 has its digest over part of the body. The parser refuses it with a better reason.
        let is_schema_1 =
            header(&response, "content-type").is_some_and(|t| t.contains("v1+prettyjws"));
        let body = read_body(response, MAX_DOCUMENT_BYTES).await?.ok_or(Exceeded::Document)?;
        match expected.filter(|_| !is_schema_1 || matches!(version, Version::Digest(_))) {
            Some(digest) if digest.matches(&body) => Ok((digest, body)),
            Some(digest) => Err(RegistryError::Corrupt(digest).into()),
            None => Ok((Digest::sha256(&body), body)),
        }
    }

    /// The registry may ignore `offset`, and then answers 200 instead of 206.
    pub(super) async fn request_blob(
        &mut self,
        digest: &Digest,
        offset: u64,
    ) -> Result<Response, RegistryError> {
        let range = (offset > 0).then(|| header_value(format!("bytes={offset}-"))).transpose()?;
        let headers = HeaderMap::from_iter(range.map(|range| (RANGE, range)));
        self.request(Method::GET, &format!("blobs/{digest}"), headers, "image's content").await
    }

    async fn request_manifest(
        &mut self,
        method: Method,
        version: &Version,
    ) -> Result<Response, RegistryError> {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(ACCEPTED_TYPES))]);
        self.request(method, &format!("manifests/{}", version.as_str()), headers, "image").await
    }

    async fn request(
        &mut self,
        method: Method,
        route: &str,
        headers: HeaderMap,
        what: &'static str,
    ) -> Result<Response, RegistryError> {
        let mut url =
            parse_url(&format!("{}/{}/{route}", self.endpoint.base, self.reference.repository))?;
        if self.endpoint.is_mirror {
            // Tells a mirror of several registries which one is meant, as containerd does.
            url.query_pairs_mut().append_pair("ns", &self.reference.registry);
        }
        let mut response = self.send(&method, &url, &headers, self.authorization.as_ref()).await?;
        // A host that we were redirected to has no claim on the credentials.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin()
        {
            let offered = response.headers().get_all(WWW_AUTHENTICATE);
            let challenge = Challenge::choose(offered.iter().filter_map(|v| v.to_str().ok()));
            if let Some(authorization) = self.answer(challenge).await? {
                response = self.send(&method, &url, &headers, Some(&authorization)).await?;
                self.authorization = Some(authorization);
            }
        }
        self.successful(response, what).await
    }

    async fn answer(
        &self,
        challenge: Option<Challenge>,
    ) -> Result<Option<HeaderValue>, RegistryError> {
        let basic = self.credential.as_ref().map(|Credential { username, password }| {
            header_value(format!("Basic {}", STANDARD.encode(format!("{username}:{password}"))))
        });
        let basic = basic.transpose()?;
        let Some(Challenge::Bearer { realm, service, scope }) = challenge else {
            return Ok(challenge.and(basic));
        };
        let repository = self.endpoint.repository(&self.reference.repository);
        let scope = scope.unwrap_or_else(|| format!("repository:{repository}:pull"));
        let mut url = parse_url(&realm)?;
        url.query_pairs_mut()
            .extend_pairs(service.map(|service| ("service", service)))
            .extend_pairs(scope.split(' ').map(|scope| ("scope", scope)));
        let response = self.send(&Method::GET, &url, &HeaderMap::new(), basic.as_ref()).await?;
        let reply = read_json(self.successful(response, "token service").await?).await?;
        let field = |name| reply[name].as_str().filter(|token| !token.is_empty());
        let token = field("token").or(field("access_token"));
        let token =
            token.ok_or(RegistryError::Protocol("its token service gave no token".into()))?;
        header_value(format!("Bearer {token}")).map(Some)
    }

    /// Follows redirects. `authorization` goes only to the scheme, host and port of `first`.
    async fn send(
        &self,
        method: &Method,
        first: &Url,
        headers: &HeaderMap,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response, RegistryError> {
        let mut url = first.clone();
        let mut authorization = authorization;
        for _ in 0..=MAX_REDIRECTS {
            let client = self.hosts.admit(&self.endpoint, &url)?;
            let mut request = client.request(method.clone(), url.clone()).headers(headers.clone());
            // Once dropped it stays so, or another host could choose where it is used.
            authorization = authorization.filter(|_| url.origin() == first.origin());
            if let Some(value) = authorization {
                request = request.header(AUTHORIZATION, value);
            }
            let sent = tokio::time::timeout(STALL_TIMEOUT, request.send()).await;
            let response = sent.map_err(|_| RegistryError::stalled())??;
            match header(&response, LOCATION.as_str())
                .filter(|_| response.status().is_redirection())
            {
                Some(location) => url = url.join(location).map_err(|_| invalid_url())?,
                None => return Ok(response),
            }
        }
        Err(RegistryError::Protocol(format!("more than {MAX_REDIRECTS} redirects")))
    }

    async fn successful(
        &self,
        response: Response,
        what: &'static str,
    ) -> Result<Response, RegistryError> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = header(&response, RETRY_AFTER.as_str())
            .and_then(|value| retry::parse_retry_after(value, SystemTime::now()));
        // Only a registry's own error format is quoted, so a pull cannot read out another service.
        let reply = read_json(response).await.unwrap_or_default();
        let message = reply["errors"][0]["message"].as_str();
        let detail = message.map(|text| format!(" ({})", printable(text))).unwrap_or_default();
        Err(match status.as_u16() {
            401 | 403 if self.credential.is_some() => RegistryError::Denied { detail },
            401 | 403 => RegistryError::NeedsCredentials { detail },
            404 => RegistryError::NotFound { what, detail },
            408 | 429 | 500 | 502.. => RegistryError::Busy { status, retry_after, detail },
            _ => RegistryError::Status { status, detail },
        })
    }
}

/// Null for a body that is too long or not JSON.
async fn read_json(response: Response) -> Result<Value, RegistryError> {
    let body = read_body(response, MAX_REPLY_BYTES).await?.unwrap_or_default();
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn stated_digest(response: &Response) -> Option<Digest> {
    Digest::parse(header(response, "docker-content-digest")?).ok()
}

fn header_value(text: String) -> Result<HeaderValue, RegistryError> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| RegistryError::Protocol("its token holds control characters".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn parse_url(text: &str) -> Result<Url, RegistryError> {
    Url::parse(text).map_err(|_| invalid_url())
}

fn invalid_url() -> RegistryError {
    RegistryError::Protocol("it points to an address that is not a URL".into())
}
