//! The full-text tests, which put their text through each field's analyzer.

use serde_json::Value as Json;
use sluicer_error::Result;
use sluicer_mapping::Kind;

use super::Binder;
use super::value::unsuited;
use crate::filter::{Filter, Predicate};
use crate::index::{Origin, Source};
use crate::query::{Match, MatchKind, Test, WithoutTerms};
use crate::text::{Analyzer, TermTest, TextMatcher};

impl Binder<'_> {
    /// `None` for a field whose values are not strings.
    fn search_analyzer(self, source: &Source, words: &Match) -> Result<Option<Analyzer>> {
        let field = &source.field;
        let parameter = |name| field.parameter(name).and_then(Json::as_str);
        let splits = field.parameter("split_queries_on_whitespace").is_some_and(|flag| flag == true);
        let name = match &words.analyzer {
            _ if field.kind() != Kind::Text || matches!(source.origin, Origin::IndexName) => return Ok(None),
            Some(name) => Some(&**name),
            None if !field.field_type.is_text() && splits => Some("whitespace"),
            None if !field.field_type.is_text() => return Ok(Some(Analyzer::KEYWORD)),
            None => {
                let quoted = parameter("search_quote_analyzer").filter(|_| words.kind == MatchKind::Phrase);
                let default = self.index.defines_analyzer("default_search").then_some("default_search");
                quoted.or(field.search_analyzer()).or(default)
            }
        };
        self.index.analyzer(name).map(Some)
    }

    pub(super) fn words(self, source: &Source, words: &Match) -> Result<Option<Filter>> {
        let ends_in_prefix = matches!(words.kind, MatchKind::PhrasePrefix | MatchKind::BoolPrefix);
        let Some(analyzer) = self.search_analyzer(source, words)? else {
            if ends_in_prefix || words.fuzziness.is_some() {
                return Err(unsuited(source, "prefix and fuzzy"));
            }
            // Elasticsearch reads a date in quotes as UTC, whatever the query's time zone.
            let time_zone = words.time_zone.as_deref().filter(|_| words.kind != MatchKind::Phrase);
            return self.terms(source, &[words.text.clone().into()], time_zone).map(Some);
        };
        let mut terms = analyzer.terms(&words.text);
        if terms.is_empty() {
            return Ok(without_terms(words));
        }
        terms.iter_mut().for_each(|(_, term)| *term = source.field.normalize(term).into_owned());
        let is_phrase = matches!(words.kind, MatchKind::Phrase | MatchKind::PhrasePrefix);
        let ends_in_prefix = ends_in_prefix && (is_phrase || analyzer.ends_in_term(&words.text));
        let (count, needed) = (terms.len(), needed(words, terms.len()));
        if needed == 1 && !is_phrase && !ends_in_prefix && words.fuzziness.is_none() {
            self.count_clauses(count - 1)?;
            return self
                .term_test(source, TermTest::one_of(terms.into_iter().map(|(_, term)| term).collect()))
                .map(Some);
        }
        let tests = terms.into_iter().zip(1..).map(|((position, term), number)| match words.fuzziness {
            _ if ends_in_prefix && number == count => (position, TermTest::Prefix(term)),
            Some(fuzziness) if !is_phrase => (position, TermTest::fuzzy(term, fuzziness)),
            _ => (position, TermTest::Is(term)),
        });
        if !is_phrase || count == 1 {
            let clauses = tests.map(|(_, test)| self.term_test(source, test)).collect::<Result<_>>()?;
            return Ok(Some(Filter::at_least(needed, clauses)));
        }
        if !source.field.field_type.is_text() {
            return Err(unsuited(source, "phrase"));
        }
        self.count_clauses(count)?;
        let matcher = TextMatcher::phrase(self.index.analyzer(source.field.analyzer())?, tests.collect(), words.slop);
        self.field(source, Predicate::Text(Box::new(matcher))).map(Some)
    }

    /// Fields that share an analyzer are searched as if they were one.
    pub(super) fn across_fields(self, sources: Vec<Source>, words: &Match, lenient: bool) -> Result<Option<Filter>> {
        let mut groups: Vec<(Analyzer, Vec<Source>)> = Vec::new();
        for source in sources {
            let analyzer = self.search_analyzer(&source, words)?.unwrap_or(Analyzer::KEYWORD);
            match groups.iter_mut().find(|group| group.0 == analyzer) {
                Some(group) => group.1.push(source),
                None => groups.push((analyzer, vec![source])),
            }
        }
        let mut filters = Vec::new();
        for (analyzer, sources) in &groups {
            let in_any = |(_, term): (usize, String)| {
                let test = Test::Terms(vec![term.into()]);
                let each =
                    sources.iter().filter_map(|source| self.test_leniently(source.clone(), &test, lenient).transpose());
                each.collect::<Result<_>>().map(Filter::any_of)
            };
            let clauses = analyzer.terms(&words.text).into_iter().map(in_any).collect::<Result<Vec<_>>>()?;
            filters.extend(match clauses.len() {
                0 => without_terms(words),
                count => Some(Filter::at_least(needed(words, count), clauses)),
            });
        }
        Ok((groups.is_empty() || !filters.is_empty()).then(|| Filter::any_of(filters)))
    }
}

fn needed(words: &Match, terms: usize) -> usize {
    match &words.minimum_should_match {
        _ if terms == 1 => 1,
        // With `and` no term is optional, so no document has a minimum of optional ones.
        Some(minimum) if words.all_terms && minimum.of(0) > 0 => usize::MAX,
        _ if words.all_terms => terms,
        minimum => minimum.as_ref().map_or(1, |minimum| minimum.of(terms).max(1)),
    }
}

fn without_terms(words: &Match) -> Option<Filter> {
    match words.without_terms {
        WithoutTerms::Nothing => Some(Filter::None),
        WithoutTerms::Everything => Some(Filter::All),
        WithoutTerms::Omit => None,
    }
}
