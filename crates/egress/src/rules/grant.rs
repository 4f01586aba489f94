//! One rule, checked and ready for use.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Method;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};

use super::{BasicAuth, Destination, Header, Rule, Secret, path};
use crate::RuleError;

const DEFAULT_PORTS: [u16; 2] = [443, 80];
/// They say where a request goes and where it ends, which is the proxy's to check.
const RESERVED_HEADERS: [&str; 8] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Debug)]
pub(crate) struct Grant {
    pub destination: Destination,
    pub ports: Vec<u16>,
    /// In upper case. Empty means any.
    pub methods: Vec<String>,
    /// Normalised, with no slash at the end. Empty means any.
    pub prefixes: Vec<String>,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// Each form in which a server could send one back.
    pub secrets: Vec<Secret>,
    pub allow_plain_http: bool,
}

impl Grant {
    pub fn new(rule: &Rule) -> Result<Self, RuleError> {
        let mut grant = Self {
            destination: rule.destination.clone(),
            ports: if rule.ports.is_empty() { DEFAULT_PORTS.into() } else { rule.ports.clone() },
            methods: Vec::new(),
            prefixes: Vec::new(),
            headers: Vec::new(),
            secrets: Vec::new(),
            allow_plain_http: rule.allow_plain_http,
        };
        let invalid = |field: String, problem| RuleError::Field {
            destination: rule.destination.to_string(),
            field,
            problem,
        };
        for method in &rule.methods {
            let parsed = method.trim().to_ascii_uppercase().parse::<Method>();
            let parsed =
                parsed.map_err(|_| invalid(format!("method {method:?}"), "is not valid"))?;
            grant.methods.push(parsed.to_string());
        }
        for prefix in &rule.path_prefixes {
            let normal = path::normalize(prefix).filter(|_| !prefix.contains(['?', '#']));
            let normal = normal.ok_or_else(|| {
                invalid(format!("path prefix {prefix:?}"), "is not a plain path that starts with /")
            })?;
            grant.prefixes.push(normal.trim_end_matches('/').into());
        }
        for header in &rule.headers {
            let field = || format!("header {:?}", header.name);
            grant.add_header(header).map_err(|problem| invalid(field(), problem))?;
        }
        if let Some(login) = &rule.basic_auth {
            grant.add_login(login).map_err(|problem| invalid("basicAuth".into(), problem))?;
        }
        Ok(grant)
    }

    fn add_header(&mut self, header: &Header) -> Result<(), &'static str> {
        let name: HeaderName = header.name.parse().map_err(|_| "has a name that is not valid")?;
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err("cannot be set by a rule");
        }
        let secret = header.secret.as_ref().map(|secret| secret.reveal().trim_ascii());
        if secret.is_some_and(<[u8]>::is_empty) {
            return Err("has an empty secret");
        }
        self.secrets.extend(secret.map(Secret::new));
        self.set(name, &[header.prefix.as_bytes(), secret.unwrap_or_default()].concat())
    }

    fn add_login(&mut self, login: &BasicAuth) -> Result<(), &'static str> {
        if login.username.contains(':') {
            return Err("has a colon in its user name");
        }
        let pair = [login.username.as_bytes(), b":", login.password.reveal()].concat();
        let encoded = STANDARD.encode(pair);
        self.secrets.extend([login.password.clone(), Secret::new(encoded.as_str())]);
        self.set(AUTHORIZATION, format!("Basic {encoded}").as_bytes())
    }

    fn set(&mut self, name: HeaderName, value: &[u8]) -> Result<(), &'static str> {
        if self.headers.iter().any(|(earlier, _)| *earlier == name) {
            return Err("sets a header that is already set");
        }
        let mut value = HeaderValue::from_bytes(value.trim_ascii())
            .map_err(|_| "has a line break or a control character in its value")?;
        value.set_sensitive(true);
        self.headers.push((name, value));
        Ok(())
    }

    /// Whether the proxy must read each request.
    pub fn intercepts(&self) -> bool {
        !(self.methods.is_empty() && self.prefixes.is_empty() && self.headers.is_empty())
    }

    pub fn allows_method(&self, method: &str) -> bool {
        self.methods.is_empty() || self.methods.iter().any(|listed| listed == method)
    }

    /// The length of the longest prefix that holds this normalised path.
    pub fn depth(&self, path: &str) -> Option<usize> {
        let holding = self.prefixes.iter().filter(|prefix| path::is_within(path, prefix));
        holding.map(String::len).max().or(self.prefixes.is_empty().then_some(0))
    }

    /// Whether whatever `earlier` allowed and set still is, whatever the values are now.
    pub fn succeeds(&self, earlier: &Self) -> bool {
        let methods = self.methods.is_empty()
            || !earlier.methods.is_empty()
                && earlier.methods.iter().all(|method| self.allows_method(method));
        let paths = self.prefixes.is_empty()
            || !earlier.prefixes.is_empty()
                && earlier.prefixes.iter().all(|prefix| self.depth(prefix).is_some());
        let is_set = |name| self.headers.iter().any(|(own, _)| own == name);
        methods
            && paths
            && earlier.headers.iter().all(|(name, _)| is_set(name))
            && self.allow_plain_http >= earlier.allow_plain_http
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_header(name: &str, secret: &str) -> Rule {
        let header = Header {
            name: name.into(),
            prefix: "Bearer ".into(),
            secret: Some(Secret::new(secret)),
        };
        Rule { headers: vec![header], ..Rule::to("a.test".parse().unwrap()) }
    }

    #[test]
    fn a_secret_as_saved_gives_the_clean_header_and_is_never_printed() {
        for saved in ["hunter2", "hunter2\n", "\u{feff}hunter2\r\n", " hunter2 \n\n"] {
            let rule = with_header("Authorization", saved);
            let grant = Grant::new(&rule).unwrap();
            assert_eq!(grant.headers[0].1, "Bearer hunter2");
            let printed = format!("{rule:?} {grant:?}");
            assert!(!printed.contains("hunter") && !printed.contains("104, 117"), "{printed}");
        }
    }

    #[test]
    fn a_password_keeps_its_spaces() {
        let login =
            BasicAuth { username: "Aladdin".into(), password: Secret::new("open sesame\n") };
        let rule = Rule { basic_auth: Some(login), ..Rule::to("a.test".parse().unwrap()) };
        assert_eq!(Grant::new(&rule).unwrap().headers[0].1, "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
    }

    #[test]
    fn errors_name_the_field_and_no_secret() {
        let plain = Rule::to("a.test".parse().unwrap());
        let login = Some(BasicAuth { username: "me".into(), password: Secret::new("hunter2") });
        for (rule, expected) in [
            (with_header("X-Key", "hunter2\r\nX: y"), "header \"X-Key\" has a line break"),
            (with_header("X-Key", "\n"), "has an empty secret"),
            (with_header("HOST", "hunter2"), "cannot be set"),
            (with_header("a b", "hunter2"), "has a name that is not valid"),
            (Rule { basic_auth: login, ..with_header("authorization", "x") }, "basicAuth sets"),
            (Rule { methods: vec!["G T".into()], ..plain.clone() }, "method \"G T\""),
            (Rule { path_prefixes: vec!["v1".into()], ..plain.clone() }, "path prefix \"v1\""),
            (Rule { path_prefixes: vec!["/a?b".into()], ..plain }, "path prefix"),
        ] {
            let message = Grant::new(&rule).unwrap_err().to_string();
            assert!(message.contains(expected) && !message.contains("hunter"), "{message}");
        }
    }
}
