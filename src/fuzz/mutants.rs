//! Proptest strategies for changed copies of a sample.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

#[derive(Debug, Clone)]
pub struct Mutant {
    parent: Index,
    edits: Vec<(Index, Mutation)>,
}

#[derive(Debug, Clone)]
enum Mutation {
    /// Puts these bytes in the place of that many.
    Replace(usize, Vec<u8>),
    /// Puts a piece of another sample in: which, from where, and how long.
    Borrow(Index, Index, usize),
    EndWordWith(Vec<u8>),
    /// Gives a field of this width a value near one at which sums overflow or bounds are missed.
    SetNumber(usize, Near, i64),
}

#[derive(Debug, Clone)]
enum Near {
    OldValue,
    Size,
    Offset(Index),
    Value(u64),
}

/// Given `tokens`, most edits put one in. Without, many change a number.
pub fn mutants(tokens: &[&[u8]]) -> impl Strategy<Value = Mutant> + use<> {
    let of_any_format = prop_oneof![
        2 => any::<u8>().prop_map(|byte| Mutation::Replace(1, vec![byte])),
        2 => prop_oneof![0..24usize, Just(usize::MAX)].prop_map(|count| Mutation::Replace(count, vec![])),
        1 => (any::<[Index; 2]>(), 0..80usize).prop_map(|([of, at], length)| Mutation::Borrow(of, at, length)),
    ];
    let edit = if tokens.is_empty() {
        prop_oneof![5 => of_any_format, 7 => number_edits()].boxed()
    } else {
        prop_oneof![1 => of_any_format, 4 => token_edits(tokens)].boxed()
    };
    (any::<Index>(), vec((any::<Index>(), edit), 1..5)).prop_map(|(parent, edits)| Mutant { parent, edits })
}

fn number_edits() -> impl Strategy<Value = Mutation> {
    let near = prop_oneof![
        2 => Just(Near::OldValue),
        1 => Just(Near::Size),
        1 => any::<Index>().prop_map(Near::Offset),
        3 => prop_oneof![Just(0), Just(u64::MAX), (0..64).prop_map(|bit| 1u64 << bit)].prop_map(Near::Value),
    ];
    (select(&[1, 2, 4, 8][..]), near, -2..=2i64)
        .prop_map(|(width, near, by)| Mutation::SetNumber(width, near, by))
}

fn token_edits(tokens: &[&[u8]]) -> impl Strategy<Value = Mutation> + use<> {
    let token = select(tokens.iter().map(|token| token.to_vec()).collect::<Vec<_>>());
    prop_oneof![
        1 => token.clone().prop_map(|token| Mutation::Replace(0, token)),
        1 => token.clone().prop_map(Mutation::EndWordWith),
        2 => token.prop_map(|token| Mutation::EndWordWith([b" ", &token[..]].concat())),
    ]
}

impl Mutant {
    pub fn of(&self, parents: &[Vec<u8>]) -> Vec<u8> {
        let mut data = self.parent.get(parents).clone();
        for (place, edit) in &self.edits {
            let (size, at) = (data.len(), place.index(data.len() + 1));
            let (start, length, new) = match edit {
                Mutation::Replace(length, bytes) => (at, *length, bytes.clone()),
                Mutation::Borrow(of, from, length) => {
                    let other = of.get(parents);
                    (at, 0, other.iter().skip(from.index(other.len() + 1)).take(*length).copied().collect())
                }
                Mutation::EndWordWith(bytes) => {
                    (memchr::memchr(b' ', &data[at..]).map_or(size, |rest| at + rest), 0, bytes.clone())
                }
                Mutation::SetNumber(width, near, by) => {
                    let start = at / width * width;
                    let field = data[start..].iter().take(*width);
                    let base = match near {
                        Near::OldValue => field.rfold(0, |value, &byte| value << 8 | u64::from(byte)),
                        Near::Size => size as u64,
                        Near::Offset(offset) => offset.index(size + 1) as u64,
                        Near::Value(value) => *value,
                    };
                    (start, *width, base.wrapping_add_signed(*by).to_le_bytes()[..*width].to_vec())
                }
            };
            data.splice(start..size.min(start.saturating_add(length)), new);
        }
        data
    }
}
