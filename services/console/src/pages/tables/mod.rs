//! Pinot's schemas and tables: the list, and the page of a table.

mod config;
mod schema;
mod upload;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use maud::{Markup, html};
use sluicer_error::Result;
use sluicer_proto::ingest::v1::table_service_client::TableServiceClient;
use sluicer_proto::ingest::v1::{
    BackfillTableRequest, DeleteSchemaRequest, DeleteTableRequest, ListSchemasRequest, ListSegmentsRequest,
    ListTablesRequest, Table, TableSchema, TableType,
};
use sluicer_rpc::Node;

use super::explore;
use super::query::sql;
use crate::data;
use crate::params::{Params, link};
use crate::reply::{Done, Reply, done};
use crate::ui::{self, Page, TABLES, format};

const LIST: &str = "/ui/tables";
const PATH: &str = "/ui/table";
const MOST_SEGMENTS: usize = 100;

pub fn routes() -> Router<Node> {
    Router::new()
        .route(LIST, get(list))
        .route(PATH, get(page))
        .route("/ui/table/backfill", post(backfill))
        .route("/ui/table/delete", post(delete_table))
        .route(config::PATH, get(config::page).post(config::page))
        .route("/ui/table/save", post(config::save))
        .route(schema::PATH, get(schema::page).post(schema::page))
        .route("/ui/schema/save", post(schema::save))
        .route("/ui/schema/delete", post(delete_schema))
        .route(upload::PATH, get(upload::page).merge(post(upload::receive).layer(DefaultBodyLimit::disable())))
}

/// With no name, all of them.
pub async fn find(node: &Node, name: &str) -> Result<Vec<Table>> {
    Ok(call!(node, TableServiceClient.list_tables(ListTablesRequest { name: name.into() })).await?.tables)
}

async fn schemas(node: &Node, name: &str) -> Result<Vec<TableSchema>> {
    Ok(call!(node, TableServiceClient.list_schemas(ListSchemasRequest { name: name.into() })).await?.schemas)
}

fn full_name(table: &Table) -> String {
    format!("{}_{}", table.name, if table.r#type() == TableType::Realtime { "REALTIME" } else { "OFFLINE" })
}

fn pretty(definition: &str) -> String {
    format!("{:#}", data::json(definition))
}

fn with_warnings(notice: &str, warnings: &[String]) -> String {
    warnings.iter().fold(notice.into(), |notice, warning| format!("{notice}\n{warning}"))
}

/// Switches an editor between its form and its JSON. The link carries what the form has made so far.
fn editing_switch(path: &str, params: &Params, json: &str) -> Markup {
    html! {
        div #switch .row data-region {
            @if params.has("as_json") {
                @if !params.has("stored") { a.button href=(path) { "Start again with the form" } }
            } @else {
                a.button href=(params.only(&["samples"]).with("as_json", "yes").with("json", json).href(path)) {
                    "Edit as JSON"
                }
            }
        }
    }
}

async fn list(node: State<Node>) -> Reply {
    let (tables, schemas) = tokio::try_join!(find(&node, ""), schemas(&node, ""))?;
    let table_rows = html! {
        @for table in &tables {
            @let question = format!("Delete the table “{}” and all its rows?", table.name);
            tr {
                td { a href=(link(PATH, [("name", &table.name)])) { (full_name(table)) } }
                td.tight { div.row {
                    a.button href=(sql::table_address(&table.name)) { "Query" }
                    (ui::action("Delete", &link("/ui/table/delete", [("name", &table.name)]), Some(&question)))
                } }
            }
        }
    };
    let schema_rows = html! {
        @for TableSchema { name, columns, .. } in &schemas {
            tr {
                td { a href=(link(schema::PATH, [("stored", name)])) { (name) } }
                td.number { (columns.len()) }
                td.tight {
                    (ui::action(
                        "Delete",
                        &link("/ui/schema/delete", [("name", name)]),
                        Some(&format!("Delete the schema “{name}”?")),
                    ))
                }
            }
        }
    };
    let actions = html! { a.button href=(schema::PATH) { "Add schema" } (ui::add_link("Add table", config::PATH)) };
    Ok(Page::main(&TABLES, 0).actions(actions).body(html! {
        div.halves {
            (ui::card("Tables", match tables.is_empty() {
                true => ui::empty("No tables yet", "A table takes rows as Apache Pinot does. Add its schema first."),
                false => ui::table(&["Name", ""], table_rows),
            }))
            (ui::card("Schemas", match schemas.is_empty() {
                true => ui::empty("No schemas yet", "A schema names a table's columns and their types."),
                false => ui::table(&["Name", "#Columns", ""], schema_rows),
            }))
        }
    }))
}

