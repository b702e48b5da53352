//! A 64-bit word that programs on every CPU, and the daemon, update at once.

use core::cell::UnsafeCell;

use bytemuck::Zeroable;

/// A shared `u64`. It is not `Pod`, which rules out mutation through `&self`.
#[derive(Default, Zeroable)]
#[repr(C, align(8))]
pub struct Word(UnsafeCell<u64>);

// SAFETY: every access is a single aligned load or store, or an atomic instruction.
unsafe impl Sync for Word {}

impl Word {
    pub const fn new(value: u64) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// Subtracts, wrapping, and returns the old value.
    #[inline(always)]
    pub fn sub(&self, amount: u64) -> u64 {
        self.add(amount.wrapping_neg())
    }

    /// Adds with a plain load and store: for a word that one CPU owns, or a count that may lose
    /// an update in a race. It saves the bus lock of [`Word::add`].
    #[inline(always)]
    pub fn add_unlocked(&self, amount: u64) {
        self.store(self.load().wrapping_add(amount));
    }
}

impl core::fmt::Debug for Word {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.load().fmt(formatter)
    }
}

/// A shared `u32` that is only loaded and stored.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct HalfWord(UnsafeCell<u32>);

// SAFETY: every access is a single aligned load or store.
unsafe impl Sync for HalfWord {}

impl HalfWord {
    #[inline(always)]
    pub fn load(&self) -> u32 {
        // SAFETY: the cell is valid and aligned, so this is one load.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn store(&self, value: u32) {
        // SAFETY: the cell is valid and aligned, so this is one store.
        unsafe { self.0.get().write_volatile(value) }
    }
}

// `AtomicU64` has no read-modify-write on this target. The orderings are never relaxed: LLVM turns
// a relaxed fetch-add into the instruction that returns nothing.
#[cfg(target_arch = "bpf")]
mod operations {
    use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg, atomic_xadd, atomic_xchg};

    impl super::Word {
        #[inline(always)]
        pub fn load(&self) -> u64 {
            // SAFETY: the cell is valid and aligned, so this is one load.
            unsafe { self.0.get().read_volatile() }
        }

        #[inline(always)]
        pub fn store(&self, value: u64) {
            // SAFETY: the cell is valid and aligned, so this is one store.
            unsafe { self.0.get().write_volatile(value) }
        }

        #[inline(always)]
        pub fn swap(&self, value: u64) -> u64 {
            // SAFETY: the cell is valid and aligned.
            unsafe { atomic_xchg::<u64, { SeqCst }>(self.0.get(), value) }
        }

        #[inline(always)]
        pub fn add(&self, amount: u64) -> u64 {
            // SAFETY: the cell is valid and aligned.
            unsafe { atomic_xadd::<u64, u64, { SeqCst }>(self.0.get(), amount) }
        }

        #[inline(always)]
        pub fn compare_exchange(&self, expected: u64, value: u64) -> Result<u64, u64> {
            // SAFETY: the cell is valid and aligned.
            let (found, exchanged) = unsafe {
                atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.get(), expected, value)
            };
            if exchanged { Ok(found) } else { Err(found) }
        }
    }
}

#[cfg(not(target_arch = "bpf"))]
mod operations {
    use core::sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Release, SeqCst},
    };

    impl super::Word {
        #[inline]
        fn atomic(&self) -> &AtomicU64 {
            // SAFETY: the cell is aligned to 8, and is only ever reached through this view.
            unsafe { AtomicU64::from_ptr(self.0.get()) }
        }

        #[inline]
        pub fn load(&self) -> u64 {
            self.atomic().load(Acquire)
        }

        #[inline]
        pub fn store(&self, value: u64) {
            self.atomic().store(value, Release);
        }

        /// Stores `value` and returns the old value.
        #[inline]
        pub fn swap(&self, value: u64) -> u64 {
            self.atomic().swap(value, SeqCst)
        }

        /// Adds, wrapping, and returns the old value.
        #[inline]
        pub fn add(&self, amount: u64) -> u64 {
            self.atomic().fetch_add(amount, SeqCst)
        }

        /// Stores `value` if the word holds `expected`. Either side has the old value.
        #[inline]
        pub fn compare_exchange(&self, expected: u64, value: u64) -> Result<u64, u64> {
            self.atomic()
                .compare_exchange(expected, value, SeqCst, SeqCst)
        }
    }
}
