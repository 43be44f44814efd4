//! Function names, from a synthetic recording of this very program.

use std::{env, fs, hint::black_box};

use crate::{support::*, synthetic::*};

#[inline(never)]
fn caller(number: u64) -> u64 {
    black_box(callee(black_box(number))) + 1
}

#[inline(never)]
fn callee(number: u64) -> u64 {
    black_box(number) * 3
}

/// The start, length and file offset of the mapping that holds an address.
fn mapping_of(address: u64) -> [u64; 3] {
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut all = maps.lines().map(|line| {
        let words: Vec<_> = line.split([' ', '-']).collect();
        let offset = line.split(' ').nth(2).unwrap();
        [hex(words[0]), hex(words[1]) - hex(words[0]), hex(offset)]
    });
    all.find(|[start, length, _]| (*start..start + length).contains(&address)).unwrap()
}

#[test]
fn branches_are_named_only_from_the_binary_that_was_recorded() {
    let [from, to] = [caller, callee].map(|function| function as usize as u64);
    let (folder, mut recording) = (Folder::with(&[]), Recording::new(&[(BRANCH_STACK, ANY)]));
    let (program, [start, length, offset]) = (folder.path("program"), mapping_of(from));
    fs::copy(env::current_exe().unwrap(), &program).unwrap();
    recording.map(1, 7, [start, length, offset], program.to_str().unwrap());
    recording.sample(0, 2, 7, &[[from + 4, to, 2]]);
    fs::write(folder.path(DATA), recording.file()).unwrap();
    let ends = |file| ["from", "to"].map(|end| folder.json(file)["hottest"][0][end].take());
    let offsets =
        [from + 4, to].map(|address| format!("[program]+{:#x}", address - start + offset));
    assert_eq!(ends(DATA), offsets);

    // This adds the list of build IDs with which `perf record` ends a file.
    let Some(_) = folder.perf(&format!("inject -b -i {DATA} -o listed")) else { return };
    assert_eq!(ends("listed"), ["lbr::names::caller+0x4", "lbr::names::callee+0x0"]);
    fs::copy(env!("CARGO_BIN_EXE_stallscope"), &program).unwrap();
    assert_eq!(ends("listed"), offsets);
}

#[test]
fn a_path_stays_text_and_an_exec_ends_its_mapping() {
    let mut recording = Recording::new(&[(BRANCH_STACK, ANY)]);
    recording.map(1, 7, [0x1000, 0x1000, 0], "/absent/a\x1b[2J\"\n");
    recording.sample(0, 2, 7, &[[0x1001, 0x1002, 2]]);
    recording.exec(3, 7);
    recording.sample(0, 4, 7, &[[0x1003, 0x1004, 2]]);
    let folder = Folder::with(&recording.file());
    let (text, _) = folder.run(&[DATA], 0);
    assert_mentions(&text, r#"[a\u{1b}[2J"\n]+0x1 "#);
    assert_mentions(&text, " 0x1003 ");
    assert_eq!(folder.json(DATA)["hottest"][1]["to"], "[a\x1b[2J\"\n]+0x2");
}
