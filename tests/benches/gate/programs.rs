//! The programs that the gate is measured against, and with.

use std::fs;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;

use aya::EbpfLoader;
use aya::maps::{PerCpuHashMap, PerCpuValues};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::net::if_::if_nametoindex;
use throttle::kernel::Kernel;
use throttle_tests::Host;

const XDP_ABORTED: i32 = 0;
pub const XDP_DROP: i32 = 1;
pub const XDP_PASS: i32 = 2;
/// Of an untagged IPv4 frame.
const SOURCE_OFFSET: usize = 26;
/// An odd multiplier, which spreads consecutive numbers over all addresses.
const SCATTER: u32 = 0x9e37_79b1;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE: u32 = 2;
const PROG_LOAD: u32 = 5;
const PROG_TEST_RUN: u32 = 10;
const LINK_CREATE: u32 = 28;

/// The type of a program, and where it expects to be attached.
#[derive(Clone, Copy)]
struct Kind(u32, u32);

const CLASSIFIER: Kind = Kind(3, 0);
const XDP: Kind = Kind(6, 37);
const XDP_OF_DEVMAP: Kind = Kind(6, 33);

/// Its code, its source and destination registers as two digits, an offset and a constant.
#[repr(C)]
struct Instruction(u8, u8, i16, i32);

const EXIT: Instruction = Instruction(0x95, 0, 0, 0);

/// The address of a source, by its number.
pub fn scatter(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(number.wrapping_mul(SCATTER))
}

pub struct Program {
    fd: OwnedFd,
    /// Those that it was loaded with. A program can only tail-call one with the same.
    flags: u32,
    /// The kernel empties a table of programs when its last descriptor is closed.
    _callees: Option<OwnedFd>,
}

impl Program {
    pub fn shipped(kernel: &Kernel, name: &str) -> Self {
        const XDP_HAS_FRAGS: u32 = 1 << 5;
        Self::new(
            kernel.program(name).unwrap().descriptor().unwrap(),
            XDP_HAS_FRAGS,
        )
    }

    pub fn empty_classifier() -> Self {
        const TC_ACT_UNSPEC: i32 = -1;
        let instructions = [Instruction(0xb7, 0, 0, TC_ACT_UNSPEC), EXIT];
        Self::load(CLASSIFIER, 0, &instructions)
    }

    /// Gives each frame one of the first `count` sources of [`scatter`], and tail-calls `next`.
    /// In IPv6 the same bytes lie within the source's /64.
    pub fn randomising(count: u32, next: &Self) -> Self {
        const TYPE_PROG_ARRAY: u32 = 3;
        // SAFETY: it holds no address, and the call returns a new descriptor.
        let map = unsafe { OwnedFd::from_raw_fd(bpf(MAP_CREATE, &mut [TYPE_PROG_ARRAY, 4, 4, 1])) };
        let (key, entry) = (0u32, next.fd.as_raw_fd());
        let (key, entry) = (&raw const key as u64, &raw const entry as u64);
        // SAFETY: the key and the entry outlive the call.
        unsafe { bpf(MAP_UPDATE, &mut [map.as_raw_fd() as u64, key, entry, 0]) };
        let front = Self::load(
            XDP,
            next.flags,
            &[
                Instruction(0xbf, 0x16, 0, 0),                        // r6 = context
                Instruction(0x85, 0x00, 0, 7),                        // r0 = bpf_get_prandom_u32()
                Instruction(0xbc, 0x00, 0, 0),                        // r0 = its lower half
                Instruction(0x27, 0x00, 0, count as i32),             // r0 *= count
                Instruction(0x77, 0x00, 0, 32),                       // r0 >>= 32
                Instruction(0x04, 0x00, 0, 1),                        // r0 += 1
                Instruction(0x24, 0x00, 0, SCATTER as i32),           // r0 *= SCATTER
                Instruction(0xdc, 0x00, 0, 32),                       // r0 = htonl(r0)
                Instruction(0x61, 0x62, 0, 0),                        // r2 = data
                Instruction(0x61, 0x63, 4, 0),                        // r3 = data_end
                Instruction(0x07, 0x02, 0, SOURCE_OFFSET as i32 + 4), // r2 = past the source
                Instruction(0x2d, 0x32, 1, 0),                        // skip one if r2 > r3
                Instruction(0x63, 0x02, -4, 0),                       // source = r0
                Instruction(0xbf, 0x61, 0, 0),                        // r1 = context
                Instruction(0x18, 0x12, 0, map.as_raw_fd()),          // r2 = map
                Instruction(0x00, 0x00, 0, 0),
                Instruction(0xb7, 0x03, 0, 0),  // r3 = 0
                Instruction(0x85, 0x00, 0, 12), // bpf_tail_call(r1, r2, r3)
                Instruction(0xb7, 0x00, 0, XDP_ABORTED),
                EXIT,
            ],
        );
        Self {
            _callees: Some(map),
            ..front
        }
    }

