//! What every plan keeps to.

use stallscope_ebpf::syscalls::{ITEM_BYTES, Operand, Step, when};

use super::*;

fn used(plan: Plan) -> impl Iterator<Item = (usize, Step)> {
    plan.steps.into_iter().enumerate().filter(|(_, step)| step.when != 0)
}

/// Whether a copy or the list follows this argument.
fn reads(decoder: &Decoder, abi: Abi, name: &str, argument: u8) -> bool {
    used(decoder.plan(abi, number(abi, name)))
        .any(|(index, step)| !Plan::DESCRIPTORS.contains(&index) && step.pointer.source == argument)
}

/// The planner itself asserts that no part of a plan overflows.
#[test]
fn every_signature_fits_a_plan_and_six_registers() {
    let decoder =
        Decoder::new(Some(&kernel::btf()), Capture { buffer_bytes: u16::MAX, command_lines: true });
    for (abi, number) in
        Abi::ALL.into_iter().flat_map(|abi| (0..CALLS as i32).map(move |number| (abi, number)))
    {
        let row = decoder.row(abi, number);
        assert!(row.arguments.iter().all(|slot| slot.place.register < 6), "{:?}", row.name);
        for (_, step) in used(decoder.plan(abi, number)) {
            assert!(
                (1..=ITEM_BYTES).contains(&step.limit.into()) && step.command < 6,
                "{:?}",
                row.name
            );
            for operand in [step.pointer, step.count] {
                assert!(matches!(operand.width, 0 | 4 | 8) && operand.source <= Operand::ONE);
                assert!(
                    operand.source != Operand::RESULT || step.when == when::SUCCESS,
                    "{:?}",
                    row.name
                );
            }
        }
    }
}

#[test]
fn the_environment_is_never_read() {
    let decoder = Decoder::new(None, EVERYTHING);
    for abi in Abi::ALL {
        assert!(reads(&decoder, abi, "execve", 1) && reads(&decoder, abi, "execveat", 2));
        assert!(!reads(&decoder, abi, "execve", 2) && !reads(&decoder, abi, "execveat", 3));
    }
}

#[test]
fn no_data_is_read_unless_asked_for() {
    #[rustfmt::skip]
    let data = [
        ("read", 1), ("write", 1), ("pread64", 1), ("pwrite64", 1), ("sendto", 1), ("recvfrom", 1),
        ("setxattr", 2), ("fgetxattr", 2), ("add_key", 2), ("request_key", 2), ("getrandom", 0),
        ("mq_timedsend", 1), ("mq_timedreceive", 1), ("mount", 4), ("finit_module", 1),
    ];
    let (closed, open) = (Decoder::new(None, Capture::default()), Decoder::new(None, EVERYTHING));
    for abi in Abi::ALL {
        for (name, argument) in data {
            assert!(
                reads(&open, abi, name, argument) && !reads(&closed, abi, name, argument),
                "{name}"
            );
        }
        assert!(
            (0..CALLS as i32).all(|number| closed.plan(abi, number).steps[Plan::LIST].when == 0)
        );
        assert!(!reads(&open, abi, "bpf", 1) && !reads(&open, abi, "keyctl", 2));
    }
}
