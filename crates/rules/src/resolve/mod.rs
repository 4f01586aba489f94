//! From a spec to a [`ResolvedRun`].
//!
//! The schema and the admission policy refuse a wrong spec at apply. This checks again whatever an
//! agent relies on, since the policy can be absent and the schema older than the controller.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use sandboxrun_crds::{
    Duration, EnvValue, EnvVar, Network, ResolvedEnv, ResolvedRun, ResolvedTemplate, Retention,
    SandboxRunSpec, Script, Settings, bounds,
};

use crate::field::{amount, count};
use crate::launch::interpreter_line;
use crate::refusal::{Refusal, SpecError, wrong};
use crate::{Policies, inputs, limits, network};

/// Checks `spec`, parses its units, applies its defaults and holds it to `policies`.
///
/// `template` is the one that `spec.template` names. It is ignored if the spec names none.
pub fn resolve(
    spec: &SandboxRunSpec,
    template: Option<&ResolvedTemplate>,
    policies: &Policies,
) -> Result<ResolvedRun, Refusal> {
    let template = template.filter(|_| spec.template.is_some());
    let base = match (source(spec)?, &spec.template, template) {
        (_, _, Some(template)) => template.defaults.clone(),
        (_, Some(name), None) => {
            policies.admit_template("template", false)?;
            return Err(wrong("template", format!("{name} is not ready")).into());
        }
        (image, None, None) => plain(image),
    };
    let mut run = merge(spec, base)?;
    if let Some(template) = template {
        policies.admit_template("template", template.prepare.is_some())?;
    }
    policies.admit_run(spec, &mut run)?;
    if run.network.egress.is_empty() {
        (run.limits.connections, run.limits.network_bytes) = (None, None);
    } else {
        run.limits.connections = Some(run.limits.max_connections());
        run.limits.network_bytes = Some(run.limits.max_network_bytes());
    }
    Ok(run)
}

/// Finds the faults that `spec` has whatever its template and policies say.
///
/// The result is not for an agent: it obeys no policy, and a template's name stands for its image.
pub fn validate(spec: &SandboxRunSpec) -> Result<ResolvedRun, SpecError> {
    merge(spec, plain(source(spec)?))
}

/// The name of the image or of the template.
fn source(spec: &SandboxRunSpec) -> Result<&str, SpecError> {
    match (&spec.image, &spec.template) {
        (Some(name), None) | (None, Some(name)) if !name.is_empty() => Ok(name),
        _ => Err(wrong("image", "set exactly one of image and template")),
    }
}

/// Lays what `spec` says over `base`.
fn merge(spec: &SandboxRunSpec, base: ResolvedRun) -> Result<ResolvedRun, SpecError> {
    let given = &spec.settings;
    ttl_after_finished(spec)?;
    let script = script(spec)?;
    let (command, args) = command_line(given, script.as_ref(), base.command, base.args)?;
    let env: Vec<_> = given.env.iter().enumerate().map(variable).collect::<Result<_, _>>()?;
    let pull_secrets = given.image_pull_secrets.iter().map(|secret| secret.name.clone());
    let run = ResolvedRun {
        image: base.image,
        template: spec.template.clone(),
        image_pull_secrets: base.image_pull_secrets.into_iter().chain(pull_secrets).collect(),
        command,
        args,
        script,
        stdin: spec.stdin.clone().unwrap_or_default(),
        env: [base.env, env].concat(),
        working_dir: working_dir(given)?.or(base.working_dir),
        run_as_user: count("runAsUser", given.run_as_user, bounds::RUN_AS_USER)?
            .or(base.run_as_user),
        read_only_root: given.read_only_root.unwrap_or(base.read_only_root),
        unprivileged: given.unprivileged.unwrap_or(base.unprivileged),
        limits: limits::read("limits", &given.limits)?.over(base.limits),
        network: match &given.network {
            Some(own) => network::read("network", own)?,
            None => base.network,
        },
        inputs: inputs::read(&spec.inputs)?,
        retention: spec.retention.unwrap_or_default(),
        node_selector: base.node_selector.into_iter().chain(given.node_selector.clone()).collect(),
        tolerations: [base.tolerations, given.tolerations.clone()].concat(),
        priority: given.priority.unwrap_or(base.priority),
        queue_timeout: queue_timeout(spec)?,
        start_timeout: amount("startTimeout", &spec.start_timeout, bounds::START_TIMEOUT)?
            .unwrap_or(base.start_timeout),
    };
    if run.unprivileged && run.run_as_user == Some(0) {
        return Err(wrong("runAsUser", "cannot be 0 with unprivileged"));
    }
    Ok(run)
}

