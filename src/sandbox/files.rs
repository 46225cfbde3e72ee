//! Reads and writes files from inside the box, where the box's own rules hold and no link can
//! lead to the host.

use std::io;
use std::path::Path;

use super::Runner;
use crate::guest::link::{self, MAX_FRAME, Stream};
use crate::guest::messages::{FileOutcome, Request};

#[derive(Debug, PartialEq)]
pub enum FileError {
    Missing,
    Failed(String),
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Runner {
    pub async fn read_file(&self, path: &Path) -> Result<Vec<u8>, FileError> {
        let _permit = self.stream_slots.acquire().await;
        let mut stream = self.link.open(&Request::ReadFile(self.relocation.of(path))).await?;
        outcome(&mut stream).await?;
        Ok(link::receive_frame(&mut stream, MAX_FRAME).await?)
    }

    pub async fn write_file(&self, path: &Path, contents: &[u8]) -> Result<(), FileError> {
        let _permit = self.stream_slots.acquire().await;
        let mut stream = self.link.open(&Request::WriteFile(self.relocation.of(path))).await?;
        link::send_frame(&mut stream, &[contents]).await?;
        outcome(&mut stream).await
    }
}

async fn outcome(stream: &mut Stream) -> Result<(), FileError> {
    match link::receive(stream, 4096).await? {
        FileOutcome::Done => Ok(()),
        FileOutcome::Missing => Err(FileError::Missing),
        FileOutcome::Failed(why) => Err(FileError::Failed(why)),
    }
}
