//! `ip_range`.

use ipnet::IpNet;
use serde_json::Value;
use sluicer_error::Result;
use sluicer_mapping::{Stored, address_bits, format_ip};

use super::range::{Heading, finish_ranges, parse_ranges};
use super::{Assignment, Bucketing, Found, deduced_by_name};
use crate::compile::{Parent, Request};
use crate::level::Aggregation;
use crate::outcome::Outcome;
use crate::scan::{Scan, Selection};
use crate::source::{Accept, Source, Terms};

/// `from` and `to`, which is left out. `None` is an open end.
type Ends = [Option<u128>; 2];

struct IpRanges {
    source: Source,
    limits: Vec<Ends>,
    headings: Vec<Heading>,
    keyed: bool,
}

pub(crate) fn build(request: &mut Request) -> Result<Aggregation> {
    let source = request.source(Accept::Ips)?;
    let mut ranges = parse_ranges(request, |key, [from, to], range| {
        let mask = range.options.string("mask")?;
        let end =
            |end: Option<Value>| end.map_or(Ok(None), |end| source.parse(&end).map(|address| address.order_key()));
        let ends = match &mask {
            Some(mask) => {
                parse_mask(mask).ok_or_else(|| range.invalid(format_args!("[{mask}] is not a valid [mask]")))?
            }
            None => [end(from)?, end(to)?],
        };
        let texts = ends.map(|end| end.map(format_ip));
        let name =
            key.or(mask).unwrap_or_else(|| texts.each_ref().map(|text| text.as_deref().unwrap_or("*")).join("-"));
        let members = ["from", "to"].into_iter().zip(texts).filter_map(|(name, text)| Some((name, text?.into())));
        Ok((ends, Heading { name, members: members.collect() }))
    })?;
    ranges.sort_by_key(|([from, to], _)| (*from, to.is_none(), *to));
    let (limits, headings): (Vec<_>, Vec<_>) = ranges.into_iter().unzip();
    let (keyed, level) = (request.options.bool("keyed")?.unwrap_or(false), request.sub_aggregations(Parent::Buckets)?);
    let deduced = deduced_by_name(headings.iter().map(|heading| heading.name.clone()), &level);
    Ok(IpRanges { source, limits, headings, keyed }.into_buckets(request.kind, level, deduced))
}

fn parse_mask(mask: &str) -> Option<Ends> {
    let network: IpNet = mask.parse().ok()?;
    Some([
        Some(address_bits(network.network())).filter(|&first| first > 0),
        address_bits(network.broadcast()).checked_add(1),
    ])
}

impl Bucketing for IpRanges {
    fn assign(&self, scan: &Scan, selection: Selection, _: &mut Terms) -> Result<Assignment> {
        let addresses = self.source.read(scan, selection.rows)?.map(|value| Stored::order_key(&value));
        let holding = |address: Option<u128>| {
            let holds = move |[from, to]: &Ends| address >= *from && (to.is_none() || address < *to);
            (0..).zip(&self.limits).filter(move |(_, ends)| holds(ends)).map(|(key, _)| key)
        };
        Ok(addresses.try_flat_map(scan.limit, holding)?.distinct().into())
    }

    fn finish<'s>(&'s self, found: Found<'s, '_>) -> Result<Outcome<'s>> {
        finish_ranges(&found, &self.headings, self.keyed)
    }
}
