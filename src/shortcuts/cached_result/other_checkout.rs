//! Takes a result from another checkout, and names the setting that would let it serve where it cannot.

use std::fs;

use bstr::{BString, ByteSlice};

use super::manifest::{ManifestEntry, check, evicted};
use crate::cache::Cache;
use crate::deps::{DepFingerprint, Obstacle, Origin};
use crate::diagnostics::with_moved_places;
use crate::events::Miss;
use crate::events::trace::CauseKind;
use crate::formats::text::depfile;
use crate::shortcuts::CompileRequest;

const ABSOLUTE_PATHS: Obstacle = Obstacle::AbsolutePaths { needs_map: false };

pub fn check_origin(request: &CompileRequest, origin: &Origin, read: &DepFingerprint) -> Result<(), Miss> {
    let (compiler, location) = (&request.key.compiler, &request.clang.policy.location);
    let facts = &request.clang.context.session.toolchain.facts;
    let variables = compiler.variables.iter().map(|(_, value)| value);
    let words =
        request.key.words.iter().chain(variables).chain(&facts.include_folders).chain([&facts.real_clang]);
    // What a wrapper adds is known only by its digest, and may name the old checkout.
    if compiler.wrapper.is_some() && origin.moved_to(location).is_some() {
        return Err(miss(request, origin, ABSOLUTE_PATHS));
    }
    let checked = origin.check(location, read, words.map(|word| &**word));
    checked.map_err(|obstacle| miss(request, origin, obstacle))
}

fn miss(request: &CompileRequest, origin: &Origin, obstacle: Obstacle) -> Miss {
    let checkout = request.clang.policy.location.checkout.display();
    let (map, base) =
        (format!("-ffile-prefix-map={checkout}=."), format!("HIPDRV_CACHE_BASE_DIR={checkout}"));
    let setting = match obstacle {
        Obstacle::Unmapped => map,
        Obstacle::AbsolutePaths { needs_map: false } => base,
        Obstacle::AbsolutePaths { needs_map: true } => format!("{map} with {base}"),
        Obstacle::HoldsFolder => String::new(),
    };
    let advice = if setting.is_empty() { String::new() } else { format!(" ({setting} would let it hit)") };
    let text = format!("its result from {} may hold that path{advice}", origin.current_folder().display());
    Miss::new(CauseKind::OtherCheckout, setting, text)
}

/// With the checkout in the unit id, another checkout's result has another key, so no miss can tell of it.
pub fn advise_on_unit_id(cache: &Cache, request: &CompileRequest) {
    let location = &request.clang.policy.location;
    if location.is_in_unit_id && cache.shared.is_some() {
        request.clang.context.note(format!(
            "its unit id holds this checkout's path (-ffile-prefix-map={}=. would let another checkout hit)",
            location.checkout.display()
        ));
    }
}

/// Puts the result in place with this checkout's paths in its depfile and messages, and changes the entry to match.
pub fn restore(cache: &Cache, request: &CompileRequest, entry: &mut ManifestEntry) -> Result<(), Miss> {
    let (clang, origin) = (&request.clang, entry.origin.clone());
    let (location, holds_path) = (&clang.policy.location, miss(request, &origin, ABSOLUTE_PATHS));
    let map = origin.moved_to(location).ok_or_else(evicted)?;
    entry.fingerprint = entry.fingerprint.moved(map).ok_or_else(|| holds_path.clone())?;
    check(&entry.fingerprint, &clang.context.session.files)?;
    let (depfile, stderr) = (clang.depfile(), clang.task.stderr());
    cache.restore_file(entry.depfile, &depfile, 0o600).ok_or_else(evicted)?;
    entry.result.restore(cache, &clang.task).ok_or_else(evicted)?;
    if entry.result.messages.is_some() {
        let messages = fs::read(&stderr).map_err(|_| evicted())?;
        let [from, to] = [map.from, map.to].map(|folder| folder.as_os_str().as_encoded_bytes());
        let messages = with_moved_places(&messages, from, to).ok_or(holds_path)?;
        let digest = fs::write(&stderr, messages).ok().and_then(|()| cache.add_file(&stderr));
        entry.result.messages = Some(digest.ok_or_else(evicted)?);
    }
    let move_depfile = || {
        let listed = depfile::prerequisites(&fs::read(&depfile).ok()?);
        let names: Vec<BString> = listed.iter().map(|name| map.apply(name)).collect();
        let names: Vec<&[u8]> = names.iter().map(|name| name.as_bytes()).collect();
        let mut text = Vec::new();
        depfile::write(&mut text, depfile::JOB_TARGET.as_bytes(), &names, &[]).ok()?;
        fs::write(&depfile, text).ok()?;
        cache.add_file(&depfile)
    };
    entry.depfile = move_depfile().ok_or_else(evicted)?;
    entry.origin = origin.moved(location);
    Ok(())
}