    pub fn returning(verdict: i32) -> Self {
        Self::load(XDP, 0, &[Instruction(0xb7, 0, 0, verdict), EXIT])
    }

    /// Sends `copies` of each frame out of a device of this thread's namespace, each through `last`.
    pub fn multiplying(copies: u32, device: &str, last: &Self) -> Self {
        const TYPE_DEVMAP: u32 = 14;
        const BROADCAST: i32 = 1 << 3;
        // SAFETY: it holds no address, and the call returns a new descriptor.
        let map =
            unsafe { OwnedFd::from_raw_fd(bpf(MAP_CREATE, &mut [TYPE_DEVMAP, 4, 8, copies])) };
        let entry = [if_nametoindex(device).unwrap(), last.fd.as_raw_fd() as u32];
        for key in 0..copies {
            let (key, entry) = (&raw const key as u64, entry.as_ptr() as u64);
            // SAFETY: the key and the entry outlive the call.
            unsafe { bpf(MAP_UPDATE, &mut [map.as_raw_fd() as u64, key, entry, 0]) };
        }
        Self::load(
            XDP,
            0,
            &[
                Instruction(0x18, 0x11, 0, map.as_raw_fd()), // r1 = map
                Instruction(0x00, 0x00, 0, 0),
                Instruction(0xb7, 0x02, 0, 0),         // r2 = 0
                Instruction(0xb7, 0x03, 0, BROADCAST), // r3 = flags
                Instruction(0x85, 0x00, 0, 51),        // r0 = bpf_redirect_map(r1, r2, r3)
                EXIT,
            ],
        )
    }

    /// For [`Self::multiplying`]: gives each frame one of `count` sources; a power of two.
    pub fn scattering(first: Ipv4Addr, count: u32) -> Self {
        Self::load(
            XDP_OF_DEVMAP,
            0,
            &[
                Instruction(0xbf, 0x16, 0, 0),                        // r6 = context
                Instruction(0x85, 0x00, 0, 7),                        // r0 = bpf_get_prandom_u32()
                Instruction(0x54, 0x00, 0, count as i32 - 1),         // r0 &= count - 1
                Instruction(0x04, 0x00, 0, first.to_bits() as i32),   // r0 += first
                Instruction(0xdc, 0x00, 0, 32),                       // r0 = htonl(r0)
                Instruction(0x61, 0x62, 0, 0),                        // r2 = data
                Instruction(0x61, 0x63, 4, 0),                        // r3 = data_end
                Instruction(0x07, 0x02, 0, SOURCE_OFFSET as i32 + 4), // r2 = past the source
                Instruction(0x2d, 0x32, 1, 0),                        // skip one if r2 > r3
                Instruction(0x63, 0x02, -4, 0),                       // source = r0
                Instruction(0xb7, 0x00, 0, XDP_PASS),
                EXIT,
            ],
        )
    }

