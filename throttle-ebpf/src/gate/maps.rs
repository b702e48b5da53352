//! The gate's maps, and the steps that the verifier walks on their own.

use aya_ebpf::bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE};
use aya_ebpf::btf_maps::lpm_trie::Key;
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, LpmTrie, PerCpuArray};
use aya_ebpf::helpers::generated::{bpf_ktime_get_coarse_ns, bpf_ktime_get_ns};
use aya_ebpf::macros::btf_map;
use throttle_common::address::Address;
use throttle_common::atomic::{HalfWord, Word};
use throttle_common::gate::buckets::{self, Charge};
use throttle_common::gate::connections::{self, Standing};
use throttle_common::gate::known::{self, Evidence};
use throttle_common::gate::listing::{self, Match, PrefixEntry, PrefixKey, Treatment};
use throttle_common::gate::talkers::{self, Sighting, Talker};
use throttle_common::gate::{
    Arrival, Counters, GENERATIONS, MAX_SYN_LIMITS, Maps, PORT_WORDS, RATE_SETS, Rates, Rules,
    State, SynKey, SynLimit,
};

/// The daemon maps such an array into its memory. Its values also start on a page, so that each
/// line of a table is one cache line.
type Shared<T, const LENGTH: usize> = Array<T, LENGTH, { BPF_F_MMAPABLE as usize }>;
/// Made by the daemon, as long as the lists need.
type FileWords = Array<u64, 1, { (BPF_F_MMAPABLE | BPF_F_INNER_MAP) as usize }>;
/// A [`PrefixKey`] after its length.
type PrefixData = [u32; 5];

#[btf_map]
static GATE_STATE: Shared<State, 1> = Array::new();
#[btf_map]
static GATE_RULES: Shared<Rules, { GENERATIONS as usize }> = Array::new();
#[btf_map]
static GATE_RATES: Shared<Rates, { (GENERATIONS * RATE_SETS) as usize }> = Array::new();
#[btf_map]
static GATE_PORTS: Shared<u64, { (GENERATIONS * PORT_WORDS) as usize }> = Array::new();
#[btf_map]
static GATE_PREFIXES: LpmTrie<PrefixData, PrefixEntry, { listing::MAX_PREFIXES as usize }> =
    LpmTrie::new();
#[btf_map]
static GATE_FILES: ArrayOfMaps<FileWords, { listing::FILE_SLOTS as usize }> = ArrayOfMaps::new();
#[btf_map]
static GATE_SYN_LIMITS: HashMap<SynKey, SynLimit, { MAX_SYN_LIMITS as usize }> = HashMap::new();

#[btf_map]
static GATE_NEAR: Shared<buckets::Line, { buckets::NEAR_LINES as usize }> = Array::new();
#[btf_map]
static GATE_FAR: Shared<buckets::Line, { buckets::FAR_LINES as usize }> = Array::new();
#[btf_map]
static GATE_VERIFIED: Shared<connections::Line, { connections::LINES as usize }> = Array::new();
/// A map pads each value to a word, so two summaries share one.
#[btf_map]
static GATE_SUMMARIES: Shared<[HalfWord; 2], { connections::LINES as usize / 2 }> = Array::new();
#[btf_map]
static GATE_KNOWN: Shared<known::Line, { known::LINES as usize }> = Array::new();
#[btf_map]
static GATE_TAGS: Shared<Word, { talkers::SETS as usize }> = Array::new();
#[btf_map]
static GATE_TALKERS: Shared<Talker, { talkers::ENTRIES as usize }> = Array::new();
#[btf_map]
static GATE_COUNTERS: PerCpuArray<Counters, 1> = PerCpuArray::new();

pub struct Kernel;

/// Implements lookups that are nothing but an index into an array.
macro_rules! arrays {
    ($($method:ident: $map:ident of $value:ty;)+) => {
        $(
            #[inline(always)]
            fn $method(&self, index: u32) -> Option<&$value> {
                $map.get(index)
            }
        )+
    };
}

impl Maps for Kernel {
    arrays! {
        rules: GATE_RULES of Rules;
        rates: GATE_RATES of Rates;
        near_buckets: GATE_NEAR of buckets::Line;
        far_buckets: GATE_FAR of buckets::Line;
        connections: GATE_VERIFIED of connections::Line;
        known_sources: GATE_KNOWN of known::Line;
        talker_tags: GATE_TAGS of Word;
        talker: GATE_TALKERS of Talker;
    }

    #[inline(always)]
    fn now_ns(&self, precise: bool) -> u64 {
        // SAFETY: neither helper takes an argument.
        unsafe {
            if precise {
                bpf_ktime_get_ns()
            } else {
                bpf_ktime_get_coarse_ns()
            }
        }
    }

    #[inline(always)]
    fn state(&self) -> Option<&State> {
        GATE_STATE.get(0)
    }

    #[inline(always)]
    fn connection_summary(&self, index: u32) -> Option<&HalfWord> {
        Some(&GATE_SUMMARIES.get(index / 2)?[index as usize % 2])
    }

