//! Reads command lines from text: clang's `-###` and GNU response files.

use std::ffi::OsString;

use crate::text::os;

/// Splitting stops past this many words, each of which takes far more memory than its text.
pub const MAX_WORDS: usize = 1_000_000;

/// Splits as clang splits a response file: a backslash escapes anything, in both kinds of quotes too.
/// An empty word is kept, though older clang drops it and so gives the option before it the next word.
pub fn split(text: &[u8]) -> Vec<OsString> {
    let mut words = Vec::new();
    let mut rest = text;
    while !rest.is_empty() && words.len() <= MAX_WORDS {
        words.extend(split_line(&mut rest));
    }
    words
}

/// Takes words from `text` up to the first line break that is not quoted.
fn split_line(text: &mut &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.iter();
    while words.len() <= MAX_WORDS
        && let Some(&byte) = bytes.next()
    {
        match byte {
            b'\\' => word.get_or_insert_default().push(*bytes.next().unwrap_or(&byte)),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            b'\n' if quote.is_none() => break,
            b' ' | b'\t' | b'\r' if quote.is_none() => words.extend(word.take().map(|word| os(&word))),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    *text = bytes.as_slice();
    words.extend(word.map(|word| os(&word)));
    words
}

/// The commands in the output of `clang -###`.
pub fn printed_commands(mut output: &[u8]) -> Vec<Vec<OsString>> {
    let mut commands = Vec::new();
    while !output.is_empty() {
        if output.starts_with(b" \"") {
            commands.push(split_line(&mut output));
        } else {
            output = memchr::memchr(b'\n', output).map_or(&[], |end| &output[end + 1..]);
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::command_line;
    use crate::text::os_words;

    fn awkward_words(rng: &mut fastrand::Rng) -> Vec<OsString> {
        let alphabet = b"ab \t\r\n\"'\\$`#@-*;\xff";
        let word = |rng: &mut fastrand::Rng| {
            os(&(0..rng.usize(..6)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect::<Vec<_>>())
        };
        (0..rng.usize(1..6)).map(|_| word(rng)).collect()
    }

    #[test]
    fn quoted_words_read_back_the_same() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let words = awkward_words(&mut rng);
            assert_eq!(split(&command_line(&words)), words);
            let printed = [b"it's a banner\n", &command_line(&words)[..], b"\n (in-process)\n"].concat();
            assert_eq!(printed_commands(&printed), [words]);
        }
    }

    #[test]
    fn the_shell_reads_the_same_words() {
        let mut rng = fastrand::Rng::with_seed(2);
        let words: Vec<OsString> = (0..200).flat_map(|_| awkward_words(&mut rng)).collect();
        let script = [b"printf '%s\\0'", &command_line(&words)[..]].concat();
        let output = std::process::Command::new("sh").arg("-c").arg(os(&script)).output().unwrap().stdout;
        assert_eq!(output[..output.len() - 1].split(|&byte| byte == 0).map(os).collect::<Vec<_>>(), words);
    }

    #[test]
    fn splitting_follows_clang() {
        let words = split(b"-c 'a b.hip'\r\n\r\n-D\"X=\\\"y\\\"\" c\\ d 'e\\'f' \"open");
        assert_eq!(words, os_words(&["-c", "a b.hip", "-DX=\"y\"", "c d", "e'f", "open"]));
    }
}
