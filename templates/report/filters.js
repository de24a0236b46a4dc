// Which results the map and the list show. The controls only mirror the place, and change it.
const CHANGES = {
  any: "Any change", regressions: "Regressions", fixes: "Fixed", added: "Cases added", removed: "Cases removed",
  changed: "Cases that changed", other: "Other changes of status", flaky: "Flaky",
};
const SELECTS = ["op", "type", "status", "backend", "outcomes", "change", "source"];
const TYPING_PAUSE_MS = 150;
let pendingSearch = 0;

function setUpFilters() {
  const options = (choices) => choices.map(([value, label]) => new Option(label, value));
  const plain = (names) => options(names.slice(0, 1000).map((name) => [name, name]));
  const group = (label, names) => names.length && having(element("optgroup", ...plain(names)), { label });
  const offer = (id, all, isUseful, choices) => { fill(byId(id), new Option(all, ""), ...choices).hidden = !isUseful; };
  offer("op", "All operators", true, [group("Operators", OPERATORS), group("Graphs", FAMILIES)]);
  offer("type", "All types", true, plain(TYPES));
  offer("status", "All statuses", true, [new Option("failing (any kind)", "failing"), ...plain(STATUSES)]);
  offer("backend", "All backends", runs.length > 1, options(runs.map((run) => [run.name, run.title])));
  offer("outcomes", "Agreeing or not", runs.length > 1, options(Object.entries(COMPARISONS).map(([name, { label }]) => [name, label])));
  offer("change", "Changed or not", runs.some((run) => run.baseline || run.flaky.length), options(Object.entries(CHANGES)));
  offer("source", "All sources", SOURCES.length > 1, plain(SOURCES));

  for (const id of SELECTS) byId(id).onchange = () => changeFilter({ [id]: byId(id).value, ...(id === "op" && { form: "" }) });
  byId("unexpected").onchange = () => changeFilter({ unexpected: byId("unexpected").checked && "1" });
  byId("search").oninput = () => {
    clearTimeout(pendingSearch);
    pendingSearch = setTimeout(() => changeFilter({}, { isTyping: true }), TYPING_PAUSE_MS);
  };
}

const changeFilter = (keys, how) => goTo({ ...place, q: byId("search").value, page: "", ...keys }, how);

function showFilters() {
  const unlisted = SELECTS.filter((id) => {
    byId(id).value = place[id] ?? "";
    byId(id).classList.toggle("set", Boolean(place[id]));
    if (byId(id).selectedIndex >= 0) return place[id] && byId(id).hidden;
    byId(id).value = "";
    return true;
  });
  byId("unexpected").checked = Boolean(place.unexpected);
  if (byId("search").value !== (place.q ?? "")) byId("search").value = place.q ?? "";
  const isFiltered = Object.keys(place).some((key) => !["view", "page"].includes(key));
  const chips = [...unlisted, "problem", "opset", "judged", ...(OPERATORS.includes(place.op) ? [] : ["form"])].filter((key) => place[key]);
  fill(byId("chips"), ...chips.map(chip), isFiltered && link({ view: "cases" }, "Clear all filters"));
  fill(byId("reading"), ...searchReading(place.q ?? ""));
}

// For a filter that no control shows.
function chip(key) {
  const words = {
    problem: () => `problem: ${followedProblem().subject}`,
    judged: () => "not those declined for their opset",
    form: () => (place.form === "node" ? "single nodes" : "graphs"),
  }[key]?.() ?? `${key}: ${place[key].replaceAll(",", ", ")}`;
  const made = link({ ...place, [key]: "", ...(key === "problem" && { like: "", symptom: "" }), page: "" }, `${shortened(words, 120)} \u00d7`);
  return having(made, { className: "chip", title: "Remove this filter" });
}

// By every filter but those that the map offers: the operator, its form and the type.
function filteredResults() {
  const { status, change, source, outcomes, problem, unexpected, judged, q } = place, opsets = place.opset?.split(",").map(Number);
  const changeTests = { any: (result) => result.change, flaky: (result) => result.isFlaky };
  const inProblem = problem && new Set(followedProblem().results);
  const tests = [
    change !== "removed" && change !== "any" && isCurrent,
    status && ((result) => hasStatus(result, status)),
    change && (changeTests[change] ?? ((result) => result.change === change)),
    source && ((result) => result.case.source === source),
    opsets && ((result) => opsets.includes(result.case.opset)),
    judged && ((result) => !result.isSetAside),
    unexpected && ((result) => result.isUnexpected),
    inProblem && ((result) => inProblem.has(result)),
    outcomes && ((result) => hasOutcomes(result.case, outcomes)),
    q && searchTest(q),
  ].filter(Boolean);
  return shownRuns().flatMap((run) => run.results.filter((result) => tests.every((test) => test(result))));
}
