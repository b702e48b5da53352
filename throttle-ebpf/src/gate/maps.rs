//! The gate's maps, and the steps that the verifier walks on their own.

use aya_ebpf::bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE};
use aya_ebpf::btf_maps::lpm_trie::Key;
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, LpmTrie, PerCpuArray};
use aya_ebpf::helpers::generated::{bpf_jiffies64, bpf_ktime_get_ns};
use aya_ebpf::macros::btf_map;
use throttle_common::address::Address;
use throttle_common::atomic::{HalfWord, Word};
use throttle_common::gate::buckets::{self, Bucket, Payment};
use throttle_common::gate::budgets::{self, Bill};
use throttle_common::gate::connections::{self, Standing};
use throttle_common::gate::listing::{self, Match, Memo, PrefixEntry, PrefixKey};
use throttle_common::gate::pace::Roll;
use throttle_common::gate::talkers::{self, Talker};
use throttle_common::gate::{
    Arrival, Cpu, GENERATIONS, MAX_SYN_LIMITS, Maps, PORT_WORDS, RATE_SETS, Rates, Rules, State,
    SynKey, SynLimit, Verdict, filter, known, ranges,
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
static GATE_FILTER: Shared<u64, { (GENERATIONS * filter::WORDS) as usize }> = Array::new();
#[btf_map]
static GATE_FILES: ArrayOfMaps<FileWords, { ranges::FILE_SLOTS as usize }> = ArrayOfMaps::new();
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
static GATE_CPUS: PerCpuArray<Cpu, 1> = PerCpuArray::new();
#[btf_map]
static GATE_MEMOS: PerCpuArray<Memo, { listing::MEMOS as usize }> = PerCpuArray::new();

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
        memo: GATE_MEMOS of Memo;
    }

    #[inline(always)]
    fn now_ns(&self) -> u64 {
        // SAFETY: the helper takes nothing.
        unsafe { bpf_ktime_get_ns() }
    }

    #[inline(always)]
    fn tick(&self) -> u64 {
        // SAFETY: the helper takes nothing. The verifier replaces the call with one load.
        unsafe { bpf_jiffies64() }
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
    fn filter_word(&self, index: u32) -> Option<u64> {
        GATE_FILTER.get(index).copied()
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
    fn cpu(&self) -> Option<&Cpu> {
        GATE_CPUS.get(0)
    }

    #[inline(always)]
    fn matches(&self, address: Address, generation: u32, now_ns: u64) -> [Match; 2] {
        let [high, low] = address.words;
        let both = gate_matches(high, low, generation, now_ns);
        [Match((both >> 32) as u32), Match(both as u32)]
    }

    #[inline(always)]
    fn standing(&self, hash: u64, arrival: &Arrival, now_ns: u64) -> Standing {
        match gate_standing(hash, arrival, now_ns) {
            1 => Standing::Verified,
            2 => Standing::Awaited,
            _ => Standing::Unverified,
        }
    }

    #[inline(always)]
    fn ask_all(&self, arrival: &Arrival, bill: &mut Bill) -> Verdict {
        verdict(gate_ask_all(arrival, bill))
    }

    #[inline(always)]
    fn pay_all(&self, arrival: &Arrival, bill: &mut Bill) -> Verdict {
        verdict(gate_pay_all(arrival, bill))
    }

    #[inline(always)]
    fn charge_control(&self, arrival: &Arrival, bill: &mut Bill) -> Verdict {
        verdict(gate_charge_control(arrival, bill))
    }

    #[inline(always)]
    fn pay(&self, bucket: Bucket, it: &Payment) -> bool {
        gate_pay(
            bucket.0,
            it.now_ns,
            it.cost_ns,
            it.tolerance_ns,
            it.opens.into(),
        ) != 0
    }

    #[inline(always)]
    fn count_talker(&self, arrival: &Arrival, verdict: Verdict, roll: Roll, now_ns: u64) {
        gate_count_talker(arrival, verdict as u32, roll.0, now_ns);
    }
}

/// LLVM knows what a global function can return, and would drop the check that the verifier needs.
#[inline(always)]
fn verdict(returned: u32) -> Verdict {
    Verdict::from_number(core::hint::black_box(returned))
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

/// Steps that take a packet and its bill, and return a verdict.
macro_rules! billing {
    ($($name:ident = $step:path;)+) => {
        $(
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $name(arrival: *const Arrival, bill: *mut Bill) -> u32 {
                // SAFETY: the verifier checks each caller's pointers.
                let (Some(arrival), Some(bill)) = (unsafe { (arrival.as_ref(), bill.as_mut()) })
                else {
                    return Verdict::Pass as u32;
                };
                $step(&Kernel, arrival, bill).unwrap_or(Verdict::Pass) as u32
            }
        )+
    };
}

billing! {
    gate_ask_all = budgets::ask_all;
    gate_pay_all = budgets::pay_all;
    gate_charge_control = budgets::charge_control;
}

/// A [`Payment`] travels in registers, which keeps its callers' stacks small.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_pay(
    bucket: u64,
    now_ns: u64,
    cost_ns: u64,
    tolerance_ns: u64,
    opens: u32,
) -> u32 {
    let payment = Payment {
        now_ns,
        cost_ns,
        tolerance_ns,
        opens: opens != 0,
    };
    buckets::pay(&Kernel, Bucket(bucket), &payment).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn gate_count_talker(
    arrival: *const Arrival,
    verdict: u32,
    roll: u32,
    now_ns: u64,
) -> u32 {
    // SAFETY: the verifier checks each caller's pointer.
    let Some(arrival) = (unsafe { arrival.as_ref() }) else {
        return 0;
    };
    let verdict = Verdict::from_number(verdict);
    talkers::count(&Kernel, arrival, verdict, Roll(roll), now_ns)
        .is_some()
        .into()
}
