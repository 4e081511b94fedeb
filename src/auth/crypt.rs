//! The two password hashes that Pulsar reads: Apache's MD5-crypt, and the DES-crypt of old Unix.
//! Both are here only to check existing lists.

use md5::{Digest, Md5};

pub const APR1: &str = "$apr1$";
pub const APR1_CHARS: usize = 22;
pub const DES_CHARS: usize = 11;
pub const ALPHABET: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The part of an MD5-crypt hash after its salt.
pub fn apr1(password: &[u8], salt: &[u8]) -> Vec<u8> {
    const BYTE_ORDER: [usize; 16] = [12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11];
    let md5 = |parts: &[&[u8]]| -> [u8; 16] {
        let hasher = parts.iter().fold(Md5::new(), Md5::chain_update);
        hasher.finalize().into()
    };
    let filler = md5(&[password, salt, password]).into_iter().cycle();
    let mut tail: Vec<u8> = filler.take(password.len()).collect();
    let mut length = password.len();
    while length > 0 {
        tail.push(if length % 2 == 1 { 0 } else { password[0] });
        length /= 2;
    }
    let mut digest = md5(&[password, APR1.as_bytes(), salt, &tail]);
    for round in 0..1000 {
        let (first, last) = match round % 2 {
            0 => (&digest[..], password),
            _ => (password, &digest[..]),
        };
        let salt = if round % 3 == 0 { &[] } else { salt };
        let middle = if round % 7 == 0 { &[] } else { password };
        digest = md5(&[first, salt, middle, last]);
    }
    let bits = u128::from_le_bytes(BYTE_ORDER.map(|index| digest[index]));
    let letter = |place| ALPHABET[(bits >> (6 * place)) as usize % 64];
    (0..APR1_CHARS).map(letter).collect()
}

// The tables of FIPS 46-3, where bit 1 is the highest.
const KEY_CHOICE: [u8; 56] = [
    57, 49, 41, 33, 25, 17, 9, 1, 58, 50, 42, 34, 26, 18, 10, 2, 59, 51, 43, 35, 27, 19, 11, 3, 60,
    52, 44, 36, 63, 55, 47, 39, 31, 23, 15, 7, 62, 54, 46, 38, 30, 22, 14, 6, 61, 53, 45, 37, 29,
    21, 13, 5, 28, 20, 12, 4,
];
const ROUND_KEY_CHOICE: [u8; 48] = [
    14, 17, 11, 24, 1, 5, 3, 28, 15, 6, 21, 10, 23, 19, 12, 4, 26, 8, 16, 7, 27, 20, 13, 2, 41, 52,
    31, 37, 47, 55, 30, 40, 51, 45, 33, 48, 44, 49, 39, 56, 34, 53, 46, 42, 50, 36, 29, 32,
];
const KEY_SHIFTS: [u8; 16] = [1, 1, 2, 2, 2, 2, 2, 2, 1, 2, 2, 2, 2, 2, 2, 1];
const MIX: [u8; 32] = [
    16, 7, 20, 21, 29, 12, 28, 17, 1, 15, 23, 26, 5, 18, 31, 10, 2, 8, 24, 14, 32, 27, 3, 9, 19,
    13, 30, 6, 22, 11, 4, 25,
];
/// Each is a row of sixteen values.
#[rustfmt::skip]
const BOXES: [[u64; 4]; 8] = [
    [0xe4d12fb83a6c5907, 0x0f74e2d1a6cb9538, 0x41e8d62bfc973a50, 0xfc8249175b3ea06d],
    [0xf18e6b34972dc05a, 0x3d47f28ec01a69b5, 0x0e7ba4d158c6932f, 0xd8a13f42b67c05e9],
    [0xa09e63f51dc7b428, 0xd709346a285ecbf1, 0xd6498f30b12c5ae7, 0x1ad069874fe3b52c],
    [0x7de3069a1285bc4f, 0xd8b56f03472c1ae9, 0xa690cb7df13e5284, 0x3f06a1d8945bc72e],
    [0x2c417ab6853fd0e9, 0xeb2c47d150fa3986, 0x421bad78f9c5630e, 0xb8c71e2d6f09a453],
    [0xc1af92680d34e75b, 0xaf427c9561de0b38, 0x9ef528c3704a1db6, 0x432c95fabe17608d],
    [0x4b2ef08d3c975a61, 0xd0b7491ae35c2f86, 0x14bdc37eaf680592, 0x6bd814a7950fe23c],
    [0xd2846fb1a93e50c7, 0x1fd8a374c56b0e92, 0x7b419ce206adf358, 0x21e74a8dfc90356b],
];

/// Takes the bits at `places` out of a number of `width` bits.
fn choose(bits: u64, width: u8, places: &[u8]) -> u64 {
    (places.iter()).fold(0, |chosen, place| {
        chosen << 1 | (bits >> (width - place)) & 1
    })
}

/// The part of a DES-crypt hash after its salt, which is two letters of `ALPHABET`.
pub fn des(password: &[u8], salt: &[u8]) -> Vec<u8> {
    let key = std::array::from_fn(|index| password.get(index).map_or(0, |byte| byte << 1));
    let key = choose(u64::from_be_bytes(key), 64, &KEY_CHOICE);
    let mut halves = [key >> 28, key & 0xfff_ffff];
    let round_keys = KEY_SHIFTS.map(|shift| {
        halves = halves.map(|half| (half << shift | half >> (28 - shift)) & 0xfff_ffff);
        choose(halves[0] << 28 | halves[1], 56, &ROUND_KEY_CHOICE)
    });
    let value = |letter| ALPHABET.iter().position(|it| it == letter).unwrap_or(0) as u32;
    let salt = salt
        .iter()
        .rfold(0, |salt, letter| salt << 6 | value(letter));
    // Each bit of the salt swaps two bits of the expanded half, 24 places apart.
    let swaps = u64::from(salt.reverse_bits() >> 8);
    let scramble = |half: u32, round_key: u64| {
        let group = |index: u32| u64::from(half.rotate_left(4 * index + 5) & 63);
        let wide = (0..8).fold(0, |wide, index| wide << 6 | group(index));
        let differing = (wide >> 24 ^ wide) & swaps;
        let wide = wide ^ differing ^ differing << 24 ^ round_key;
        let narrow = BOXES.iter().zip(0..).fold(0, |narrow, (rows, index)| {
            let group = wide >> (42 - 6 * index);
            let (row, column) = (group >> 4 & 2 | group & 1, group >> 1 & 15);
            narrow << 4 | rows[row as usize] >> (60 - 4 * column) & 15
        });
        choose(narrow, 32, &MIX) as u32
    };
    let (mut left, mut right) = (0, 0);
    for _ in 0..25 {
        for round_key in round_keys {
            (left, right) = (right, left ^ scramble(right, round_key));
        }
        (left, right) = (right, left);
    }
    let last: [u8; 64] =
        std::array::from_fn(|at| [40, 8, 48, 16, 56, 24, 64, 32][at % 8] - at as u8 / 8);
    let bits = u128::from(choose(u64::from(left) << 32 | u64::from(right), 64, &last)) << 2;
    let letter = |place| ALPHABET[(bits >> (6 * place)) as usize % 64];
    (0..DES_CHARS).rev().map(letter).collect()
}
