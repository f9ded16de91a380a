//! Target IDs: a processor with the settings of `sramecc` and `xnack` that code was built for.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::processors::{nearest, processor};

/// The name of portable code, which the runtime compiles for whatever GPU it finds.
pub const SPIRV: &str = "amdgcnspirv";
const FEATURES: [&str; 2] = ["sramecc", "xnack"];

/// A feature that is `None` was left open: the code works with it on or off.
#[derive(Debug, Clone, PartialEq, Eq, Default, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TargetId {
    pub processor: String,
    pub sramecc: Option<bool>,
    pub xnack: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid target ID '{text}': {cause}\n  help: {help}")]
pub struct TargetError {
    text: String,
    cause: String,
    help: String,
}

impl TargetId {
    /// Accepts processors that the table lacks, since the clang in use may be newer than it.
    pub fn parse(text: &str) -> Result<TargetId, TargetError> {
        let invalid = |cause: &str, help: &str| {
            Err(TargetError { text: text.into(), cause: cause.into(), help: help.into() })
        };
        // Clang lets one trailing colon pass.
        let mut parts = text.strip_suffix(':').unwrap_or(text).split(':');
        let name = parts.next().unwrap_or_default();
        if !is_processor_name(name) {
            if let Some(meant) = respell_old_syntax(text) {
                return invalid(
                    "a feature must follow a colon and end in its sign",
                    &format!("write {meant}"),
                );
            }
            let help = "write a GPU and then any features, as in gfx90a or gfx90a:sramecc+:xnack-";
            return invalid("it does not start with a processor name", help);
        }
        let known = processor(name);
        let name = known.map_or(name, |known| known.name);
        let mut id = TargetId { processor: name.to_owned(), sramecc: None, xnack: None };
        for part in parts {
            let feature = part.strip_suffix(['+', '-']).unwrap_or(part);
            let (setting, supported) = match feature {
                "sramecc" => (&mut id.sramecc, known.is_none_or(|known| known.sramecc)),
                "xnack" => (&mut id.xnack, known.is_none_or(|known| known.xnack)),
                _ => {
                    let guess = nearest(feature, FEATURES).map(|meant| format!("did you mean '{meant}'?"));
                    let help = guess.as_deref().unwrap_or("the features are sramecc and xnack");
                    return invalid(&format!("unknown feature '{feature}'"), help);
                }
            };
            if !supported {
                let help = format!("leave {feature} out for this GPU");
                return invalid(&format!("{name} does not have the feature '{feature}'"), &help);
            }
            if feature == part {
                let help =
                    format!("write {feature}+ or {feature}-, or leave it out for code that works either way");
                return invalid(&format!("feature '{feature}' has no sign"), &help);
            }
            if setting.replace(part.ends_with('+')).is_some() {
                let help = "give it once; to build for both settings, name the GPU once for each";
                return invalid(&format!("feature '{feature}' is given twice"), help);
            }
        }
        Ok(id)
    }

    pub fn is_spirv(&self) -> bool {
        self.processor == SPIRV
    }

    /// Each feature's name and setting, in canonical order.
    pub fn features(&self) -> [(&'static str, Option<bool>); 2] {
        [(FEATURES[0], self.sramecc), (FEATURES[1], self.xnack)]
    }

    /// Whether code built for `self` can be linked for, and run on, `wanted`.
    pub fn serves(&self, wanted: &TargetId) -> bool {
        let fits = |built: Option<bool>, wanted| built.is_none() || built == wanted;
        self.processor == wanted.processor
            && fits(self.sramecc, wanted.sramecc)
            && fits(self.xnack, wanted.xnack)
    }
}

fn is_processor_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

/// Turns code object v3's `gfx906+xnack+sram-ecc` into today's spelling.
fn respell_old_syntax(text: &str) -> Option<String> {
    let (name, features) = text.split_once('+').filter(|(name, _)| is_processor_name(name))?;
    let features = features.replace("sram-ecc", "sramecc").replace('+', "+:");
    TargetId::parse(&format!("{name}:{features}+")).ok().map(|id| id.to_string())
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.processor)?;
        for (feature, setting) in self.features() {
            if let Some(on) = setting {
                write!(f, ":{feature}{}", if on { '+' } else { '-' })?;
            }
        }
        Ok(())
    }
}

/// Two IDs of one processor that name different features. The runtime could not choose between them.
pub fn conflict(ids: &[TargetId]) -> Option<(&TargetId, &TargetId)> {
    let named = |id: &TargetId| (id.sramecc.is_some(), id.xnack.is_some());
    ids.iter().enumerate().find_map(|(index, later)| {
        let clashes =
            |earlier: &&TargetId| earlier.processor == later.processor && named(earlier) != named(later);
        ids[..index].iter().find(clashes).map(|earlier| (earlier, later))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> TargetId {
        TargetId::parse(text).unwrap()
    }

    #[test]
    fn prints_the_canonical_form() {
        for (given, canonical) in [
            ("gfx90a:xnack-:sramecc+", "gfx90a:sramecc+:xnack-"),
            ("gfx9-4-generic:xnack+", "gfx9-4-generic:xnack+"),
            ("fiji", "gfx803"),
            ("gfx90a:", "gfx90a"),
            ("gfx9999:xnack+", "gfx9999:xnack+"),
        ] {
            assert_eq!(id(given).to_string(), canonical);
        }
    }

    #[test]
    fn errors_quote_the_text_and_name_cause_and_fix() {
        for (text, expected) in [
            ("", "processor name"),
            ("gfx90a gfx906", "processor name"),
            ("gfx906+xnack+sram-ecc", "write gfx906:sramecc+:xnack+"),
            ("gfx90a:xnack", "no sign"),
            ("gfx90a::xnack+", "unknown feature ''"),
            ("gfx90a:sram-ecc+", "did you mean 'sramecc'"),
            ("gfx90a:xnack+:xnack-", "twice"),
            ("gfx1030:xnack+", "gfx1030 does not have"),
        ] {
            let message = TargetId::parse(text).unwrap_err().to_string();
            for part in [&format!("'{text}'"), expected, "\n  help: "] {
                assert!(message.contains(part), "{message}");
            }
        }
    }

    #[test]
    fn open_features_serve_either_setting() {
        assert!(id("gfx90a").serves(&id("gfx90a:xnack+")));
        assert!(id("gfx90a:xnack+").serves(&id("gfx90a:sramecc-:xnack+")));
        assert!(!id("gfx90a:xnack+").serves(&id("gfx90a")));
        assert!(!id("gfx90a:xnack+").serves(&id("gfx90a:xnack-")));
        assert!(!id("gfx908").serves(&id("gfx90a")));
    }

    #[test]
    fn one_processor_must_always_name_the_same_features() {
        let ids = ["gfx90a:xnack+", "gfx906", "gfx90a:xnack-", "gfx90a"].map(id);
        assert_eq!(conflict(&ids[..3]), None);
        assert_eq!(conflict(&ids), Some((&ids[0], &ids[3])));
    }

    #[test]
    fn whatever_parses_survives_printing() {
        let pieces = ["gfx90a", "gfx1030", "fiji", ":", ":", "xnack", "sramecc", "+", "-", ":xnack+", "é"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..rng.usize(..6)).map(|_| rng.choice(pieces).unwrap()).collect();
            if let Ok(parsed) = TargetId::parse(&text) {
                assert_eq!(id(&parsed.to_string()), parsed, "{text}");
            }
        }
    }
}
