//! A column's pages as Parquet stores them, for the columns that its own writer does not encode.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType};
use parquet::column::page::{CompressedPage, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaDataBuilder, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};

pub struct Chunk {
    bytes: Bytes,
    description: ColumnCloseResult,
}

impl Chunk {
    /// Each page comes with its number of rows, and a dictionary comes first. Their data is about `data_bytes` long.
    pub fn of(
        pages: impl Iterator<Item = (CompressedPage, usize)>,
        data_bytes: usize,
        mut metadata: ColumnChunkMetaDataBuilder,
    ) -> Result<Self> {
        let mut bytes = TrackedWrite::new(Vec::with_capacity(data_bytes * 65 / 64));
        let (mut writer, mut offsets) = (SerializedPageWriter::new(&mut bytes), OffsetIndexBuilder::new());
        let (mut rows, mut values, mut unpacked_bytes) = (0, 0, 0);
        let mut kinds = Vec::<PageEncodingStats>::new();
        for (page, own_rows) in pages {
            let (page_type, encoding) = (page.page_type(), page.encoding());
            match kinds.last_mut().filter(|last| (last.page_type, last.encoding) == (page_type, encoding)) {
                Some(same) => same.count += 1,
                None => kinds.push(PageEncodingStats { page_type, encoding, count: 1 }),
            }
            let written = writer.write_page(page)?;
            unpacked_bytes += written.uncompressed_size;
            if page_type == PageType::DICTIONARY_PAGE {
                metadata =
                    metadata.set_dictionary_page_offset(Some(0)).set_data_page_offset(written.bytes_written as i64);
                continue;
            }
            offsets.append_row_count(own_rows as i64);
            offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
            (rows, values) = (rows + own_rows, values + i64::from(written.num_values));
        }
        let bytes = Bytes::from(bytes.into_inner()?);
        let metadata = metadata
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(kinds.iter().map(|kind| kind.encoding).chain([Encoding::RLE]).collect())
            .set_page_encoding_stats(kinds)
            .set_num_values(values)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(unpacked_bytes as i64)
            .build()?;
        let description = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(offsets.build()),
        };
        Ok(Self { bytes, description })
    }

    pub fn append_to(self, group: &mut SerializedRowGroupWriter<'_, Vec<u8>>) -> Result<()> {
        group.append_column(&self.bytes, self.description)
    }
}
