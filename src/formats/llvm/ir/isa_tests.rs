//! Follows `__oclc_ISA_version`, by which the device libraries tell GPUs apart, to each comparison of it.

use std::collections::HashMap;

use bstr::ByteSlice;

const VERSION: &str = "@__oclc_ISA_version";

pub struct IsaTests<'a> {
    versions: &'a [u32],
    /// For each version, whether it has decided as the first so far.
    is_alike: Vec<bool>,
    /// The registers of this function that come of the version, with their value under each.
    registers: HashMap<Vec<u8>, Vec<i32>>,
    /// The values that an open `switch` chooses by.
    switched: Option<Vec<i32>>,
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
        Self { versions, is_alike: vec![true; versions.len()], registers: HashMap::new(), switched: None }
    }

    pub fn add_line(&mut self, line: &[u8]) {
        if line.starts_with(b"}") {
            self.registers.clear();
        }
        if self.switched.is_some() {
            if self.follow_case(line).is_none() {
                self.is_alike[1..].fill(false);
            }
            return;
        }
        let is_followed = |at: usize| self.registers.contains_key(name_at(&line[at + 1..]));
        let uses_it = self.versions.len() > 1
            && (line.contains_str(VERSION) && !line.starts_with(VERSION.as_bytes())
                || !self.registers.is_empty() && line.find_iter("%").any(is_followed));
        if uses_it && self.follow(line).is_none() {
            self.is_alike[1..].fill(false);
        }
    }

    fn decide(&mut self, outcomes: &[i32]) {
        self.is_alike
            .iter_mut()
            .zip(outcomes)
            .for_each(|(is_alike, outcome)| *is_alike &= *outcome == outcomes[0]);
    }

    fn follow_case(&mut self, line: &[u8]) -> Option<()> {
        let values = self.switched.take()?;
        if line.trim_ascii_start().starts_with(b"]") {
            return Some(());
        }
        let case: i32 =
            line.trim_ascii().strip_prefix(b"i32 ")?.split_once_str(",")?.0.to_str().ok()?.parse().ok()?;
        self.decide(&values.iter().map(|&value| i32::from(value == case)).collect::<Vec<_>>());
        self.switched = Some(values);
        Some(())
    }

    /// None for a use that is neither a load, a copy, arithmetic with a constant, nor a comparison with one.
    fn follow(&mut self, line: &[u8]) -> Option<()> {
        if let Some(rest) = line.trim_ascii().strip_prefix(b"switch i32 %") {
            self.switched = Some(self.registers.get(name_at(rest))?.clone());
            return Some(());
        }
        let (result, instruction) = line.trim_ascii().strip_prefix(b"%")?.split_once_str(" = ")?;
        let words: Vec<&[u8]> = instruction.split_str(", !").next()?.fields().collect();
        let values: Vec<i32> = match words[..] {
            [b"load", b"i32,", ..] if line.contains_str(VERSION) => {
                self.versions.iter().map(|&version| version as i32).collect()
            }
            [b"freeze", b"i32", register] => self.registers.get(register.strip_prefix(b"%")?)?.clone(),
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
            self.decide(&values);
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

/// Returns the name of a register, which `text` starts with.
fn name_at(text: &[u8]) -> &[u8] {
    let end = text.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"._$-".contains(byte));
    &text[..end.unwrap_or(text.len())]
}
