//! Writes a unit id into the symbols of a host object that was compiled with a stand-in for it.

use bstr::ByteSlice;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_SYMTAB};
use object::read::elf::{FileHeader, SectionHeader};

/// Clang puts a hash of the id into names. This one's has no letters, so that no identifier can be
/// the end of it, and share its bytes in a string table.
pub const STAND_IN: &str = "hipdrv-377";
const STAND_IN_HASH: &[u8] = b"9332621452468235";

pub fn parse(id: &str) -> Result<String, &'static str> {
    let is_id = id.len() == STAND_IN_HASH.len() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| id.to_owned()).ok_or("a unit id has 16 hexadecimal digits")
}

/// None if `host` was not compiled with the stand-in, or if another name would change too.
pub fn with_id(host: &[u8], id: &str) -> Option<Vec<u8>> {
    let sections = FileHeader64::<LE>::parse(host).ok()?.sections(LE, host).ok()?;
    let symbols = sections.symbols(LE, host, SHT_SYMTAB).ok()?;
    let mut renamed = host.to_vec();
    if symbols.is_empty() {
        return Some(renamed);
    }
    let table = sections.section(symbols.string_section()).ok()?;
    let (start, names) = (table.sh_offset(LE) as usize, table.data(LE, host).ok()?);
    let mut own = names.split_str("\0").filter(|name| name.contains_str("__hip_cuid_"));
    own.all(|name| name.contains_str(STAND_IN_HASH)).then_some(())?;
    for at in names.find_iter(STAND_IN_HASH).filter(|&at| names[..at].ends_with(b"_")) {
        let hash = at..at + STAND_IN_HASH.len();
        let name = names[..at].rsplit_str("\0").next()?;
        let mut starts = symbols.iter().map(|symbol| symbol.st_name.get(LE) as usize);
        (name.contains_str("__hip_") && !starts.any(|other| other + 1 == at || hash.contains(&other)))
            .then_some(())?;
        renamed
            .get_mut(start + hash.start..start + hash.end)
            .filter(|old| old.len() == id.len())?
            .copy_from_slice(id.as_bytes());
    }
    Some(renamed)
}

#[cfg(test)]
mod tests {
    use md5::{Digest, Md5};
    use object::{Object, ObjectSymbol};

    use super::*;

    const ID: &str = "0123456789abcdef";

    fn object_with(names: &[&str]) -> Vec<u8> {
        use object::write::{Object, Symbol, SymbolSection};
        use object::{Architecture, BinaryFormat, Endianness, SymbolFlags, SymbolKind, SymbolScope};
        let mut file = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        for name in names {
            file.add_symbol(Symbol {
                name: name.replace('#', STAND_IN_HASH.to_str().unwrap()).into(),
                value: 0,
                size: 0,
                kind: SymbolKind::Data,
                scope: SymbolScope::Dynamic,
                weak: false,
                section: SymbolSection::Absolute,
                flags: SymbolFlags::None,
            });
        }
        file.write().unwrap()
    }

    fn renamed(names: &[&str]) -> Option<Vec<String>> {
        let data = with_id(&object_with(names), ID)?;
        let file = object::File::parse(&*data).unwrap();
        Some(file.symbols().map(|symbol| symbol.name().unwrap().replace(ID, "#")).collect())
    }

    #[test]
    fn the_stand_ins_hash_is_clangs() {
        let hash = u64::from_le_bytes(Md5::digest(STAND_IN)[..8].try_into().unwrap());
        assert_eq!(format!("{hash:x}").as_bytes(), STAND_IN_HASH);
    }

    #[test]
    fn only_hips_own_names_change() {
        let names = ["f", "__hip_cuid_#", "__hip_gpubin_handle_#", "x9332621452468235"];
        assert_eq!(renamed(&names).unwrap(), names);
        assert_eq!(renamed(&[]).unwrap(), [""; 0]);
        for other in ["235", "_#", "table_#", "__hip_cuid_abc"] {
            assert_eq!(renamed(&["__hip_cuid_#", other]), None, "{other}");
        }
    }

    #[test]
    fn a_damaged_object_is_no_panic() {
        let host = object_with(&["f", "__hip_cuid_#"]);
        let damaged = crate::formats::mutation::damaged(&host, 3000);
        assert!(damaged.filter_map(|host| with_id(&host, ID)).count() > 0);
    }
}
