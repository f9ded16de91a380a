"use strict";

function sortBy(heading) {
  // Figures start with the largest, and words with the first.
  const isFigure = heading.classList.contains("figure");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : isFigure;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const words = new Intl.Collator(undefined, { numeric: true });
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
    return isFigure ? a.dataset.value - b.dataset.value : words.compare(a.textContent, b.textContent);
  };
  const body = heading.closest("table").tBodies[0];
  for (const row of [...body.rows].sort((a, b) => (descending ? compare(b, a) : compare(a, b)))) body.append(row);
}

function drawTimeline() {
  const [timeline, axis, zoom] = ["timeline", "axis", "zoom"].map((id) => document.getElementById(id));
  const scale = 2 ** zoom.value;
  timeline.style.width = `${100 * scale}%`;
  const seconds = Number(timeline.dataset.seconds);
  const roughStep = seconds / (8 * scale);
  const power = 10 ** Math.floor(Math.log10(roughStep));
  const step = [1, 2, 5, 10].map((digit) => digit * power).find((round) => round >= roughStep);
  axis.replaceChildren();
  for (let count = 0; count * step < seconds; count++) {
    const tick = axis.appendChild(document.createElement("span"));
    tick.style.left = `${(100 * count * step) / seconds}%`;
    tick.textContent = `${Number((count * step).toPrecision(6))} s`;
  }
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));
document.getElementById("zoom").addEventListener("input", drawTimeline);
drawTimeline();
