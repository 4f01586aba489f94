//! Reads the JSON documents of an image: its index, manifest and configuration. No I/O.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::{Cause, printable};
use crate::limits::{Exceeded, Limits, MAX_LAYERS, MAX_PROCESS_BYTES};

const OS: &str = "linux";
const ARCHITECTURE: &str = "amd64";

pub(crate) const ACCEPTED_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// What an image says about the process to start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageConfig {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// `NAME=value`, in the image's order.
    pub env: Vec<String>,
    /// `user`, `uid`, `user:group` and so on; empty when the image names none.
    pub user: String,
    /// Empty when the image names none.
    pub working_dir: String,
}

/// Points at content. Its `urls` are never read: they would let an image aim the node anywhere.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    media_type: String,
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
    artifact_type: Option<String>,
    annotations: Option<Annotations>,
}

#[derive(Clone, Debug, Deserialize)]
struct Annotations {
    #[serde(rename = "vnd.docker.reference.type")]
    reference_type: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

/// What a registry's `manifests` route gave.
#[derive(Debug)]
pub(crate) enum Document {
    Manifest(Manifest),
    /// An index, reduced to its entry for our platform.
    Index(Descriptor),
}

impl Document {
    pub fn parse(json: &[u8], limits: &Limits) -> Result<Self, Cause> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            schema_version: u32,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        let fields: Fields = from_json("manifest", json)?;
        match (fields.schema_version, fields.manifests, fields.config) {
            (2, Some(entries), None) => choose_platform(entries).map(Self::Index),
            (2, None, Some(config)) => {
                let manifest = Manifest { config, layers: fields.layers.unwrap_or_default() };
                manifest.check(limits)?;
                Ok(Self::Manifest(manifest))
            }
            (1, ..) => Err(Cause::Unusable(
                "it has Docker's retired schema 1 format; push it again with a current tool".into(),
            )),
            _ => Err(Cause::Unusable("its manifest is neither an image nor an index".into())),
        }
    }
}

impl Manifest {
    pub fn compressed_bytes(&self) -> u64 {
        self.layers.iter().fold(0, |sum, layer| sum.saturating_add(layer.size))
    }

    fn check(&self, limits: &Limits) -> Result<(), Cause> {
        let foreign_config = Some(&self.config).filter(|config| !config.is_image_config());
        if let Some(part) = foreign_config.or(self.layers.iter().find(|layer| !layer.is_layer())) {
            let kind = printable(&part.media_type);
            return Err(Cause::Unusable(format!(
                "it is not a container image that can be run: it holds a part of type \"{kind}\""
            )));
        }
        if self.layers.len() > MAX_LAYERS {
            return Err(Exceeded::Layers(self.layers.len()).into());
        }
        if self.compressed_bytes() > limits.image_bytes {
            return Err(Exceeded::Bytes(limits.image_bytes).into());
        }
        Ok(())
    }
}

impl Descriptor {
    fn is_image_config(&self) -> bool {
        matches!(
            self.media_type.as_str(),
            "application/vnd.oci.image.config.v1+json"
                | "application/vnd.docker.container.image.v1+json"
                | "application/octet-stream"
        )
    }

    fn is_layer(&self) -> bool {
        let kind = &self.media_type;
        (kind.starts_with("application/vnd.oci.image.layer.")
            || kind.starts_with("application/vnd.docker.image.rootfs."))
            && !kind.ends_with("+encrypted")
    }

    /// A signature, an attestation or the like, which an index lists beside its images.
    fn is_attachment(&self) -> bool {
        self.artifact_type.as_ref().is_some_and(|kind| !kind.contains(".image."))
            || self.annotations.iter().any(|all| all.reference_type.is_some())
            || self.platform.as_ref().is_some_and(|platform| platform.os == "unknown")
    }
}

impl Platform {
    fn is_ours(&self) -> bool {
        matches!(self.os.as_str(), OS | "")
            && matches!(self.architecture.as_str(), ARCHITECTURE | "x86_64" | "")
    }

    fn name(&self) -> String {
        let variant = self.variant.as_ref().map(|variant| format!("/{variant}"));
        format!("{}/{}{}", self.os, self.architecture, variant.unwrap_or_default())
    }
}

fn choose_platform(mut entries: Vec<Descriptor>) -> Result<Descriptor, Cause> {
    entries.retain(|entry| !entry.is_attachment());
    let usable = entries.iter().filter(|e| e.platform.as_ref().is_none_or(Platform::is_ours));
    // The lowest variant runs on every CPU. An entry that names no platform is the last resort.
    let best = usable.min_by_key(|entry| {
        (entry.platform.is_none(), entry.platform.as_ref().and_then(|p| p.variant.as_ref()))
    });
    best.cloned().ok_or_else(|| wrong_platform(entries.iter().flat_map(|entry| &entry.platform)))
}

fn wrong_platform<'a>(found: impl IntoIterator<Item = &'a Platform>) -> Cause {
    let names: BTreeSet<String> = found.into_iter().map(Platform::name).collect();
    let names = Vec::from_iter(names).join(", ");
    let names = if names.is_empty() { "no platform".into() } else { printable(names) };
    Cause::Unusable(format!("it is not built for {OS}/{ARCHITECTURE}, but for {names}"))
}

