//! Map entries as references, and rings that wake their reader only when they must.
#![expect(unsafe_code, reason = "turns the pointers that helpers return into references")]

use core::{arch::asm, ptr};

use aya_ebpf::{
    bindings::{
        BPF_NOEXIST, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
    },
    helpers::generated::bpf_ringbuf_output,
    maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf},
};
use bytemuck::Pod;

use crate::{
    shared::Shared,
    table::{Key, Slot},
};

/// Entries stay allocated while a program runs. Where two CPUs can write one, the map's
/// declaration says how they take turns.
pub trait Lookup<K, V> {
    fn pointer(&self, key: K) -> Option<*mut V>;

    #[inline(always)]
    fn entry(&self, key: K) -> Option<&'static Shared<V>> {
        // SAFETY: the kernel returned a valid entry, and `Shared` allows for other writers.
        self.pointer(key).map(|entry| unsafe { &*entry.cast() })
    }
}

/// Room for values that are too large for the stack. Each CPU has its own, and each program must
/// keep to entries that no other can be using when it runs.
#[repr(transparent)]
pub struct Scratch<V>(PerCpuArray<V>);

impl<V: Pod> Scratch<V> {
    pub const fn new(entries: u32) -> Self {
        Self(PerCpuArray::with_max_entries(entries, 0))
    }

    /// Asking again for the same entry ends the earlier borrow.
    #[inline(always)]
    pub fn borrow(&self, index: u32) -> Option<&'static mut V> {
        // SAFETY: no other CPU has this entry, and the kernel never runs a program twice on one.
        self.0.get_ptr_mut(index).map(|entry| unsafe { &mut *entry })
    }
}

/// An array that the agent fills before it attaches any program.
#[repr(transparent)]
pub struct Constants<V>(Array<V>);

impl<V: Pod> Constants<V> {
    pub const fn new(entries: u32) -> Self {
        Self(Array::with_max_entries(entries, 0))
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&V> {
        self.0.get(index)
    }
}

/// Like [`Lookup::entry`], for a key that is too large to copy.
#[inline(always)]
pub fn entry_of<K, V: Pod>(map: &HashMap<K, V>, key: &K) -> Option<&'static Shared<V>> {
    // SAFETY: as for `Lookup::entry`.
    map.get_ptr_mut(key).map(|entry| unsafe { &*entry.cast() })
}

macro_rules! lookups {
    ($(<$($generic:ident),*> $key:ty => $map:ty,)*) => {$(
        impl<$($generic: Pod),*> Lookup<$key, V> for $map {
            #[inline(always)]
            fn pointer(&self, key: $key) -> Option<*mut V> {
                self.get_ptr_mut(key)
            }
        }
    )*};
}

lookups! {
    <V> u32 => Array<V>,
    <V> u32 => PerCpuArray<V>,
    <K, V> K => HashMap<K, V>,
    <K, V> K => LruHashMap<K, V>,
}

/// Adds atomically, with the one atomic instruction that 5.10 has.
#[inline(always)]
pub fn add(counter: &Shared<u64>, amount: u64) {
    // SAFETY: the cell is valid to write.
    unsafe {
        asm!("lock *(u64 *)({} + 0) += {}", in(reg) counter.as_ptr(), in(reg) amount, options(nostack))
    };
}

#[inline(always)]
pub fn add_one(counter: &Shared<u32>) {
    add_word(counter, 1);
}

#[inline(always)]
pub fn add_word(counter: &Shared<u32>, amount: u32) {
    // SAFETY: the cell is valid to write.
    unsafe {
        asm!("lock *(u32 *)({} + 0) += {}", in(reg) counter.as_ptr(), in(reg) u64::from(amount), options(nostack))
    };
}

/// A map that is quick for most keys; see [`crate::table`].
pub struct Table<K: 'static, V: 'static> {
    pub front: &'static Array<Slot<K, V>>,
    pub places: u32,
    pub spill: &'static HashMap<K, Slot<K, V>>,
    /// All zeros, and too large for the stack.
    pub blank: &'static Slot<K, V>,
}

