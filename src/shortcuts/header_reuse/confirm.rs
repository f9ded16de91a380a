//! Has clang confirm that a preamble does what the source's own first lines do.
//!
//! The source, and each header that the preamble ends in, is cut off after those lines and is otherwise
//! untouched. The preprocessor must print the same for that as for the preamble.

use std::fs;

use anyhow::Result;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::PchSelector;
use super::examine::{END_MARK, PreambleInfo, digest_of_lines, macro_of};
use super::preamble::Preamble;
use super::tree::folder_of;
use crate::cache::{Key, Record};
use crate::formats::text::directives::Source;
use crate::formats::text::preprocessed::{self, Line};
use crate::job::args;
use crate::sys::disk::entry::Digest;
use crate::text::concat_os;

#[derive(Clone, Serialize, Deserialize)]
pub struct Confirmation {
    pub is_same: bool,
}

impl Record for Confirmation {
    const NAME: &'static str = "confirmation";
    const VERSION: u32 = 1;
}

/// The text of each file that a preamble ends in, up to that end. The source comes first.
type Texts = Vec<Vec<u8>>;

fn cut_files(preamble: &Preamble) -> Texts {
    let ends = preamble.stacks.last().into_iter().flat_map(|stack| stack.iter());
    let mut texts = Vec::new();
    for (entered, (_, end)) in preamble.entered.iter().zip(ends) {
        let whole = fs::read(&entered.path).unwrap_or_default();
        let next = Source::new(&whole).lines().map(|line| line.number).find(|number| number > end);
        let lines = whole.lines_with_terminator().take(next.map_or(usize::MAX, |next| next - 1));
        let mut text: Vec<u8> = lines.flatten().copied().collect();
        if texts.len() + 1 == preamble.entered.len() {
            text.extend(format!("\n\n{END_MARK}\n").as_bytes());
        }
        if entered.guard.is_some() {
            text.extend(b"\n\n#endif\n");
        }
        texts.push(text);
    }
    texts
}

impl PchSelector<'_> {
    /// Sources in one folder that open with the same bytes share a confirmation.
    fn confirmation_key(&self, preamble: &Preamble, info: &PreambleInfo, texts: &Texts) -> Key<Confirmation> {
        let headers: Vec<_> =
            preamble.entered.iter().skip(1).map(|entered| entered.path.as_os_str()).collect();
        let (reuse, flags) = (self.clang.policy, &self.clang.compile.flags);
        let folders = (reuse.location.current_folder.as_os_str(), folder_of(&reuse.source).as_os_str());
        Key::new(&(info.key, flags, folders, headers, texts))
    }

    pub(super) fn is_known_to_differ(&self, preamble: &Preamble, info: &PreambleInfo) -> bool {
        let key = self.confirmation_key(preamble, info, &cut_files(preamble));
        self.cache.get(&key).is_some_and(|known| !known.is_same)
    }

    pub(super) async fn confirm(&self, preamble: &Preamble, info: &PreambleInfo) -> Result<bool> {
        if preamble.text.is_empty() {
            return Ok(true);
        }
        let texts = cut_files(preamble);
        let key = self.confirmation_key(preamble, info, &texts);
        let compare = async {
            let digest = self.digest_when_cut(preamble, &texts).await?;
            Ok(Some(Confirmation { is_same: digest == Some(info.lines_digest) }))
        };
        Ok(self.cache.memo(key, compare).await?.is_some_and(|known| known.is_same))
    }

    /// Returns the digest of what the preprocessor prints for the cut files, if it reaches their end.
    async fn digest_when_cut(&self, preamble: &Preamble, texts: &Texts) -> Result<Option<Digest>> {
        let mut args = args!["-dD", "-w"];
        for (entered, text) in preamble.entered.iter().zip(texts) {
            let file = self.clang.context.new_file("h");
            fs::write(&file, text)?;
            args.extend(args!["-remap-file", concat_os!(entered.path, ";", file)]);
        }
        let Some(output) = self.clang.preprocess(true, args).await? else { return Ok(None) };
        let text = output.open()?;
        // The preamble leaves these guards out, so that the compile still enters their files.
        let guards: Vec<&[u8]> = preamble.entered.iter().filter_map(|file| file.guard.as_deref()).collect();
        let sets_guard = |line: &Line| macro_of(line).is_some_and(|name| guards.contains(&name));
        let lines: Vec<Line> =
            preprocessed::lines(&text).filter(|line| !line.is_clangs_own() && !sets_guard(line)).collect();
        let end = lines.iter().position(|line| line.text.trim_ascii() == END_MARK.as_bytes());
        Ok(end.map(|end| digest_of_lines(&lines[..end])))
    }
}
