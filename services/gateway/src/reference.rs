//! Generates the API's reference pages from the descriptors and the router, and checks that those in `docs/` are current.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{Result, Write};

use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};

/// The field numbers in `descriptor.proto`, of which the path to a comment is made.
const MESSAGES: i32 = 4;
const ENUMS: i32 = 5;
const SERVICES: i32 = 6;
const MEMBERS: i32 = 2;
const INNER_MESSAGES: i32 = 3;
const INNER_ENUMS: i32 = 4;

fn check(name: &str, body: &str) {
    let page = format!("<!-- Generated: SLUICER_UPDATE_DOCS=1 cargo test -p sluicer-gateway reference -->\n\n{body}");
    let path = format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"));
    match std::env::var_os("SLUICER_UPDATE_DOCS") {
        Some(_) => std::fs::write(path, page).unwrap(),
        None => assert!(std::fs::read_to_string(path).unwrap() == page, "regenerate {name} as its first line says"),
    }
}

#[test]
fn the_rest_reference_is_current() {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    let router = crate::routes::all();
    for (methods, pattern, params) in router.routes() {
        let api =
            pattern.split('/').find(|segment| segment.starts_with(char::is_alphabetic) || segment.starts_with('_'));
        rows.entry((api.unwrap_or_default(), methods, params)).or_default().push(format!("`{pattern}`"));
    }
    let mut page = String::from(
        "# REST reference\n\nEvery route of Elasticsearch's API that Sluicer has, on port 9200. Any other route or \
         parameter is refused by name, except\n[those of every route](operations.md#on-every-rest-route). The \
         [manual](README.md) has the bodies, and [Pinot's routes](pinot-tables.md#calls).\n\n\
         | Paths | Methods | Parameters |\n|---|---|---|\n",
    );
    for ((_, methods, params), mut patterns) in rows {
        patterns.sort();
        let params: Vec<_> = params.iter().map(|name| format!("`{name}`")).collect();
        writeln!(page, "| {} | {methods} | {} |", patterns.join("<br>"), params.join(", ")).unwrap();
    }
    check("api-rest.md", &page);
}

#[test]
fn the_grpc_reference_is_current() {
    let mut files = FileDescriptorSet::decode(sluicer_proto::DESCRIPTORS).unwrap().file;
    files.retain(|file| file.package().starts_with("sluicer.") && !file.package().starts_with("sluicer.internal."));
    files.sort_by(|a, b| a.name.cmp(&b.name));
    let services = files.iter().flat_map(|file| &file.service).map(|service| link(service.name()));
    let mut page = format!(
        "# gRPC reference\n\nEvery public call and message. [Calling Sluicer over gRPC](grpc.md) has the conventions \
         and examples.\n\n{}\n",
        services.collect::<Vec<_>>().join(" · ")
    );
    files.iter().try_for_each(|file| Section::new(file, &mut page).write(file)).unwrap();
    check("api-grpc.md", &page);
}

/// A link to the heading of one of Sluicer's types.
fn link(full_name: &str) -> String {
    let name = full_name.rsplit('.').next().unwrap_or_default();
    if full_name.starts_with(".google.") {
        format!("`{}`", &full_name[1..])
    } else {
        format!("[{name}](#{})", name.to_lowercase())
    }
}

fn type_of(field: &FieldDescriptorProto) -> String {
    match &field.type_name {
        Some(name) => link(name),
        None => field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase(),
    }
}

/// The part of the page for one file.
struct Section<'a> {
    page: &'a mut String,
    comments: HashMap<&'a [i32], &'a str>,
}

impl<'a> Section<'a> {
    fn new(file: &'a FileDescriptorProto, page: &'a mut String) -> Self {
        let locations = file.source_code_info.iter().flat_map(|info| &info.location);
        Self {
            page,
            comments: locations.filter_map(|own| Some((&*own.path, own.leading_comments.as_deref()?))).collect(),
        }
    }

    fn comment(&self, path: &[&[i32]]) -> String {
        let comment = self.comments.get(&*path.concat()).copied().unwrap_or_default();
        comment.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|").replace("\"*\"", "`*`")
    }

    fn heading(&mut self, name: &str, path: &[i32], columns: &[&str], has_rows: bool) -> Result {
        writeln!(self.page, "\n### {name}\n\n{}", self.comment(&[path]))?;
        if has_rows {
            writeln!(self.page, "\n| {} |\n{}|", columns.join(" | "), "|---".repeat(columns.len()))?;
        }
        Ok(())
    }

    fn write(mut self, file: &FileDescriptorProto) -> Result {
        writeln!(self.page, "\n## {0}\n\nPackage `{1}`, in [`{0}`](../proto/{0}).", file.name(), file.package())?;
        for (service, at) in file.service.iter().zip(0..) {
            self.heading(service.name(), &[SERVICES, at], &["Call", "Request and response", "Does"], true)?;
            for (rpc, place) in service.method.iter().zip(0..) {
                let side = |streams: bool, name| format!("{}{}", if streams { "stream " } else { "" }, link(name));
                let (request, response) =
                    (side(rpc.client_streaming(), rpc.input_type()), side(rpc.server_streaming(), rpc.output_type()));
                let comment = self.comment(&[&[SERVICES, at, MEMBERS, place]]);
                writeln!(self.page, "| `{}` | {request}<br>{response} | {comment} |", rpc.name())?;
            }
        }
        file.message_type.iter().zip(0..).try_for_each(|(message, at)| self.message(message, &[MESSAGES, at]))?;
        file.enum_type.iter().zip(0..).try_for_each(|(choice, at)| self.enumeration(choice, &[ENUMS, at]))
    }

    fn message(&mut self, message: &DescriptorProto, path: &[i32]) -> Result {
        let is_entry = |inner: &DescriptorProto| inner.options.as_ref().is_some_and(|options| options.map_entry());
        self.heading(message.name(), path, &["Field", "Type", "Meaning"], !message.field.is_empty())?;
        for (field, at) in message.field.iter().zip(0..) {
            let mut entries = message.nested_type.iter().filter(|inner| is_entry(inner));
            let entry = entries.find(|inner| field.type_name().rsplit('.').next() == Some(inner.name()));
            let shown = match (entry, field.oneof_index) {
                (Some(entry), _) => format!("map of {} to {}", type_of(&entry.field[0]), type_of(&entry.field[1])),
                _ if field.label() == Label::Repeated => format!("repeated {}", type_of(field)),
                _ if field.proto3_optional() => format!("optional {}", type_of(field)),
                (_, Some(group)) => {
                    format!("{}, one of `{}`", type_of(field), message.oneof_decl[group as usize].name())
                }
                _ => type_of(field),
            };
            writeln!(self.page, "| `{}` | {shown} | {} |", field.name(), self.comment(&[path, &[MEMBERS, at]]))?;
        }
        for (inner, at) in message.nested_type.iter().zip(0..).filter(|(inner, _)| !is_entry(inner)) {
            self.message(inner, &[path, &[INNER_MESSAGES, at]].concat())?;
        }
        let mut enums = message.enum_type.iter().zip(0..);
        enums.try_for_each(|(choice, at)| self.enumeration(choice, &[path, &[INNER_ENUMS, at]].concat()))
    }

    fn enumeration(&mut self, choice: &EnumDescriptorProto, path: &[i32]) -> Result {
        self.heading(choice.name(), path, &["Value", "Meaning"], true)?;
        for (value, at) in choice.value.iter().zip(0..) {
            writeln!(self.page, "| `{}` | {} |", value.name(), self.comment(&[path, &[MEMBERS, at]]))?;
        }
        Ok(())
    }
}
