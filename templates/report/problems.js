// Failures, grouped by cause.
const GROUPS = { regressions: "Regressions", unexpected: "Unexpected failures", refusals: "Unexpected refusals", known: "Known failures" };

// A link has the symptom or the config's reason, and not the group, which changes from one night to the next.
function resultsWithKey(run, key) {
  run.byKey ??= groupedBy(
    run.current.filter((result) => result.symptom).flatMap((result) => distinct([result.symptom, result.problem?.key]).filter(Boolean).map((each) => [each, result])),
    ([each]) => each);
  return (run.byKey.get(key) ?? []).map(([, result]) => result);
}

function problemLink({ key, results }, words) {
  const [smallest] = results, more = resultsWithKey(smallest.run, key).length - results.length;
  const keys = { problem: key, like: smallest.case.id, symptom: smallest.symptom !== key && smallest.symptom };
  return listLink(smallest.run, keys, more > 0 ? `${words}, and ${figure(more)} more that fail alike` : words);
}

// What the place's problem is in this report. Where no case has its key, the link's smallest case tells what became of it.
function followedProblem() {
  const described = (results, remark) => {
    const problem = results.find((result) => result.problem?.key === place.problem)?.problem;
    return { results, remark, subject: problem?.reason || problem?.subject || results[0]?.case.operator || place.problem };
  };
  const found = shownRuns().flatMap((run) => resultsWithKey(run, place.problem));
  if (found.length) return described(found, "");
  const smallest = cases.find(({ id }) => id === place.like), now = shownRuns().map((run) => smallest?.results[run.number]).filter(isCurrent);
  const statuses = distinct(now.map((result) => result.status)).join(" or ");
  const fate = now.length ? `Its smallest case is now ${statuses}.` : place.like ? `Its smallest case, ${quoted(place.like)}, was not run.` : "";
  const failing = now.filter((result) => result.symptom);
  const successors = failing.length ? failing : shownRuns().flatMap((run) => resultsWithKey(run, place.symptom));
  if (!successors.length) return described(now, `No case in this report has the linked problem's symptom or reason. ${fate}`);
  const keys = distinct(successors.map((result) => result.problem?.key ?? result.symptom));
  return described(shownRuns().flatMap((run) => keys.flatMap((key) => resultsWithKey(run, key))),
    `The linked problem's symptom or reason has changed, so these are the closest cases. ${fate}`);
}

function problemItem(problem) {
  const { reason, subject, results } = problem, [smallest] = results, { message } = explanationOf(smallest);
  const blames = distinct(results.map((result) => explanationOf(result).blame));
  const statuses = distinct(results.map((result) => result.status));
  const before = problem.group === "regressions" ? `${distinct(results.map((result) => result.before)).join(" or ")} \u2192 ` : "";
  const all = problemLink(problem, plural(results.length, "case"));
  return element("li", mark(smallest.status),
    element("div.cause", reason || subject),
    element("div.quiet", ...separated([all, before + statuses.join(" or "), reason && subject, blames.length === 1 && blames[0]], " \u00b7 ")),
    element("div", caseLink(smallest)),
    message && element("div.message", abridged(message)));
}

// The failing cases under all the headings add up to the run's.
function amountOf(problems) {
  const { failing, declined } = new Tally(problems.flatMap((problem) => problem.results));
  const parts = [failing && `${figure(failing)} failing`, declined && `${figure(declined)} declined`];
  return [plural(problems.length, "problem"), ...parts].filter(Boolean).join(", ");
}

function groupHeading(run, group, problems) {
  const hasRegressions = group !== "regressions" && run.changes.regressions.length;
  const title = hasRegressions ? `Other ${GROUPS[group].toLowerCase()}` : GROUPS[group];
  return element("h3", title, " ", element("small", amountOf(problems)));
}

function backendChoices(chosen, keys) {
  return runs.length > 1 && element("div.choices", ...runs.map((run) => choiceLink({ ...keys, backend: run.name }, run === chosen, run.title)));
}

const noBaselineNote = (run) => `${run.title} has no baseline in this report, so nothing is known of its regressions or fixes.`;

function drawProblems(view) {
  const [run] = shownRuns(), groups = groupedBy(run.problems, (problem) => problem.group);
  const { shown, pager } = paged(place.group ? groups.get(place.group) ?? [] : run.problems);
  const choice = (group, label, problems) => (
    choiceLink({ ...place, group, page: "" }, group === place.group, `${label} (${figure(problems.length)})`)
  );
  const isUnknown = place.group === "regressions" && !run.baseline?.compared;
  const none = `This run has no ${(GROUPS[place.group] ?? "problems").toLowerCase()}${run.shortfall ? " in the cases that it ran" : ""}.`;
  fill(view, backendChoices(run, { view: "problems", group: place.group }), element("div.card",
    heading(`Problems of ${run.title}`),
    run.shortfall && element("p.alarm", run.shortfall),
    element("p.quiet", "Failures that the config expects are grouped by its reason, and others by operator and symptom. ",
      "Each problem names its smallest case. ", link({ view: "support", backend: nameOf(run) }, "Support"), " has the refusals that the config expects."),
    !run.baseline && element(isUnknown ? "p.notice" : "p.quiet", noBaselineNote(run)),
    run.baseline && isUnknown && element("p.notice", "No case was run both here and in the baseline, so nothing was compared."),
    (groups.size > 1 || place.group) && element("div.choices", choice(undefined, "All", run.problems),
      ...[...groups].map(([group, problems]) => choice(group, GROUPS[group], problems))),
    !shown.length && !isUnknown && element("p.empty", none),
    ...[...groupedBy(shown, (problem) => problem.group)].map(([group, problems]) => (
      element("section", groupHeading(run, group, groups.get(group)), element("ul.problems", ...problems.map(problemItem)))
    )),
    pager));
}
