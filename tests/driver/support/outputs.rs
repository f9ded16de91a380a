//! Compares a file that hipdrv wrote with the one that clang wrote.

use std::collections::{BTreeMap, BTreeSet};

use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationTarget};

/// Files are compared by their bytes, but for two kinds. An object that got its GPU code afterwards has
/// that at another place in the file, and so is compared by all but places. A program with `-fgpu-rdc`
/// code has an object of hipdrv's making in it, and is compared by its fat binary and what it exports.
fn facts(data: &[u8], is_rdc: bool) -> BTreeMap<String, String> {
    let hash = |bytes: &[u8]| blake3::hash(bytes).to_string();
    let has_gpu_code = |file: &object::File| {
        let names = [".hip_fatbin", ".llvm.offloading", "__CLANG_OFFLOAD_BUNDLE__"];
        file.sections().any(|section| names.iter().any(|name| section.name().unwrap().starts_with(name)))
    };
    let file = object::File::parse(data).ok().filter(has_gpu_code);
    let Some(file) = file.filter(|file| is_rdc || file.kind() == ObjectKind::Relocatable) else {
        return [("bytes".to_owned(), hash(data))].into();
    };
    let mut facts = BTreeMap::new();
    let mut add = |name: &str, fact: String| {
        let key = (0..).map(|count| format!("{name} {count}")).find(|key| !facts.contains_key(key)).unwrap();
        facts.insert(key, fact);
    };
    if file.kind() != ObjectKind::Relocatable {
        add(".hip_fatbin", hash(file.section_by_name(".hip_fatbin").unwrap().data().unwrap()));
        let names = file.dynamic_symbols().map(|symbol| (symbol.name().unwrap(), symbol.is_undefined()));
        names.for_each(|(name, is_undefined)| add(name, is_undefined.to_string()));
        return facts;
    }
    let place = |symbol: &object::Symbol| {
        let section = symbol.section_index().map(|index| file.section_by_index(index).unwrap());
        format!("{} in {:?}", symbol.name().unwrap(), section.as_ref().map(|section| section.name().unwrap()))
    };
    for section in file.sections().filter(|section| section.kind() != object::SectionKind::Metadata) {
        let name = section.name().unwrap();
        add(
            name,
            format!(
                "{:?} {} {} {}",
                section.flags(),
                section.align(),
                section.size(),
                hash(section.data().unwrap())
            ),
        );
        for (at, relocation) in section.relocations() {
            let target = match relocation.target() {
                RelocationTarget::Symbol(index) => place(&file.symbol_by_index(index).unwrap()),
                other => format!("{other:?}"),
            };
            add(
                &format!("relocation {name}+{at}"),
                format!("{:?} {target} {}", relocation.flags(), relocation.addend()),
            );
        }
    }
    for symbol in file.symbols().filter(|symbol| symbol.kind() != object::SymbolKind::Section) {
        add(&place(&symbol), format!("{} {} {:?}", symbol.address(), symbol.size(), symbol.flags()));
    }
    facts
}

/// The sections, relocations and symbols in which two outputs differ.
pub fn differences(ours: &[u8], theirs: &[u8], is_rdc: bool) -> BTreeSet<String> {
    let (ours, theirs) = (facts(ours, is_rdc), facts(theirs, is_rdc));
    ours.keys().chain(theirs.keys()).filter(|key| ours.get(*key) != theirs.get(*key)).cloned().collect()
}
