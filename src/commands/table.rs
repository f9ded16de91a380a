//! Aligned tables for people to read.

use std::borrow::Cow;
use std::io::{self, Write};

/// Prints `rows` under `header`. A column whose cells all start with a digit, or are blank or `-`,
/// is aligned to the right.
pub fn print(out: &mut impl Write, header: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
    let columns: Vec<(usize, bool)> =
        (0..header.len()).map(|column| (width(header, rows, column), holds_numbers(rows, column))).collect();
    print_row(out, header, &columns)?;
    rows.iter().try_for_each(|row| print_row(out, row, &columns))
}

/// The same table in GitHub's Markdown. Cells that hold users' text must come through [`markdown_code`].
pub fn print_markdown(out: &mut impl Write, header: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
    let rule = |column| if holds_numbers(rows, column) { "--:" } else { "---" };
    let rules: Vec<&str> = (0..header.len()).map(rule).collect();
    writeln!(out, "| {} |\n|{}|", header.join(" | "), rules.join("|"))?;
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| cell.replace('|', "\\|")).collect();
        writeln!(out, "| {} |", cells.join(" | "))?;
    }
    Ok(())
}

/// A code span, in which no character of `text` has a meaning.
pub fn markdown_code(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, gap) = ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
    format!("{fence}{gap}{}{gap}{fence}", printable(text))
}

/// A name on one line, with nothing that a terminal would obey.
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) { text.replace(char::is_control, "?").into() } else { text.into() }
}

pub fn width(header: &[&str], rows: &[Vec<String>], column: usize) -> usize {
    cells(rows, column).chain([header[column]]).map(|cell| cell.chars().count()).max().unwrap_or(0)
}

fn cells(rows: &[Vec<String>], column: usize) -> impl Iterator<Item = &str> {
    rows.iter().filter_map(move |row| row.get(column)).map(String::as_str)
}

fn holds_numbers(rows: &[Vec<String>], column: usize) -> bool {
    cells(rows, column).all(|cell| matches!(cell, "" | "-") || cell.starts_with(|c: char| c.is_ascii_digit()))
}

fn print_row(out: &mut impl Write, cells: &[impl AsRef<str>], columns: &[(usize, bool)]) -> io::Result<()> {
    let mut line = String::new();
    for (index, (cell, &(width, to_the_right))) in cells.iter().zip(columns).enumerate() {
        let cell = &*printable(cell.as_ref());
        // A last column of long names would pad every line to the longest.
        let is_open_ended = index + 1 == columns.len() && !to_the_right;
        let padding = if is_open_ended { String::new() } else { " ".repeat(width - cell.chars().count()) };
        line.extend(if to_the_right { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
    }
    writeln!(out, "{}", line.trim_end())
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_go_right_and_words_left() {
        let rows = [["gfx1100", "7", "é"], ["x", "12345", ""], ["y", "-", "long name"]];
        let mut out = Vec::new();
        super::print(&mut out, &["GPU", "N", "NAME"], &rows.map(|row| row.map(String::from).to_vec()))
            .unwrap();
        let expected = "GPU          N  NAME\ngfx1100      7  é\nx        12345\ny            -  long name\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn names_stay_text_in_markdown() {
        let mut out = Vec::new();
        let row = vec!["7".to_owned(), super::markdown_code("`a|b``<i>\n")];
        super::print_markdown(&mut out, &["N", "NAME"], &[row]).unwrap();
        let expected = "| N | NAME |\n|--:|---|\n| 7 | ``` `a\\|b``<i>? ``` |\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
