//! Payload compression, framed as Pulsar's clients frame it: a raw LZ4 block, a zlib stream, a
//! Zstandard frame or a raw Snappy block. Decompression never yields more than the stated size.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{Read, Write},
};

use super::proto::CompressionType;

/// The largest payload that the broker decompresses.
pub const MAX_UNCOMPRESSED_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error("its metadata is malformed")]
    Metadata,
    #[error("compression type {0} is unknown")]
    UnknownCodec(i32),
    #[error("it would decompress to {0} bytes, and the limit is {MAX_UNCOMPRESSED_BYTES}")]
    TooLarge(usize),
    #[error("it does not decompress to its stated size")]
    WrongSize,
    #[error("the codec failed: {0}")]
    Codec(String),
    #[error("it does not hold the batch that its metadata describes")]
    Batch,
    #[error("it is encrypted")]
    Encrypted,
    #[error("its chunks lie among those of too many other messages")]
    Interleaved,
}

fn failed(cause: impl Display) -> PayloadError {
    PayloadError::Codec(cause.to_string())
}

pub fn compress(codec: CompressionType, plain: &[u8]) -> Result<Cow<'_, [u8]>, PayloadError> {
    Ok(Cow::Owned(match codec {
        CompressionType::None => return Ok(plain.into()),
        CompressionType::Lz4 => lz4_flex::block::compress(plain),
        CompressionType::Zlib => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
            encoder.write_all(plain).map_err(failed)?;
            encoder.finish().map_err(failed)?
        }
        CompressionType::Zstd => zstd::bulk::compress(plain, 0).map_err(failed)?,
        CompressionType::Snappy => {
            (snap::raw::Encoder::new().compress_vec(plain)).map_err(failed)?
        }
    }))
}

/// `size` is the metadata's `uncompressed_size`, which means nothing without compression.
pub fn decompress(
    codec: CompressionType,
    packed: &[u8],
    size: usize,
) -> Result<Cow<'_, [u8]>, PayloadError> {
    type Fill = fn(&[u8], &mut [u8]) -> Result<usize, PayloadError>;
    let fill: Fill = match codec {
        CompressionType::None => return Ok(packed.into()),
        CompressionType::Lz4 => {
            |from, to| lz4_flex::block::decompress_into(from, to).map_err(failed)
        }
        CompressionType::Zlib => inflate,
        CompressionType::Zstd => {
            |from, to| zstd::bulk::decompress_to_buffer(from, to).map_err(failed)
        }
        CompressionType::Snappy => |from, to| {
            snap::raw::Decoder::new()
                .decompress(from, to)
                .map_err(failed)
        },
    };
    if size > MAX_UNCOMPRESSED_BYTES {
        return Err(PayloadError::TooLarge(size));
    }
    // Clients send an empty payload as it is, whatever their codec.
    if size == 0 && packed.is_empty() {
        return Ok(packed.into());
    }
    let mut plain = vec![0; size];
    if fill(packed, &mut plain)? != size {
        return Err(PayloadError::WrongSize);
    }
    Ok(plain.into())
}

/// The Java client flushes its stream but never finishes it, so the trailer may be missing.
fn inflate(packed: &[u8], plain: &mut [u8]) -> Result<usize, PayloadError> {
    let mut decoder = flate2::bufread::ZlibDecoder::new(packed);
    decoder.read_exact(plain).map_err(failed)?;
    match decoder.read(&mut [0]) {
        Ok(more) => Ok(plain.len() + more),
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Ok(plain.len()),
        Err(error) => Err(failed(error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use CompressionType::{Lz4, Snappy, Zlib, Zstd};

    #[test]
    fn each_codec_returns_exactly_the_stated_size_or_an_error() {
        let plain = b"geminga ".repeat(100);
        for codec in [Lz4, Zlib, Zstd, Snappy] {
            let packed = compress(codec, &plain).unwrap();
            assert!(packed.len() < 200, "{codec:?}");
            assert_eq!(decompress(codec, &packed, 800).unwrap(), plain);
            for size in [0, 799, 801] {
                assert!(
                    decompress(codec, &packed, size).is_err(),
                    "{codec:?} {size}"
                );
            }
            let huge = MAX_UNCOMPRESSED_BYTES + 1;
            assert_eq!(
                decompress(codec, &packed, huge),
                Err(PayloadError::TooLarge(huge))
            );
            for empty in [compress(codec, b"").unwrap(), Cow::default()] {
                assert!(
                    decompress(codec, &empty, 0).unwrap().is_empty(),
                    "{codec:?}"
                );
            }
        }
    }

    #[test]
    fn blocks_have_no_framing_but_their_formats_own() {
        for (codec, packed) in [
            (Lz4, &b"\x30abc"[..]),
            (Snappy, b"\x03\x08abc"),
            (Zstd, b"\x28\xb5\x2f\xfd\x20\x03\x19\0\0abc"),
            (Zlib, b"\x78\x01\x01\x03\0\xfc\xffabc\x02\x4d\x01\x27"),
            // Flushed and not finished.
            (Zlib, b"\x78\x01\0\x03\0\xfc\xffabc\0\0\0\xff\xff"),
        ] {
            assert_eq!(
                decompress(codec, packed, 3).unwrap(),
                &b"abc"[..],
                "{codec:?}"
            );
        }
    }

    #[test]
    fn damaged_input_never_yields_another_size() {
        let mut rng = crate::fixtures::seeded(1);
        let plain = b"geminga ".repeat(100);
        for codec in [Lz4, Zlib, Zstd, Snappy].repeat(200) {
            let mut packed = compress(codec, &plain).unwrap().into_owned();
            let index = rng.usize(..packed.len());
            packed[index] = rng.u8(..);
            packed.truncate(rng.usize(index..2 * packed.len()));
            if let Ok(found) = decompress(codec, &packed, 800) {
                assert_eq!(found.len(), 800);
            }
        }
    }
}
