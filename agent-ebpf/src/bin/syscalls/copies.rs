//! Carries out a call's plan: strings, structs, buffers and lists.

use stallscope_ebpf::{
    checked_once,
    kernel::UserAddress,
    syscalls::{Item, LIST_ITEMS, Operand, Plan, Step, when},
};

use crate::{
    descriptor::copy_descriptor,
    draft::{DRAFTS, Draft, ROOM},
};

// These take the number of a draft, and give `None` where there is no more to do.
checked_once! {
    pub fn augment(side: u32) {
        let draft = DRAFTS.borrow(side)?;
        let when = draft.when;
        let redo = draft.redo;
        for (place, step) in draft.plan()?.steps.iter().enumerate() {
            if u16::from(step.when & when) | redo >> place & 1 != 0 {
                run_step(side, place as u32);
            }
        }
        Some(())
    }

    fn run_step(side: u32, place: u32) {
        let draft = DRAFTS.borrow(side)?;
        let step = draft.step(place).filter(|step| draft.fits_command(step))?;
        let Some(pointer) = draft.value(&step.pointer) else {
            return draft.close(place, unreadable(place));
        };
        if Plan::DESCRIPTORS.contains(&(place as usize)) {
            copy_descriptor(side, place, pointer as u32);
            return Some(());
        }
        if pointer == 0 {
            return None;
        }
        let Some(count) = draft.value(&step.count) else {
            return draft.close(place, unreadable(place));
        };
        if place != Plan::LIST as u32 {
            let size = count.min(u32::MAX.into()) * u64::from(step.unit);
            return copy(draft, step, place, pointer, (step.unit != 0).then_some(size));
        }
        let has_result = draft.when & step.when & when::SUCCESS != 0;
        draft.bytes = if has_result { draft.source(Operand::RESULT) } else { u64::MAX };
        draft.elements = if step.is_iovecs != 0 { count } else { u64::MAX };
        draft.next = pointer;
        draft.flags = 0;
        copy_list(side);
        let draft = DRAFTS.borrow(side)?;
        draft.close(place, Item::END | draft.flags)
    }

    fn copy_list(side: u32) {
        // One more turn than there are items, to see whether the list ends there.
        (0..=LIST_ITEMS as u32).all(|index| copy_element(side, index) != 0).then_some(())
    }

    fn copy_element(side: u32, index: u32) {
        let draft = DRAFTS.borrow(side).filter(|draft| draft.elements != 0)?;
        let step = draft.step(Plan::LIST as u32)?;
        let element = UserAddress(draft.next);
        let width = u64::from(step.unit);
        draft.flags = Item::UNREADABLE;
        let pointer = element.load_word(width)?;
        let size = match step.is_iovecs {
            0 => None,
            _ => Some(element.plus(width).load_word(width)?.min(draft.bytes)),
        };
        draft.flags = 0;
        if size.is_none() && pointer == 0 {
            return None;
        }
        if index == LIST_ITEMS as u32 {
            draft.flags = Item::CUT;
            return None;
        }
        draft.next += if size.is_some() { 2 * width } else { width };
        draft.elements -= 1;
        draft.bytes -= size.unwrap_or(0);
        copy(draft, step, Plan::LIST as u32, pointer, size)
    }
}

#[inline(always)]
fn unreadable(place: u32) -> u8 {
    if place == Plan::LIST as u32 { Item::UNREADABLE | Item::END } else { Item::UNREADABLE }
}

/// Makes an item of `size` bytes, or of a C string.
#[inline(always)]
fn copy(draft: &mut Draft, step: &Step, place: u32, from: u64, size: Option<u64>) -> Option<()> {
    let limit = u64::from(step.limit).min(draft.left());
    let from = UserAddress(from);
    let room = draft.room::<ROOM>()?;
    let whole = match size {
        Some(size) => from.load_bytes(room, size.min(limit)).map(|_| size),
        None => from.load_text(room, limit + 1),
    };
    let Some(whole) = whole else { return draft.close(place, Item::UNREADABLE) };
    draft.advance(whole.min(limit));
    draft.close(place, if whole > limit { Item::CUT } else { 0 })
}