impl ImageConfig {
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Cause> {
        #[derive(Deserialize)]
        struct Fields {
            #[serde(default)]
            os: String,
            #[serde(default)]
            architecture: String,
            config: Option<Process>,
        }
        // Go writes an empty list as null.
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Process {
            entrypoint: Option<Vec<String>>,
            cmd: Option<Vec<String>>,
            env: Option<Vec<String>>,
            user: Option<String>,
            working_dir: Option<String>,
        }
        let Fields { os, architecture, config } = from_json("configuration", json)?;
        let platform = Platform { os, architecture, variant: None };
        if !platform.is_ours() {
            return Err(wrong_platform([&platform]));
        }
        let process = config.unwrap_or_default();
        let config = Self {
            entrypoint: process.entrypoint.unwrap_or_default(),
            cmd: process.cmd.unwrap_or_default(),
            env: process.env.unwrap_or_default(),
            user: process.user.unwrap_or_default(),
            working_dir: process.working_dir.unwrap_or_default(),
        };
        let lists = [&config.entrypoint, &config.cmd, &config.env].into_iter().flatten();
        let texts = lists.chain([&config.user, &config.working_dir]);
        let bytes: usize = texts.map(|text| size_of::<String>() + text.len()).sum();
        if bytes as u64 > MAX_PROCESS_BYTES { Err(Exceeded::Process.into()) } else { Ok(config) }
    }
}

fn from_json<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T, Cause> {
    serde_json::from_slice(json).map_err(|error| {
        Cause::Unusable(format!("its {what} is not valid: {}", printable(error.to_string())))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn part(kind: &str, size: u64) -> Value {
        json!({"mediaType": kind, "digest": Digest::sha256(b""), "size": size})
    }

    fn parse(document: Value) -> Result<Document, String> {
        Document::parse(document.to_string().as_bytes(), &Limits::default())
            .map_err(|cause| cause.to_string())
    }

    /// The position of the entry that is chosen among `platforms`.
    fn choose(platforms: &[&str]) -> Result<u64, String> {
        let entries = platforms.iter().zip(0..).map(|(platform, position)| {
            let mut entry = part("application/vnd.oci.image.manifest.v1+json", position);
            if let [os, architecture, variant @ ..] = &Vec::from_iter(platform.split('/'))[..] {
                entry["platform"] =
                    json!({"os": os, "architecture": architecture, "variant": variant.first()});
            }
            entry
        });
        match parse(json!({"schemaVersion": 2, "manifests": Vec::from_iter(entries)}))? {
            Document::Index(entry) => Ok(entry.size),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn an_index_gives_the_plainest_amd64_image() {
        assert_eq!(choose(&["unknown/unknown", "windows/amd64", "linux/amd64"]), Ok(2));
        assert_eq!(choose(&["linux/amd64/v3", "linux/amd64", "linux/amd64"]), Ok(1));
        assert_eq!(choose(&["", "linux/amd64/v2"]), Ok(1));
        assert_eq!(choose(&["linux/arm64", ""]), Ok(1));
        assert_eq!(
            choose(&["linux/s390x", "unknown/unknown", "linux/arm/v7"]).unwrap_err(),
            "it is not built for linux/amd64, but for linux/arm/v7, linux/s390x"
        );
    }

    #[test]
    fn what_cannot_run_is_refused_from_the_manifest() {
        let config = part("application/vnd.oci.image.config.v1+json", 2);
        let layer = |size| part("application/vnd.oci.image.layer.v1.tar+gzip", size);
        let image = |config: &Value, layers: Vec<Value>| json!({"schemaVersion": 2, "config": config, "layers": layers});
        let encrypted = part("application/vnd.oci.image.layer.v1.tar+gzip+encrypted", 1);
        assert!(parse(image(&config, vec![layer(1); 256])).is_ok());
        for (document, hint) in [
            (image(&config, vec![layer(1); 257]), "257 layers"),
            (image(&config, vec![layer(u64::MAX); 2]), "limit of 10Gi"),
            (image(&config, vec![encrypted]), "+encrypted"),
            (image(&part("application/vnd.cncf.helm.config.v1+json", 2), vec![]), "helm"),
            (json!({"schemaVersion": 1, "fsLayers": []}), "schema 1"),
            (json!({"schemaVersion": 2, "config": config, "manifests": []}), "neither"),
            (json!({"schemaVersion": 2, "config": {"digest": "../x", "size": 1}}), "a digest is"),
        ] {
            let message = parse(document).unwrap_err();
            assert!(message.contains(hint), "{message}");
        }
    }

    #[test]
    fn a_configuration_may_leave_anything_out_but_must_fit_the_node() {
        let parse = |value: Value| ImageConfig::parse(value.to_string().as_bytes());
        assert_eq!(parse(json!({"config": null})).unwrap(), ImageConfig::default());
        assert_eq!(parse(json!({"config": {"Cmd": null, "User": "app"}})).unwrap().user, "app");
        let arm = parse(json!({"os": "linux", "architecture": "arm64"})).unwrap_err();
        assert!(arm.to_string().ends_with("but for linux/arm64"));
        let huge = parse(json!({"config": {"Env": vec![""; 100_000]}})).unwrap_err();
        assert!(matches!(huge, Cause::Limit(Exceeded::Process)));
    }
}
