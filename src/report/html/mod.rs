//! One self-contained page.
//!
//! Jenkins serves archived files with scripts and style sheets blocked. So the page has no script,
//! and all that carries meaning is in text, tables and attributes; `style.css` only adds polish.

mod charts;
mod failures;
mod grids;
mod health;
mod parts;
mod plot;
mod summary;
#[cfg(test)]
mod tests;

use std::io;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Message, Output, ReportFile};
use crate::model::{Event, HTML_MARK};
use parts::{Tone, banner, lines};

pub struct Html {
    file: ReportFile,
    grids: grids::Grids,
    charts: charts::Charts,
}

impl Html {
    /// The page starts out saying that the run did not finish, in case the run is killed.
    pub fn new(file: ReportFile) -> io::Result<Self> {
        let mut html = Self { file, grids: Default::default(), charts: Default::default() };
        if html.file.is_rewritable {
            html.no_result("NO RESULT", "the run did not finish")?;
        }
        Ok(html)
    }

    fn no_result(&mut self, title: &str, reason: &str) -> io::Result<()> {
        self.write(title, banner(Tone::BAD, title, lines(reason)))
    }

    fn write(&mut self, title: &str, body: Markup) -> io::Result<()> {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    (PreEscaped(HTML_MARK))
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { "cclcheck: " (title) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body { font face="sans-serif" { (body) } }
            }
            "\n"
        };
        self.file.replace(page.0.as_bytes())
    }
}

impl Output for Html {
    fn take(&mut self, message: &Message) -> io::Result<()> {
        match message {
            Message::Run(Event::Case(result), _) => {
                self.grids.add(result);
                self.charts.add(result);
                Ok(())
            }
            Message::Run(Event::Finished(_), tally) => {
                let sections = html! {
                    (summary::verdict(tally))
                    (health::section(tally))
                    (summary::set_up(tally))
                    (failures::section(tally))
                    (self.charts.section(tally))
                    (self.grids.section())
                    (summary::reasons(tally))
                    (summary::tests(tally))
                };
                self.write(&tally.verdict().to_string(), sections)
            }
            Message::CouldNotRun(reason, _) => self.no_result("COULD NOT RUN", reason),
            Message::Run(..) | Message::Checked(_) | Message::Devices(_) | Message::Imported(_) => {
                Ok(())
            }
        }
    }
}
