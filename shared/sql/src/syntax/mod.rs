//! Statements as text and as syntax trees.
//!
//! The limits here bound the depth of every tree that is built later, so no recursion can outgrow the stack.

mod names;
mod spellings;
mod star;
mod survey;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, Expr, GroupByExpr, Ident, ObjectName, OrderBy, OrderByExpr, OrderByKind, OrderByOptions, Query, SelectItem,
    SetExpr, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use sluicer_error::{Error, Result};

pub(crate) use self::names::{plain_args, text_of};
pub(crate) use self::spellings::{spellings, substitute};
use self::survey::Survey;
use crate::error::{from_parser, parsing};
use crate::table::Tables;

const MAX_BYTES: usize = 1 << 20;
/// Constants and commas do not count, since they make a tree wider but not deeper.
const MAX_TOKENS: usize = 20_000;
const MAX_BRACKETS: usize = 1000;
pub(crate) const MAX_NESTING: usize = 64;
/// Where the parser fails to read one of these by its own grammar, it tries again as a plain call. So each level of
/// them can double the time.
const READ_TWICE: &str = "array case cast ceil convert extract floor map not overlay position prior safe_cast substr \
                          substring try_cast try_convert";
const MAX_READ_TWICE: usize = 10;
/// For an expression on its own, which may run on a thread with an ordinary stack.
const MAX_EXPRESSION_TOKENS: usize = 2000;
const MAX_EXPRESSION_DEPTH: usize = 100;

pub(crate) enum Statement {
    Select(Box<Select>),
    /// With the pattern after `LIKE`.
    ShowTables(Option<String>),
    ShowFunctions(Option<String>),
    ShowColumns(String),
}

/// A query, perhaps under `EXPLAIN`.
pub(crate) struct Select {
    statement: ast::Statement,
    survey: Survey,
}

impl Select {
    pub fn indices(&self) -> impl Iterator<Item = &String> {
        self.survey.indices.values().collect::<BTreeSet<_>>().into_iter()
    }

    pub fn query(&mut self) -> Result<&mut Query> {
        query_of(&mut self.statement)
    }

    /// The statement as DataFusion must see it. The tables gain the hidden columns that it needs.
    pub fn rewrite(mut self, tables: &mut Tables, params: &[ScalarValue]) -> Result<ast::Statement> {
        let query = query_of(&mut self.statement)?;
        order_groups(query);
        name_columns(&mut query.body, &self.survey);
        walk(query, &mut names::Resolver { tables, params, qualifiers: &self.survey.qualifiers })?;
        if tables.all().any(|table| !table.hidden_columns().is_empty()) {
            walk(query, &mut star::Stars { tables, survey: &self.survey })?;
        }
        Ok(self.statement)
    }
}

pub(crate) fn parse(text: &str, params: usize) -> Result<Statement> {
    parse_tokens(tokenize(text, params)?, |_| Ok(()))
}

pub(crate) fn count_marks(text: &str) -> Result<usize> {
    let tokens = tokenize_within(text, None, MAX_TOKENS)?;
    Ok(tokens.iter().filter(|own| matches!(own.token, Token::Placeholder(_))).count())
}

/// `prepare` may change a query before its tables are listed.
pub(crate) fn parse_tokens(
    tokens: Vec<TokenWithSpan>,
    prepare: impl FnOnce(&mut Query) -> Result<()>,
) -> Result<Statement> {
    let mut parser = parser_of(tokens);
    let statement = match parse_listing(&mut parser).map_err(from_parser)? {
        Some(listing) => listing,
        None => {
            let (mut statement, mut survey) = (parser.parse_statement().map_err(from_parser)?, Survey::default());
            prepare(query_of(&mut statement)?)?;
            walk(query_of(&mut statement)?, &mut survey)?;
            Statement::Select(Box::new(Select { statement, survey }))
        }
    };
    finish(parser).map(|()| statement)
}

pub(crate) fn parse_expression(text: &str) -> Result<Expr> {
    let mut parser = parser_of(tokenize_within(text, None, MAX_EXPRESSION_TOKENS)?);
    let (mut expr, mut survey) = (parser.parse_expr().map_err(from_parser)?, Survey::default());
    walk(&mut expr, &mut survey)?;
    if survey.deepest > MAX_EXPRESSION_DEPTH {
        return Err(survey::too_deep(MAX_EXPRESSION_DEPTH));
    }
    finish(parser).map(|()| expr)
}

fn parser_of(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&GenericDialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens)
}

fn finish(mut parser: Parser<'_>) -> Result<()> {
    while parser.consume_token(&Token::SemiColon) {}
    match parser.peek_token() {
        end if end.token == Token::EOF => Ok(()),
        minus if minus.token == Token::Minus => {
            Err(parsing(format!("Unexpected [-]{}. Put a name that has one in double quotes", minus.span.start)))
        }
        other => Err(parsing(format!("Expected the end of the one statement, found [{other}]{}", other.span.start))),
    }
}

pub(crate) fn tokenize(text: &str, params: usize) -> Result<Vec<TokenWithSpan>> {
    tokenize_within(text, Some(params), MAX_TOKENS)
}

