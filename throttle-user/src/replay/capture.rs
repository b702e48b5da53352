//! Streams the frames of a pcap or pcapng file.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, InterfaceDescriptionBlock, Linktype, PcapBlockOwned, PcapError};
use throttle_common::packet::Link;

/// Holds any block of a real capture: libpcap keeps at most 256 KiB of a packet.
const BUFFER_BYTES: usize = 4 << 20;
/// More than the first header of either format needs, unless it bears long comments.
const START_BYTES: u64 = 1 << 20;
const SECOND_NS: u64 = 1_000_000_000;

/// Calls `visit` with the time, the kind and the bytes of each frame. Times are on a clock that
/// starts at one second and never falls.
pub fn read(mut input: impl Read + Send, mut visit: impl FnMut(u64, Link, &[u8])) -> Result<()> {
    // The parser wants the whole header from its first read, which a pipe does not promise.
    let mut start = Vec::new();
    input.by_ref().take(START_BYTES).read_to_end(&mut start)?;
    let mut blocks = pcap_parser::create_reader(BUFFER_BYTES, start.chain(input))
        .map_err(|_| anyhow!(why_no_capture(&start)))?;
    let mut decoder = Decoder::default();
    loop {
        let place = |frames| format!("after {frames} packets");
        match blocks.next() {
            Ok((length, block)) => {
                (decoder.decode(&block, &mut visit))?;
                blocks.consume_noshift(length);
            }
            Err(PcapError::Eof) => return Ok(()),
            Err(PcapError::Incomplete(_)) => {
                if blocks.refill().is_err() {
                    bail!("reading failed {}", place(decoder.frames));
                }
            }
            Err(PcapError::UnexpectedEof) => {
                bail!(
                    "it is truncated: it ends inside a record, {}",
                    place(decoder.frames)
                )
            }
            Err(PcapError::BufferTooSmall) => {
                bail!(
                    "it is corrupt: a record claims over 4 MiB, {}",
                    place(decoder.frames)
                )
            }
            Err(_) => bail!(
                "it is corrupt: a record is malformed, {}",
                place(decoder.frames)
            ),
        }
    }
}

fn why_no_capture(start: &[u8]) -> &'static str {
    match start {
        [] => "it is empty",
        [0x1f, 0x8b, ..] => "it is compressed with gzip; unpack it first",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is compressed with zstd; unpack it first",
        [0xa1, 0xb2, ..] | [_, _, 0xb2, 0xa1, ..] | [0x0a, 0x0d, 0x0d, 0x0a, ..] => {
            "its header is truncated or corrupt"
        }
        _ => "it is not a pcap or pcapng capture",
    }
}

struct Interface {
    link: Linktype,
    ticks_per_second: u64,
    offset_seconds: i64,
}

#[derive(Default)]
struct Decoder {
    interfaces: Vec<Interface>,
    is_big_endian: bool,
    clock: Clock,
    frames: u64,
    rebuilt: Vec<u8>,
}

