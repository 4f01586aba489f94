//! From a spec to a [`ResolvedRun`].
//!
//! The schema and the admission policy refuse a wrong spec at apply. This checks again whatever an
//! agent relies on, since the policy can be absent and the schema older than the controller.

#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::str::FromStr;

use sandboxrun_crds::bounds::{self, Range};
use sandboxrun_crds::{
    Amount, Duration, EnvValue, EnvVar, Limits, LimitsSpec, ResolvedEnv, ResolvedRun,
    SandboxRunSpec, Script, UnitError,
};

/// What is wrong with a spec. The run fails with `InvalidSpec`, and this as its message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.{field}: {problem}")]
pub struct SpecError {
    /// The path below `spec`, such as `limits.memory`.
    pub field: String,
    pub problem: String,
}

fn wrong(field: &str, problem: impl Display) -> SpecError {
    SpecError { field: field.to_owned(), problem: problem.to_string() }
}

/// Checks `spec`, parses its units and applies its defaults.
pub fn resolve(spec: &SandboxRunSpec) -> Result<ResolvedRun, SpecError> {
    let image = spec.image.clone().filter(|image| !image.is_empty());
    ttl_after_finished(spec)?;
    Ok(ResolvedRun {
        image: image.ok_or_else(|| wrong("image", "is required, such as python:3-slim"))?,
        image_pull_secrets: spec.image_pull_secrets.iter().map(|s| s.name.clone()).collect(),
        command: arguments("command", &spec.command)?,
        args: arguments("args", &spec.args)?,
        script: script(spec)?,
        stdin: spec.stdin.clone().unwrap_or_default(),
        env: spec.env.iter().enumerate().map(variable).collect::<Result<_, _>>()?,
        working_dir: working_dir(spec)?,
        run_as_user: user(spec)?,
        read_only_root: spec.read_only_root,
        unprivileged: spec.unprivileged,
        limits: limits(&spec.limits)?,
        node_selector: spec.node_selector.clone(),
        tolerations: spec.tolerations.clone(),
        priority: spec.priority.unwrap_or(0),
        queue_timeout: amount("queueTimeout", &spec.queue_timeout, bounds::QUEUE_TIMEOUT)?,
        start_timeout: amount("startTimeout", &spec.start_timeout, bounds::START_TIMEOUT)?
            .unwrap_or(bounds::DEFAULT_START_TIMEOUT),
    })
}

/// How long to keep the run once it is final. It may change, so it is no part of a resolved run.
pub fn ttl_after_finished(spec: &SandboxRunSpec) -> Result<Option<Duration>, SpecError> {
    amount("ttlAfterFinished", &spec.ttl_after_finished, bounds::TTL_AFTER_FINISHED)
}

fn limits(spec: &LimitsSpec) -> Result<Limits, SpecError> {
    let default = bounds::DEFAULT_LIMITS;
    Ok(Limits {
        cpu: amount("limits.cpu", &spec.cpu, bounds::CPU)?.unwrap_or(default.cpu),
        memory: amount("limits.memory", &spec.memory, bounds::MEMORY)?.unwrap_or(default.memory),
        timeout: amount("limits.timeout", &spec.timeout, bounds::TIMEOUT)?
            .unwrap_or(default.timeout),
        cpu_time: amount("limits.cpuTime", &spec.cpu_time, bounds::CPU_TIME)?,
        processes: count("limits.processes", spec.processes, bounds::PROCESSES)?
            .unwrap_or(default.processes),
        disk: amount("limits.disk", &spec.disk, bounds::DISK)?.unwrap_or(default.disk),
        output: amount("limits.output", &spec.output, bounds::OUTPUT)?.unwrap_or(default.output),
    })
}

fn amount<T>(field: &str, given: &Option<Amount>, range: Range<T>) -> Result<Option<T>, SpecError>
where
    T: FromStr<Err = UnitError> + Ord + Display,
{
    let Some(given) = given else { return Ok(None) };
    within(field, given.parse().map_err(|error| wrong(field, error))?, range).map(Some)
}

fn count(field: &str, given: Option<i64>, range: Range<i64>) -> Result<Option<u32>, SpecError> {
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

fn user(spec: &SandboxRunSpec) -> Result<Option<u32>, SpecError> {
    match count("runAsUser", spec.run_as_user, bounds::RUN_AS_USER)? {
        Some(0) if spec.unprivileged => Err(wrong("runAsUser", "cannot be 0 with unprivileged")),
        user => Ok(user),
    }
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
        text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
        args: arguments("scriptArgs", &spec.script_args)?,
    }))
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
