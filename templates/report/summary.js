// For each backend: its score, what changed since its baseline, and its gravest problems.
const PROBLEMS_IN_SUMMARY = 3;

function baselineTile(run) {
  if (!run.baseline) return tile("Since the baseline", "plain", "No baseline", "so regressions are unknown");
  const { compared, isComplete } = run.baseline, { regressions, fixes, added, removed, changed, other } = run.changes;
  const count = (change, rows, words) => rows.length && listLink(run, { change }, `${figure(rows.length)} ${words}`);
  const rest = [
    count("fixes", fixes, "fixed"), count("added", added, "added"), count("removed", removed, "removed"),
    count("other", other, "changed status otherwise"),
    count("changed", changed, `edited, so not compared${run.nowFailing ? ` (${figure(run.nowFailing)} now failing)` : ""}`),
  ];
  const none = compared ? "No regressions" : "Nothing compared", isWhole = compared && isComplete && !run.shortfall && !run.nowFailing;
  const number = regressions.length ? listLink(run, { change: "regressions" }, plural(regressions.length, "regression")) : none;
  return tile("Since the baseline", regressions.length ? "bad" : isWhole ? "good" : "plain", number,
    `${plural(compared, "case")} compared${isComplete ? "" : "; the baseline was cut short"}`, element("span", ...separated(rest, ", ")));
}

function configTile(run) {
  const flaky = run.flaky.length && listLink(run, { change: "flaky" }, `${figure(run.flaky.length)} flaky`);
  if (!run.unexpected.length) {
    if (run.shortfall) return tile("Against the config", "plain", "Incomplete", "nothing unexpected before the run stopped", flaky);
    if (!run.changes.regressions.length) return tile("Against the config", "good", "As expected", "no outcome is new to it", flaky);
    return tile("Against the config", "plain", "All known", "so the run does not fail", flaky);
  }
  const tally = new Tally(run.unexpected.map((row) => run.results[row]));
  const part = (status, count, words) => count && listLink(run, { unexpected: "1", status }, `${figure(count)} ${words}`);
  const parts = [
    part("failing", tally.failing, "failing"), part("unsupported", tally.declined, "declined"), part("pass", tally.of("pass"), "now passing"),
    part("skipped", tally.of("skipped"), "skipped"),
  ];
  return tile("Against the config", "bad", listLink(run, { unexpected: "1" }, `${figure(run.unexpected.length)} unexpected`),
    element("span", ...separated(parts, ", ")), flaky);
}

function problemGroups(run) {
  return [...groupedBy(run.problems, (problem) => problem.group)].map(([group, problems]) => element("section",
    groupHeading(run, group, problems),
    element("ul.problems", ...problems.slice(0, PROBLEMS_IN_SUMMARY).map(problemItem)),
    problems.length > PROBLEMS_IN_SUMMARY && element("p.more",
      link({ view: "problems", backend: nameOf(run), group }, `All ${plural(problems.length, "problem")}`))));
}

function baselineNote({ baseline, settings }) {
  if (!baseline) return null;
  const changes = settings.filter((setting) => setting.hasChanged).map(({ name, now, before }) => (
    element("div", `${name}: `, element("del", shortened(before, 160)), " \u2192 ", element("ins", shortened(now, 160)))
  ));
  if (baseline.otherChanges) changes.push(element("div", `Changed too: the ${baseline.otherChanges}`));
  const which = [baseline.title, moment(baseline.started)].filter(Boolean).join(", ");
  return element("div.baseline", element("div.quiet", `Baseline: ${which}${changes.length ? ". Since then:" : ", with the same set-up."}`), ...changes);
}

function setUpTable({ settings, baseline }) {
  const rows = settings.map(({ name, now, before, hasChanged }) => element("tr", element("th", name), element("td", now),
    baseline && (hasChanged ? element("td", before) : element("td.quiet", "the same"))));
  return element("section", element("h3", "Set-up"),
    baseline ? table("setup", ["", "This run", "Baseline"], rows) : element("table.setup", element("tbody", ...rows)));
}

function summary(run) {
  const tally = new Tally(run.current);
  const counts = tally.statuses.map((status) => listLink(run, { status }, mark(status), ` ${figure(tally.of(status))} ${status}`));
  const failing = tally.failing && listLink(run, { status: "failing" }, `${figure(tally.failing)} failing`);
  const transformed = run.transform && `${run.transform} changed ${plural(run.transformed, "model")}`;
  return element("article.card.summary",
    heading(run.title, " ", element("small", moment(run.started))),
    run.shortfall && element("p.alarm", run.shortfall),
    element("div.tiles",
      tile(run.hasScope ? "Score in scope" : "Score", "plain", percent(tally.of("pass"), tally.inScope), withFigures(run.score), failing, transformed),
      baselineTile(run), configTile(run)),
    bar(tally), element("div.counts", ...counts), element("div.history", baselineNote(run), trend(run)),
    element("div.columns", element("div", ...problemGroups(run)), setUpTable(run)));
}

const drawSummary = (view) => fill(view, disagreementNote(), element("div.summaries", ...runs.map(summary)));
