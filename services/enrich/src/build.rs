//! Builds a table's blocks in bounded memory. Entries are dealt into partitions, which overflow into one temporary
//! file. Each partition is then sorted into blocks alone, and sled gets the blocks in the order of their keys.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use futures::{Stream, TryStreamExt};
use sluicer_error::{Error, Result};
use sluicer_lookup::Layout;
use sluicer_rpc::{Tree, blocking};
use tokio_util::sync::CancellationToken;

use crate::Enrich;
use crate::rows::Rows;
use crate::table::{State, block_key, digest};

const BUFFERED_BYTES: usize = 16 << 20;
const MAX_PARTITION_BYTES: usize = 256 << 20;

struct Builder {
    folder: PathBuf,
    state: State,
    entry_bytes: u64,
    buffers: Box<[Vec<u8>; Layout::PARTITIONS]>,
    overflow: Option<File>,
    /// For each partition, the offset and length of its pieces in the file.
    pieces: Vec<Vec<(u64, usize)>>,
}

impl Enrich {
    /// Fills the tree of a table. It counts as lost until the state that this returns is saved in it.
    pub async fn build(&self, uuid: &str, rows: impl Stream<Item = Result<Rows>>) -> Result<(Tree, State)> {
        let builder = Builder {
            folder: self.node.folder(),
            state: State::default(),
            entry_bytes: 0,
            buffers: Box::new(std::array::from_fn(|_| Vec::new())),
            overflow: None,
            pieces: vec![Vec::new(); Layout::PARTITIONS],
        };
        let builder = rows.try_fold(builder, |builder, rows| blocking(move || builder.add(&rows))).await?;
        let (db, uuid, abandoned) = (self.db.clone(), uuid.to_owned(), CancellationToken::new());
        let _on_drop = abandoned.clone().drop_guard();
        blocking(move || {
            let tree = db.with(&uuid, sled::Tree::clear).and_then(|()| db.tree(&uuid))?;
            builder.finish(&tree, &abandoned).map(|state| (tree, state))
        })
        .await
    }
}

impl Builder {
    fn add(mut self, rows: &Rows) -> Result<Self> {
        self.state.rows += rows.ranks.len() as u64;
        self.entry_bytes += rows.entries.bytes() as u64;
        self.state.layout.partition(&rows.entries, &mut self.buffers);
        if self.buffers.iter().map(Vec::len).sum::<usize>() > BUFFERED_BYTES {
            self.overflow().map_err(|error| self.file_error(&error))?;
        }
        if self.pieces.iter().any(|pieces| pieces.iter().map(|piece| piece.1).sum::<usize>() > MAX_PARTITION_BYTES) {
            let reason = "the table is larger than 64 GB, or more than 256 MB of its rows share one key";
            return Err(Error::illegal_argument(reason));
        }
        Ok(self)
    }

    fn overflow(&mut self) -> io::Result<()> {
        let file = match &mut self.overflow {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        };
        for (buffer, pieces) in self.buffers.iter_mut().zip(&mut self.pieces) {
            pieces.push((file.stream_position()?, buffer.len()));
            file.write_all(&std::mem::take(buffer))?;
        }
        Ok(())
    }

    fn take_partition(&mut self, number: usize) -> io::Result<Vec<u8>> {
        let mut partition = std::mem::take(&mut self.buffers[number]);
        let Some(file) = &mut self.overflow else { return Ok(partition) };
        for &(offset, length) in &self.pieces[number] {
            let start = partition.len();
            partition.resize(start + length, 0);
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut partition[start..])?;
        }
        Ok(partition)
    }

    fn finish(mut self, tree: &Tree, abandoned: &CancellationToken) -> Result<State> {
        self.state.layout.size_for(self.entry_bytes);
        let layout = self.state.layout;
        for number in (0..Layout::PARTITIONS).take_while(|_| !abandoned.is_cancelled()) {
            let partition = self.take_partition(number).map_err(|error| self.file_error(&error))?;
            for block in layout.pack(&partition) {
                let (number, bytes) = block?;
                self.state.bytes += bytes.len() as u64;
                self.state.digest ^= digest(&block_key(number), &bytes);
                tree.with(|tree| tree.insert(block_key(number), bytes))?;
            }
        }
        Ok(self.state)
    }

    fn file_error(&self, error: &io::Error) -> Error {
        Error::internal(format!("cannot use a temporary file in {}: {error}", self.folder.display()))
    }
}
