//! Cuts long names down to a width, and keeps the parts that tell them apart.
//!
//! Template libraries give their kernels names of hundreds of characters that differ in a few words,
//! anywhere within. In sorted order, those are the places where a name parts from its neighbours.

use std::collections::HashMap;
use std::ops::Range;

use super::names::stem;

const CUT: char = '…';
/// A longer run of letters is split, so that some of it can be shown in any width.
const LONGEST_PIECE: usize = 12;

/// Names that differ still differ afterwards, by a number if nothing else fits.
pub fn shorten(names: &[&str], width: usize) -> Vec<String> {
    let mut distinct: Vec<(Vec<&str>, &str)> = names.iter().map(|name| (pieces(name), *name)).collect();
    distinct.sort();
    distinct.dedup();
    let shared =
        |pair: &[(Vec<&str>, &str)]| pair[0].0.iter().zip(&pair[1].0).take_while(|(a, b)| a == b).count();
    let shared: Vec<usize> = distinct.windows(2).map(shared).collect();
    let (before, mut after) = (forks(shared.iter()), forks(shared.iter().rev()));
    after.reverse();

    let (mut short, mut uses) = (HashMap::new(), HashMap::new());
    for (((pieces, name), before), after) in distinct.iter().zip(before).zip(after) {
        let mut forks = [before, after].concat();
        forks.sort_by(|a, b| b.cmp(a));
        forks.dedup();
        let mut text = cut(name, pieces, &forks, width);
        let count = *uses.entry(text.clone()).and_modify(|count| *count += 1).or_insert(1);
        if count > 1 {
            let number = format!(" #{}", short.len() + 1);
            text = cut(name, pieces, &forks, width.saturating_sub(number.len())) + &number;
        }
        short.insert(*name, text);
    }
    names.iter().map(|name| short[name].clone()).collect()
}

/// Runs of letters and digits, and each other character alone.
fn pieces(name: &str) -> Vec<&str> {
    let (mut pieces, mut rest) = (Vec::new(), name);
    while let Some(first) = rest.chars().next() {
        let run = rest.bytes().take(LONGEST_PIECE).take_while(u8::is_ascii_alphanumeric).count();
        let (piece, after) = rest.split_at(run.max(first.len_utf8()));
        pieces.push(piece);
        rest = after;
    }
    pieces
}

/// For each name, the places at which it parts from any name before it, given how many pieces each
/// shares with the next.
fn forks<'a>(shared: impl Iterator<Item = &'a usize>) -> Vec<Vec<usize>> {
    let (mut all, mut open) = (vec![Vec::new()], Vec::new());
    for &length in shared {
        open.retain(|&fork| fork < length);
        open.push(length);
        all.push(open.clone());
    }
    all
}

/// Shows, while there is room: the forks, last first; the kernel's own name; the words around the forks;
/// and the rest from the start.
fn cut(name: &str, pieces: &[&str], forks: &[usize], width: usize) -> String {
    if name.chars().count() <= width {
        return name.to_owned();
    }
    let in_word = |piece: &&&str| piece.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let word_at = |at: usize| {
        let start = at - pieces[..at].iter().rev().take_while(in_word).count();
        start..at + pieces[at..].iter().take_while(in_word).count()
    };
    let forks = forks.iter().map(|&fork| fork.min(pieces.len() - 1));
    let mut shown = Shown { pieces, is_shown: vec![false; pieces.len()], length: 1, width };
    forks.clone().for_each(|fork| _ = shown.add(fork..fork + 1));
    let own_name = word_at(self::pieces(stem(name)).len());
    shown.add(own_name.clone());
    forks.for_each(|fork| _ = shown.add(word_at(fork)));
    // After the kernel's own name first, for its namespace says least.
    for range in [own_name.start..pieces.len(), 0..own_name.start] {
        _ = range.into_iter().all(|at| shown.add(at..at + 1));
    }

    let mut text = String::new();
    for (at, piece) in pieces.iter().enumerate() {
        if shown.is_shown[at] {
            text += piece;
        } else if at == 0 || shown.is_shown[at - 1] {
            text.push(CUT);
        }
    }
    text
}

struct Shown<'a> {
    pieces: &'a [&'a str],
    is_shown: Vec<bool>,
    /// The text has one character for each run of hidden pieces.
    length: usize,
    width: usize,
}

impl Shown<'_> {
    /// Shows all of `range` if that fits.
    fn add(&mut self, range: Range<usize>) -> bool {
        let (length, hidden): (_, Vec<usize>) =
            (self.length, range.filter(|&at| !self.is_shown[at]).collect());
        for &at in &hidden {
            let is_hidden = |at: &usize| self.is_shown.get(*at) == Some(&false);
            let hidden_neighbours = [at.wrapping_sub(1), at + 1].into_iter().filter(is_hidden).count();
            self.length += self.pieces[at].chars().count() + hidden_neighbours - 1;
            self.is_shown[at] = true;
        }
        let fits = self.length <= self.width;
        if !fits {
            hidden.into_iter().for_each(|at| self.is_shown[at] = false);
            self.length = length;
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn keeps_the_words_that_differ() {
        let name = |pattern: &str, functor: &str, lambda: u32| {
            format!(
                "Kokkos::Impl::launch<Kokkos::Impl::{pattern}<app::{functor}(Kokkos::View<double**, \
                 Kokkos::LayoutLeft>)::{{lambda(int)#{lambda}}}, Kokkos::RangePolicy<Kokkos::HIP> > >(Driver)"
            )
        };
        let names = [
            ("ParallelFor", "advect", 1),
            ("ParallelFor", "advect", 2),
            ("ParallelFor", "heat_flux", 1),
            ("ParallelReduce", "norm", 1),
        ]
        .map(|(pattern, functor, lambda)| name(pattern, functor, lambda));
        let short = shorten(&names.each_ref().map(String::as_str), 40);
        let expected =
            [&["launch", "advect", "1"][..], &["advect", "2"], &["heat_flux"], &["ParallelReduce"]];
        for (short, parts) in short.iter().zip(expected) {
            assert!(parts.iter().all(|part| short.contains(part)), "{short}");
        }
        assert_eq!(shorten(&["scale(float*, float, int)", "k()"], 16), ["scale(float*, …", "k()"]);
    }

    #[test]
    fn names_fit_and_stay_apart() {
        let mut rng = fastrand::Rng::with_seed(9);
        let words = ["a", "_", "<", ">", "(", "::", "é", "0", "abcdefghijklmnopqrstuvwxyz"];
        for _ in 0..300 {
            let mut name = |_| (0..rng.usize(..30)).map(|_| rng.choice(words).unwrap()).collect::<String>();
            let start = name(0);
            let names: Vec<String> = (0..20).map(|index| start.clone() + &name(index)).collect();
            let width = rng.usize(8..60);
            let short = shorten(&names.iter().map(String::as_str).collect::<Vec<_>>(), width);
            assert!(short.iter().all(|short| short.chars().count() <= width), "{short:?}");
            assert_eq!(
                HashSet::<&String>::from_iter(&short).len(),
                HashSet::<&String>::from_iter(&names).len()
            );
        }
    }
}