    #[inline(always)]
    fn ports(&self, index: u32) -> Option<u64> {
        GATE_PORTS.get(index).copied()
    }

    #[inline(always)]
    fn prefix(&self, key: &PrefixKey) -> Option<&PrefixEntry> {
        const { assert!(size_of::<PrefixKey>() == size_of::<Key<PrefixData>>()) };
        // SAFETY: both are a length and twenty bytes. aya's is packed, and slow to build.
        GATE_PREFIXES.get(unsafe { &*core::ptr::from_ref(key).cast() })
    }

    #[inline(always)]
    fn file_word(&self, slot: u32, index: u32) -> Option<u64> {
        GATE_FILES.get_value(slot, &index).copied()
    }

    #[inline(always)]
    fn syn_limit(&self, key: &SynKey) -> Option<&SynLimit> {
        // SAFETY: the entry may be replaced meanwhile, and then misjudges this one SYN.
        unsafe { GATE_SYN_LIMITS.get(key) }
    }

    #[inline(always)]
    fn counters(&self) -> Option<&Counters> {
        GATE_COUNTERS.get(0)
    }

    #[inline(always)]
    fn treatment(&self, address: Address, generation: u32, now_ns: u64) -> Treatment {
        let [high, low] = address.words;
        Treatment(gate_treatment(high, low, generation, now_ns))
    }

    #[inline(always)]
    fn matches(&self, address: Address, generation: u32, now_ns: u64) -> [Match; 2] {
        let [high, low] = address.words;
        let both = gate_matches(high, low, generation, now_ns);
        [Match((both >> 32) as u32), Match(both as u32)]
    }

    #[inline(always)]
    fn standing(&self, hash: u64, arrival: &Arrival, now_ns: u64) -> Standing {
        // A copy, so that the caller's may stay in registers.
        let arrival = *arrival;
        match gate_standing(hash, &raw const arrival, now_ns) {
            1 => Standing::Verified,
            2 => Standing::Awaited,
            _ => Standing::Unverified,
        }
    }

    #[inline(always)]
    fn is_known(&self, hash: u64, evidence: Evidence, now_ns: u64) -> bool {
        gate_is_known(hash, evidence as u32, now_ns) != 0
    }

    #[inline(always)]
    fn claim_talker(&self, it: &Sighting) -> Option<u32> {
        let [high, low] = it.source.words;
        u32::try_from(gate_claim_talker(high, low, it.hash, it.now_ns, it.count)).ok()
    }

    #[inline(always)]
    fn can_pay(&self, it: &Charge) -> bool {
        gate_can_pay(it.bucket, it.now_ns, it.cost_ns, it.tolerance_ns) != 0
    }

    #[inline(always)]
    fn pay(&self, it: &Charge) -> bool {
        gate_pay(it.bucket, it.now_ns, it.cost_ns, it.tolerance_ns) != 0
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_treatment(high: u64, low: u64, generation: u32, now_ns: u64) -> u32 {
    listing::treatment(&Kernel, Address { words: [high, low] }, generation, now_ns).0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_matches(high: u64, low: u64, generation: u32, now_ns: u64) -> u64 {
    let address = Address { words: [high, low] };
    let [listed, rates] = listing::matches(&Kernel, address, generation, now_ns);
    u64::from(listed.0) << 32 | u64::from(rates.0)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_standing(hash: u64, arrival: *const Arrival, now_ns: u64) -> u32 {
    // SAFETY: the verifier checks each caller's pointer.
    let arrival = unsafe { arrival.as_ref() };
    arrival.map_or(0, |arrival| {
        connections::verify(&Kernel, hash, arrival, now_ns) as u32
    })
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_is_known(hash: u64, evidence: u32, now_ns: u64) -> u32 {
    let evidence = match evidence {
        1 => Evidence::CalmPacket,
        2 => Evidence::Handshake,
        _ => Evidence::None,
    };
    known::recall(&Kernel, hash, evidence, now_ns).into()
}

/// Returns the entry's index, or -1.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_claim_talker(high: u64, low: u64, hash: u64, now_ns: u64, count: u64) -> i64 {
    let source = Address { words: [high, low] };
    let sighting = Sighting {
        source,
        hash,
        now_ns,
        count,
    };
    talkers::claim(&Kernel, &sighting).map_or(-1, i64::from)
}

/// A [`Charge`] travels in registers, which keeps its callers within the stack's 512 bytes.
macro_rules! charging {
    ($($name:ident = $step:path;)+) => {
        $(
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $name(
                bucket: u64,
                now_ns: u64,
                cost_ns: u64,
                tolerance_ns: u64,
            ) -> u32 {
                let charge = Charge { bucket, now_ns, cost_ns, tolerance_ns };
                $step(&Kernel, &charge).into()
            }
        )+
    };
}

charging! {
    gate_can_pay = buckets::can_pay;
    gate_pay = buckets::pay;
}
