//! An unreliable network between one operator and the real API server.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use http::{Request, Response, header};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::{
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

use crate::{Api, Cluster, Operator, runtime};

/// What to do with a request in place of passing it on.
pub enum Fault {
    /// Answer with this HTTP status.
    Status(u16),
    /// Answer 500, with this message.
    Error(&'static str),
    /// Start the watch, and end it with an error of this code.
    WatchError(u16),
    /// Answer with this text.
    Text(String),
    /// Never answer.
    Hang,
}

/// It is given `METHOD URI BODY`.
type Rule = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

pub struct Proxy {
    kubeconfig: String,
    shared: Arc<Shared>,
}

struct Shared {
    upstream: Client,
    /// The rule, and how many faults it has asked for.
    rule: Mutex<(Rule, usize)>,
    silence: watch::Sender<()>,
    bytes: [AtomicUsize; 2],
}

impl Proxy {
    /// Passes every request on under the operator's ServiceAccount.
    pub fn start(cluster: &Cluster) -> Self {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared {
            upstream: Api::with_token(cluster.install()).client(),
            rule: Mutex::new((Box::new(|_| None), 0)),
            silence: watch::Sender::new(()),
            bytes: Default::default(),
        });
        runtime().spawn(shared.clone().serve(listener));
        let server = format!("http://{address}");
        Self { kubeconfig: cluster.kubeconfig_for(&format!("proxy-{}", address.port()), "none", Some(&server)), shared }
    }

    /// Starts a replica behind the proxy, and waits until it is ready.
    #[track_caller]
    pub fn operator(&self, cluster: &Cluster) -> Operator {
        let operator = cluster.spawn_operator(|command| command.env("KUBECONFIG", &self.kubeconfig));
        operator.wait_ready();
        operator
    }

    pub fn inject(&self, rule: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        *self.shared.rule.lock().unwrap() = (Box::new(rule), 0);
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    /// How many faults the present rule has asked for.
    pub fn faults(&self) -> usize {
        self.shared.rule.lock().unwrap().1
    }

    /// In the bodies of all answers so far: those about objects, and those of `/metrics`.
    pub fn bytes(&self) -> [usize; 2] {
        self.shared.bytes.each_ref().map(|bytes| bytes.load(Ordering::Relaxed))
    }

    /// Leaves every connection that exists now open and silent for ever. New ones work.
    pub fn silence(&self) {
        self.shared.silence.send_replace(());
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let (shared, mut silence) = (self.clone(), self.silence.subscribe());
            stream.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                let service = service_fn(|request| shared.clone().count(request));
                let mut connection =
                    std::pin::pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                tokio::select! {
                    biased;
                    _ = silence.changed() => std::future::pending().await,
                    _ = &mut connection => {}
                }
            });
        }
    }

    async fn count(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<UnsyncBoxBody<Bytes, kube::Error>>> {
        let kind = usize::from(request.uri().path() == "/metrics");
        Ok(self.answer(request).await?.map(|body| {
            let counted = body.map_frame(move |frame| {
                self.bytes[kind].fetch_add(frame.data_ref().map_or(0, Bytes::len), Ordering::Relaxed);
                frame
            });
            counted.boxed_unsync()
        }))
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let fault = {
            let (rule, faults) = &mut *self.rule.lock().unwrap();
            rule(&format!("{} {} {}", head.method, head.uri, String::from_utf8_lossy(&body))).inspect(|_| *faults += 1)
        };
        let status = |code| json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "injected"});
        let reply = |code, body: Value| Response::builder().status(code).body(format!("{body}\n").into_bytes().into());
        Ok(match fault {
            Some(Fault::Status(code)) => reply(code, status(code))?,
            Some(Fault::Error(message)) => {
                reply(500, crate::objects::merged(status(500), json!({"message": message})))?
            }
            Some(Fault::WatchError(code)) => reply(200, json!({"type": "ERROR", "object": status(code)}))?,
            Some(Fault::Text(text)) => Response::new(text.into_bytes().into()),
            Some(Fault::Hang) => std::future::pending().await,
            None => {
                head.headers.remove(header::AUTHORIZATION);
                head.headers.remove(header::HOST);
                self.upstream.send(Request::from_parts(head, body.into())).await?
            }
        })
    }
}
