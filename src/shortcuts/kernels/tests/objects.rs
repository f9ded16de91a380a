//! Taking apart and joining, on objects that clang 21 made for gfx1100 from `samples/module.ll`.
//!
//! `whole.o` is that module's own object. `part.o` is of one part with every function, `moved.o` of the part
//! that the layout then asks for, and `frame.o` of the frame.

use super::super::frame::Frame;
use super::super::join::join;
use super::super::layout::{Layout, lay_out};
use super::super::part::{Part, Sections, Wanted};
use super::super::piece::take_pieces;
use super::*;
use crate::formats::elf::relocatable::{Relocatable, Section, Symbol};

const MODULE: &str = include_str!("samples/module.ll");
const WHOLE: &[u8] = include_bytes!("samples/whole.o");
const PART: &[u8] = include_bytes!("samples/part.o");
const MOVED: &[u8] = include_bytes!("samples/moved.o");
const FRAME: &[u8] = include_bytes!("samples/frame.o");

fn joined(program: &Program, part: &[u8], frame: &[u8]) -> Result<Vec<u8>, Whole> {
    let mut pieces = take_pieces(program, &Part::new(program, Wanted::all(program, Sections::Shared)), part)?;
    if let Layout::Misplaced(wanted) = lay_out(program, Sections::Shared, &pieces)? {
        let part = Part::new(program, wanted);
        for (wanted, piece) in part.wanted.iter().zip(take_pieces(program, &part, MOVED)?) {
            pieces[wanted.function] = piece;
        }
    }
    let Layout::Done(placements) = lay_out(program, Sections::Shared, &pieces)? else {
        return Err(Whole::unexpected("the second layout"));
    };
    Ok(join(program, &Frame::read(program, frame)?, &pieces, &placements)?.write()?)
}

#[test]
fn the_joined_object_is_clangs() {
    assert!(with_program(MODULE, |program| joined(program, PART, FRAME)).unwrap().unwrap() == WHOLE);
}

#[test]
fn what_the_text_does_not_account_for_is_refused() {
    let after = |change: &dyn Fn(&mut Relocatable)| {
        let mut object = Relocatable::read(PART).unwrap();
        change(&mut object);
        with_program(MODULE, |program| joined(program, &object.write().unwrap(), FRAME)).unwrap().err()
    };
    let with_section = after(&|object| {
        object.sections.push(Section { name: b".stack_sizes".into(), ..object.sections[0].clone() })
    });
    assert_eq!(with_section, Some(Whole::unexpected(".stack_sizes")));
    let with_symbol = after(&|object| {
        object.symbols.push(Symbol { name: b"label".into(), ..object.symbols.last().unwrap().clone() })
    });
    assert_eq!(with_symbol, Some(Whole::unexpected("label")));
    let without_call = after(&|object| {
        let id = object.section_named(b".text.k3").unwrap();
        object.sections[id].relocations.clear();
    });
    assert_eq!(without_call, Some(Whole::unexpected("k3")));
    assert!(after(&|object| object.flags ^= 0x100).is_some());
}

#[test]
fn fuzzed_objects_are_joined_without_a_panic() {
    let fuzz = |program: &Program| {
        crate::fuzz::fuzz(vec![PART.into()], &[], |part| Ok(joined(program, part, FRAME)?.len().to_string()))
    };
    with_program(MODULE, fuzz).unwrap();
}
