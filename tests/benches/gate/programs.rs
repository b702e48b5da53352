//! The XDP programs that the gate is measured against, and with.

use std::fs;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;

use aya::EbpfLoader;
use aya::maps::{PerCpuHashMap, PerCpuValues};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::net::if_::if_nametoindex;
use throttle_tests::Host;

pub const XDP_DROP: i32 = 1;
pub const XDP_PASS: i32 = 2;
/// Of an untagged IPv4 frame.
pub const SOURCE_OFFSET: usize = 26;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE: u32 = 2;
const PROG_LOAD: u32 = 5;
const PROG_TEST_RUN: u32 = 10;
const LINK_CREATE: u32 = 28;
const ATTACH_XDP_DEVMAP: u32 = 33;
const ATTACH_XDP: u32 = 37;

/// Its code, its source and destination registers as two digits, an offset and a constant.
#[repr(C)]
struct Instruction(u8, u8, i16, i32);

const EXIT: Instruction = Instruction(0x95, 0, 0, 0);

pub struct Xdp(OwnedFd);

impl Xdp {
    pub fn returning(verdict: i32) -> Self {
        Self::load(ATTACH_XDP, &[Instruction(0xb7, 0, 0, verdict), EXIT])
    }

    /// Sends `copies` of each frame out of a device of this thread's namespace, each through `last`.
    pub fn multiplying(copies: u32, device: &str, last: &Self) -> Self {
        const TYPE_DEVMAP: u32 = 14;
        const BROADCAST: i32 = 1 << 3;
        // SAFETY: it holds no address, and the call returns a new descriptor.
        let map =
            unsafe { OwnedFd::from_raw_fd(bpf(MAP_CREATE, &mut [TYPE_DEVMAP, 4, 8, copies])) };
        let entry = [if_nametoindex(device).unwrap(), last.0.as_raw_fd() as u32];
        for key in 0..copies {
            let (key, entry) = (&raw const key as u64, entry.as_ptr() as u64);
            // SAFETY: the key and the entry outlive the call.
            unsafe { bpf(MAP_UPDATE, &mut [map.as_raw_fd() as u64, key, entry, 0]) };
        }
        Self::load(
            ATTACH_XDP,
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
            ATTACH_XDP_DEVMAP,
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
        Self(program.fd().unwrap().as_fd().try_clone_to_owned().unwrap())
    }

    /// Runs it once, and returns the kernel's own timing in ns.
    pub fn time(&self, frame: &[u8]) -> u32 {
        let mut run = self.test_run(frame);
        // SAFETY: the frame outlives the call.
        unsafe { bpf(PROG_TEST_RUN, &mut run) };
        run.duration
    }

    /// It stays attached until the result is dropped.
    pub fn attach(&self, host: &Host, device: &str) -> OwnedFd {
        host.enter(|| {
            let mut link = [
                self.0.as_raw_fd() as u32,
                if_nametoindex(device).unwrap(),
                ATTACH_XDP,
            ];
            // SAFETY: it holds no address, and the call returns a new descriptor.
            unsafe { OwnedFd::from_raw_fd(bpf(LINK_CREATE, &mut link)) }
        })
    }

    fn load(attach_type: u32, instructions: &[Instruction]) -> Self {
        const TYPE_XDP: u32 = 6;
        #[repr(C)]
        struct Load(
            u32,
            u32,
            *const Instruction,
            *const libc::c_char,
            [u32; 11],
            u32,
        );
        let mut load = Load(
            TYPE_XDP,
            instructions.len() as u32,
            instructions.as_ptr(),
            c"GPL".as_ptr(),
            [0; 11],
            attach_type,
        );
        // SAFETY: both addresses outlive the call, which returns a new descriptor.
        Self(unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &mut load)) })
    }

    fn test_run(&self, frame: &[u8]) -> TestRun {
        TestRun {
            program: self.0.as_raw_fd() as u32,
            data_size_in: frame.len() as u32,
            data_in: frame.as_ptr() as u64,
            ..TestRun::default()
        }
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