/// Without `params`, marks are left as they are.
fn tokenize_within(text: &str, params: Option<usize>, max_tokens: usize) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MAX_BYTES {
        return Err(parsing(format!("the statement has [{}] bytes, and the limit is [{MAX_BYTES}]", text.len())));
    }
    let mut tokens =
        Tokenizer::new(&GenericDialect, text).tokenize_with_location().map_err(|cause| from_parser(cause.into()))?;
    let (mut marks, mut counted, mut brackets) = (0, 0, 0);
    for at in 0..tokens.len() {
        let is_dot = |near: usize| tokens.get(near).is_some_and(|own| own.token == Token::Period);
        let is_in_path = is_dot(at.wrapping_sub(1)) || is_dot(at + 1);
        match &mut tokens[at].token {
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => continue,
            Token::Placeholder(_) if params.is_none() => {}
            Token::Placeholder(mark) if mark == "?" => {
                marks += 1;
                *mark = format!("?{marks}");
                continue;
            }
            Token::Placeholder(mark) => return Err(parsing(format!("write a parameter as [?], not as [{mark}]"))),
            // `user` is a common field, and MATCH is an ordinary call here.
            Token::Word(word) if is_in_path || matches!(word.keyword, Keyword::USER | Keyword::MATCH) => {
                word.keyword = Keyword::NoKeyword;
            }
            Token::LBracket => brackets += 1,
            _ => {}
        }
        counted += 1;
    }
    if counted > max_tokens || brackets > MAX_BRACKETS {
        let limits = format!("[{max_tokens}] words and operators, and [{MAX_BRACKETS}] square brackets");
        return Err(parsing(format!("the statement is too long: it may have {limits}")));
    }
    check_rereading(&tokens)?;
    if let Some(params) = params.filter(|params| *params != marks) {
        return Err(parsing(format!("the statement has [{marks}] parameter marks, but [{params}] values were given")));
    }
    Ok(tokens)
}

fn check_rereading(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut depths, mut follows_one) = (Vec::new(), false);
    for token in tokens.iter().map(|own| &own.token).filter(|own| !matches!(own, Token::Whitespace(_))) {
        match token {
            Token::LParen => depths.push(depths.last().unwrap_or(&0) + usize::from(follows_one)),
            Token::RParen => drop(depths.pop()),
            _ => {}
        }
        if depths.last().is_some_and(|depth| *depth > MAX_READ_TWICE) {
            return Err(parsing(format!(
                "CAST, NOT, FLOOR and the like are nested more than [{MAX_READ_TWICE}] levels deep"
            )));
        }
        follows_one = matches!(token, Token::Word(word) if READ_TWICE.split(' ').any(|own| own.eq_ignore_ascii_case(&word.value)));
    }
    Ok(())
}

fn parse_listing(parser: &mut Parser<'_>) -> Result<Option<Statement>, ParserError> {
    let like = |parser: &mut Parser<'_>| {
        parser.parse_keyword(Keyword::LIKE).then(|| parser.parse_literal_string()).transpose()
    };
    if parser.parse_keywords(&[Keyword::SHOW, Keyword::TABLES]) {
        return Ok(Some(Statement::ShowTables(like(parser)?)));
    }
    if parser.parse_keywords(&[Keyword::SHOW, Keyword::FUNCTIONS]) {
        return Ok(Some(Statement::ShowFunctions(like(parser)?)));
    }
    if parser.parse_keywords(&[Keyword::SHOW, Keyword::COLUMNS]) {
        parser.expect_one_of_keywords(&[Keyword::FROM, Keyword::IN])?;
    } else if parser.parse_one_of_keywords(&[Keyword::DESCRIBE, Keyword::DESC]).is_none() {
        return Ok(None);
    }
    Ok(Some(Statement::ShowColumns(dotted_name(&parser.parse_object_name(false)?))))
}

fn query_of(statement: &mut ast::Statement) -> Result<&mut Query> {
    match statement {
        ast::Statement::Query(query) => Ok(query),
        ast::Statement::Explain { statement, .. } => query_of(statement),
        _ => Err(only_reads()),
    }
}

fn only_reads() -> Error {
    parsing("SQL only reads: a statement must be SELECT, EXPLAIN, DESCRIBE, or SHOW TABLES, COLUMNS or FUNCTIONS")
}

/// Elasticsearch gives groups in the order of their keys, and charts rely on it.
fn order_groups(query: &mut Query) {
    if let (None, SetExpr::Select(select)) = (&query.order_by, &*query.body)
        && let (None, GroupByExpr::Expressions(keys, _)) = (&select.distinct, &select.group_by)
        && !keys.is_empty()
        && !keys
            .iter()
            .any(|key| matches!(key, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) | Expr::Tuple(_)))
    {
        let options = OrderByOptions { asc: None, nulls_first: Some(true) };
        let keys = keys.iter().map(|key| OrderByExpr { expr: key.clone(), options, with_fill: None });
        query.order_by = Some(OrderBy { kind: OrderByKind::Expressions(keys.collect()), interpolate: None });
    }
}

/// A computed column is named by its text, as in Elasticsearch.
fn name_columns(body: &mut SetExpr, survey: &Survey) {
    match body {
        SetExpr::Query(inner) => name_columns(&mut inner.body, survey),
        SetExpr::SetOperation { left, .. } => name_columns(left, survey),
        SetExpr::Select(select) => {
            for item in &mut select.projection {
                match item {
                    SelectItem::UnnamedExpr(Expr::Identifier(_)) => {}
                    SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path))
                        if survey.qualifiers.contains(&path[0].value) => {}
                    SelectItem::UnnamedExpr(expr) => {
                        *item = SelectItem::ExprWithAlias { alias: quoted(expr.to_string()), expr: expr.clone() };
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

pub(crate) fn walk(tree: &mut impl VisitMut, visitor: &mut impl VisitorMut<Break = Error>) -> Result<()> {
    tree.visit(visitor).break_value().map_or(Ok(()), Err)
}

pub(crate) fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub(crate) fn quoted(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

pub(crate) fn dotted<'a>(parts: impl IntoIterator<Item = &'a Ident>) -> String {
    parts.into_iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".")
}

pub(crate) fn dotted_name(name: &ObjectName) -> String {
    dotted(name.0.iter().filter_map(|part| part.as_ident()))
}