/// The defaults of a run that has no template.
fn plain(image: &str) -> ResolvedRun {
    ResolvedRun {
        image: image.to_owned(),
        template: None,
        image_pull_secrets: Vec::new(),
        command: Vec::new(),
        args: Vec::new(),
        script: None,
        stdin: String::new(),
        env: Vec::new(),
        working_dir: None,
        run_as_user: None,
        read_only_root: false,
        unprivileged: false,
        limits: bounds::DEFAULT_LIMITS,
        network: Network::default(),
        inputs: Vec::new(),
        retention: Retention::Standard,
        node_selector: BTreeMap::new(),
        tolerations: Vec::new(),
        priority: 0,
        queue_timeout: None,
        start_timeout: bounds::DEFAULT_START_TIMEOUT,
    }
}

/// A template's command and args give way to a run's as an image's entrypoint and cmd do.
fn command_line(
    given: &Settings,
    script: Option<&Script>,
    default_command: Vec<String>,
    default_args: Vec<String>,
) -> Result<(Vec<String>, Vec<String>), SpecError> {
    let (command, args) = (arguments("command", &given.command)?, arguments("args", &given.args)?);
    if !command.is_empty() || script.is_some_and(|s| !interpreter_line(&s.text).is_empty()) {
        return Ok((command, args));
    }
    Ok((default_command, if args.is_empty() { default_args } else { args }))
}

/// How long the run may stay `Pending`, which holds while it waits for its template too.
pub fn queue_timeout(spec: &SandboxRunSpec) -> Result<Option<Duration>, SpecError> {
    amount("queueTimeout", &spec.queue_timeout, bounds::QUEUE_TIMEOUT)
}

/// How long to keep the run once it is final. It may change, so it is no part of a resolved run.
pub fn ttl_after_finished(spec: &SandboxRunSpec) -> Result<Option<Duration>, SpecError> {
    amount("ttlAfterFinished", &spec.ttl_after_finished, bounds::TTL_AFTER_FINISHED)
}

fn working_dir(given: &Settings) -> Result<Option<String>, SpecError> {
    match given.working_dir.as_deref() {
        None | Some("") => Ok(None),
        Some(path) if path.starts_with('/') => without_nul("workingDir", path).map(Some),
        Some(_) => Err(wrong("workingDir", "must be an absolute path")),
    }
}

fn script(spec: &SandboxRunSpec) -> Result<Option<Script>, SpecError> {
    let Some(text) = &spec.script else {
        return match (&spec.script_name, spec.script_args.is_empty()) {
            (Some(_), _) => Err(wrong("scriptName", "needs a script")),
            (_, false) => Err(wrong("scriptArgs", "needs a script")),
            _ => Ok(None),
        };
    };
    let name = spec.script_name.as_deref().unwrap_or(bounds::DEFAULT_SCRIPT_NAME);
    if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) || name.len() > 255 {
        return Err(wrong("scriptName", "must be a file name of up to 255 bytes, with no folder"));
    }
    Ok(Some(Script {
        name: name.to_owned(),
        text: clean_script(text),
        args: arguments("scriptArgs", &spec.script_args)?,
    }))
}

/// Takes out a byte-order mark, and gives every line an LF.
///
/// A lone CR ends a line only in a text that has no LF before its very end, where YAML's `|` puts
/// one. Elsewhere it is a character of the program.
pub(crate) fn clean_script(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    if text.trim_end_matches('\n').contains('\n') { text } else { text.replace('\r', "\n") }
}

fn arguments(field: &str, given: &[String]) -> Result<Vec<String>, SpecError> {
    given.iter().enumerate().map(|(i, text)| without_nul(&format!("{field}[{i}]"), text)).collect()
}

fn without_nul(field: &str, text: &str) -> Result<String, SpecError> {
    if text.contains('\0') {
        return Err(wrong(field, "cannot hold a NUL character"));
    }
    Ok(text.to_owned())
}

fn variable((index, given): (usize, &EnvVar)) -> Result<ResolvedEnv, SpecError> {
    let field = |name: &str| format!("env[{index}].{name}");
    if given.name.is_empty() || !given.name.bytes().all(|b| matches!(b, b' '..=b'~') && b != b'=') {
        return Err(wrong(&field("name"), "must be printable ASCII, with no equals sign"));
    }
    let literal = given.value.as_deref().unwrap_or_default();
    let value = match &given.value_from {
        None => EnvValue::Literal(without_nul(&field("value"), literal)?),
        Some(_) if !literal.is_empty() => {
            return Err(wrong(&field("valueFrom"), "cannot be set together with value"));
        }
        Some(source) => match (&source.secret_key_ref, &source.config_map_key_ref) {
            (Some(key), None) => EnvValue::Secret(key.clone()),
            (None, Some(key)) => EnvValue::ConfigMap(key.clone()),
            _ => {
                let problem = "needs exactly one of secretKeyRef and configMapKeyRef";
                return Err(wrong(&field("valueFrom"), problem));
            }
        },
    };
    Ok(ResolvedEnv { name: given.name.clone(), value })
}
