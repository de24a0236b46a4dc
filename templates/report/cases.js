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

// With several backends, each that has something to say gets its own line, the one that matched first.
function caseRow(result) {
  const lineOf = (each) => {
    const { message, reason } = explanationOf(each), said = abridged(message || reason || ""), tagged = tags(each);
    const isWanted = (said && each.status !== "pass") || tagged.length;
    return isWanted && element("div.message", runs.length > 1 && element("b.speaker", `${each.run.name}:`), ...tagged, said);
  };
  const others = shownRuns().map((run) => result.case.results[run.number]).filter((each) => each && each !== result);
  const about = element("td", caseLink(result), ...[result, ...others].map(lineOf));
  return element("tr", about, ...runs.map((run) => element("td.outcome", outcome(result.case.results[run.number]))));
}

// An operator in the body of a lone Loop is in a graph too.
const isAlone = ({ isGraph, operator }) => !isGraph && operator === (place.op ?? operator);
const hasForm = (result, form) => !form || isAlone(result.case) === (form === "node");

// An operator's cases of one node, and the graphs that contain it.
function formChoices(results) {
  if (!OPERATORS.includes(place.op) || !(place.form === "graph" || results.some((result) => hasForm(result, "graph")))) return null;
  const choice = (form, label) => {
    const own = results.filter((result) => hasForm(result, form)), count = (some) => distinct(some.map((result) => result.case)).length;
    const all = count(own), failing = count(own.filter((result) => result.isFailing));
    const counts = [(!all || failing < all) && figure(all), failing && `${figure(failing)} failing`].filter(Boolean).join(", ");
    return choiceLink({ ...place, form, page: "" }, form === place.form, `${label} (${counts})`);
  };
  return element("div.choices", choice(undefined, "All"), choice("node", `${shortened(place.op, 40)} alone`), choice("graph", "In graphs"));
}

function listNotices() {
  const asksForChanges = (place.change && place.change !== "flaky") || termsOf(place.q ?? "").some(({ kind, names }) => (
    kind === "tag" && ["regression", "fixed"].includes(names[0])
  ));
  const remarks = [
    place.problem && followedProblem().remark,
    ...shownRuns().map((run) => asksForChanges && !run.baseline && noBaselineNote(run)),
    ...shownRuns().map((run) => run.shortfall && `${run.title}: ${run.shortfall}`),
  ];
  return remarks.filter(Boolean).map((remark) => element("p.notice", remark));
}

function drawCases() {
  showFilters();
  // The map keeps its place and focus while one of its cells after another is chosen.
  const address = addressOf({ ...place, op: "", form: "", type: "", page: "" });
  if (address !== filtered.address) {
    filtered = { address, results: filteredResults() };
    drawMap(filtered.results);
  }
  showChoiceOnMap();
  const chosen = filtered.results.filter((result) => (!place.op || isAbout(result.case, place.op)) && result.case.type === (place.type ?? result.case.type));
  listed = mostUrgentOfEachCase(chosen.filter((result) => hasForm(result, place.form)));
  const { shown, extent, pager } = paged(listed);
  const headings = runs.map((run) => having(element("th.outcome", nameOf(run) || "Status"), { title: run.title }));
  byId("count").textContent = extent;
  fill(byId("list"), ...listNotices(), formChoices(chosen),
    shown.length ? table("cases", ["Case", ...headings], shown.map(caseRow)) : element("p.empty", "No case matches these filters."),
    pager);
}
