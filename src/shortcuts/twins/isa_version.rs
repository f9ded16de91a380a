//! Follows `__oclc_ISA_version`, by which the device libraries tell GPUs apart, to each comparison of it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use bstr::ByteSlice;

use crate::formats::llvm::ir::for_each_line;

const VERSION: &str = "@__oclc_ISA_version";

/// Lists those of `versions` under which the IR decides as under the first. That is none if its strings or its
/// assembly may tell one GPU from another.
fn alike(ir: impl BufRead, versions: &[u32]) -> io::Result<Vec<u32>> {
    let (mut uses, mut names_a_gpu) = (VersionUses::new(versions), false);
    for_each_line(ir, |line| {
        let is_string = line.is_rest || line.text.starts_with(b"@") && line.text.contains_str(" c\"");
        names_a_gpu |= (is_string || line.is_assembly) && line.text.contains_str("gfx");
        names_a_gpu |= line.is_assembly && line.text.contains_str(".amdgcn.");
        uses.add_line(line.text);
    })?;
    let alike = versions.iter().zip(uses.is_alike).filter(|(_, is_alike)| *is_alike && !names_a_gpu);
    Ok(alike.map(|(version, _)| *version).collect())
}

pub fn alike_in_file(ir: &Path, versions: &[u32]) -> io::Result<Vec<u32>> {
    alike(BufReader::with_capacity(64 << 10, File::open(ir)?), versions)
}

/// Returns the register's name that `text` starts with.
fn name_at(text: &[u8]) -> &[u8] {
    &text[..text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"._$-".contains(byte)).count()]
}

struct VersionUses<'a> {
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

impl<'a> VersionUses<'a> {
    fn new(versions: &'a [u32]) -> Self {
        Self { versions, is_alike: vec![true; versions.len()], registers: HashMap::new(), switched: None }
    }

    fn add_line(&mut self, line: &[u8]) {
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
        for (is_alike, outcome) in self.is_alike.iter_mut().zip(outcomes) {
            *is_alike &= *outcome == outcomes[0];
        }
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
}

#[cfg(test)]
mod tests {
    use super::*;

    fn using(uses: &str) -> String {
        format!(
            "define void @f() {{\n  %1 = load i32, ptr addrspace(4) @__oclc_ISA_version, align 4\n{uses}\n}}\n"
        )
    }

    #[test]
    fn versions_are_alike_only_on_one_side_of_each_threshold() {
        let cases: [(&str, &[u32]); 7] = [
            ("  %2 = icmp samesign ult i32 %1, 10000", &[9000, 9002, 9009]),
            ("  %2 = freeze i32 %1\n  %3 = icmp sgt i32 %2, 9005", &[9000, 9002]),
            ("  %2 = add nsw i32 %1, -9002\n  %3 = icmp ult i32 %2, 3", &[9000, 9009]),
            (
                "  switch i32 %1, label %9 [\n    i32 8001, label %8\n    i32 9002, label %8\n  ]",
                &[9000, 9009],
            ),
            ("  store i32 %1, ptr %0", &[9000]),
            ("  call void asm \"s_nop .amdgcn.gfx_generation_stepping\", \"\"()", &[]),
            ("@s = constant [7 x i8] c\"gfx900\\00\"", &[]),
        ];
        for (uses, versions) in cases {
            assert_eq!(alike(using(uses).as_bytes(), &[9000, 9002, 9009]).unwrap(), versions, "{uses}");
        }
    }

    #[test]
    fn fuzzed_text_is_read_without_a_panic() {
        let tokens = ["\n", "%", " = ", "}", "]", " i32 ", VERSION, "switch i32 %1"].map(str::as_bytes);
        let sample = using("  %2 = add nsw i32 %1, -9002\n  %3 = icmp ult i32 %2, 3");
        crate::fuzz::fuzz(vec![sample.into()], &tokens, |text| Ok(alike(text, &[1, 2])?.len().to_string()));
    }
}
