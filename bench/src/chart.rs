//! The headline figures as bars. The colours read on light and dark pages alike.

use std::fs;

use ngx_kafka_tests::project_root;

use crate::samples::Samples;

pub const PATH: &str = "docs/performance.svg";

const WIDTH: f64 = 680.0;
const LEFT: f64 = 200.0;
const LONGEST_BAR: f64 = 420.0;
const LINE: usize = 24;
const GREY: &str = "#768390";
const BLUE: &str = "#2f81f7";

pub struct Headline {
    /// What is counted, and beside whom.
    pub peer: &'static str,
    pub name: String,
    /// Our cost over the peer's.
    pub share: Samples,
}

pub fn write(headlines: &[Headline]) {
    let largest = headlines.iter().map(|it| it.share.spread().1).fold(1.0, f64::max);
    let width = |share: f64| (share / largest * LONGEST_BAR).round();
    let bar = |y: usize, share: f64, paint: &str| {
        format!(r#"<rect x="{LEFT}" y="{}" width="{}" height="16" {paint}/>"#, y - 13, width(share))
    };
    let title = "ngx_kafka's cost (blue) as a share of each peer's (grey). Shorter is better.";
    let (mut parts, mut y) = (vec![format!(r#"<text x="8" y="18">{title}</text>"#)], 18);
    for group in headlines.chunk_by(|a, b| a.peer == b.peer) {
        y += LINE + 10;
        parts.push(format!(r#"<text x="8" y="{y}" font-weight="bold">{}</text>"#, group[0].peer));
        for Headline { name, share, .. } in group {
            y += LINE;
            let (median, (low, high)) = (share.median(), share.spread());
            let [from, to, end] = [low, high, high.max(1.0)].map(|share| LEFT + width(share));
            parts.extend([
                format!(r#"<text x="{}" y="{y}" text-anchor="end">{name}</text>"#, LEFT - 8.0),
                bar(y, 1.0, r#"opacity="0.3""#),
                bar(y, median, &format!(r#"fill="{BLUE}""#)),
                format!(
                    r#"<rect x="{}" y="{}" width="2" height="20"/>"#,
                    LEFT + width(1.0),
                    y - 15
                ),
                format!(
                    r##"<path d="M{from} {}H{to}" stroke="#e08a00" stroke-width="3"/>"##,
                    y - 5
                ),
                format!(r#"<text x="{}" y="{y}">{median:.2}×</text>"#, end + 8.0),
            ]);
        }
    }
    y += LINE + 4;
    parts.push(format!(r#"<text x="8" y="{y}">Medians, with their spread in orange.</text>"#));
    let (height, parts) = (y + 10, parts.join("\n"));
    let svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="14" fill="{GREY}">
<title>{title}</title>
{parts}
</svg>
"#
    );
    fs::write(project_root().join(PATH), svg).unwrap();
    eprintln!("==> drew {PATH}");
}
