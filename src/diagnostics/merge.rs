//! Prints once what several sides of one source say alike.

use std::collections::HashMap;

use super::{Kind, split};

/// `sides` has each side's name and messages. Each run of messages names its sides if `names_sides`.
pub fn merge(sides: &[(String, &[u8])], names_sides: bool) -> Vec<u8> {
    let mut merged: Vec<(&[u8], Vec<&str>)> = Vec::new();
    let mut places: HashMap<(&[u8], usize), usize> = HashMap::new();
    let mut counts: Vec<u8> = Vec::new();
    for (side, text) in sides {
        let mut seen: HashMap<&[u8], usize> = HashMap::new();
        for diagnostic in split(text) {
            let place = match diagnostic.kind {
                Kind::Count => {
                    counts.extend(diagnostic.text);
                    continue;
                }
                // A report is many remarks, and each takes its meaning from those around it.
                Kind::Remark => merged.len(),
                _ => {
                    let occurrence =
                        *seen.entry(diagnostic.text).and_modify(|times| *times += 1).or_default();
                    *places.entry((diagnostic.text, occurrence)).or_insert(merged.len())
                }
            };
            if place == merged.len() {
                merged.push((diagnostic.text, Vec::new()));
            }
            merged[place].1.push(side);
        }
    }
    let mut out = Vec::new();
    for run in merged.chunk_by(|one, other| one.1 == other.1) {
        run.iter().for_each(|(diagnostic, _)| out.extend(*diagnostic));
        if names_sides {
            let several = format!("{} messages above are", run.len());
            let what = if run.len() == 1 { "message above is" } else { &several };
            out.extend(format!("hipdrv: note: the {what} from {}\n", run[0].1.join(", ")).bytes());
        }
    }
    [out, counts].concat()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_warning_merges_and_remarks_never_do() {
        let text = |spills| {
            format!("k:1:1: warning: w\nk:2:1: remark: Function Name: f\nk:2:1: remark: Spills: {spills}\n")
        };
        let [one, two] = [0, 7].map(text);
        let merged = super::merge(&[("a".into(), one.as_bytes()), ("b".into(), two.as_bytes())], true);
        let report = |text: &str, side| {
            format!(
                "{}hipdrv: note: the 2 messages above are from {side}\n",
                text.split_once('\n').unwrap().1
            )
        };
        let warning = "k:1:1: warning: w\nhipdrv: note: the message above is from a, b\n";
        assert_eq!(
            String::from_utf8(merged).unwrap(),
            [warning, &report(&one, "a"), &report(&two, "b")].concat()
        );
    }
}
