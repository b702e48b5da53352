//! What these tests share.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use nix::net::if_::if_nametoindex;
use throttle::api::{Client, Status};
use throttle::demo::{Load, Outcome, Server, ServerSpec, ServiceTime, Stream};
use throttle::kernel::Mode;
use throttle_tests::recipe::burst;
use throttle_tests::{
    CLIENT4, Host, PATIENCE, SERVER4, Testbed, client4, require, succeed, wait_until,
};

pub const PORT: u16 = 8080;
pub const BLOCKED: IpAddr = client4(66, 1);
pub const CONTAINER: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 2);
/// Gives the gate and admission each something to do.
pub const POLICY: &str = r#"
block = ["198.19.66.0/24"]

[[service]]
name = "api"
port = 8080
protocol = "http"
limit = 2
"#;

pub fn status(host: &Host) -> Status {
    Client::new(&host.run_dir()).unwrap().status().unwrap()
}

/// The mode of each interface, and the reason for it.
pub fn modes(host: &Host) -> Vec<(Mode, String)> {
    let interfaces = status(host).interfaces.into_iter();
    interfaces
        .map(|it| (it.mode, it.reason.unwrap_or_default()))
        .collect()
}

/// Has workers to spare, so that only the limit refuses.
pub fn serve(host: &Host, port: u16) -> Server {
    Server::start(host, ServerSpec::new(port, 1000, ServiceTime::millis(200))).unwrap()
}

/// Sends about twenty requests at once. Each must be served or refused.
#[track_caller]
pub fn refuses_a_burst(client: &Host, service: impl Into<SocketAddr>) -> bool {
    let load = Load::new(service, [Stream::new(400.0, 0.0..0.05)]);
    let results = load.timeout(PATIENCE).run(client).unwrap();
    let (served, refused) = (results.count(Outcome::OK), results.count(Outcome::BUSY));
    assert!(
        served > 0 && served + refused == results.records.len(),
        "{:?}",
        results.records
    );
    refused > 0
}

#[track_caller]
pub fn assert_judged_once(bed: &Testbed, service: impl Into<SocketAddr>) {
    let counted = || {
        let service = status(&bed.server).admission.services.remove(0);
        (service.admitted, service.refused.total())
    };
    let before = counted();
    let results = burst(&bed.client, service, |it| it);
    let count = |outcome| results.count(outcome) as u64;
    let expected = (
        before.0 + count(Outcome::OK),
        before.1 + count(Outcome::BUSY),
    );
    assert!(count(Outcome::BUSY) > 0, "{results}");
    wait_until("each request to count once", || counted() == expected);
}

/// A socket on the server that clients send datagrams to.
pub struct Inbox(UdpSocket);

impl Inbox {
    pub fn open(server: &Host) -> Self {
        let socket = server.enter(|| UdpSocket::bind((SERVER4, 0)).unwrap());
        socket
            .set_read_timeout(Some(Duration::from_millis(100)))
            .unwrap();
        Self(socket)
    }

    pub fn sender(&self, client: &Host, source: IpAddr) -> UdpSocket {
        let socket = client.enter(|| UdpSocket::bind((source, 0)).unwrap());
        socket.connect(self.0.local_addr().unwrap()).unwrap();
        socket
    }

    /// Counts what has come from [`BLOCKED`] ahead of a bystander's datagram of `bytes`.
    #[track_caller]
    pub fn leaked(&self, client: &Host, bytes: usize) -> usize {
        let (blocked, bystander) = (self.sender(client, BLOCKED), self.sender(client, CLIENT4));
        let mut leaked = 0;
        wait_until("a bystander's datagram", || {
            for socket in [&blocked, &bystander] {
                socket.send(&vec![0; bytes]).ok();
            }
            let mut arrived = false;
            while let Ok((length, from)) = self.0.recv_from(&mut vec![0; bytes + 1]) {
                leaked += usize::from(from.ip() == BLOCKED);
                arrived |= from.ip() == CLIENT4 && length == bytes;
            }
            arrived
        });
        leaked
    }
}

#[track_caller]
pub fn is_blocking(bed: &Testbed) -> bool {
    Inbox::open(&bed.server).leaked(&bed.client, 1) == 0
}

