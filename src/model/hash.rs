//! Hashes whose values never change, because a seed must give the same data in every release.

/// Scrambles a word so that every input bit affects every output bit.
#[inline]
pub const fn scramble(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// A new key for one `part` of whatever `key` stands for.
#[inline]
pub const fn derive_key(key: u64, part: u64) -> u64 {
    scramble(scramble(key).wrapping_add(part.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// The key from which all data of one case follows.
pub fn case_key(seed: u64, id: &str) -> u64 {
    id.as_bytes().chunks(8).fold(scramble(seed), |key, chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        derive_key(key, u64::from_le_bytes(word))
    })
}
