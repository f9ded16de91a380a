//! `report --html`, in a real browser.

use super::*;

const HOSTILE: &str =
    r#"/x"'><img src=x onerror=window.attacked=1><script>window.attacked=1</script>&amp;<!--é"#;

/// Added to the page: clicks as a reader would, and leaves what it saw as the page's only text.
const VISIT: &str = r#"<script>
addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const table = all("h2").find((title) => title.textContent === "Slowest files").nextElementSibling;
  const files = () => [...table.tBodies[0].rows].map((row) => row.cells[5].textContent);
  const click = (column) => (table.querySelectorAll("button")[column].click(), files());
  const width = () => all(".job").at(-1).getBoundingClientRect().width;
  const seen = {
    orders: [files(), click(0), click(0), click(5), click(4)],
    slots: all(".slot").map((slot) => slot.children.length),
    critical: all(".job.critical").map((job) => job.title.split("\n")[0]),
    texts: all("td, .job").filter((cell) => cell.textContent.includes("<img src=x")).length,
    foreign: all("img, [src], [href], [onerror]").length + performance.getEntriesByType("resource").length,
    attacked: "attacked" in window,
    ticks: all('#axis span').length > 1,
  };
  const before = width();
  zoom.value = 1;
  zoom.dispatchEvent(new Event("input"));
  seen.zoomed = Math.round(width() / before);
  const escape = (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0");
  document.body.textContent = "SEEN" + JSON.stringify(seen).replace(/[<>&]/g, escape) + "SEEN";
});
</script>"#;

#[test]
#[ignore = "needs Chromium"]
fn the_page_sorts_and_keeps_paths_as_text_in_chromium() {
    let project = Project::new();
    let hostile = HOSTILE;
    let everywhere = json!({"purpose": hostile, "miss": cause("other-checkout", hostile)});
    let jobs = [
        job("/b10.hip", "host", [0, 9], json!({"peak_memory": 1000 * MIB})),
        job("/b9.hip", "host", [9, 19], json!({"peak_memory": 90 * MIB})),
        job(hostile, hostile, [0, 100], everywhere),
    ];
    project.write("trace/1.jobs.jsonl", jobs.concat());
    project.hipdrv("report trace --html page.html").ok();
    project.write("visited.html", project.text("page.html") + VISIT);

    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --user-data-dir=profile --dump-dom";
    let mut browser = project.command("chromium", quiet);
    // It refuses to start as root with its sandbox.
    browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let page = browser.arg(project.path("visited.html")).ok().stdout;
    let seen: Value = serde_json::from_str(page.split("SEEN").nth(1).unwrap()).expect(&page);

    let (slowest, b9, b10) = (hostile, "/b9.hip", "/b10.hip");
    let orders =
        [[slowest, b9, b10], [slowest, b9, b10], [b10, b9, slowest], [b9, b10, slowest], [b10, b9, slowest]];
    let expected = json!({"orders": orders, "slots": [2, 1], "critical": [hostile], "texts": 7, "foreign": 0,
        "attacked": false, "ticks": true, "zoomed": 2});
    assert_eq!(seen, expected);
}
