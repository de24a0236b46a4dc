// Which results the map and the list show.
const CHANGES = {
  any: "Any change", regressions: "Regressions", fixes: "Fixed", added: "Cases added", removed: "Cases removed",
  changed: "Cases that changed", other: "Other changes of status", flaky: "Flaky",
};
const SELECTS = ["status", "change", "backend", "source"];
let scope = null; // a part of the map, or a problem: { label, has, isOnMap }

function setUpFilters() {
  const offer = (id, all, choices, isUseful) => {
    byId(id).append(new Option(all, ""), ...choices.map(([value, label]) => new Option(label, value)));
    byId(id).hidden = !isUseful;
  };
  const sources = [...new Set(cases.map((each) => each.source))].filter(Boolean).sort().slice(0, 100);
  offer("status", "All statuses", [["broken", "failing, not declined"], ...STATUSES.map((s) => [s, s])], true);
  offer("change", "Changed or not", Object.entries(CHANGES), runs.some((run) => run.baseline || run.flaky.length));
  offer("backend", "All backends", runs.map((run) => [run.number, run.title]), runs.length > 1);
  offer("source", "All sources", sources.map((source) => [source, source]), sources.length > 1);
  for (const id of [...SELECTS, "unexpected"]) byId(id).onchange = refresh;
  let typing;
  byId("search").oninput = () => { clearTimeout(typing); typing = setTimeout(refresh, 120); };
  byId("scope").onclick = () => narrow(null);
  byId("reset").onclick = () => setFilters({}, null);
}

function setFilters(values, newScope) {
  for (const id of [...SELECTS, "search"]) byId(id).value = values[id] ?? "";
  byId("unexpected").checked = false;
  scope = newScope;
  refresh();
}

function explore(run, values, newScope = null) {
  setFilters({ ...values, backend: runs.length > 1 ? run.number : "" }, newScope);
  byId("explore").scrollIntoView();
}

function narrow(newScope) {
  const isMapStale = scope && !scope.isOnMap;
  scope = newScope;
  if (isMapStale) refresh(); else refreshList();
}

const shownRuns = () => (byId("backend").value ? [runs[byId("backend").value]] : runs);

// Each word may be in the id, the operator, the type, or the explanation.
function wordTest(word) {
  const isInString = data.strings.map((text) => text.toLowerCase().includes(word));
  return ({ case: { id, operator, type }, run, row }) => (
    `${id} ${operator} ${type}`.toLowerCase().includes(word) || (run.explanation[row] || []).some((at) => isInString[at])
  );
}

function filteredResults() {
  const [status, change, , source] = SELECTS.map((id) => byId(id).value);
  const tests = [
    change !== "removed" && change !== "any" && ((result) => result.change !== "removed"),
    status && ((result) => (status === "broken" ? BROKEN.includes(result.status) : result.status === status)),
    change && ({ any: (result) => result.change, flaky: (result) => result.isFlaky }[change] ?? ((result) => result.change === change)),
    source && ((result) => result.case.source === source),
    byId("unexpected").checked && ((result) => result.isUnexpected),
    scope && !scope.isOnMap && scope.has,
    ...byId("search").value.toLowerCase().split(/\s+/).filter(Boolean).map(wordTest),
  ].filter(Boolean);
  return shownRuns().flatMap((run) => run.results.filter((result) => tests.every((test) => test(result))));
}
