// The cases on which backends disagree. A backend that did not run a case has no say on it.
const UNUSUAL = "unusual"; // in place of a status: it differs, and that fails a strict run
const isFailing = (status) => FAILING.includes(status) || status === UNUSUAL;
const COMPARISONS = {
  conflict: {
    label: "One passes, another fails",
    holds: (statuses) => statuses.includes("pass") && statuses.some(isFailing),
  },
  gap: {
    label: "One passes, another declines",
    holds: (statuses) => statuses.includes("pass") && statuses.includes("unsupported"),
  },
  differ: {
    label: "Any disagreement",
    holds: (statuses) => distinct(statuses.filter((status) => status !== "absent" && status !== "skipped")).length > 1,
  },
  failing: {
    label: "All fail",
    holds: (statuses) => statuses.every(isFailing),
  },
};

const comparedStatus = (result) => (!isCurrent(result) ? "absent" : result.isFailing && result.status === "differs" ? UNUSUAL : result.status);
const statusesOf = ({ results }) => runs.map((run) => comparedStatus(results[run.number]));

// One of COMPARISONS, or a status for each backend, such as "wrong,pass".
function isComparison(name) {
  const statuses = name.split(",");
  return Object.hasOwn(COMPARISONS, name) || (statuses.length === runs.length && statuses.every((each) => ["absent", UNUSUAL, ...STATUSES].includes(each)));
}

function hasOutcomes(shownCase, comparison) {
  const statuses = statusesOf(shownCase);
  return Object.hasOwn(COMPARISONS, comparison) ? COMPARISONS[comparison].holds(statuses) : statuses.join() === comparison;
}

function combinations() {
  return [...groupedBy(cases, (each) => statusesOf(each).join())].map(([outcomes, members]) => ({ outcomes, members, statuses: outcomes.split(",") }));
}

function countOf(comparison, found) {
  return found.reduce((sum, { statuses, members }) => sum + (COMPARISONS[comparison].holds(statuses) ? members.length : 0), 0);
}

function disagreementNote() {
  if (runs.length < 2) return null;
  const found = combinations(), all = countOf("differ", found), conflicts = countOf("conflict", found);
  const sizeOf = (isCounted) => found.reduce((sum, { statuses, members }) => sum + (isCounted(statuses) ? members.length : 0), 0);
  const ran = (statuses) => statuses.filter((status) => status !== "absent" && status !== "skipped").length;
  const inAll = sizeOf((statuses) => !statuses.includes("absent")), inAny = sizeOf((statuses) => statuses.some((status) => status !== "absent"));
  const caveat = inAll < inAny && ` Only ${figure(inAll)} of the ${plural(inAny, "case")} are in every run, so the scores cannot be compared.`;
  if (!sizeOf((statuses) => ran(statuses) > 1)) return element("p.card", "No case was run by more than one of the backends.");
  if (!all) return element("p.card", "The backends agree on every case that they share.", caveat);
  return element("p.card", "The backends ", link({ view: "disagreements" }, `disagree on ${plural(all, "case")}`), ". ",
    conflicts && link({ view: "cases", outcomes: "conflict" }, `On ${figure(conflicts)}, one passes and another fails.`), caveat);
}

function statusCell(status) {
  if (status === UNUSUAL) return element("td", badge("differs"), element("span.tag.bad", "not the usual answer"));
  return element("td", status === "absent" ? element("span.quiet", status) : badge(status));
}

function combinationRow({ outcomes, statuses, members }) {
  const commonest = [...groupedBy(members, (each) => each.operator)].sort(([, a], [, b]) => b.length - a.length), named = commonest.slice(0, 5);
  const operators = named.map(([op, own]) => having(link({ view: "cases", outcomes, ...keysOfRow(op) }, `${op}\u00a0(${figure(own.length)})`), { tabIndex: -1 }));
  return element("tr",
    ...statuses.map(statusCell),
    element("td.count", link({ view: "cases", outcomes }, plural(members.length, "case"))),
    element("td.wide", ...separated([...operators, commonest.length > named.length && `and ${figure(commonest.length - named.length)} more`], ", ")));
}

function drawDisagreements(view) {
  const found = combinations(), interest = ({ statuses }) => Object.values(COMPARISONS).findIndex(({ holds }) => holds(statuses));
  const differing = found.filter(({ statuses }) => COMPARISONS.differ.holds(statuses));
  const { shown, pager } = paged(differing.sort((a, b) => interest(a) - interest(b) || b.members.length - a.members.length));
  const tiles = Object.entries(COMPARISONS).map(([outcomes, { label }]) => (
    tile(label, "plain", link({ view: "cases", outcomes }, plural(countOf(outcomes, found), "case")))
  ));
  const headings = [...runs.map((run) => run.title), element("th.count", "Cases"), element("th.wide", "Mostly in")];
  fill(view, element("div.card", heading("Where the backends disagree"), element("div.tiles", ...tiles),
    shown.length ? table("combinations", headings, shown.map(combinationRow)) : element("p.empty", "There is no case on which they disagree."),
    pager));
}
