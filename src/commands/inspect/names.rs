//! Kernel names. A library repeats each for every GPU, so each is stored once, and demangled when first shown.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Back-references let a short symbol expand exponentially.
const MAX_NAME_LENGTH: usize = 1 << 20;
/// This is above the demangler's default, to leave room for deeply nested template libraries.
const MAX_DEPTH: u32 = 256;

#[derive(Debug)]
pub struct KernelName {
    pub symbol: String,
    demangled: OnceLock<String>,
}

impl KernelName {
    /// Demangled where possible, else the symbol.
    pub fn text(&self) -> &str {
        self.demangled.get_or_init(|| {
            let plain = without_unit_id(&self.symbol);
            demangle(plain).unwrap_or_else(|| plain.into())
        })
    }
}

#[derive(Default)]
pub struct KernelNames(HashMap<String, Arc<KernelName>>);

impl KernelNames {
    pub fn of(&mut self, symbol: &str) -> Arc<KernelName> {
        if let Some(name) = self.0.get(symbol) {
            return name.clone();
        }
        let name = Arc::new(KernelName { symbol: symbol.into(), demangled: OnceLock::new() });
        self.0.insert(symbol.to_owned(), name.clone());
        name
    }
}

pub fn serialize<S: serde::Serializer>(name: &Arc<KernelName>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map([("name", name.text()), ("symbol", &name.symbol)])
}

/// A demangled name up to its template arguments or parameters.
pub fn stem(name: &str) -> &str {
    let opens = |&(at, _): &(usize, &str)| !name[at..].starts_with("(anonymous namespace)");
    name.match_indices(['<', '(']).find(opens).map_or(name, |(at, _)| &name[..at])
}

/// Under `-fgpu-rdc` clang makes a static kernel's symbol unique with a hash that differs between builds.
pub fn without_unit_id(symbol: &str) -> &str {
    let parts = symbol.split_once(".intern.").or_else(|| symbol.split_once(".static."));
    parts.map_or(symbol, |(plain, _)| plain)
}

fn demangle(symbol: &str) -> Option<String> {
    // Without the prefix the demangler would take a C kernel named `f` for the type `float`.
    symbol.strip_prefix("_Z")?;
    let parsed =
        Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
    let mut name = Bounded(String::new());
    // Every kernel returns void.
    let options = DemangleOptions::new().no_return_type().recursion_limit(MAX_DEPTH);
    parsed.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_LENGTH { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demangles_only_what_is_mangled() {
        for (symbol, name) in [
            ("_Z4fillIfEvPT_", "fill<float>(float*)"),
            ("_ZL1kPi.intern.5deb3dd7f4dfd243", "k(int*)"),
            ("f", "f"),
            ("_Z999", "_Z999"),
        ] {
            assert_eq!(KernelNames::default().of(symbol).text(), name);
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_step_stays_mangled() {
        let steps =
            "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|last| format!("S0_IS{last}_S{last}_E"));
        let symbol = format!("_Z1k1a1bIS_S_E{}", steps.collect::<String>());
        assert!(KernelNames::default().of(&symbol[..25]).text().ends_with("b<b<a, a>, b<a, a> >)"));
        assert_eq!(KernelNames::default().of(&symbol).text(), symbol);
    }
}
