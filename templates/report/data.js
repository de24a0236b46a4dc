// Turns the columns that html_data.py wrote into cases, results and problems.
const data = JSON.parse(document.getElementById("data").textContent);
const STATUSES = data.statuses; // the gravest first
const FAILING = data.failing; // a refusal is not among them
const SEARCHED_PARTS = 5; // of an explanation: the others would find a status where it is only expected
const string = (number) => data.strings[number ?? 0];
const lines = (number) => (number ? string(number).split("\n") : []);

const operatorLists = new Map(); // cases share them
const operatorsIn = (number) => operatorLists.get(number) ?? operatorLists.set(number, lines(number)).get(number);

const cases = data.cases.id.map((id, at) => ({
  id,
  source: id.slice(0, Math.max(id.indexOf("/"), 0)),
  operator: string(data.cases.operator[at]), // or the family of a graph
  holds: operatorsIn(data.cases.holds[at]), // in subgraphs too
  type: string(data.cases.type[at]) || "?",
  opset: data.cases.opset[at], // 0 if it is not known
  isGraph: Boolean(data.cases.isGraph[at]),
  results: [], // by run
}));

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
    problem: null,
    symptom: string(run.symptom[row]), // a key for links, if it does not pass
    isFailing: FAILING.includes(STATUSES[run.status[row]]),
    isUnexpected: false,
    isFlaky: false,
    isOutOfScope: false,
    isSetAside: false, // by the support table, as it is declined for its opset
    loweredTo: 0,
    runsLowered: false, // though it is declined at its own opset
  }));
  for (const [kind, rows] of Object.entries(run.changes)) for (const row of rows) run.results[row].change = kind;
  for (const row of run.unexpected) run.results[row].isUnexpected = true;
  for (const row of run.flaky) run.results[row].isFlaky = true;
  for (const row of run.outOfScope) run.results[row].isOutOfScope = true;
  for (const row of run.unusual) run.results[row].isFailing = true; // it differs, in a strict run
  for (const row of run.setAside) run.results[row].isSetAside = true;
  for (const [row, loweredTo, runsLowered] of run.lowered) Object.assign(run.results[row], { loweredTo, runsLowered });
  run.current = run.results.filter(isCurrent);
  run.problems = Object.entries(run.problems).flatMap(([group, found]) => found.map(([key, subject, reason, rows]) => {
    const results = rows.map((row) => run.results[row]); // the smallest of the gravest first
    const problem = { group, key, subject: string(subject), reason: string(reason), results };
    for (const result of results) result.problem = problem;
    return problem;
  }));
});

// The result of a removed case is the baseline's.
function isCurrent(result) {
  return Boolean(result) && result.change !== "removed";
}

function explanationOf({ run, row }) {
  const [message, rule, reason, despite, blame, stage, expected, attempts, worst] = (run.explanation[row] || []).map(string);
  return { message, rule, reason, despite, blame, stage, expected, attempts, worst };
}

function evidenceOf({ run, row }) {
  const [excerpts = [], notes, commands, log, model, worstAt] = run.evidence[row] || [];
  return {
    isLeftOut: run.evidence[row] === null, // for lack of room
    excerpts: excerpts.map(([role, name, type, start, size, elements, marked]) => (
      { role: string(role), name: string(name), type: string(type), start, size, elements: lines(elements), marked }
    )),
    notes: lines(notes),
    commands: lines(commands),
    log: string(log),
    model: model ? modelOf(model) : null,
    worstAt,
  };
}

function modelOf([opsets, inputs, constants, outputs, nodes, nodesLeftOut, bodies]) {
  const typesByName = (values) => new Map(values.map((pair) => pair.map(string)));
  return {
    opsets: opsets.map(string),
    inputs: typesByName(inputs),
    constants: typesByName(constants),
    outputs: typesByName(outputs),
    nodes: nodes.map(([op, ...lists]) => {
      const [inputs, outputs, attributes, captures] = lists.map((list) => list.map(string));
      return { op: string(op), inputs, outputs, attributes, captures };
    }),
    nodesLeftOut,
    bodies: bodies.map(([title, body]) => [string(title), modelOf(body)]),
  };
}
