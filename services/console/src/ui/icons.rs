//! Line icons on a grid of 16.

use maud::{Markup, Render, html};

#[derive(Clone, Copy)]
pub struct Icon(&'static str);

impl Icon {
    pub const PULSE: Self = Self("M1.5 8.5h3l2-5.5 3 10 2-4.5h3");
    pub const SEARCH: Self = Self("M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0M10.5 10.5 14 14");
    pub const PANELS: Self = Self("M2 2h5v7H2zM9.5 2H14v3.5H9.5zM9.5 8H14v6H9.5zM2 11.5h5V14H2z");
    pub const PROMPT: Self = Self("m2.5 4 4 4-4 4M8.5 12.5h5");
    pub const FUNNEL: Self = Self("M2 2.5h12L9.5 8.5v4l-3 1.5V8.5z");
    pub const LAYERS: Self = Self("M2 2h8v8H2zM12.5 6H14v8H6v-1.5");
    pub const SIGMA: Self = Self("M12.5 4.5v-2h-9L8.5 8l-5 5.5h9v-2");
    pub const TABLE: Self = Self("M2 2.5h12v11H2zM2 6.5h12M6.5 6.5v7");
    pub const BRANCH: Self = Self("M1.5 6h4v4h-4zM10.5 1.5h4v4h-4zM10.5 10.5h4v4h-4zM5.5 8H8m2.5-4.5H8v9h2.5");
    pub const CONTRAST: Self = Self("M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0M8 2v12M8 5h5M8 8h6M8 11h5");
    pub const EXIT: Self = Self("M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3");
    pub const CLOCK: Self = Self("M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0M8 4.5V8l2.5 1.5");
    pub const PLUS: Self = Self("M8 3v10M3 8h10");
    pub const MINUS: Self = Self("M3 8h10");
    pub const CROSS: Self = Self("m4 4 8 8M12 4l-8 8");
    pub const COLUMN: Self = Self("M2 2.5h12v11H2zM6 2.5v11M10 2.5v11");
    pub const CHEVRON: Self = Self("m6 4 4 4-4 4");
    pub const MORE: Self = Self("M2.8 8h.4M7.8 8h.4M12.8 8h.4");
    pub const DOWNLOAD: Self = Self("M8 2v8M4.5 7 8 10.5 11.5 7M2.5 13.5h11");
}

impl Render for Icon {
    fn render(&self) -> Markup {
        html! { svg.icon viewBox="0 0 16 16" aria-hidden="true" { path d=(self.0) {} } }
    }
}