impl<K: Key, V: Pod> Table<K, V> {
    #[inline(always)]
    pub fn entry(&self, key: K) -> Option<&'static Shared<V>> {
        let slot = self.front.entry(key.place(self.places))?;
        Some(&if slot.key.get() == key { slot } else { self.spill.entry(key)? }.value)
    }

    /// Makes room for a key that has none. The value is zeros, or as `remove` left it.
    #[inline(always)]
    pub fn insert(&self, key: K) -> Option<&'static Shared<V>> {
        let slot = self.front.entry(key.place(self.places))?;
        // 5.10 has no compare-and-swap. Of two that try at once, at most one reads 1.
        if slot.claims.get() == 0 {
            add(&slot.claims, 1);
            if slot.claims.get() == 1 {
                slot.key.set(key);
                return Some(&slot.value);
            }
            add(&slot.claims, u64::MAX);
        }
        let _ = self.spill.insert(key, self.blank, BPF_NOEXIST.into());
        Some(&self.spill.entry(key)?.value)
    }

    #[inline(always)]
    pub fn remove(&self, key: K) -> Option<()> {
        let slot = self.front.entry(key.place(self.places))?;
        // An interrupt during `insert` can have put it in both.
        let _ = self.spill.remove(key);
        if slot.key.get() != key {
            return None;
        }
        slot.key.set(K::zeroed());
        add(&slot.claims, u64::MAX);
        Some(())
    }
}

/// Declares `threads()`, a [`Table`] by task address. User space sizes it.
#[macro_export]
macro_rules! thread_table {
    ($thread:ty, $flags:expr) => {
        $crate::declare! {
            global THREAD_PLACES: u32;
            global BLANK_THREAD: $crate::table::Slot<u64, $thread>;
            map THREADS_FRONT: aya_ebpf::maps::Array<$crate::table::Slot<u64, $thread>> =
                aya_ebpf::maps::Array::with_max_entries(1, aya_ebpf::bindings::BPF_F_MMAPABLE);
            map THREADS: aya_ebpf::maps::HashMap<u64, $crate::table::Slot<u64, $thread>> =
                aya_ebpf::maps::HashMap::with_max_entries(1, $flags);
        }

        #[inline(always)]
        pub fn threads() -> $crate::kernel::Table<u64, $thread> {
            let places = $crate::kernel::read_once(&THREAD_PLACES);
            $crate::kernel::Table {
                front: &THREADS_FRONT,
                places,
                spill: &THREADS,
                blank: &BLANK_THREAD,
            }
        }
    };
}

/// A ring whose reader polls it now and then. A wakeup per record would cost more than the record.
#[repr(transparent)]
pub struct Ring(RingBuf);

impl Ring {
    pub const fn new(bytes: u32) -> Self {
        Self(RingBuf::with_byte_size(bytes, 0))
    }

    #[inline(always)]
    fn flags(&self) -> u64 {
        let filling =
            self.0.query(BPF_RB_AVAIL_DATA.into()) > self.0.query(BPF_RB_RING_SIZE.into()) / 8;
        u64::from(if filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP })
    }

    #[inline(always)]
    pub fn is_half_full(&self) -> bool {
        self.0.query(BPF_RB_AVAIL_DATA.into()) > self.0.query(BPF_RB_RING_SIZE.into()) / 2
    }

    /// Sends a small record, and wakes the reader if `is_urgent`.
    #[inline(always)]
    pub fn announce<T: Pod>(&self, record: &T, is_urgent: bool) -> Option<()> {
        let flags = if is_urgent { BPF_RB_FORCE_WAKEUP.into() } else { self.flags() };
        self.0.output::<T>(record, flags).ok()
    }

    /// Sends the first `bytes` of a record. `None` if the ring is full.
    #[inline(always)]
    pub fn send<T: Pod>(&self, record: &T, bytes: usize) -> Option<()> {
        let ring = ptr::from_ref(self).cast_mut().cast();
        let flags = self.flags();
        let bytes = crate::opaque(bytes as u64).min(size_of::<T>() as u64);
        // SAFETY: the size is at most the record's.
        (unsafe { bpf_ringbuf_output(ring, ptr::from_ref(record).cast_mut().cast(), bytes, flags) }
            == 0)
            .then_some(())
    }

    /// Sends a record too large for the stack; `fill` must set all of it. `None` if the ring is full.
    #[inline(always)]
    pub fn send_with<T: Pod>(&self, fill: impl FnOnce(&mut T)) -> Option<()> {
        let flags = self.flags();
        let mut entry = self.0.reserve::<T>(0)?;
        // SAFETY: ring memory is initialised, and any bytes are a valid `Pod`.
        fill(unsafe { entry.assume_init_mut() });
        entry.submit(flags);
        Some(())
    }
}
