//! Copies and hashes files without reading their holes. A disk image is mostly holes.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};

use ring::digest::{Context, SHA256};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

const BLOCK: u64 = 1 << 16;

/// Copies the first `size` bytes of a newly opened file, as a reflink where the file system has those.
pub fn copy(source: &File, mut target: &File, size: u64) -> io::Result<()> {
    if size <= BLOCK || source.metadata()?.blocks() * 512 >= size {
        return io::copy(&mut source.take(size), &mut target).map(drop);
    }
    each_block(source, size, |at, bytes| target.write_all_at(bytes, at))?;
    target.set_len(size)
}

/// A hash of the first `size` bytes. It is the same whether zeros are stored or are holes.
pub fn digest(file: &File, size: u64) -> io::Result<Vec<u8>> {
    let mut hash = Context::new(&SHA256);
    each_block(file, size, |at, bytes| {
        hash.update(&at.to_le_bytes());
        hash.update(bytes);
        Ok(())
    })?;
    Ok(hash.finish().as_ref().to_vec())
}

/// Shows `see` each block that is not all zeros, with its offset.
fn each_block(
    file: &File,
    size: u64,
    mut see: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut at, mut buffer) = (0, vec![0; BLOCK as usize]);
    loop {
        at = match seek(file, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => return Ok(()),
            found => found? / BLOCK * BLOCK,
        };
        if at >= size {
            return Ok(());
        }
        let bytes = &mut buffer[..BLOCK.min(size - at) as usize];
        file.read_exact_at(bytes, at)?;
        if bytes.iter().any(|byte| *byte != 0) {
            see(at, bytes)?;
        }
        at += BLOCK;
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(30))]

    #[test]
    fn holes_change_neither_a_copy_nor_a_digest(
        places in proptest::collection::vec(0..6 * BLOCK, 1..4),
        size in 6 * BLOCK..8 * BLOCK,
    ) {
        let [sparse, full, copied] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        let mut bytes = vec![0; size as usize];
        for &at in &places {
            bytes[at as usize] = 1;
            sparse.write_all_at(&[1], at).unwrap();
        }
        sparse.set_len(size).unwrap();
        full.write_all_at(&bytes, 0).unwrap();
        copy(&sparse, &copied, size).unwrap();
        let mut read = vec![9; size as usize];
        copied.read_exact_at(&mut read, 0).unwrap();
        proptest::prop_assert!(read == bytes);
        proptest::prop_assert_eq!(digest(&sparse, size).unwrap(), digest(&full, size).unwrap());
        full.write_all_at(&[2], places[0]).unwrap();
        proptest::prop_assert_ne!(digest(&sparse, size).unwrap(), digest(&full, size).unwrap());
    }
}