/// Needs [`POLICY`], and a server on [`PORT`].
#[track_caller]
pub fn assert_protected(bed: &Testbed) {
    assert!(is_blocking(bed), "a blocked source got through");
    wait_until("a refusal", || {
        refuses_a_burst(&bed.client, (SERVER4, PORT))
    });
}

#[track_caller]
pub fn assert_unprotected(bed: &Testbed) {
    assert!(!is_blocking(bed), "a source is still blocked");
    assert!(!refuses_a_burst(&bed.client, (SERVER4, PORT)));
}

/// Attaches an XDP program named `rival` that passes everything, until the result is dropped.
pub fn rival_xdp(host: &Host, device: &str) -> OwnedFd {
    const TYPE_XDP: u64 = 6;
    const ATTACH_XDP: u64 = 37;
    const XDP_PASS: u64 = 2;
    rival(host, device, TYPE_XDP, ATTACH_XDP, XDP_PASS)
}

/// The same at TC ingress, where it hides every packet from the programs after it.
pub fn rival_tcx(host: &Host, device: &str, goes_first: bool) -> OwnedFd {
    const TYPE_CLASSIFIER: u64 = 3;
    const ATTACH_INGRESS: u64 = 46;
    const BEFORE: u64 = 1 << 3;
    const TCX_PASS: u64 = 0;
    let flags = BEFORE * u64::from(goes_first);
    rival(
        host,
        device,
        TYPE_CLASSIFIER,
        flags << 32 | ATTACH_INGRESS,
        TCX_PASS,
    )
}

fn rival(host: &Host, device: &str, kind: u64, point_and_flags: u64, verdict: u64) -> OwnedFd {
    const PROG_LOAD: u32 = 5;
    const LINK_CREATE: u32 = 28;
    // r0 = verdict; exit
    let code: [u64; 2] = [verdict << 32 | 0xb7, 0x95];
    let name = u64::from_le_bytes(*b"rival\0\0\0");
    let licence = c"GPL".as_ptr() as u64;
    let program = bpf(
        PROG_LOAD,
        &[2 << 32 | kind, code.as_ptr() as u64, licence, 0, 0, 0, name],
    );
    host.enter(|| {
        let index = u64::from(if_nametoindex(device).unwrap());
        bpf(
            LINK_CREATE,
            &[index << 32 | program.as_raw_fd() as u64, point_and_flags],
        )
    })
}

fn bpf(command: u32, attr: &[u64]) -> OwnedFd {
    // SAFETY: both commands only read `attr` and what it points to.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_ptr(), size_of_val(attr)) };
    assert!(fd >= 0, "bpf({command}): {}", io::Error::last_os_error());
    // SAFETY: both return a new descriptor.
    unsafe { OwnedFd::from_raw_fd(fd as i32) }
}

/// In alphabetical order.
pub fn service_names(host: &Host) -> Vec<String> {
    let services = status(host).admission.services.into_iter();
    let mut names: Vec<String> = services.map(|it| it.name.to_string()).collect();
    names.sort();
    names
}

/// [`POLICY`] on these interfaces.
pub fn on(interfaces: &[&str]) -> String {
    format!("interfaces = {interfaces:?}\n{POLICY}")
}

/// It gets the address [`CONTAINER`].
pub fn plug_in_container(host: &Host, container: &Host) {
    host.connect("inner0", container, "eth0");
    host.ip("address add 198.18.1.1/24 dev inner0");
    container.ip(&format!(
        "address add {CONTAINER}/24 dev eth0\nroute add default via 198.18.1.1"
    ));
}

/// Publishes port 80 of `container` as [`PORT`] of `host`, by DNAT.
pub fn publish(host: &Host, container: &Host) {
    plug_in_container(host, container);
    host.sysctl("net.ipv4.ip_forward", "1");
    succeed(host.command(require("nft", "nftables")).arg(format!(
        "add table ip nat; \
         add chain ip nat published {{ type nat hook prerouting priority dstnat; }}; \
         add rule ip nat published tcp dport {PORT} dnat to {CONTAINER}:80"
    )));
}
