//! The user part of a sample, which only its own thread can read.

use stallscope_ebpf::{
    checked_once,
    kernel::{
        Context, Lookup, UserAddress, current_task_address, now, read_once, take_user_stack,
        user_registers,
    },
    offcpu::KERNEL_FRAMES,
    opaque,
    python::Python,
    shared::Shared,
    unwinding::{
        ADDRESS_MASK, PAGE_BYTES, Program, Recipe, STACK_PAGES, USER_FRAMES, digest, pace, walk,
    },
};

use crate::maps::{PACE, PROGRAMS, RECIPES, SAMPLE, Sample, WAITS};

/// How much unused allowance for copies can be saved up.
const BURST: u64 = 2_000_000_000;

#[inline(always)]
pub fn user_frames(sample: &mut Sample) -> Option<&mut [u64; USER_FRAMES]> {
    let depth = (opaque(read_once(&sample.wait.kernel_depth).into()) as usize).min(KERNEL_FRAMES);
    sample.frames[depth..].first_chunk_mut()
}

/// Fills in this entry of `SAMPLE`. Without `may_read`, only the kernel's own walk touches the stack.
#[inline(always)]
pub fn take(context: Context, entry: u32, may_read: bool) -> Option<()> {
    if may_read {
        recognise(entry.into());
    }
    let sample = SAMPLE.borrow(entry)?;
    if read_once(&sample.wait.walk) < walk::UNWOUND_IN_PART {
        sample.wait.user_depth =
            take_user_stack(context, Shared::from_mut(user_frames(sample)?)) as u32;
    }
    if may_read {
        add_python_frames(entry.into());
        copy_stack(entry.into());
    }
    Some(())
}

#[inline(always)]
fn program_key(sample: &Sample) -> u64 {
    Program::key(sample.wait.thread_info.pid, sample.wait.process_start, sample.wait.execs)
}

#[inline(always)]
fn python_of(sample: &Sample) -> Option<Python> {
    Some(PROGRAMS.entry(program_key(sample))?.get().python).filter(|found| found.interpreter != 0)
}

#[inline(always)]
fn word(address: u64) -> Option<u64> {
    UserAddress(address).load_word(8)
}

checked_once! {
    fn recognise(entry: u64) {
        let sample = SAMPLE.borrow(entry as u32)?;
        user_registers(current_task_address(), &mut sample.wait.registers);
        let program = program_key(sample);
        // Outside a system call, few stacks come again.
        if sample.wait.call < 0
            && PROGRAMS.entry(program).is_some_and(|known| known.get().has_pointers != 0)
        {
            sample.wait.walk = walk::POINTERS_SUFFICE;
            return Some(());
        }
        let key = Recipe::key(program, &sample.wait.registers);
        (0..Recipe::WAYS).any(|way| follow_recipe(entry, key.wrapping_add(way)) != 0).then_some(())
    }

    fn follow_recipe(entry: u64, key: u64) {
        let recipe = RECIPES.entry(key)?;
        let sample = SAMPLE.borrow(entry as u32)?;
        let registers = sample.wait.registers;
        let frames = user_frames(sample)?;
        frames[0] = registers.instruction;
        let mut sum = 0;
        for index in 0..USER_FRAMES - 1 {
            if index >= recipe.count.get() as usize {
                break;
            }
            let address = ADDRESS_MASK & match recipe.places[index].get() {
                Recipe::IN_REGISTER if index == 0 => registers.link,
                place => word(registers.stack.wrapping_add(place.into()))?,
            };
            frames[index + 1] = address;
            sum = digest(sum, address);
        }
        (sum == recipe.digest.get()).then(|| {
            sample.wait.user_depth = recipe.count.get() + 1;
            sample.wait.walk = recipe.walk.get();
        })
    }

    fn add_python_frames(entry: u64) {
        let sample = SAMPLE.borrow(entry as u32)?;
        let thread = python_of(sample)?.thread(sample.wait.registers.thread, word)?;
        (walk_python_frames(entry, thread) != 0).then_some(())
    }

    fn walk_python_frames(entry: u64, thread: u64) {
        let sample = SAMPLE.borrow(entry as u32)?;
        let python = python_of(sample)?;
        let Sample { wait, frames, .. } = sample;
        let first = opaque(u64::from(wait.kernel_depth) + u64::from(wait.user_depth)) as usize;
        let codes = &mut frames[first.min(KERNEL_FRAMES + USER_FRAMES)..];
        python.frames(thread, word, |depth, code| {
            if let Some(place) = codes.get_mut(depth) {
                *place = code;
                wait.python_depth = depth as u32 + 1;
            }
        })
    }

    fn copy_stack(entry: u64) {
        let sample = SAMPLE.borrow(entry as u32)?;
        // The kernel's workers for io_uring have no user registers.
        if sample.wait.walk != walk::POINTERS || sample.wait.registers.stack == 0 || WAITS.is_half_full() {
            return None;
        }
        let (spent, now) = (PACE.entry(pace::COPIED_UNTIL)?, now());
        if spent.get() >= now + BURST {
            return None;
        }
        spent.set(spent.get().max(now) + PACE.entry(pace::COPY_GAP)?.get());
        // A buffer that was never written leaves a hole, so one failure isn't the end.
        for page in 0..STACK_PAGES {
            let start = UserAddress(sample.wait.registers.first_page()).plus((page * PAGE_BYTES) as u64);
            if start.load_bytes(&mut sample.stack[page], PAGE_BYTES as u64).is_some() {
                sample.wait.stack_pages = page as u32 + 1;
            }
        }
        Some(())
    }
}
