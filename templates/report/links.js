// All that the page shows follows from its place: the keys and values after the # of its address.
const PLACE_KEYS = [
  "view", "backend", "op", "form", "type", "opset", "judged", "status", "change", "source", "outcomes", "unexpected", "group",
  "problem", "like", "symptom", "support", "q", "page", "case", "on",
];
const PAGE_SIZE = 50;
let place = {};

function addressOf(keys) {
  const given = PLACE_KEYS.filter((key) => keys[key]).map((key) => [key, keys[key]]);
  return `#${new URLSearchParams(given)}`.replaceAll("%2F", "/").replaceAll("%2C", ",");
}

const link = (keys, ...children) => having(element("a", ...children), { href: addressOf(keys) });
const nameOf = (run) => (runs.length > 1 ? run.name : "");
const runNamed = (name) => runs.find((run) => run.name === name);
const shownRuns = () => (place.backend ? [runNamed(place.backend)] : runs);
const withoutCase = (keys) => ({ ...keys, case: "", on: "" });
const listLink = (run, keys, ...children) => link({ view: "cases", backend: nameOf(run), ...keys }, ...children);

// It keeps the present view, to come back to.
function caseLink(result, ...children) {
  const keys = { ...place, case: result.case.id, on: nameOf(result.run) };
  const made = children.length ? link(keys, ...children) : having(link(keys, ...breakable(result.case.id)), { className: "id" });
  made.dataset.case = result.case.id;
  return made;
}

function choiceLink(keys, isChosen, ...children) {
  return having(link(keys, ...children), { ariaCurrent: isChosen ? "true" : null });
}

// What each key may hold, and what to call a value that it may not.
const VALID = {
  view: ["view", (name) => Object.hasOwn(VIEWS, name) && VIEWS[name].isOffered],
  backend: ["backend", runNamed],
  on: ["backend", runNamed],
  op: ["operator", (name) => OPERATORS.includes(name) || FAMILIES.includes(name)],
  form: ["form of case", (name) => name === "node" || name === "graph"],
  judged: ["value of judged", (value) => value === "1"],
  type: ["type", (name) => TYPES.includes(name)],
  opset: ["opset", (numbers) => /^\d+(,\d+)*$/.test(numbers)],
  status: ["status", (name) => name === "failing" || STATUSES.includes(name)],
  change: ["kind of change", (name) => Object.hasOwn(CHANGES, name)],
  source: ["source", (name) => SOURCES.includes(name)],
  outcomes: ["comparison of backends", (name) => runs.length > 1 && isComparison(name)],
  unexpected: ["value of unexpected", (value) => value === "1"],
  group: ["group of problems", (name) => Object.hasOwn(GROUPS, name)],
  support: ["level of support", (name) => Object.hasOwn(LEVELS, name)],
  page: ["page", (number) => /^[1-9]\d{0,8}$/.test(number)],
};

// What this report cannot follow is left out, each with a complaint.
function readPlace() {
  const given = new URLSearchParams(location.hash.slice(1)), keys = {}, complaints = [];
  for (const key of PLACE_KEYS.filter((key) => given.get(key))) {
    const value = given.get(key), [noun, isValid] = VALID[key] ?? [];
    if (!isValid || isValid(value)) keys[key] = value;
    else complaints.push(`This report has no ${noun} ${quoted(value)}, so that part of the link is left out.`);
  }
  const unknown = [...given.keys()].filter((key) => !PLACE_KEYS.includes(key));
  if (unknown.length) complaints.push(`This page does not understand ${quoted(unknown.join(", "))} in the link.`);
  return [keys, complaints];
}

// The items of the place's page, or of the last if there are fewer, and links to its neighbours.
function paged(items) {
  const last = Math.max(Math.ceil(items.length / PAGE_SIZE), 1), number = Math.min(Number(place.page ?? 1), last);
  const start = (number - 1) * PAGE_SIZE, shown = items.slice(start, start + PAGE_SIZE);
  const step = (to, label) => to >= 1 && to <= last && link({ ...place, page: to > 1 && to }, label);
  return {
    shown,
    extent: last > 1 ? `${figure(start + 1)}\u2013${figure(start + shown.length)} of ${figure(items.length)}` : figure(items.length),
    pager: last > 1 && element("div.pager",
      step(number - 1, "Previous page"), element("span.quiet", `Page ${figure(number)} of ${figure(last)}`), step(number + 1, "Next page")),
  };
}