impl Decoder {
    fn decode(
        &mut self,
        block: &PcapBlockOwned,
        visit: &mut impl FnMut(u64, Link, &[u8]),
    ) -> Result<()> {
        let (interface, seconds, ticks, bytes) = match block {
            PcapBlockOwned::Legacy(packet) => {
                (0, packet.ts_sec, Some(packet.ts_usec.into()), packet.data)
            }
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                (packet.if_id, 0, Some(ticks), packet.packet_data())
            }
            PcapBlockOwned::NG(Block::SimplePacket(packet)) => (0, 0, None, packet.packet_data()),
            other => return self.describe(other),
        };
        let interface = (self.interfaces.get(interface as usize))
            .context("it is corrupt: a packet is from an interface that it does not describe")?;
        if let Some(ticks) = ticks {
            let seconds = i128::from(seconds) + i128::from(interface.offset_seconds);
            let [ticks, per_second, second_ns] =
                [ticks, interface.ticks_per_second, SECOND_NS].map(i128::from);
            (self.clock).advance_to(seconds * second_ns + ticks * second_ns / per_second);
        }
        let (link, frame) = unwrap_link(interface.link, bytes, &mut self.rebuilt)?;
        visit(SECOND_NS + self.clock.elapsed_ns, link, frame);
        self.frames += 1;
        Ok(())
    }

    fn describe(&mut self, block: &PcapBlockOwned) -> Result<()> {
        match block {
            PcapBlockOwned::LegacyHeader(header) => self.interfaces.push(Interface {
                // The upper half tells of a frame check sequence.
                link: Linktype(header.network.0 & 0xffff),
                ticks_per_second: if header.is_nanosecond_precision() {
                    SECOND_NS
                } else {
                    1_000_000
                },
                offset_seconds: 0,
            }),
            PcapBlockOwned::NG(Block::SectionHeader(header)) => {
                self.interfaces.clear();
                self.is_big_endian = header.big_endian();
            }
            PcapBlockOwned::NG(Block::InterfaceDescription(description)) => {
                self.interfaces.push(self.interface(description)?);
            }
            _ => {}
        }
        Ok(())
    }

    // The parser misreads resolutions in powers of two, and offsets in big-endian files.
    fn interface(&self, description: &InterfaceDescriptionBlock) -> Result<Interface> {
        const BINARY: u8 = 0x80;
        let (resolution, offset) = (description.if_tsresol, description.if_tsoffset);
        let base: u64 = if resolution & BINARY == 0 { 10 } else { 2 };
        Ok(Interface {
            link: description.linktype,
            ticks_per_second: (base.checked_pow((resolution & !BINARY).into()))
                .context("it is corrupt: an interface has an impossible time resolution")?,
            offset_seconds: if self.is_big_endian {
                offset.swap_bytes()
            } else {
                offset
            },
        })
    }
}

/// Gives a frame in a cooked capture an Ethernet header, so that its VLAN tags and ARP are seen.
fn unwrap_link<'a>(
    kind: Linktype,
    bytes: &'a [u8],
    rebuilt: &'a mut Vec<u8>,
) -> Result<(Link, &'a [u8])> {
    /// What most systems call `DLT_RAW`, found in files that predate `LINKTYPE_RAW`.
    const OLD_RAW: Linktype = Linktype(12);
    let (sender, ether_type, payload) = match kind {
        Linktype::ETHERNET => return Ok((Link::Ethernet, bytes)),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | OLD_RAW => return Ok((Link::Ip, bytes)),
        Linktype::LINUX_SLL => (6..12, 14..16, 16..),
        Linktype::LINUX_SLL2 => (12..18, 0..2, 20..),
        _ => bail!(
            "its link type {} is not Ethernet, raw IP, SLL or SLL2",
            kind.0
        ),
    };
    rebuilt.clear();
    if let Some(payload) = bytes.get(payload) {
        for part in [&[0; 6], &bytes[sender], &bytes[ether_type], payload] {
            rebuilt.extend_from_slice(part);
        }
    }
    Ok((Link::Ethernet, rebuilt))
}

#[derive(Default)]
struct Clock {
    latest_ns: Option<i128>,
    elapsed_ns: u64,
}

impl Clock {
    /// Queues stamp packets a little out of order. A larger step back is a clock that was set, or
    /// the start of another capture, and time goes on from there.
    const DISORDER_NS: i128 = SECOND_NS as i128;
    /// A longer silence refills every bucket, and a wild stamp must not run the clock out.
    const LONGEST_GAP_NS: i128 = 30 * 86_400 * SECOND_NS as i128;
    /// The gate's tables count some 36 years.
    const END_NS: u64 = 1 << 59;

    fn advance_to(&mut self, stamp_ns: i128) {
        let step_ns = stamp_ns - self.latest_ns.unwrap_or(stamp_ns);
        if !(-Self::DISORDER_NS..0).contains(&step_ns) {
            let step_ns = step_ns.clamp(0, Self::LONGEST_GAP_NS) as u64;
            self.elapsed_ns = (self.elapsed_ns + step_ns).min(Self::END_NS);
            self.latest_ns = Some(stamp_ns);
        }
    }
}
