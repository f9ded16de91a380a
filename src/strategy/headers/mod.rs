use super::compile::Unit;
use crate::deps::{Reads, Snapshot};
use crate::formats::ir::Ir;
use crate::plan::Arg;
use std::path::Path;
use std::sync::Arc;
pub struct Reused(Snapshot);
impl Reused {
    pub fn flags(&self) -> Vec<Arg> {
        vec![]
    }
    pub fn end(&self) -> &str {
        ""
    }
    pub fn distrust(&self, _: &Ir) -> Option<String> {
        None
    }
    pub fn hide(&self, _: &mut Reads, _: &Path, _: &Path) -> Result<(), String> {
        Ok(())
    }
    pub fn check(&self, _: &Reads) -> Result<(), String> {
        Ok(())
    }
    pub fn restore_messages(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }
    pub fn snapshot(&self) -> &Snapshot {
        &self.0
    }
}
impl Unit<'_> {
    pub async fn precompiled_headers(&self) -> anyhow::Result<(Option<Arc<Reused>>, Option<std::fs::File>)> {
        Ok((None, None))
    }
    pub fn against_header_reuse(&self) -> Option<&str> {
        self.cache.settings.no_header_reuse
    }
}