async fn page(node: State<Node>, params: Params) -> Reply {
    let name = params.require("name", "a table's name")?;
    let segments =
        call!(node, TableServiceClient.list_segments(ListSegmentsRequest { table: name.into(), ..Default::default() }));
    let (mut tables, segments) = tokio::try_join!(find(&node, name), segments)?;
    let (table, segments) = (tables.pop().unwrap_or_default(), segments.segments);
    let columns = html! {
        @for column in table.schema.iter().flat_map(|schema| &schema.columns) {
            tr { td { (column.name) } td.mono { (column.data_type) @if column.multi_value { "[]" } } }
        }
    };
    let segment_rows = html! {
        @for segment in segments.iter().rev().take(MOST_SEGMENTS) {
            tr { td.mono { (segment.name) } td.number { (format::count(segment.rows)) } }
        }
    };
    let actions = html! {
        a.button href=(link(config::PATH, [("stored", &table.name)])) { "Edit" }
        a.button href=(explore::address(&table.index)) { "Explore" }
        a.button href=(sql::table_address(&table.name)) { "Query" }
        a.button.primary href=(link(upload::PATH, [("target", &table.name)])) { "Upload a file" }
    };
    let rows = format::counted(segments.iter().map(|segment| segment.rows).sum(), "row");
    let about = format!("{rows} in {}", format::counted(segments.len() as u64, "segment"));
    Ok(Page::below(&TABLES, full_name(&table)).about(about).actions(actions).body(html! {
        @if !table.stale_columns.is_empty() {
            div.caution.row.between {
                "Stored rows do not yet show the changes to " (table.stale_columns.join(", ")) "."
                (ui::action("Backfill", &link("/ui/table/backfill", [("name", name)]), None))
            }
        }
        div.halves {
            div.stack {
                (ui::card("Columns", ui::table(&["Name", "Type"], columns)))
                (ui::card("Latest segments", match segments.is_empty() {
                    true => ui::empty("No rows yet", "Each file that is uploaded becomes a segment."),
                    false => ui::table(&["Name", "#Rows"], segment_rows),
                }))
            }
            (ui::card("Table config", ui::code(&pretty(&table.config))))
        }
    }))
}

async fn backfill(node: State<Node>, params: Params) -> Reply<Done> {
    let request = BackfillTableRequest { table: params.get("name").into(), columns: Vec::new() };
    let report = call!(node, TableServiceClient.backfill_table(request)).await?;
    let notice = format!("Changed {}", format::counted(report.rows_changed, "row"));
    done(with_warnings(&notice, &report.warnings), params.only(&["name"]).href(PATH))
}

async fn delete_table(node: State<Node>, params: Params) -> Reply<Done> {
    call!(node, TableServiceClient.delete_table(DeleteTableRequest { name: params.get("name").into() })).await?;
    done("Table deleted", LIST)
}

async fn delete_schema(node: State<Node>, params: Params) -> Reply<Done> {
    call!(node, TableServiceClient.delete_schema(DeleteSchemaRequest { name: params.get("name").into() })).await?;
    done("Schema deleted", LIST)
}
