//! The frame around every page.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use sluicer_rpc::{CallContext, Principal};

use super::Icon;
use crate::assets::address;

pub struct Section {
    name: &'static str,
    icon: Icon,
    /// The name and the address of each of its main pages.
    tabs: &'static [(&'static str, &'static str)],
}

pub static OVERVIEW: Section = Section { name: "Overview", icon: Icon::PULSE, tabs: &[("Overview", "/ui/")] };
pub static EXPLORE: Section = Section { name: "Explore", icon: Icon::SEARCH, tabs: &[("Explore", "/ui/explore")] };
pub static DASHBOARDS: Section =
    Section { name: "Dashboards", icon: Icon::PANELS, tabs: &[("Dashboards", "/ui/dashboards")] };
pub static QUERY: Section =
    Section { name: "Query", icon: Icon::PROMPT, tabs: &[("SQL", "/ui/sql"), ("Requests", "/ui/requests")] };
pub static PIPELINES: Section = Section {
    name: "Pipelines",
    icon: Icon::FUNNEL,
    tabs: &[("All pipelines", "/ui/pipelines"), ("Failed documents", "/ui/failures"), ("Grok debugger", "/ui/grok")],
};
pub static ENRICH: Section = Section { name: "Enrich", icon: Icon::LAYERS, tabs: &[("Enrich", "/ui/policies")] };
pub static TRANSFORMS: Section =
    Section { name: "Transforms", icon: Icon::SIGMA, tabs: &[("Transforms", "/ui/transforms")] };
pub static TABLES: Section = Section {
    name: "Tables",
    icon: Icon::TABLE,
    tabs: &[("Tables and schemas", "/ui/tables"), ("Upload a file", "/ui/upload")],
};
pub static WORKFLOWS: Section =
    Section { name: "Workflows", icon: Icon::BRANCH, tabs: &[("Workflows", "/ui/workflows")] };

static MENU: [(&str, &[&Section]); 2] = [
    ("Analyse", &[&OVERVIEW, &EXPLORE, &DASHBOARDS, &QUERY]),
    ("Build", &[&PIPELINES, &ENRICH, &TRANSFORMS, &TABLES, &WORKFLOWS]),
];

pub struct Page {
    section: &'static Section,
    /// `None` for a page below the main ones.
    tab: Option<usize>,
    title: String,
    about: String,
    actions: Markup,
    body: Markup,
}

impl Page {
    pub fn main(section: &'static Section, tab: usize) -> Self {
        Self { tab: Some(tab), ..Self::below(section, section.name) }
    }

    pub fn below(section: &'static Section, title: impl Into<String>) -> Self {
        Self { section, tab: None, title: title.into(), about: String::new(), actions: html! {}, body: html! {} }
    }

    pub fn about(self, about: impl Into<String>) -> Self {
        Self { about: about.into(), ..self }
    }

    pub fn actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }

    pub fn body(self, body: Markup) -> Self {
        Self { body, ..self }
    }

    fn sidebar(&self) -> Markup {
        html! {
            header.sidebar {
                a.brand href="/ui/" { img src=(address("icon.svg")) alt="" width="24" height="24"; "Sluicer" }
                nav aria-label="Sections" {
                    @for (group, sections) in MENU {
                        span.group { (group) }
                        @for section in sections {
                            @let current = (section.name == self.section.name).then_some("page");
                            a href=(section.tabs[0].1) aria-current=[current] { (section.icon) (section.name) }
                        }
                    }
                }
                @if let Principal::User { name, .. } = CallContext::current().principal {
                    form #account method="post" action="/ui/logout" data-plain {
                        button.quiet aria-label={ "Log out " (name) } { (Icon::EXIT) span { "Log out " (name) } }
                    }
                }
                button #theme .quiet type="button" aria-label="Light or dark" {
                    (Icon::CONTRAST) span { "Light or dark" }
                }
            }
        }
    }

    fn heading(&self) -> Markup {
        let tabs = self.section.tabs;
        html! {
            div.heading {
                div {
                    h1 {
                        @if self.tab.is_none() { a href=(tabs[0].1) { (self.section.name) } (Icon::CHEVRON) }
                        span { (self.title) }
                    }
                    @if !self.about.is_empty() { p.muted { (self.about) } }
                }
                div.row { (self.actions) }
            }
            @if let Some(tab) = self.tab.filter(|_| tabs.len() > 1) {
                nav.tabs aria-label="Pages" {
                    @for (at, (name, path)) in tabs.iter().enumerate() {
                        a href=(path) aria-current=[(at == tab).then_some("page")] { (name) }
                    }
                }
            }
        }
    }
}

pub fn head(title: &str) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) " · Sluicer" }
            link rel="icon" href=(address("icon.svg"));
            link rel="stylesheet" href=(address("console.css"));
            // Not deferred, so that the theme is set before anything is painted.
            script src=(address("console.js")) {}
        }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                (head(self.tab.map_or(self.title.as_str(), |tab| self.section.tabs[tab].0)))
                body {
                    a.skip href="#main" { "Skip to content" }
                    (self.sidebar())
                    main #main tabindex="-1" { (self.heading()) (self.body) }
                    div #toast aria-live="polite" {}
                    div #tip hidden {}
                    script defer src=(address("charts.js")) {}
                    dialog #confirm aria-labelledby="question" {
                        form.stack method="dialog" {
                            p #question {}
                            div.row.end { button { "Cancel" } button.destructive value="yes" { "Confirm" } }
                        }
                    }
                }
            }
        };
        Html(page.into_string()).into_response()
    }
}
