// What one backend supports, operator by operator. The counts and the words come from support.py, like the Markdown's.
const LEVELS = data.support.levels;
// The Markdown has a column for each group of types. Here they share one, which can then be wide.
const SUPPORT_COLUMNS = [...data.support.columns, "Types"];
const MOST_OPERATORS = 1000, MOST_MISSING = 500;

function supportRow(run, { name, level, counts, opsets, types }, results) {
  const own = { op: name, form: "node" }, [all, passing, declined, failing, other] = counts;
  const someAreSetAside = (type) => results.some((result) => result.isSetAside && result.case.type === type);
  // The operator's link leads to the same cases, so the Tab key may pass the others by.
  const cellLink = (keys, ...children) => having(listLink(run, { ...own, ...keys }, ...children), { tabIndex: -1 });
  const typeLink = ([type, typeLevel, words, gravest]) => (
    having(cellLink({ type, judged: someAreSetAside(type) && "1" }, gravest && mark(gravest), words), { className: `type level-${typeLevel}` })
  );
  const cells = [
    element("th", listLink(run, own, ...breakable(name))),
    element("td", element(`span.level.level-${level}`, LEVELS[level][0]), bar(new Tally(results))),
    element("td.labelled.count", all),
    element("td.labelled.count", passing),
    element("td.labelled.count", declined && cellLink({ status: "unsupported" }, declined)),
    element("td.labelled", failing && cellLink({ status: "failing" }, failing)),
    element("td.labelled.quiet", other),
    element("td.labelled", opsets),
    element("td.types", ...types.map((group, at) => group.length && element("div",
      element("span.quiet", data.support.typeGroups[at].replace("Types ", "")), element("span", ...separated(group.map(typeLink), " "))))),
  ];
  cells.forEach((cell, at) => { cell.dataset.label = SUPPORT_COLUMNS[at]; });
  return element("tr", ...cells);
}

function whatIsMissing(run) {
  const names = (found) => element("span", ...separated([
    ...found.slice(0, MOST_MISSING).map(([key, name, label]) => having(listLink(run, { [key]: name, form: "node" }, label), { tabIndex: -1 })),
    found.length > MOST_MISSING && `and ${figure(found.length - MOST_MISSING)} more`,
  ], ", "));
  const declared = run.settings.filter(({ name, now }) => name.startsWith("supports.") && now !== "not set");
  return definitions({
    ...Object.fromEntries(Object.entries(run.support.missing).map(([title, found]) => [title, names(found)])),
    Skipped: run.support.skips.join("\n"),
    "Declared scope": declared.map(({ name, now }) => `${name}: ${now}`).join("\n"),
  });
}

function drawSupport(view) {
  const [run] = shownRuns(), { operators, scope, markdown } = run.support;
  const nodes = run.current.filter((result) => !result.case.isGraph), tally = new Tally(nodes);
  const resultsOf = groupedBy(nodes, (result) => result.case.operator), byLevel = groupedBy(operators, (row) => row.level);
  const chosen = place.support ? byLevel.get(place.support) ?? [] : operators, shown = chosen.slice(0, MOST_OPERATORS);
  const choice = (support, label, rows) => rows && having(
    choiceLink({ ...place, support }, support === place.support, `${label} (${figure(rows.length)})`), { title: LEVELS[support]?.[1] ?? "" });
  const choices = element("div.choices", choice(undefined, "All operators", operators),
    ...Object.entries(LEVELS).map(([level, [label]]) => choice(level, label, byLevel.get(level))),
    copyButton("Copy all as Markdown", () => markdown, () => choices.insertAdjacentElement("afterend", element("pre", markdown))));
  const accepted = tally.sound + tally.failing, count = (...levels) => operators.filter((row) => levels.includes(row.level)).length;
  fill(view, backendChoices(run, { view: "support", support: place.support }), element("div.card",
    heading(`Support in ${run.title}`, " ", element("small", moment(run.started))),
    run.shortfall && element("p.alarm", run.shortfall),
    element("div.tiles",
      tile("Single nodes that pass", "plain", percent(tally.of("pass"), tally.inScope),
        `${figure(tally.of("pass"))} of ${figure(tally.inScope)}${run.hasScope ? " in scope" : ""}`),
      tile("Of those that it accepts", "plain", percent(tally.sound, accepted), `${figure(tally.sound)} of ${figure(accepted)} do not fail`),
      tile("Operators", "plain", `${figure(count("full", "scoped", "partial", "faulty"))} of ${figure(operators.length - count("outside", "untested"))}`, "pass at least one case")),
    element("p.quiet.scope", withFigures(scope)), whatIsMissing(run), choices,
    shown.length ? table("support", SUPPORT_COLUMNS, shown.map((row) => supportRow(run, row, resultsOf.get(row.name) ?? [])))
      : element("p.empty", operators.length ? "No operator has this level of support." : "This run has no case of one node."),
    shown.length < chosen.length && element("p", `The other ${figure(chosen.length - shown.length)} are in the Markdown.`),
    element("h3.legend", "How to read the table"), definitions(data.support.legend)));
}
