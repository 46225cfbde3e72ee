//! `--trace`: records the messages between the editor and boxgate, for a bug report.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::rc::Rc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{InspectReader, InspectWriter};

use crate::base::error::{Context, Error, Result};
use crate::base::host::{BoxWritableDirs, ResolvedPath};
use crate::base::jsonrpc::MAX_MESSAGE_BYTES;
use crate::base::text;

pub struct Trace(Rc<File>);

impl Trace {
    /// Appends, since an editor starts its agent many times.
    pub fn open(path: &Path, box_writable: &BoxWritableDirs) -> Result<Self> {
        let failed = || format!("cannot write the trace {}", text::path(path));
        let path = std::path::absolute(path).with_context(failed)?;
        if ResolvedPath::of(&path).is_none_or(|resolved| box_writable.touches(&resolved)) {
            let what = format!("{}: a box could read it there, with the editor's tokens", failed());
            return Err(Error::usage(what).fix("name a file outside your projects"));
        }
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let file = options.open(&path).with_context(failed)?;
        if file.metadata().with_context(failed)?.is_file() {
            file.set_permissions(Permissions::from_mode(0o600)).with_context(failed)?;
        }
        Ok(Self(file.into()))
    }

    pub fn input(&self, input: impl AsyncRead + Unpin + 'static) -> Box<dyn AsyncRead + Unpin> {
        Box::new(InspectReader::new(input, self.recorder(b"> ")))
    }

    pub fn output(&self, output: impl AsyncWrite + Unpin + 'static) -> Box<dyn AsyncWrite + Unpin> {
        Box::new(InspectWriter::new(output, self.recorder(b"< ")))
    }

    /// Writes whole lines, so that the two directions do not mix. Errors are ignored, so that a
    /// full disk ends no session.
    fn recorder(&self, mark: &'static [u8]) -> impl FnMut(&[u8]) + use<> {
        let (file, mut line) = (self.0.clone(), mark.to_vec());
        move |bytes| {
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                if line.len() <= MAX_MESSAGE_BYTES {
                    line.extend(piece.strip_suffix(b"\n").unwrap_or(piece));
                }
                if piece.ends_with(b"\n") {
                    line.push(b'\n');
                    _ = (&*file).write_all(&std::mem::replace(&mut line, mark.to_vec()));
                }
            }
        }
    }
}
