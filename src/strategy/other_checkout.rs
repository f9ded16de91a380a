//! Takes a result from another checkout, where it cannot depend on that one's path.

use std::fs;

use bstr::{BString, ByteSlice};

use super::account::Miss;
use super::compile::{Compiled, Unit};
use super::manifest::{Candidate, evicted};
use crate::cache::ActionResult;
use crate::deps::{Obstacle, PrefixMap};
use crate::diagnostics::with_moved_places;
use crate::formats::text::depfile;
use crate::trace::CauseKind;

impl Unit<'_> {
    pub fn check_origin(&self, candidate: &Candidate) -> Result<(), Miss> {
        let (compiler, facts) = (&self.inputs.compiler, &self.clang.run.build.toolchain.facts);
        let variables = compiler.variables.iter().map(|(_, value)| value);
        let words = self
            .inputs
            .words
            .iter()
            .chain(variables)
            .chain(&facts.include_folders)
            .chain([&facts.real_clang]);
        let location = &self.clang.cache_policy.location;
        let checked = match candidate.origin.moved_to(location) {
            // What a wrapper adds is known only by its digest, and may name the old checkout.
            Some(_) if compiler.wrapper.is_some() => Err(Obstacle::AbsolutePaths { needs_map: false }),
            _ => candidate.origin.check(location, &candidate.snapshot, words.map(|word| &**word)),
        };
        checked.map_err(|obstacle| self.other_checkout(candidate, obstacle))
    }

    fn other_checkout(&self, candidate: &Candidate, obstacle: Obstacle) -> Miss {
        let checkout = self.clang.cache_policy.location.checkout.display();
        let (map, base) =
            (format!("-ffile-prefix-map={checkout}=."), format!("HIPDRV_CACHE_BASE_DIR={checkout}"));
        let setting = match obstacle {
            Obstacle::Unmapped => map,
            Obstacle::AbsolutePaths { needs_map: false } => base,
            Obstacle::AbsolutePaths { needs_map: true } => format!("{map} with {base}"),
            Obstacle::HoldsFolder => String::new(),
        };
        let advice =
            if setting.is_empty() { String::new() } else { format!(" ({setting} would let it hit)") };
        let text = format!(
            "its result from {} may hold that path{advice}",
            candidate.origin.current_folder().display()
        );
        Miss::new(CauseKind::OtherCheckout, setting, text)
    }

    /// Another checkout's result then has another key, so no miss can tell of it.
    pub fn advise_on_unit_id(&self) {
        let location = &self.clang.cache_policy.location;
        if location.is_in_unit_id && self.cache.shared.is_some() {
            self.clang.run.note(format!(
                "its unit id holds this checkout's path (-ffile-prefix-map={}=. would let another checkout hit)",
                location.checkout.display()
            ));
        }
    }

    /// Puts the result in place with this checkout's paths in its depfile and messages, and keeps it so.
    pub fn restore_moved(&self, candidate: &Candidate, map: PrefixMap) -> Result<Compiled, Miss> {
        let (clang, cache) = (&self.clang, self.cache);
        let holds_path = || self.other_checkout(candidate, Obstacle::AbsolutePaths { needs_map: false });
        let mut snapshot = candidate.snapshot.moved(map).ok_or_else(holds_path)?;
        self.check(&snapshot)?;
        let (depfile, stderr) = (clang.depfile(), clang.task.stderr());
        cache.restore_file(&candidate.depfile, &depfile, 0o600).ok_or_else(evicted)?;
        cache.restore(&candidate.result, &clang.task).ok_or_else(evicted)?;
        let mut result: ActionResult = candidate.result.clone();
        if result.messages.is_some() {
            let said = fs::read(&stderr).map_err(|_| evicted())?;
            let [from, to] = [map.from, map.to].map(|folder| folder.as_os_str().as_encoded_bytes());
            fs::write(&stderr, with_moved_places(&said, from, to).ok_or_else(holds_path)?)
                .map_err(|_| evicted())?;
            result.messages = Some(cache.add_file(&stderr).ok_or_else(evicted)?);
        }
        let listed = depfile::prerequisites(&fs::read(&depfile).map_err(|_| evicted())?);
        let names: Vec<BString> = listed.iter().map(|name| map.apply(name)).collect();
        let names: Vec<&[u8]> = names.iter().map(|name| name.as_bytes()).collect();
        let written = fs::File::create(&depfile)
            .and_then(|mut file| depfile::write(&mut file, depfile::JOB_TARGET.as_bytes(), &names, &[]));
        written.map_err(|_| evicted())?;
        snapshot.renew_stamps(&clang.run.build.files);
        let (code, origin) = (candidate.code.clone(), candidate.origin.moved(&clang.cache_policy.location));
        let moved = Candidate {
            snapshot,
            result,
            depfile: cache.add_file(&depfile).ok_or_else(evicted)?,
            code,
            origin,
        };
        cache.add_locally(&self.manifest_key(), &moved);
        Ok(Compiled {
            is_stored: true,
            ..Compiled::new(Ok(moved.snapshot), None, moved.code, moved.result.time)
        })
    }
}
