//! A gRPC server and client in tonic. `tests/src/grpc/peer.py` describes the arguments.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Buf;
use futures_util::{StreamExt, stream};
use tokio::time::sleep;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{NamedService, UnaryService};
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status};

/// `None` if the arguments are not a peer's.
pub fn run(args: &[&str]) -> Option<()> {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    match *args {
        ["server", port, millis] => runtime().block_on(serve(port, millis.parse().unwrap())),
        ["client", target, calls, threads] => {
            runtime().block_on(load(
                target,
                calls.parse().unwrap(),
                threads.parse().unwrap(),
            ));
        }
        _ => return None,
    }
    Some(())
}

async fn serve(port: &str, millis: u64) {
    let server = Server::builder().add_service(Orders(Duration::from_millis(millis)));
    let address = format!("0.0.0.0:{port}").parse().unwrap();
    server.serve(address).await.unwrap();
}

async fn load(target: &str, calls: usize, threads: usize) {
    let endpoint = Endpoint::from_shared(format!("http://{target}")).unwrap();
    let channel = endpoint.connect().await.unwrap();
    let call = |_| async {
        let (mut client, began) = (tonic::client::Grpc::new(channel.clone()), Instant::now());
        client.ready().await.unwrap();
        let path = http::uri::PathAndQuery::from_static("/shop.Orders/Get");
        let result = client.unary(Request::new(()), path, Empty).await;
        let status = result.err().unwrap_or_else(|| Status::ok(""));
        let seconds = began.elapsed().as_secs_f64();
        println!("{} {seconds} {}", status.code() as i32, status.message());
        sleep(Duration::from_millis(2)).await;
    };
    stream::iter(0..calls)
        .for_each_concurrent(threads, call)
        .await;
}

#[derive(Clone)]
struct Orders(Duration);

impl NamedService for Orders {
    const NAME: &str = "shop.Orders";
}

impl Service<http::Request<Body>> for Orders {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let get = Get(self.0);
        Box::pin(async move { Ok(tonic::server::Grpc::new(Empty).unary(get, request).await) })
    }
}

struct Get(Duration);

impl UnaryService<()> for Get {
    type Response = ();
    type Future = BoxFuture<Response<()>, Status>;

    fn call(&mut self, _: Request<()>) -> Self::Future {
        println!("handled");
        let work = sleep(self.0);
        Box::pin(async move {
            work.await;
            Ok(Response::new(()))
        })
    }
}

/// Sends messages of no bytes, and ignores those that it gets.
struct Empty;

impl Codec for Empty {
    type Encode = ();
    type Decode = ();
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Empty {
    type Item = ();
    type Error = Status;

    fn encode(&mut self, (): (), _: &mut EncodeBuf<'_>) -> Result<(), Status> {
        Ok(())
    }
}

impl Decoder for Empty {
    type Item = ();
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<()>, Status> {
        bytes.advance(bytes.remaining());
        Ok(Some(()))
    }
}
