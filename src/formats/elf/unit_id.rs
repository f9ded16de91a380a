//! Writes a unit id into the symbols of a host object that was compiled with a stand-in for it.

use std::io::{self, Write};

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

/// Returns where the stand-in lies in `host`, in order, or `None` if `host` was not compiled with it or
/// another name would change too.
pub fn places(host: &[u8]) -> Option<Vec<usize>> {
    let sections = FileHeader64::<LE>::parse(host).ok()?.sections(LE, host).ok()?;
    let symbols = sections.symbols(LE, host, SHT_SYMTAB).ok()?;
    if symbols.is_empty() {
        return Some(Vec::new());
    }
    let table = sections.section(symbols.string_section()).ok()?;
    let (start, names) = (table.sh_offset(LE) as usize, table.data(LE, host).ok()?);
    let mut own = names.split_str("\0").filter(|name| name.contains_str("__hip_cuid_"));
    if !own.all(|name| name.contains_str(STAND_IN_HASH)) {
        return None;
    }
    let place = |at: usize| {
        let hash = at..at + STAND_IN_HASH.len();
        let name = names[..at].rsplit_str("\0").next()?;
        let mut starts = symbols.iter().map(|symbol| symbol.st_name.get(LE) as usize);
        (name.contains_str("__hip_") && !starts.any(|other| other + 1 == at || hash.contains(&other)))
            .then_some(start + at)
    };
    names.find_iter(STAND_IN_HASH).filter(|&at| names[..at].ends_with(b"_")).map(place).collect()
}

/// Passes an object on to `out` with `id` at each of `places`, so that a large one is never held in memory.
pub struct Renaming<'a, W> {
    places: &'a [usize],
    id: &'a [u8],
    position: usize,
    out: W,
}

impl<'a, W> Renaming<'a, W> {
    pub fn new(places: &'a [usize], id: &'a str, out: W) -> Self {
        Self { places, id: id.as_bytes(), position: 0, out }
    }
}

impl<W: Write> Write for Renaming<'_, W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let part = match self.places.iter().find(|&&place| self.position < place + self.id.len()) {
            Some(&place) if place <= self.position => &self.id[self.position - place..],
            Some(&place) => data.get(..place - self.position).unwrap_or(data),
            None => data,
        };
        let written = self.out.write(&part[..part.len().min(data.len())])?;
        self.position += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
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

    fn with_id(host: &[u8], write_size: usize) -> Option<Vec<u8>> {
        let places = places(host)?;
        let mut renaming = Renaming::new(&places, ID, Vec::new());
        host.chunks(write_size).for_each(|part| renaming.write_all(part).unwrap());
        Some(renaming.out)
    }

    fn renamed(names: &[&str]) -> Option<Vec<String>> {
        let data = with_id(&object_with(names), usize::MAX)?;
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
    fn the_size_of_each_write_makes_no_difference() {
        let host = object_with(&["__hip_cuid_#", "f", "__hip_gpubin_handle_#"]);
        for write_size in 1..40 {
            assert_eq!(with_id(&host, write_size).unwrap(), host.replace(STAND_IN_HASH, ID), "{write_size}");
        }
    }

    #[test]
    fn a_damaged_object_is_no_panic() {
        let host = object_with(&["f", "__hip_cuid_#"]);
        crate::fuzz::fuzz(vec![host], &[], |host| Ok(with_id(host, usize::MAX).is_some().to_string()));
    }
}
