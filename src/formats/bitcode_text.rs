//! Text in bitcode's records, such as attributes and assembly. It can start at any bit.

/// Each byte as a number in groups of five bits and a sixth that says whether more follow.
pub fn bits_of(text: &[u8]) -> Vec<bool> {
    let groups =
        text.iter().flat_map(|&byte| if byte < 32 { vec![byte] } else { vec![byte & 31 | 32, byte >> 5] });
    groups.flat_map(|group| (0..6).map(move |bit| group >> bit & 1 == 1)).collect()
}

/// Whether a record has one of `words`, in either case. Each has up to ten printable characters.
pub fn has_word(data: &[u8], words: &[&str]) -> bool {
    let number =
        |text: &str| bits_of(text.as_bytes()).iter().rfold(0, |sum, &bit| sum << 1 | u128::from(bit));
    let pattern = |word: &&str| {
        let of_case = number(&word.to_ascii_lowercase()) ^ number(&word.to_ascii_uppercase());
        let mask = ((1 << (12 * word.len())) - 1) & !of_case;
        (number(word) & mask, mask)
    };
    let patterns: Vec<(u128, u128)> = words.iter().map(pattern).collect();
    // A printable character is a group that says more follows, and a group below 4.
    let may_start = |bits: u128| bits & 0b1111_0010_0000 == 0b0000_0010_0000;
    let mut window = 0u128;
    data.iter().rev().any(|&byte| {
        window = window << 8 | u128::from(byte);
        let mut starts = (0..8).map(|skipped| window >> skipped).filter(|&bits| may_start(bits));
        starts.any(|bits| patterns.iter().any(|&(wanted, mask)| bits & mask == wanted))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_at_every_bit_and_in_either_case() {
        let mut rng = fastrand::Rng::with_seed(5);
        for offset in 0..64 {
            let noise: Vec<bool> = (0..offset).map(|_| rng.bool()).collect();
            for (text, is_there) in
                [(".include", true), (".InClUdE", true), (".includ", false), ("include", false)]
            {
                let bits = [&noise[..], &bits_of(format!("\n{text} ").as_bytes()), &noise].concat();
                let data: Vec<u8> = bits
                    .chunks(8)
                    .map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit)))
                    .collect();
                assert_eq!(has_word(&data, &["gfx1030", ".include"]), is_there, "{text} at {offset}");
            }
        }
    }
}