    /// Debian's xdp-filter, as `xdp-filter load -f ipv4,ipv6` would pick it, with one source blocked.
    pub fn filter(blocked: Ipv4Addr) -> Self {
        const MATCH_SOURCE: u64 = 1;
        // Its maps pin themselves, so they get a file system that is gone again at once.
        let pins = tempfile::tempdir().unwrap();
        mount(
            Some("bpf"),
            pins.path(),
            Some("bpf"),
            MsFlags::empty(),
            None::<&str>,
        )
        .unwrap();
        let loaded =
            (EbpfLoader::new().default_map_pin_directory(pins.path())).load_file(filter_object());
        umount2(pins.path(), MntFlags::MNT_DETACH).unwrap();
        let mut object = loaded.unwrap();
        let mut addresses: PerCpuHashMap<_, [u8; 4], u64> =
            object.map_mut("filter_ipv4").unwrap().try_into().unwrap();
        let flags = PerCpuValues::try_from(vec![MATCH_SOURCE; aya::util::nr_cpus().unwrap()]);
        addresses
            .insert(blocked.octets(), flags.unwrap(), 0)
            .unwrap();
        let program: &mut aya::programs::Xdp = object
            .program_mut("xdpfilt_alw_ip")
            .unwrap()
            .try_into()
            .unwrap();
        program.load().unwrap();
        Self::new(
            program.fd().unwrap().as_fd().try_clone_to_owned().unwrap(),
            0,
        )
    }

    /// Runs it so many times in the kernel's own loop.
    pub fn repeat(&self, frame: &[u8], times: u32) {
        let mut run = TestRun {
            program: self.fd.as_raw_fd() as u32,
            data_size_in: frame.len() as u32,
            data_in: frame.as_ptr() as u64,
            repeat: times,
            ..TestRun::default()
        };
        // SAFETY: the frame outlives the call.
        unsafe { bpf(PROG_TEST_RUN, &mut run) };
        assert_ne!(run.verdict as i32, XDP_ABORTED, "a tail call failed");
    }

    /// It stays attached until the result is dropped.
    pub fn attach(&self, host: &Host, device: &str) -> OwnedFd {
        host.enter(|| {
            let mut link = [
                self.fd.as_raw_fd() as u32,
                if_nametoindex(device).unwrap(),
                XDP.1,
            ];
            // SAFETY: it holds no address, and the call returns a new descriptor.
            unsafe { OwnedFd::from_raw_fd(bpf(LINK_CREATE, &mut link)) }
        })
    }

    fn new(fd: OwnedFd, flags: u32) -> Self {
        Self {
            fd,
            flags,
            _callees: None,
        }
    }

    fn load(
        Kind(program_type, attach_type): Kind,
        flags: u32,
        instructions: &[Instruction],
    ) -> Self {
        #[repr(C)]
        struct Load(
            u32,
            u32,
            *const Instruction,
            *const libc::c_char,
            [u32; 5],
            u32,
            [u32; 5],
            u32,
        );
        let mut load = Load(
            program_type,
            instructions.len() as u32,
            instructions.as_ptr(),
            c"GPL".as_ptr(),
            [0; 5],
            flags,
            [0; 5],
            attach_type,
        );
        // SAFETY: both addresses outlive the call, which returns a new descriptor.
        Self::new(
            unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &mut load)) },
            flags,
        )
    }
}

fn filter_object() -> PathBuf {
    let architectures = fs::read_dir("/usr/lib").unwrap();
    (architectures.map(|dir| dir.unwrap().path().join("bpf/xdpfilt_alw_ip.o")))
        .find(|file| file.exists())
        .expect("xdp-filter is missing: install Debian's xdp-tools, or use `cargo xtask bench`")
}

#[derive(Default)]
#[repr(C)]
struct TestRun {
    program: u32,
    verdict: u32,
    data_size_in: u32,
    data_size_out: u32,
    data_in: u64,
    data_out: u64,
    repeat: u32,
    duration: u32,
}

/// # Safety
///
/// `attr` must be a prefix of `command`'s member of `union bpf_attr`, with valid addresses.
unsafe fn bpf<A>(command: u32, attr: &mut A) -> i32 {
    // SAFETY: the caller's promise.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attr, size_of::<A>()) };
    assert!(
        result >= 0,
        "bpf({command}): {}",
        io::Error::last_os_error()
    );
    result as i32
}
