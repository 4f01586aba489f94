//! From a resolved run's network to the proxy's rules.

use sandboxrun_crds::{EgressRule, HeaderValue, Network, SecretValue};
use sandboxrun_egress::{BasicAuth, Header, Rule, RuleError, Rules, Secret};

#[derive(Debug, thiserror::Error)]
pub enum RulesError {
    #[error("the Secret {0} was not delivered to the node")]
    NotFetched(String),
    #[error(transparent)]
    Refused(#[from] RuleError),
}

pub fn for_gate(network: &Network) -> Result<Rules, RulesError> {
    let rules = network.egress.iter().map(rule).collect::<Result<_, _>>()?;
    Ok(Rules { rules, allowed_private: network.allowance.private.clone() })
}

fn rule(from: &EgressRule) -> Result<Rule, RulesError> {
    let mut rule = Rule {
        ports: from.ports.clone(),
        methods: from.methods.clone(),
        path_prefixes: from.path_prefixes.clone(),
        allow_plain_http: from.allow_plain_http,
        ..Rule::to(from.destination.to_string().parse()?)
    };
    for header in &from.headers {
        let (prefix, secret) = match &header.value {
            HeaderValue::Literal(text) => (text, None),
            HeaderValue::Secret { prefix, secret } => (prefix, Some(fetched(secret)?)),
            HeaderValue::Basic { username, password } => {
                let (username, password) = (username.clone(), fetched(password)?);
                rule.basic_auth = Some(BasicAuth { username, password });
                continue;
            }
        };
        rule.headers.push(Header { name: header.name.clone(), prefix: prefix.clone(), secret });
    }
    Ok(rule)
}

fn fetched(value: &SecretValue) -> Result<Secret, RulesError> {
    let secret = value.fetched.as_ref().map(|text| Secret::new(text.0.as_str()));
    secret.ok_or_else(|| RulesError::NotFetched(value.from.name.clone()))
}

#[cfg(test)]
mod tests {
    use sandboxrun_crds::Hidden;
    use serde_json::json;

    use super::*;
    use crate::run::fake_run;

    #[test]
    fn a_rule_keeps_every_restriction_and_needs_its_secrets() {
        let rule = json!({
            "host": "a.test", "ports": [8443], "methods": ["GET"], "pathPrefixes": ["/v1"],
            "headers": [{"name": "X-Mode", "value": "fast"}],
            "basicAuth": {"username": "me", "passwordSecretKeyRef": {"name": "git", "key": "k"}},
        });
        let mut network = fake_run(json!({"network": {"egress": [rule]}})).network;
        assert!(matches!(for_gate(&network), Err(RulesError::NotFetched(name)) if name == "git"));

        network.secrets_mut().for_each(|secret| secret.fetched = Some(Hidden("word".into())));
        let rule = for_gate(&network).unwrap().rules.remove(0);
        assert_eq!((rule.ports, rule.allow_plain_http), (vec![8443], false));
        assert_eq!(
            (rule.methods.concat(), rule.path_prefixes.concat()),
            ("GET".into(), "/v1".into())
        );
        assert_eq!((&*rule.headers[0].name, &*rule.headers[0].prefix), ("x-mode", "fast"));
        assert_eq!(rule.basic_auth.unwrap().username, "me");
    }
}
