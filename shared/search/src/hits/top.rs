//! Keeps the first few rows in an order.
//!
//! Rows that beat the cutoff are appended, and now and then the list is sorted and cut, which tightens the cutoff. Most
//! rows are turned away by their first sort value alone, before a key is built for them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use foldhash::HashSet;
use sluicer_error::{Error, Result};
use sluicer_mapping::{Column, Layout, Stored, Values};
use sluicer_segment::Bounds;

use super::Order;
use super::key::address_in;
use crate::Rows;
use crate::bits::bits_within;
use crate::view::Address;

/// The rows that are compared with the cutoff in one go.
const BLOCK_ROWS: usize = 4096;
/// With so few candidates in a block, it is faster to compare just those.
const FEW_ROWS: usize = 32;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub(crate) struct Entry {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    /// The value that hits are collapsed by.
    #[prost(bytes, tag = 2)]
    group: Vec<u8>,
}

impl Entry {
    pub fn address(&self) -> Address {
        address_in(&self.key)
    }
}

/// A key, and its first sort value.
struct Limit {
    key: Vec<u8>,
    first: Option<Stored<'static>>,
}

pub(crate) struct Top {
    order: Arc<Order>,
    size: usize,
    /// Only rows that sort after this count.
    after: Option<Limit>,
    /// The key of the last row that is kept, once there are enough.
    cutoff: Option<Limit>,
    entries: Vec<Entry>,
    bytes: usize,
}

impl Top {
    pub fn new(order: Arc<Order>, size: usize, after: Option<Vec<u8>>) -> Self {
        let after = after.map(|key| limit(&order, key));
        Self { order, size, after, cutoff: None, entries: Vec::new(), bytes: 0 }
    }

    pub fn memory(&self) -> usize {
        self.bytes + self.entries.capacity() * size_of::<Entry>()
    }

    /// Whether none of `rows` can get in, whatever their values.
    pub fn is_beyond(&self, rows: &Rows<'_>) -> Result<bool> {
        if self.size == 0 {
            return Ok(true);
        }
        if self.order.is_by_address() {
            let is_passed = |after: &Limit| {
                rows.address(rows.count() - 1) <= address_in(&after.key) && address_in(&after.key) != Address::MAX
            };
            let is_late = |cutoff: &Limit| rows.address(0) > address_in(&cutoff.key);
            return Ok(self.after.as_ref().is_some_and(is_passed) || self.cutoff.as_ref().is_some_and(is_late));
        }
        let first = &self.order.keys[0];
        let cutoff = self
            .cutoff
            .as_ref()
            .and_then(|cutoff| cutoff.first.as_ref())
            .filter(|&value| Some(value) != first.substitute.as_ref());
        let (Some(cutoff), Some(column)) = (cutoff, first.bounded_column(rows.place().index)) else { return Ok(false) };
        Ok(match (rows.bounds(column)?, cutoff) {
            (Bounds::Absent, _) => true,
            (Bounds::Integer(min, max), &Stored::Long(last)) => {
                if first.encoding.descending {
                    max < last
                } else {
                    min > last
                }
            }
            (Bounds::Float(min, max), &Stored::Double(last)) => {
                if first.encoding.descending {
                    max < last
                } else {
                    min > last
                }
            }
            _ => false,
        })
    }

