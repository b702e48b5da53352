//! What the host's own network stack knows: its routes and its sockets.

use aya_ebpf::bindings::{
    __sk_buff, BPF_F_CURRENT_NETNS, BPF_FIB_LKUP_RET_FWD_DISABLED, BPF_FIB_LKUP_RET_NO_NEIGH,
    BPF_FIB_LKUP_RET_SUCCESS, BPF_TCP_LISTEN, BPF_TCP_TIME_WAIT, bpf_fib_lookup,
};
use aya_ebpf::helpers::generated;
use throttle_common::admission::layout::flow::FlowKey;
use throttle_common::admission::memory::Route;

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

#[inline(never)]
pub fn route_to_server(buffer: *mut __sk_buff, key: &FlowKey) -> Route {
    // SAFETY: all zeros are a query, the addresses fill their fields, the context is valid for the
    // whole run, and the helper keeps no pointer.
    let result = unsafe {
        let mut query: bpf_fib_lookup = core::mem::zeroed();
        query.ifindex = (&raw const (*buffer).ifindex).read_volatile();
        let to = (&raw mut query.__bindgen_anon_4).cast::<u32>();
        if key.server.is_ipv4() {
            query.family = AF_INET;
            to.write(key.server.ipv4_word());
        } else {
            query.family = AF_INET6;
            to.cast::<[u32; 4]>()
                .write((&raw const key.server).cast::<[u32; 4]>().read());
        }
        let length = size_of::<bpf_fib_lookup>() as i32;
        generated::bpf_fib_lookup(buffer.cast(), &raw mut query, length, 0)
    };
    match result as u32 {
        BPF_FIB_LKUP_RET_SUCCESS | BPF_FIB_LKUP_RET_NO_NEIGH => Route::Elsewhere,
        BPF_FIB_LKUP_RET_FWD_DISABLED => Route::NotRouting,
        _ => Route::Here,
    }
}

#[inline(never)]
pub fn has_socket(buffer: *mut __sk_buff, key: &FlowKey) -> bool {
    /// The IPv6 form of `bpf_sock_tuple`; the IPv4 form is its last twelve bytes, refilled.
    #[repr(C, align(8))]
    struct Tuple([u64; 4], [u16; 2]);

    let ports = [key.client_port.to_be(), key.server_port.to_be()];
    let ([a, b], [c, d]) = (key.client.words, key.server.words);
    let mut tuple = Tuple([a, b, c, d], ports);
    let start = (&raw mut tuple).cast::<u32>();
    // SAFETY: each form lies within the tuple, and a socket that is found is released.
    unsafe {
        let here = i64::from(BPF_F_CURRENT_NETNS) as u64;
        let socket = if key.server.is_ipv4() {
            start.add(6).write(key.client.ipv4_word());
            generated::bpf_skc_lookup_tcp(buffer.cast(), start.add(6).cast(), 12, here, 0)
        } else {
            generated::bpf_skc_lookup_tcp(buffer.cast(), start.cast(), 36, here, 0)
        };
        if socket.is_null() {
            return false;
        }
        let state = (&raw const (*socket).state).read_volatile();
        generated::bpf_sk_release(socket.cast());
        state != BPF_TCP_LISTEN && state != BPF_TCP_TIME_WAIT
    }
}
