//! Whatever a client sends, the proxy forwards only admitted requests, to their own host.
//!
//! One made-up host is admitted, and is reached through a fake host proxy that runs here. So no
//! name is resolved, and no other address is dialled.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::base::denial::Denial;
use crate::base::net::{AddressClass, Destination, Reach};
use crate::network::http::ClientEof;
use crate::network::{Admit, Dialer, Proxy, http, serve_proxy};

const ADMITTED: &str = "a.test:80";

pub fn denial(subject: &str) -> Denial {
    Denial {
        action: "net.connect".into(),
        subject: subject.into(),
        rule: "test".into(),
        reason: "not listed\r\nX-Forged: 1".into(),
        hint: "list it".into(),
    }
}

/// A gate that counts its admissions. Each one allows one request at the next hop.
#[derive(Default)]
struct CountingGate(Cell<usize>);

impl Admit for CountingGate {
    fn admit(&self, to: Destination) -> LocalBoxFuture<'_, Result<Reach, Denial>> {
        let shown = to.to_string();
        assert_eq!(shown.parse(), Ok(to), "the dialog would show another host");
        assert!(shown.bytes().all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_uppercase()));
        self.0.update(|open| open + usize::from(shown == ADMITTED));
        Box::pin(async move {
            if shown == ADMITTED { Ok(Reach::PublicOnly) } else { Err(denial(&shown)) }
        })
    }

    fn admit_address(
        &self,
        _: &Destination,
        address: &Destination,
        _: Reach,
        _: AddressClass,
    ) -> Result<(), Denial> {
        panic!("{address} would be dialled directly")
    }
}

impl CountingGate {
    fn check_request(&self, request: &Request<Incoming>) {
        self.0.update(|open| open.checked_sub(1).expect("a request that the gate never saw"));
        let headers = request.headers();
        let host = if request.method() == Method::CONNECT { ADMITTED } else { "a.test" };
        assert_eq!(request.uri().authority().unwrap(), host);
        assert_eq!(headers.get_all("host").iter().collect::<Vec<_>>(), [host]);
        assert_ne!(request.method(), Method::TRACE);
        let opens_websocket = headers.get_all("upgrade").iter().eq(["websocket"])
            && headers.get_all("connection").iter().eq(["Upgrade"]);
        let is_for_one_hop = |name: &str| {
            name.starts_with("proxy-")
                || ["connection", "upgrade"].contains(&name) && !opens_websocket
        };
        assert!(!headers.keys().any(|name| is_for_one_hop(name.as_str())), "{headers:?}");
    }
}

pub fn check(input: &[u8]) {
    crate::testing::fuzz::run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let next_hop = listener.local_addr().unwrap().to_string();
        let dialer = Dialer::from_env(|name| (name == "ALL_PROXY").then(|| next_hop.clone()));
        let gate = Rc::<CountingGate>::default();
        let (mut client, stream) = tokio::io::duplex(1 << 20);
        client.write_all(input).await.unwrap();
        client.shutdown().await.unwrap();
        tokio::select! {
            () = serve_proxy(stream, Proxy::new(gate.clone(), dialer.unwrap().into(), None)) => {}
            () = serve_next_hop(&listener, &gate) => {}
        }
        let mut answers = Vec::new();
        client.read_to_end(&mut answers).await.unwrap();
        let answers = String::from_utf8_lossy(&answers);
        assert!(answers.is_empty() || answers.starts_with("HTTP/1."), "{answers}");
        assert!(!answers.contains("\nX-Forged"), "{answers}");
    });
}

async fn serve_next_hop(listener: &TcpListener, gate: &CountingGate) {
    let connections = futures_util::stream::unfold((), |()| async {
        Some((listener.accept().await.unwrap().0, ()))
    });
    futures_util::StreamExt::for_each_concurrent(connections, None, |stream| {
        // Without this, thousands of runs a second would use up the ports.
        stream.set_zero_linger().unwrap();
        http::serve(stream, ClientEof::StillListening, async |request: Request<Incoming>| {
            gate.check_request(&request);
            _ = request.into_body().collect().await;
            Ok(Response::new(http::whole("")))
        })
    })
    .await;
}