    pub fn add(&mut self, rows: &Rows<'_>, matched: &BooleanBuffer) -> Result<()> {
        if self.is_beyond(rows)? {
            return Ok(());
        }
        let order = self.order.clone();
        let columns = order.keys.iter().map(|key| key.column(rows, matched)).collect::<Result<Vec<_>>>()?;
        let groups = order.collapse.as_ref().map(|key| key.column(rows, matched)).transpose()?;
        let longs = columns.first().and_then(|column| match (column.layout(), column.values()) {
            (Layout::Dense, Values::Long(numbers)) => Some(numbers),
            _ => None,
        });
        let mut blocks: Vec<_> = (0..rows.count()).step_by(BLOCK_ROWS).collect();
        // Rows mostly arrive in order of time, so the newest are found soonest from the end.
        let backwards = order.starts_descending();
        if backwards {
            blocks.reverse();
        }
        let (mut key, mut hopeful) = (Vec::new(), Vec::new());
        for start in blocks {
            if order.is_by_address()
                && self.cutoff.as_ref().is_some_and(|last| rows.address(start) > address_in(&last.key))
            {
                break;
            }
            let mut block = matched.slice(start, BLOCK_ROWS.min(rows.count() - start));
            if let Some(numbers) = longs.filter(|_| block.count_set_bits() > FEW_ROWS) {
                block = &block & &bits_within(&numbers[start..start + block.len()], &self.window());
            }
            hopeful.extend(block.set_indices().map(|row| start + row));
            if backwards {
                hopeful.reverse();
            }
            for row in hopeful.drain(..) {
                if self.admits(&columns, row, rows.address(row), &mut key) {
                    let group = self.group(groups.as_ref(), row)?;
                    self.push(Entry { key: key.clone(), group });
                }
            }
        }
        self.compact();
        Ok(())
    }

    /// The first sort values that may still get in, if they are integers.
    fn window(&self) -> RangeInclusive<i64> {
        let [after, cutoff] = [&self.after, &self.cutoff].map(|limit| match limit {
            Some(Limit { first: Some(Stored::Long(number)), .. }) => Some(*number),
            _ => None,
        });
        let (low, high) = if self.order.starts_descending() { (cutoff, after) } else { (after, cutoff) };
        low.unwrap_or(i64::MIN)..=high.unwrap_or(i64::MAX)
    }

    /// Leaves the key of an admitted row in `key`.
    fn admits(&self, columns: &[Column], row: usize, address: Address, key: &mut Vec<u8>) -> bool {
        key.clear();
        for (sort, column) in self.order.keys.iter().zip(columns) {
            let value = sort.value(column, row);
            if let (true, Some(value), Some(Limit { first: Some(last), .. })) = (key.is_empty(), &value, &self.cutoff)
                && if sort.encoding.descending { value < last } else { value > last }
            {
                return false;
            }
            sort.encoding.write(value.as_ref(), key);
        }
        key.extend(address.to_be_bytes());
        self.after.as_ref().is_none_or(|after| *key > after.key)
            && self.cutoff.as_ref().is_none_or(|last| *key < last.key)
    }

    fn group(&self, groups: Option<&Column>, row: usize) -> Result<Vec<u8>> {
        let mut group = Vec::new();
        if let Some((key, column)) = self.order.collapse.as_ref().zip(groups) {
            if column.slots(row).len() > 1 {
                return Err(Error::illegal_argument("failed to collapse: the collapse field must be single valued"));
            }
            key.encoding.write(key.value(column, row).as_ref(), &mut group);
        }
        Ok(group)
    }

    pub fn push(&mut self, entry: Entry) {
        self.bytes += entry.key.len() + entry.group.len();
        self.entries.push(entry);
        if self.entries.len() >= self.size.saturating_mul(2).max(64) {
            self.compact();
        }
    }

    fn compact(&mut self) {
        self.entries.sort();
        if self.order.collapse.is_some() {
            let mut seen = HashSet::default();
            self.entries.retain(|entry| seen.insert(entry.group.clone()));
        }
        self.entries.truncate(self.size);
        self.bytes = self.entries.iter().map(|entry| entry.key.len() + entry.group.len()).sum();
        if self.entries.len() == self.size {
            self.cutoff = self.entries.last().map(|last| limit(&self.order, last.key.clone()));
        }
    }

    /// The rows that were kept, in order.
    pub fn take(&mut self) -> Vec<Entry> {
        self.compact();
        std::mem::take(&mut self.entries)
    }
}

fn limit(order: &Order, key: Vec<u8>) -> Limit {
    Limit { first: order.keys.first().and_then(|first| first.encoding.read(&mut &key[..])), key }
}
