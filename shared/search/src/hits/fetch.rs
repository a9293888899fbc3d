//! Reads the documents of the hits that are returned, and of no others.

use std::collections::BTreeMap;

use arrow::buffer::BooleanBuffer;
use roaring::RoaringBitmap;
use sluicer_error::{Error, Result};
use sluicer_mapping::{Column, ID, IGNORED, Kind, ROUTING, SEQ_NO, SOURCE, VERSION};
use sluicer_proto::query::v1::Hit;

use super::fields::HitFields;
use super::highlight::Highlighter;
use crate::exec::Worker;
use crate::filter::Filter;
use crate::request::HitShape;
use crate::view::{Address, split_address};
use crate::{Query, Rows, Selection, SingleValued, bind};

/// Hits are read this many at a time, so that a page too large for memory is refused before all of it is read.
const BATCH_ROWS: usize = 1024;

/// The shape of hits, bound to the indices of a view.
pub(crate) struct Fetcher {
    shape: HitShape,
    indices: Vec<BoundShape>,
}

struct BoundShape {
    fields: HitFields,
    named: Vec<(String, Filter)>,
    highlighter: Option<Highlighter>,
}

impl Fetcher {
    /// Hits say which of the `named` queries they match, and highlight what `query` looks for.
    pub fn new(selection: &Selection, shape: HitShape, query: &Query, named: &[(&str, &Query)]) -> Result<Self> {
        let indices = selection.for_each_index(|index| {
            let named = named.iter().map(|(name, query)| Ok((name.to_string(), bind::query(index, None, query)?)));
            Ok(BoundShape {
                fields: HitFields::new(index, &shape)?,
                named: named.collect::<Result<_>>()?,
                highlighter: shape
                    .highlight
                    .as_ref()
                    .map(|request| Highlighter::new(index, request, query))
                    .transpose()?,
            })
        })?;
        Ok(Self { shape, indices })
    }

    /// One hit for each address, in the same order.
    pub fn fetch(&self, worker: &Worker, selection: &Selection, addresses: &[Address]) -> Result<Vec<Hit>> {
        let mut places: BTreeMap<Address, Vec<usize>> = BTreeMap::new();
        addresses.iter().enumerate().for_each(|(place, &address)| places.entry(address).or_default().push(place));
        let sorted: Vec<_> = places.into_iter().map(|(address, places)| (split_address(address), places)).collect();
        let mut hits = vec![Hit::default(); addresses.len()];
        for batch in sorted.chunks(BATCH_ROWS) {
            let parts = batch.chunk_by(|a, b| a.0.0 == b.0.0).map(|of_part| {
                let picked: RoaringBitmap = of_part.iter().map(|((_, row), _)| *row).collect();
                let rows = Rows::picked(worker, selection, of_part[0].0.0, picked);
                let columns = self.columns_of(&rows);
                (rows, columns)
            });
            let parts: Vec<_> = parts.collect();
            Rows::load(&parts)?;
            let found = parts.into_iter().map(|(rows, _)| self.read(&rows)).collect::<Result<Vec<_>>>()?;
            for (hit, (_, places)) in found.into_iter().flatten().zip(batch) {
                worker.reserve(prost::Message::encoded_len(&hit) * places.len())?;
                places.iter().zip(std::iter::repeat_n(hit, places.len())).for_each(|(&place, hit)| hits[place] = hit);
            }
        }
        Ok(hits)
    }

    fn columns_of(&self, rows: &Rows<'_>) -> Vec<&'static str> {
        let has_source = self.shape.source.is_some() && rows.index().mapping.source_enabled();
        let optional = [(SOURCE, has_source), (VERSION, self.shape.version), (SEQ_NO, self.shape.seq_no)];
        let wanted = optional.into_iter().filter_map(|(name, wanted)| wanted.then_some(name));
        [ID, ROUTING, IGNORED].into_iter().chain(wanted).collect()
    }

    fn read(&self, rows: &Rows<'_>) -> Result<Vec<Hit>> {
        let (shape, BoundShape { fields, named, highlighter }) = (&self.shape, &self.indices[rows.place().index]);
        let source = shape.source.as_ref().filter(|_| rows.index().mapping.source_enabled());
        let column = |name, kind, wanted: bool| {
            Column::raw(kind, wanted.then(|| rows.array(name)).transpose()?.flatten().as_ref(), rows.count())
        };
        let [ids, routings, ignored] = [ID, ROUTING, IGNORED].map(|name| column(name, Kind::Text, shape.identifies));
        let (ids, routings, ignored) = (ids?, routings?, ignored?);
        let (versions, seq_nos) =
            (column(VERSION, Kind::Long, shape.version)?, column(SEQ_NO, Kind::Long, shape.seq_no)?);
        let all = BooleanBuffer::new_set(rows.count());
        let matches = named.iter().map(|(_, filter)| filter.select(rows, None, &all)).collect::<Result<Vec<_>>>()?;
        let hit = |row| {
            let text = || std::str::from_utf8(rows.source(row)?).map_err(Error::internal);
            let highlight = |highlighter: &Highlighter| highlighter.of_source(rows.index(), rows.source(row)?);
            let matched = named.iter().zip(&matches).filter(|(_, matches)| matches.value(row));
            Ok(Hit {
                index: rows.index().name().into(),
                id: ids.first_text(row).map(String::from),
                routing: routings.first_text(row).map(String::from),
                ignored: ignored.slots(row).filter_map(|slot| ignored.text(slot)).map(String::from).collect(),
                source: source.map(|filter| filter.apply_to_text(text()?)).transpose()?,
                version: versions.first_long(row),
                seq_no: seq_nos.first_long(row),
                primary_term: shape.seq_no.then_some(1),
                fields: fields.of_row(rows, row)?,
                highlight: highlighter.as_ref().map(highlight).transpose()?.flatten(),
                matched_queries: matched.map(|((name, _), _)| name.clone()).collect(),
                ..Hit::default()
            })
        };
        (0..rows.count()).map(hit).collect()
    }
}
