//! A registry on loopback that records its requests, and lets a test answer any of them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// With the query.
    pub path: String,
    pub authorization: String,
    pub range: String,
    /// What the registry holds at this path.
    pub content: Option<Bytes>,
}

impl Seen {
    pub fn is_layer(&self) -> bool {
        self.content.as_ref().is_some_and(|content| content.starts_with(b"file"))
    }
}

type Hook = Box<dyn FnMut(&Seen) -> Option<Response> + Send>;

#[derive(Default)]
struct State {
    /// By tag or digest.
    content: HashMap<String, Bytes>,
    seen: Vec<Seen>,
    hook: Option<Hook>,
}

pub struct FakeRegistry {
    pub host: String,
    /// Of the one image, `app:latest`.
    pub name: String,
    state: Arc<Mutex<State>>,
}

impl FakeRegistry {
    /// Holds an image whose command is `text`.
    pub async fn holding(text: &str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let state = Arc::<Mutex<State>>::default();
        let served = state.clone();
        let router = axum::Router::new()
            .fallback(move |request| std::future::ready(served.lock().unwrap().answer(request)));
        tokio::spawn(async { axum::serve(listener, router).await });
        let registry = Self { name: format!("{host}/app"), host, state };
        registry.push(text);
        registry
    }

    /// Moves `latest`.
    pub fn push(&self, text: &str) {
        let data = text.repeat(100_000);
        let mut header = tar::Header::new_gnu();
        header.set_size(data.len() as u64);
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_data(&mut header, "file", data.as_bytes()).unwrap();
        let mut layer = self.add("image.layer.v1.tar", tar.into_inner().unwrap());
        layer["urls"] = json!([format!("http://{}/foreign", self.host)]);
        let config =
            self.add("image.config.v1+json", json!({"config": {"Cmd": [text]}}).to_string());
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": [layer]}).to_string();
        self.add("image.manifest.v1+json", manifest.clone());
        self.state.lock().unwrap().content.insert("latest".into(), manifest.into());
    }

    fn add(&self, kind: &str, content: impl Into<Bytes>) -> Value {
        let content = content.into();
        let (digest, size) = (digest(&content), content.len());
        self.state.lock().unwrap().content.insert(digest.clone(), content);
        json!({"mediaType": format!("application/vnd.oci.{kind}"), "digest": digest, "size": size})
    }

    /// `hook` answers in the registry's place whenever it gives a response.
    pub fn intercept(&self, hook: impl FnMut(&Seen) -> Option<Response> + Send + 'static) {
        self.state.lock().unwrap().hook = Some(Box::new(hook));
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().seen.clone()
    }

    pub fn layer_requests(&self) -> usize {
        self.seen().iter().filter(|seen| seen.is_layer()).count()
    }
}

impl State {
    fn answer(&mut self, request: Request) -> Response {
        let header = |name| request.headers().get(name).map_or("", |v| v.to_str().unwrap()).into();
        let seen = Seen {
            method: request.method().to_string(),
            path: request.uri().to_string(),
            authorization: header("authorization"),
            range: header("range"),
            content: self.content.get(request.uri().path().rsplit('/').next().unwrap()).cloned(),
        };
        self.seen.push(seen.clone());
        match (self.hook.as_mut().and_then(|hook| hook(&seen)), seen.content) {
            (Some(response), _) => response,
            (None, Some(body)) => {
                ([("docker-content-digest", digest(&body))], body).into_response()
            }
            (None, None) => reply(404, &[], ""),
        }
    }
}

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, content)))
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response {
    let response = Response::builder().status(status);
    let response = headers.iter().fold(response, |all, (name, value)| all.header(*name, *value));
    response.body(body.into()).unwrap()
}

/// Sends the first half of the content, and the second when `gate` is done.
pub fn in_halves(seen: &Seen, gate: impl Future<Output = ()> + Send + 'static) -> Response {
    let mut rest = seen.content.clone().unwrap();
    let first = rest.split_to(rest.len() / 2);
    let halves = stream::iter([first]).chain(stream::once(gate).map(move |()| rest.clone()));
    reply(200, &[], Body::from_stream(halves.map(Ok::<_, std::io::Error>)))
}
