// The list of cases, a page at a time, with a column for each backend.
let filtered = { address: null, results: [] };
let listed = []; // the most urgent result of each case

function urgency(result) {
  return (result.change === "regressions" ? 0 : result.isUnexpected ? 1 : 2) * STATUSES.length + result.gravity;
}

function mostUrgentOfEachCase(results) {
  const buckets = [], found = new Map();
  for (const result of results) (buckets[urgency(result)] ??= []).push(result);
  for (const result of buckets.flat()) if (!found.has(result.case)) found.set(result.case, result);
  return [...found.values()];
}

function outcome(result) {
  if (!result) return element("span.quiet", "absent");
  return isCurrent(result) ? badge(result.status) : element("span.quiet", "removed");
}

function caseRow(result) {
  const { message, reason } = explanationOf(result);
  const about = element("td", caseLink(result), ...tags(result), element("div.message", message || reason));
  return element("tr", about, ...runs.map((run) => element("td.outcome", outcome(result.case.results[run.number]))));
}

function drawCases() {
  showFilters();
  // The map keeps its place and focus while one of its cells after another is chosen.
  const address = addressOf({ ...place, op: "", type: "", page: "" });
  if (address !== filtered.address) {
    filtered = { address, results: filteredResults() };
    drawMap(filtered.results);
  }
  showChoiceOnMap();
  const isChosen = ({ case: { operator, type } }) => operator === (place.op ?? operator) && type === (place.type ?? type);
  listed = mostUrgentOfEachCase(filtered.results.filter(isChosen));
  const { shown, extent, pager } = paged(listed);
  const headings = runs.map((run) => having(element("th.outcome", nameOf(run) || "Status"), { title: run.title }));
  byId("count").textContent = extent;
  fill(byId("list"),
    shown.length ? table("cases", ["Case", ...headings], shown.map(caseRow)) : element("p.empty", "No case matches these filters."),
    pager);
}
