//! Make-style dependency files, with clang's quoting.

use std::io::{self, Write};

/// The target that jobs are given, so that reading theirs back is never ambiguous.
pub const JOB_TARGET: &str = "job";
const LINE_WIDTH: usize = 75;

/// The files in the depfile of one job.
pub fn prerequisites(text: &[u8]) -> Vec<Vec<u8>> {
    let start = memchr::memchr(b':', text).map_or(text.len(), |colon| colon + 1);
    let mut rest = text[start..].strip_suffix(b"\n").unwrap_or(&text[start..]);
    let (mut names, mut name) = (Vec::new(), Vec::new());
    while let [byte, after @ ..] = rest {
        let slashes = rest.iter().take_while(|&&byte| byte == b'\\').count();
        rest = match (byte, &rest[slashes..]) {
            (b' ', _) => {
                names.push(std::mem::take(&mut name));
                after.strip_prefix(b"\\\n").unwrap_or(after)
            }
            (b'$', [_, b'$', after @ ..]) => {
                name.push(b'$');
                after
            }
            (b'\\', [b' ', after @ ..]) if slashes % 2 == 1 => {
                name.extend(rest[..slashes / 2].iter().chain(b" "));
                after
            }
            (b'\\', after) => {
                name.extend(&rest[..slashes - usize::from(after.starts_with(b"#"))]);
                after
            }
            _ => {
                name.push(*byte);
                after
            }
        };
    }
    names.push(name);
    names.retain(|name| !name.is_empty());
    names
}

/// Quotes a file's name, or a target as `-MQ` does.
pub fn quote(name: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::with_capacity(name.len());
    for (at, &byte) in name.iter().enumerate() {
        match byte {
            b' ' => {
                let slashes = name[..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
                quoted.extend(std::iter::repeat_n(b'\\', slashes + 1));
            }
            b'#' => quoted.push(b'\\'),
            b'$' => quoted.push(b'$'),
            _ => {}
        }
        quoted.push(byte);
    }
    quoted
}

/// `targets` are quoted already. Each of `phony` also gets an empty rule, as under `-MP`.
pub fn write(out: &mut impl Write, targets: &[u8], names: &[&[u8]], phony: &[&[u8]]) -> io::Result<()> {
    out.write_all(targets)?;
    out.write_all(b":")?;
    let mut column = targets.len() + 1;
    for name in names {
        if column + name.len() + 3 > LINE_WIDTH {
            out.write_all(b" \\\n ")?;
            column = 2;
        }
        out.write_all(b" ")?;
        out.write_all(&quote(name))?;
        column += name.len() + 1;
    }
    out.write_all(b"\n")?;
    phony.iter().try_for_each(|name| out.write_all(&[&quote(name)[..], b":\n"].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_quoted_for_make() {
        let mut out = Vec::new();
        write(&mut out, b"a.o", &[b"a b.hip", b"$x#.h"], &[b"$x#.h"]).unwrap();
        assert_eq!(out, b"a.o: a\\ b.hip $$x\\#.h\n$$x\\#.h:\n");
    }

    #[test]
    fn awkward_names_read_back() {
        let mut rng = fastrand::Rng::with_seed(6);
        let alphabet = b"abc/ \\#$:\n\xff";
        for _ in 0..3000 {
            let mut name = |_| (0..rng.usize(..30)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            // Make itself cannot tell a name's last backslash from a quoted blank.
            let names: Vec<Vec<u8>> =
                (0..4).map(&mut name).map(|name: Vec<u8>| [b"x", &name[..], b"h"].concat()).collect();
            let mut out = Vec::new();
            write(&mut out, JOB_TARGET.as_bytes(), &names.iter().map(Vec::as_slice).collect::<Vec<_>>(), &[])
                .unwrap();
            assert_eq!(prerequisites(&out), names);
        }
    }
}
