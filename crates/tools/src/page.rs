//! HTML as Markdown. A page is a stranger's, so its size and its depth are bounded before it is converted.

use htmd::{Element, HtmlToMarkdown, element_handler::Handlers, node::Node};

/// The most tags that are read. Parsing can take time in the square of their number.
const MAX_TAGS: usize = 50_000;
/// The deepest nesting that is converted. The converter calls itself for each level.
const MAX_DEPTH: usize = 200;
/// Lists and quotes indent every line within them, so each counts as this many levels.
const INDENT_DEPTH: usize = 8;
const SKIPPED: [&str; 8] = ["script", "style", "noscript", "template", "svg", "iframe", "object", "select"];

/// Converts a page, and says whether its end had to be left out.
pub fn markdown(html: &str) -> Result<(String, bool), String> {
    let end = html.match_indices('<').nth(MAX_TAGS).map(|(end, _)| end);
    let converter = HtmlToMarkdown::builder()
        .skip_tags(SKIPPED.into())
        .add_handler(
            vec!["table", "thead", "tbody", "tfoot", "tr", "th", "td"],
            |handlers: &dyn Handlers, part: &Element| {
                Some(table(part.tag, &handlers.walk_children_content(part.node, part.context)).into())
            },
        )
        .build();
    let tree = converter.html_to_tree(&html[..end.unwrap_or(html.len())]).map_err(|error| error.to_string())?;
    if !fits_depth(tree.root(), MAX_DEPTH) {
        return Err("its elements are nested too deeply".to_owned());
    }
    Ok((converter.convert(&tree).map_err(|error| error.to_string())?, end.is_some()))
}

fn fits_depth(node: Node, depth: usize) -> bool {
    let levels = if matches!(node.tag_name(), Some("li" | "blockquote")) { INDENT_DEPTH } else { 1 };
    depth > levels
        && std::iter::successors(node.first_child(), Node::next_sibling).all(|child| fits_depth(child, depth - levels))
}

/// Writes one element of a table. The converter's own tables pad every cell to the widest, which
/// wastes tokens and has no bound.
fn table(tag: &str, content: &str) -> String {
    match tag {
        "th" | "td" => format!("|{}", content.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "¦")),
        "tr" => format!("{}|\n", content.trim()),
        "table" => {
            let mut rows: Vec<_> =
                content.lines().map(str::trim).filter(|row| !row.is_empty()).map(str::to_owned).collect();
            if let Some(head) = rows.iter().position(|row| row.starts_with('|')) {
                rows.insert(head + 1, "|---".repeat(rows[head].matches('|').count() - 1) + "|");
            }
            format!("\n\n{}\n\n", rows.join("\n"))
        }
        _ => content.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_keeps_its_structure_and_loses_its_scripts() {
        let html = "<h1>Title</h1><script>alert(1)</script><p>See <a href=/more>more</a>.</p>\
                    <table><thead><tr><th>a<th>b</thead><tr><td>1|2<td><p>x</p><p>y</p></table>";
        let expected = "# Title\n\nSee [more](/more).\n\n|a|b|\n|---|---|\n|1¦2|x y|";
        assert_eq!(markdown(html).unwrap(), (expected.to_owned(), false));
    }

    #[test]
    fn a_hostile_page_is_cut_or_refused() {
        assert!(markdown(&"<span>".repeat(5000)).unwrap_err().contains("nested"));
        assert!(markdown(&"<span>".repeat(MAX_DEPTH - 10)).is_ok());
        let (text, is_cut) = markdown(&"<br>x".repeat(MAX_TAGS + 10)).unwrap();
        assert_eq!((text.matches('x').count(), is_cut), (MAX_TAGS, true));
        let wide = format!("<table><tr><th>{}{}</table>", "w".repeat(10_000), "<tr><td>x".repeat(1000));
        assert!(markdown(&wide).unwrap().0.len() < 20_000);
    }
}
