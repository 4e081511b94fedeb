//! Which messages of a batched entry are not acknowledged yet.

use crate::protocol::MAX_BATCH_MESSAGES;

/// Bit `i % 64` of word `i / 64` is set while message `i` is unacknowledged, as on the wire. There
/// are no trailing zero words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BatchBits(Vec<u64>);

impl BatchBits {
    pub fn new(words: impl IntoIterator<Item = u64>) -> Self {
        let most = MAX_BATCH_MESSAGES as usize / 64;
        Self(words.into_iter().take(most).collect()).trimmed()
    }

    /// Records write no words for a batch of which nothing is acknowledged.
    pub(super) fn stored(words: Vec<u64>) -> Option<Self> {
        Some(Self::new(words)).filter(|bits| !bits.is_empty())
    }

    pub fn of_indexes(indexes: impl IntoIterator<Item = u32>) -> Self {
        let mut words = Vec::new();
        for index in indexes
            .into_iter()
            .filter(|&it| u64::from(it) < MAX_BATCH_MESSAGES)
        {
            words.resize(words.len().max(index as usize / 64 + 1), 0);
            words[index as usize / 64] |= 1 << (index % 64);
        }
        Self(words)
    }

    /// The lowest bit that is set.
    pub fn first(&self) -> Option<u32> {
        let word = self.0.iter().position(|&it| it != 0)?;
        Some(word as u32 * 64 + self.0[word].trailing_zeros())
    }

    pub fn contains(&self, index: u32) -> bool {
        (self.0.get(index as usize / 64)).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    /// One more than the highest bit that is set.
    pub fn span(&self) -> u32 {
        self.0
            .last()
            .map_or(0, |top| self.0.len() as u32 * 64 - top.leading_zeros())
    }

    /// Whether both acknowledge some message of a batch of at least this size.
    pub(super) fn shares_a_clear_bit(&self, other: &Self, batch_size: u32) -> bool {
        let either = self.count() + other.count() - self.intersection(other).count();
        either < batch_size.max(self.span()).max(other.span())
    }

    pub fn words(&self) -> &[u64] {
        &self.0
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self::new(
            self.0
                .iter()
                .zip(&other.0)
                .map(|(ours, theirs)| ours & theirs),
        )
    }

    /// Without the bits that stand for no message of a batch of this size.
    pub fn within(mut self, batch_size: u32) -> Self {
        self.0.truncate(batch_size.div_ceil(64) as usize);
        if let Some(partial) = self.0.get_mut(batch_size as usize / 64) {
            *partial &= (1 << (batch_size % 64)) - 1;
        }
        self.trimmed()
    }

    fn trimmed(mut self) -> Self {
        while self.0.pop_if(|word| *word == 0).is_some() {}
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_beyond_the_batch_are_dropped() {
        let all = || BatchBits::new([u64::MAX; 3]);
        assert_eq!(all().within(3).words(), [0b111]);
        assert_eq!(all().within(64).words(), [u64::MAX]);
        assert_eq!(all().within(65).count(), 65);
        assert!(BatchBits::new([0b100, 0]).within(2).is_empty());
    }
}
