// The list of cases, a page at a time, with a column for each backend.
const PAGE_SIZE = 50;

function urgency(result) {
  return (result.change === "regressions" ? 0 : result.isUnexpected ? 1 : 2) * STATUSES.length + result.gravity;
}

function mostUrgentOfEachCase(results) {
  const buckets = [], found = new Map();
  for (const result of results) (buckets[urgency(result)] ??= []).push(result);
  for (const result of buckets.flat()) if (!found.has(result.case)) found.set(result.case, result);
  return [...found.values()];
}

function caseRow(result, shown) {
  const { message, reason } = explanationOf(result);
  const outcomes = shown.map((run) => result.case.results[run.number]).map((each) => (
    element("td.outcome", each && (each.change === "removed" ? element("span.quiet", "removed") : badge(each.status)))
  ));
  const about = element("td", caseLink(result), ...tags(result), element("div.message", message || reason));
  return element("tr", about, ...outcomes);
}

function drawPage(listed, start) {
  const shown = shownRuns(), page = listed.slice(start, start + PAGE_SIZE), end = start + page.length;
  const headings = shown.map((run) => element("th.outcome", shown.length > 1 ? run.title : "Status"));
  byId("cases").replaceChildren(
    element("thead", element("tr", element("th", "Case"), ...headings)),
    element("tbody", ...page.map((result) => caseRow(result, shown))));
  byId("cases").parentNode.scrollTop = 0;
  byId("count").textContent = page.length ? `${figure(start + 1)}\u2013${figure(end)} of ${figure(listed.length)}` : "none match";
  Object.assign(byId("previous"), { disabled: !start, onclick: () => drawPage(listed, start - PAGE_SIZE) });
  Object.assign(byId("next"), { disabled: end === listed.length, onclick: () => drawPage(listed, end) });
}

const drawCases = (results) => drawPage(mostUrgentOfEachCase(results), 0);
