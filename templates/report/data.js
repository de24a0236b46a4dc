// Turns the columns that html_data.py wrote into cases and results.
const data = JSON.parse(document.getElementById("data").textContent);
const STATUSES = data.statuses; // the gravest first
const BROKEN = ["wrong", "crash", "timeout", "error", "imprecise"];
const SEVERAL_OPERATORS = "(several operators)";
const string = (number) => data.strings[number ?? 0];
const lines = (number) => (number ? string(number).split("\n") : []);

const cases = data.cases.id.map((id, at) => {
  const operator = string(data.cases.operator[at]);
  return {
    id,
    source: id.slice(0, Math.max(id.indexOf("/"), 0)),
    operator: operator.includes("+") ? SEVERAL_OPERATORS : operator,
    type: string(data.cases.type[at]) || "?",
    results: [], // by run
  };
});

const runs = data.runs;
runs.forEach((run, number) => {
  run.number = number;
  run.results = run.case.map((at, row) => (cases[at].results[number] = {
    run,
    row,
    case: cases[at],
    gravity: run.status[row],
    status: STATUSES[run.status[row]],
    before: STATUSES[run.before[row]],
    change: "",
    isUnexpected: false,
    isFlaky: false,
  }));
  for (const [kind, rows] of Object.entries(run.changes)) for (const row of rows) run.results[row].change = kind;
  for (const row of run.unexpected) run.results[row].isUnexpected = true;
  for (const row of run.flaky) run.results[row].isFlaky = true;
});

function explanationOf({ run, row }) {
  const [message, rule, reason, despite, stage, expected, attempts, worst, blame] = (run.explanation[row] || []).map(string);
  return { message, rule, reason, despite, stage, expected, attempts, worst, blame };
}

// Null where the page had no room for it.
function evidenceOf({ run, row }) {
  if (run.evidence[row] === null) return null;
  const [excerpts = [], notes, commands, log] = run.evidence[row] || [];
  return {
    excerpts: excerpts.map(([role, name, type, start, size, elements, marked]) => (
      { role: string(role), name: string(name), type: string(type), start, size, elements: lines(elements), marked }
    )),
    notes: lines(notes),
    commands: lines(commands),
    log: string(log),
  };
}
