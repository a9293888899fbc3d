//! Opens a spooled file, with the column types that the index and the load's other files call for.

use std::collections::BTreeSet;
use std::path::Path;

use sluicer_error::{Error, Result};
use sluicer_files::{ColumnType, Documents, Format, Source, Typing};
use sluicer_mapping::Mapping;

use super::columns::wanted_type;
use super::request::Request;

/// Blocks, for as long as it takes to infer the types. `mapping` is the index's before the load's files add to it.
pub fn open(
    path: &Path,
    name: &str,
    request: &Request,
    mapping: &Mapping,
    as_text: &BTreeSet<String>,
) -> Result<(Format, Documents)> {
    let mut source = Source::open(path, name, &request.options)?;
    let format = source.format();
    if request.table.is_some() {
        // The types are the schema's, and not the file's.
        return Ok((format, Documents { columns: Vec::new(), ..source.documents(Typing::Text)? }));
    }
    let columns = source.column_names().unwrap_or_default();
    check_key(request, name, columns)?;
    if matches!(format, Format::Csv | Format::Tsv | Format::Xlsx) {
        let wanted = columns.iter().filter_map(|column| {
            let mapped = wanted_type(mapping, column).filter(|_| request.is_direct());
            Some((column.clone(), mapped.or(as_text.contains(column).then_some(ColumnType::String))?))
        });
        let mut options = request.options.clone();
        options.types = wanted.chain(options.types).collect();
        let is_date = |column: &&String| mapping.field(column).is_some_and(|field| field.field_type.is_date());
        let dates = columns.iter().filter(|column| request.is_direct() && is_date(column));
        options.expected.extend(dates.map(|column| (column.clone(), ColumnType::Timestamp)));
        if options != request.options {
            source = Source::open(path, name, &options)?;
        }
    }
    Ok((format, source.documents(Typing::Inferred)?))
}

fn check_key(request: &Request, file: &str, columns: &[String]) -> Result<()> {
    let key = &request.header.id_column;
    let has_key =
        |column: &String| key.strip_prefix(column).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    if key.is_empty() || columns.is_empty() || !request.is_direct() || columns.iter().any(has_key) {
        return Ok(());
    }
    Err(Error::illegal_argument(format!(
        "{file}: there is no column `{key}` for the ids, only `{}`",
        columns.join("`, `")
    )))
}
