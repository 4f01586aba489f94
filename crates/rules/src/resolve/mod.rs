//! From a spec to a [`ResolvedRun`].
//!
//! The schema and the admission policy refuse a wrong spec at apply. This checks again whatever an
//! agent relies on, since the policy can be absent and the schema older than the controller.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use sandboxrun_crds::bounds::{self, Range};
use sandboxrun_crds::{
    Amount, Duration, EnvValue, EnvVar, Limits, LimitsSpec, ResolvedEnv, ResolvedRun,
    ResolvedTemplate, SandboxRunSpec, Script, UnitError,
};

use crate::launch::interpreter_line;

/// What is wrong with a spec. The run fails with `InvalidSpec`, and this as its message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.{field}: {problem}")]
pub struct SpecError {
    /// The path below `spec`, such as `limits.memory`.
    pub field: String,
    pub problem: String,
}

pub(crate) fn wrong(field: &str, problem: impl Display) -> SpecError {
    SpecError { field: field.to_owned(), problem: problem.to_string() }
}

/// Checks `spec`, parses its units and applies its defaults.
///
/// `template` is the one that `spec.template` names. It is ignored if the spec names none.
pub fn resolve(
    spec: &SandboxRunSpec,
    template: Option<&ResolvedTemplate>,
) -> Result<ResolvedRun, SpecError> {
    let base = match (spec.image.as_deref(), &spec.template, template) {
        (Some(image), None, _) if !image.is_empty() => plain(image),
        (None, Some(_), Some(template)) => template.defaults.clone(),
        (None, Some(name), None) => return Err(wrong("template", format!("{name} is not ready"))),
        _ => return Err(wrong("image", "set exactly one of image and template")),
    };
    ttl_after_finished(spec)?;
    let script = script(spec)?;
    let (command, args) = command_line(spec, script.as_ref(), base.command, base.args)?;
    let env: Vec<_> = spec.env.iter().enumerate().map(variable).collect::<Result<_, _>>()?;
    let pull_secrets = spec.image_pull_secrets.iter().map(|secret| secret.name.clone());
    let run = ResolvedRun {
        image: base.image,
        template: spec.template.clone(),
        image_pull_secrets: base.image_pull_secrets.into_iter().chain(pull_secrets).collect(),
        command,
        args,
        script,
        stdin: spec.stdin.clone().unwrap_or_default(),
        env: [base.env, env].concat(),
        working_dir: working_dir(spec)?.or(base.working_dir),
        run_as_user: count("runAsUser", spec.run_as_user, bounds::RUN_AS_USER)?
            .or(base.run_as_user),
        read_only_root: spec.read_only_root.unwrap_or(base.read_only_root),
        unprivileged: spec.unprivileged.unwrap_or(base.unprivileged),
        limits: limits("limits", &spec.limits, base.limits)?,
        node_selector: base.node_selector.into_iter().chain(spec.node_selector.clone()).collect(),
        tolerations: [base.tolerations, spec.tolerations.clone()].concat(),
        priority: spec.priority.unwrap_or(base.priority),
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
        node_selector: BTreeMap::new(),
        tolerations: Vec::new(),
        priority: 0,
        queue_timeout: None,
        start_timeout: bounds::DEFAULT_START_TIMEOUT,
    }
}

/// A template's command and args give way to a run's as an image's entrypoint and cmd do.
fn command_line(
    spec: &SandboxRunSpec,
    script: Option<&Script>,
    default_command: Vec<String>,
    default_args: Vec<String>,
) -> Result<(Vec<String>, Vec<String>), SpecError> {
    let (command, args) = (arguments("command", &spec.command)?, arguments("args", &spec.args)?);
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

pub(crate) fn limits(
    parent: &str,
    spec: &LimitsSpec,
    default: Limits,
) -> Result<Limits, SpecError> {
    let field = |name| format!("{parent}.{name}");
    Ok(Limits {
        cpu: amount(&field("cpu"), &spec.cpu, bounds::CPU)?.unwrap_or(default.cpu),
        memory: amount(&field("memory"), &spec.memory, bounds::MEMORY)?.unwrap_or(default.memory),
        timeout: amount(&field("timeout"), &spec.timeout, bounds::TIMEOUT)?
            .unwrap_or(default.timeout),
        cpu_time: amount(&field("cpuTime"), &spec.cpu_time, bounds::CPU_TIME)?.or(default.cpu_time),
        processes: count(&field("processes"), spec.processes, bounds::PROCESSES)?
            .unwrap_or(default.processes),
        disk: amount(&field("disk"), &spec.disk, bounds::DISK)?.unwrap_or(default.disk),
        output: amount(&field("output"), &spec.output, bounds::OUTPUT)?.unwrap_or(default.output),
    })
}

fn amount<T>(field: &str, given: &Option<Amount>, range: Range<T>) -> Result<Option<T>, SpecError>
where
    T: FromStr<Err = UnitError> + Ord + Display,
{
    let Some(given) = given else { return Ok(None) };
    within(field, given.parse().map_err(|error| wrong(field, error))?, range).map(Some)
}

pub(crate) fn count(
    field: &str,
    given: Option<i64>,
    range: Range<i64>,
) -> Result<Option<u32>, SpecError> {
    let Some(given) = given else { return Ok(None) };
    u32::try_from(within(field, given, range)?).map(Some).map_err(|error| wrong(field, error))
}

fn within<T: Ord + Display>(field: &str, value: T, range: Range<T>) -> Result<T, SpecError> {
    if value < range.min || value > range.max {
        let Range { min, max } = range;
        return Err(wrong(field, format!("must be from {min} to {max}, not {value}")));
    }
    Ok(value)
}

fn working_dir(spec: &SandboxRunSpec) -> Result<Option<String>, SpecError> {
    match spec.working_dir.as_deref() {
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

/// Takes out what an editor on Windows puts in.
pub(crate) fn clean_script(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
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
