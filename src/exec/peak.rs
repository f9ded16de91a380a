//! Remembers how much memory a large job took, so that next time it waits until that much is free.

use serde::{Deserialize, Serialize};

use super::JobContext;
use crate::cache::{Area, Key, Record};

/// Smaller jobs reserve no memory anyway.
const LEAST_PEAK: u64 = 512 << 20;

#[derive(Serialize, Deserialize)]
struct Peak {
    bytes: u64,
}

impl Record for Peak {
    const NAME: &'static str = "peak";
    const VERSION: u32 = 1;
    const AREA: Area = Area::Toolchains;
}

impl JobContext<'_> {
    fn peak_key(&self) -> Key<Peak> {
        Key::new(&self.job_id())
    }

    pub(super) fn remembered_peak(&self) -> u64 {
        let peak = self.session.toolchain.cache().and_then(|cache| cache.get(&self.peak_key()));
        peak.map_or(0, |peak| peak.bytes)
    }

    pub fn remember_peak(&self, bytes: u64) {
        if let Some(cache) = self.session.toolchain.cache()
            && bytes.max(self.estimate().memory) >= LEAST_PEAK
        {
            cache.put(self.peak_key(), Peak { bytes });
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_keeps_its_bytes() {
        crate::cache::assert_pinned(&super::Peak { bytes: 1 << 33 });
    }
}
