//! Prints `inspect`'s tables in full, fitted to a terminal, or as Markdown.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::mem;

use rustix::termios::tcgetwinsize;

use super::shorten::shorten;
use crate::commands::{json, table};

const FILE_COLUMNS: [&str; 2] = ["FILE", "MEMBER"];
const NAME_COLUMNS: [&str; 2] = ["KERNEL", "TEMPLATE"];
/// These columns give way to names on a narrow terminal, in this order.
const SPARE_COLUMNS: [&str; 6] = ["WAVE", "GROUP", "AGPR", "SGPR", "LIMIT", "LDS"];
/// Spare columns go until names have the first width. Below the second, rows wrap instead.
const NAME_WIDTHS: (usize, usize) = (48, 20);
const FILE_WIDTHS: (usize, usize) = (24, 12);
const GAP: usize = 2;

type Row = Vec<String>;

enum Style {
    Full,
    Terminal { columns: usize },
    Markdown,
}

pub struct Printer {
    pub out: BufWriter<StdoutLock<'static>>,
    pub wants_json: bool,
    style: Style,
    kept: BTreeSet<&'static str>,
    needs_gap: bool,
    has_cut: bool,
}

impl Printer {
    pub fn new(args: &super::Args) -> Self {
        let style = match tcgetwinsize(io::stdout()).map(|size| size.ws_col.into()) {
            _ if args.markdown => Style::Markdown,
            Ok(columns @ 1..) if !args.wide => Style::Terminal { columns },
            _ => Style::Full,
        };
        let out = BufWriter::new(io::stdout().lock());
        Self { out, wants_json: args.json, style, kept: BTreeSet::new(), needs_gap: false, has_cut: false }
    }

    /// Shows this column however narrow the terminal is.
    pub fn keep(&mut self, column: &'static str) {
        self.kept.insert(column);
    }

    /// A user's text, for a place in a line.
    pub fn name(&self, text: &str) -> String {
        match self.style {
            Style::Markdown => table::markdown_code(text),
            _ => table::printable(text).into_owned(),
        }
    }

    pub fn json(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        json::print(&mut self.out, value)
    }

    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        self.needs_gap = true;
        writeln!(self.out, "{text}")
    }

    pub fn table(&mut self, title: Option<&str>, header: &[&str], mut rows: Vec<Row>) -> io::Result<()> {
        if mem::replace(&mut self.needs_gap, true) {
            writeln!(self.out)?;
        }
        let mut header = header.to_vec();
        if let Style::Markdown = self.style {
            title.iter().try_for_each(|title| writeln!(self.out, "**{title}**\n"))?;
            for column in
                [FILE_COLUMNS, NAME_COLUMNS].into_iter().filter_map(|names| position(&header, names))
            {
                rows.iter_mut().for_each(|row| row[column] = table::markdown_code(&row[column]));
            }
            return table::print_markdown(&mut self.out, &header, &rows);
        }
        if let Style::Terminal { columns } = self.style {
            self.fit(&mut header, &mut rows, columns);
        }
        title.iter().try_for_each(|title| writeln!(self.out, "{title}"))?;
        table::print(&mut self.out, &header, &rows)
    }

    pub fn finish(&mut self) -> io::Result<()> {
        if mem::take(&mut self.has_cut) {
            writeln!(self.out, "\nCut to fit the terminal; --wide shows everything.")?;
        }
        self.out.flush()
    }

    fn fit(&mut self, header: &mut Vec<&str>, rows: &mut [Row], columns: usize) {
        let mut widths: Vec<usize> =
            (0..header.len()).map(|column| table::width(header, rows, column)).collect();
        let total = |widths: &[usize]| widths.iter().sum::<usize>() + GAP * (widths.len() - 1);
        if total(&widths) <= columns || position(header, NAME_COLUMNS).is_none() {
            return;
        }
        self.has_cut = true;
        if let Some(column) = position(header, FILE_COLUMNS) {
            drop_folders(rows, column);
            widths[column] = table::width(header, rows, column);
        }
        let width_of =
            |header: &[&str], widths: &[usize], names| position(header, names).map_or(0, |at| widths[at]);
        let (name, file) = (width_of(header, &widths, NAME_COLUMNS), width_of(header, &widths, FILE_COLUMNS));
        let room = |widths: &[usize]| columns.saturating_sub(total(widths) - name - file);
        for spare in SPARE_COLUMNS.into_iter().filter(|spare| !self.kept.contains(spare)) {
            let is_tight = room(&widths) < name.min(NAME_WIDTHS.0) + file.min(FILE_WIDTHS.0);
            if let Some(column) = position(header, [spare]).filter(|_| is_tight) {
                header.remove(column);
                widths.remove(column);
                rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        let room = room(&widths);
        let file = file.min((room / 3).max(room.saturating_sub(name)).max(FILE_WIDTHS.1));
        let name = room.saturating_sub(file).max(NAME_WIDTHS.1);
        for (names, width) in [(FILE_COLUMNS, file), (NAME_COLUMNS, name)] {
            let Some(column) = position(header, names) else { continue };
            let short = shorten(&rows.iter().map(|row| &*row[column]).collect::<Vec<_>>(), width);
            rows.iter_mut().zip(short).for_each(|(row, short)| row[column] = short);
        }
    }
}

fn position<const N: usize>(header: &[&str], names: [&str; N]) -> Option<usize> {
    header.iter().position(|column| names.contains(column))
}

/// Unless two files would then look alike.
fn drop_folders(rows: &mut [Row], column: usize) {
    fn last_part(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or(path)
    }
    let paths: HashSet<&str> = rows.iter().map(|row| &*row[column]).collect();
    if paths.iter().map(|path| last_part(path)).collect::<HashSet<_>>().len() == paths.len() {
        rows.iter_mut().for_each(|row| row[column] = last_part(&row[column]).to_owned());
    }
}
