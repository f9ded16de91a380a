//! Follows `__oclc_ISA_version`, by which the device libraries tell GPUs apart, to each comparison of it.

use std::collections::HashMap;

use bstr::ByteSlice;

use super::digest::name_at;

const VERSION: &str = "@__oclc_ISA_version";

pub struct IsaTests<'a> {
    versions: &'a [u32],
    /// For each version, whether it has decided as the first so far.
    is_alike: Vec<bool>,
    /// The registers of this function that come of the version, with their value under each.
    registers: HashMap<Vec<u8>, Vec<i32>>,
}

fn apply(operation: &[u8], predicate: &[u8], value: i32, constant: i32) -> Option<i32> {
    let order = if predicate.starts_with(b"u") {
        (value as u32).cmp(&(constant as u32))
    } else {
        value.cmp(&constant)
    };
    Some(match (operation, predicate) {
        (b"add", _) => value.wrapping_add(constant),
        (b"and", _) => value & constant,
        (b"icmp", b"eq" | b"ne") => order.is_eq().into(),
        (b"icmp", b"ult" | b"slt" | b"uge" | b"sge") => order.is_lt().into(),
        (b"icmp", b"ugt" | b"sgt" | b"ule" | b"sle") => order.is_gt().into(),
        _ => return None,
    })
}

impl<'a> IsaTests<'a> {
    pub fn new(versions: &'a [u32]) -> Self {
        Self { versions, is_alike: vec![true; versions.len()], registers: HashMap::new() }
    }

    pub fn add_line(&mut self, line: &[u8]) {
        if line.starts_with(b"}") {
            self.registers.clear();
        }
        let is_followed = |at: usize| self.registers.contains_key(name_at(&line[at + 1..]));
        let uses_it = self.versions.len() > 1
            && (line.contains_str(VERSION) && !line.starts_with(VERSION.as_bytes())
                || !self.registers.is_empty() && line.find_iter("%").any(is_followed));
        if uses_it && self.follow(line).is_none() {
            self.is_alike[1..].fill(false);
        }
    }

    /// None for a use that is neither a load, arithmetic with a constant, nor a comparison with one.
    fn follow(&mut self, line: &[u8]) -> Option<()> {
        let (result, instruction) = line.trim_ascii().strip_prefix(b"%")?.split_once_str(" = ")?;
        let words: Vec<&[u8]> = instruction.split_str(", !").next()?.fields().collect();
        let values: Vec<i32> = match words[..] {
            [b"load", b"i32,", ..] if line.contains_str(VERSION) => {
                self.versions.iter().map(|&version| version as i32).collect()
            }
            [operation, .., b"i32", register, constant] => {
                let (predicate, constant) = (words[words.len() - 4], constant.to_str().ok()?.parse().ok()?);
                let values = self.registers.get(register.strip_prefix(b"%")?.strip_suffix(b",")?)?;
                values
                    .iter()
                    .map(|&value| apply(operation, predicate, value, constant))
                    .collect::<Option<_>>()?
            }
            _ => return None,
        };
        if words[0] == b"icmp" {
            self.is_alike
                .iter_mut()
                .zip(&values)
                .for_each(|(is_alike, value)| *is_alike &= *value == values[0]);
        } else {
            self.registers.insert(result.to_vec(), values);
        }
        Some(())
    }

    pub fn alike(&self) -> Vec<u32> {
        self.versions
            .iter()
            .zip(&self.is_alike)
            .filter(|(_, is_alike)| **is_alike)
            .map(|(version, _)| *version)
            .collect()
    }
}
