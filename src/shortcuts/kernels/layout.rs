//! Where each function goes in the finished object.

use std::collections::HashMap;

use super::part::{INSTRUCTION_SIZE, Sections, Wanted};
use super::piece::{KERNEL_ALIGNMENT, Piece};
use super::program::{FunctionId, Program};
use super::whole::Whole;

pub const TEXT: &[u8] = b".text";

pub struct Placement {
    pub function: FunctionId,
    pub section: Vec<u8>,
    pub offset: u64,
}

pub enum Layout {
    /// The functions are in the order in which one compile generates them.
    Done(Vec<Placement>),
    /// These have loops that are aligned more strictly than they are themselves, so their code depends on
    /// where they start. They must be generated again, and the layout is then tried again.
    Misplaced(Vec<Wanted>),
}

/// Returns the functions in the order in which one compile generates them.
fn order(program: &Program, pieces: &[Piece]) -> Result<Vec<FunctionId>, Whole> {
    let mut order = Vec::new();
    for root in &program.roots {
        let mut observed = pieces[root.function].callee_order.clone();
        if root.introduces.len() == 1 {
            observed.push(0);
        }
        let mut sorted = observed.clone();
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..root.introduces.len()) {
            return Err(Whole::unexpected(program.functions[root.function].name));
        }
        order.extend(observed.into_iter().map(|nth| root.introduces[nth]));
        order.push(root.function);
    }
    Ok(order)
}

/// The end of a section so far.
#[derive(Default)]
struct End {
    offset: u64,
    /// A function since the last kernel is to be generated again, and may then have another size.
    is_uncertain: bool,
}

/// `pieces` has one piece for each function.
pub fn lay_out(program: &Program, sections: Sections, pieces: &[Piece]) -> Result<Layout, Whole> {
    let mut ends: HashMap<Vec<u8>, End> = HashMap::new();
    let (mut placements, mut misplaced) = (Vec::new(), Vec::new());
    for id in order(program, pieces)? {
        let (function, piece) = (&program.functions[id], &pieces[id]);
        let section = match (sections.is_shared_by(function), &piece.section_prefix[..]) {
            (true, b".text.") => TEXT.to_vec(),
            (true, prefix) => prefix.to_vec(),
            (false, prefix) => [prefix, function.name].concat(),
        };
        let end = ends.entry(section.clone()).or_default();
        let offset = end.offset.next_multiple_of(piece.alignment);
        end.offset = offset + piece.code.len() as u64;
        end.is_uncertain &= piece.alignment < KERNEL_ALIGNMENT;
        let period = piece.section_alignment;
        if !end.is_uncertain && offset % period != piece.offset % period {
            // A piece that was generated at a given offset cannot tell an alignment of its own.
            if piece.alignment != INSTRUCTION_SIZE {
                return Err(Whole::unexpected(function.name));
            }
            end.is_uncertain = true;
            misplaced.push(Wanted { function: id, offset: period + offset % period });
        }
        placements.push(Placement { function: id, section, offset });
    }
    Ok(if misplaced.is_empty() { Layout::Done(placements) } else { Layout::Misplaced(misplaced) })
}
