// What a search means. A name stands for just that, so "Exp f16" finds neither Expand nor bf16. The rest is text.
const wordsFor = (table) => new Map(Object.entries(table).flatMap(([name, words]) => [name, ...words.split(" ")].filter(Boolean).map((word) => [word, name])));
const STATUS_WORDS = wordsFor({
  failing: "fail fails failed failure failures", pass: "passes passed passing", wrong: "", imprecise: "", differs: "differ",
  unsupported: "declined declines refused refusal refusals", error: "errors", crash: "crashes crashed crashing",
  timeout: "timeouts hang hangs hung", skipped: "skip skips",
});
const TAG_WORDS = wordsFor({ unexpected: "", regression: "regressions regressed", fixed: "fixes", flaky: "", known: "", lowered: "", graph: "graphs" });
const TAG_TESTS = {
  unexpected: (result) => result.isUnexpected,
  regression: (result) => result.change === "regressions",
  fixed: (result) => result.change === "fixes",
  flaky: (result) => result.isFlaky,
  known: (result) => result.isFailing && !result.isUnexpected,
  lowered: (result) => Boolean(result.loweredTo),
  graph: (result) => result.case.isGraph,
};
const TYPE_WORDS = new Map([
  ...Object.entries(data.typeSpellings), ...wordsFor({ f16: "half", f32: "single", bf16: "bfloat", bool: "boolean", string: "str" }),
  ...[...Object.values(data.typeSpellings), ...TYPES].flatMap((name) => [[name, name], [name.replace(/^f/, "fp"), name]]),
]);
// Without its capital, each of these may as well be a word of a message.
const EVERYDAY_WORDS = new Set(("add and cast ceil clip constant equal expand floor greater identity if less log loop max mean min not "
  + "optional or pack pad range round scan shape sign size split sum tile unique where").split(" "));
const KINDS_OF_MISMATCH = ["shape", "sign", "size"]; // "wrong shape" is not about Shape
const FILLERS = ["in", "on", "at", "with", "for", "of"], NEGATIONS = ["not", "NOT", "no", "without", "except"];
const PHRASES = [
  [/\bnot supported\b/gi, "unsupported"],
  [/\btimed out\b/gi, "timeout"],
  [/\b(passes|fails) unoptimi[sz]ed\b/gi, (_, verb) => `"${verb.toLowerCase() === "passes" ? "passes unoptimised" : "unoptimised too"}"`],
  [/\bopsets?[ =:]*(\d+(?:(?:,| or| and)? +\d+\b|,\d+\b)*)/gi, (_, numbers) => numbers.match(/\d+/g).map((each) => `opset${each}`).join(" ")],
  [/\b(?:op|operator|d?type|status)[:=](?=\w)/gi, ""],
  [/\|+/g, " or "],
  [/(?<=[a-z]) ?\+ ?(?=[A-Z])/g, " and "],
];

const TESTS = {
  operator: (name) => (result) => isAbout(result.case, name),
  family: (name) => (result) => result.case.operator === name,
  type: (name) => (result) => result.case.type === name,
  status: (name) => (result) => hasStatus(result, name),
  tag: (name) => TAG_TESTS[name],
  opset: (name) => (result) => result.case.opset === Number(name),
  source: (name) => (result) => result.case.source === name,
  backend: (name) => (result) => result.run.name === name,
  text(text) {
    const parts = text.split("*"), isIn = (whole) => {
      const endOf = (from, part) => (from >= 0 && whole.includes(part, from) ? whole.indexOf(part, from) + part.length : -1);
      return parts.reduce(endOf, 0) >= 0;
    };
    const isInString = data.strings.map((each) => isIn(each.toLowerCase()));
    return ({ case: { id, holds }, run, row }) => (
      [id, ...holds].some((each) => isIn(each.toLowerCase()))
      || (run.explanation[row] || []).slice(0, SEARCHED_PARTS).some((at) => isInString[at])
    );
  },
};

function typesNamed(word) {
  const name = TYPE_WORDS.get(word.replace(/^tensor\((.*)\)$/, "$1")), [, bits] = word.match(/^(?:f|fp|float)([468])$/) ?? [];
  return name ? [name] : distinct([...TYPE_WORDS.values()]).filter((each) => bits && each.startsWith(`f${bits}e`));
}

// A name without its domain is that of every domain.
function operatorsNamed(word, { inAnyCase }) {
  const spelt = (name) => (inAnyCase ? name.toLowerCase() : name);
  return OPERATORS.filter((name) => spelt(name) === spelt(word) || spelt(name).endsWith(`.${spelt(word)}`));
}

// Null for a word that is no name.
function named(word, { hasOnlyNames }) {
  const lower = word.toLowerCase(), among = (names) => names.filter((name) => name.toLowerCase() === lower);
  const meanings = [
    ["operator", operatorsNamed(word, { inAnyCase: false })],
    ["type", typesNamed(lower)],
    ["status", [STATUS_WORDS.get(lower)]],
    ["tag", [TAG_WORDS.get(lower)]],
    ["opset", [lower.match(/^opset(\d+)$/)?.[1]]],
    ["source", among(SOURCES)],
    ["backend", among(runs.map((run) => run.name))],
    ["operator", hasOnlyNames || !EVERYDAY_WORDS.has(lower) ? operatorsNamed(word, { inAnyCase: true }) : []],
    ["family", among(FAMILIES)],
  ];
  const [kind, names] = meanings.find(([, found]) => found[0]) ?? [];
  return kind ? { kind, names } : null;
}

// Quotes make a word text. Commas, slashes and brackets between names only part them.
function wordsOf(query) {
  const inQuotesOrNot = (text) => text.match(/-?"[^"]*"?|[^"]+?(?=-?"|$)/g) ?? [], isQuoted = (part) => /^-?"/.test(part);
  const respelt = (part) => (isQuoted(part) ? part : PHRASES.reduce((text, [phrase, words]) => text.replace(phrase, words), part));
  const split = (word) => {
    const parts = word.split(/[,/()]/).filter(Boolean);
    return parts.every((each) => named(each, { hasOnlyNames: true })) ? parts : [word];
  };
  return inQuotesOrNot(inQuotesOrNot(query).map(respelt).join("")).flatMap((part) => (isQuoted(part) ? part : part.split(/\s+/).flatMap(split)));
}

// Each has a kind and names, says whether it is negated, and has the "and" or "or" before it.
function termsOf(query) {
  const words = wordsOf(query), terms = [], isJoint = (word) => ["and", "or", "AND", "OR"].includes(word);
  // "cast f16 wrong" and "add or mul" are about operators, but "maxpool ceil" and "not implemented" are not.
  const bare = words.filter((word, at) => !isJoint(word) && !FILLERS.includes(word) && !(NEGATIONS.includes(word) && words[at + 1]));
  const kinds = bare.map((word) => named(word.replace(/^-/, ""), { hasOnlyNames: true })?.kind);
  const namesAMismatch = kinds.includes("status") && bare.some((word) => KINDS_OF_MISMATCH.includes(word));
  const hasOneOperator = kinds.filter((kind) => kind === "operator").length < 2 || words.some(isJoint);
  const context = { hasOnlyNames: kinds.every(Boolean) && hasOneOperator && !namesAMismatch };
  let before = {};
  words.forEach((word, at) => {
    const precedesName = at + 1 < words.length && !isJoint(words[at + 1]) && named(words[at + 1], context);
    if (isJoint(word) && terms.length) before.joint = word.toLowerCase();
    else if (NEGATIONS.includes(word) && precedesName) before.isNegated = true;
    else if (!(FILLERS.includes(word) && precedesName)) {
      const [, minus, typed] = word.match(/^(-(?=[a-z"]))?(.*)$/is), text = typed.replaceAll('"', "").toLowerCase();
      if (text) terms.push({ word: typed, isNegated: Boolean(minus), ...before, ...(named(typed, context) ?? { kind: "text", names: [text] }) });
      before = {};
    }
  });
  return terms;
}

// A result matches if it meets every condition of one alternative. It meets a condition by any one of its terms.
function parseSearch(query) {
  const alternatives = [[]], sortOf = ({ kind }) => ({ tag: "status", family: "operator" }[kind] ?? kind);
  let last = null;
  for (const term of termsOf(query)) {
    const isOr = term.joint === "or" && last;
    if (isOr && sortOf(term) !== sortOf(last[0])) alternatives.push([]);
    // A case has one type and one status, so two of them can only mean either. It may have two operators.
    const meansEither = !term.isNegated && !["text", "tag"].includes(term.kind) && !(term.kind === "operator" && term.joint === "and");
    const conditions = alternatives.at(-1);
    const shared = isOr ? conditions.length && last : meansEither && conditions.find(([first]) => first.kind === term.kind && !first.isNegated);
    if (!shared) conditions.push([]);
    last = shared || conditions.at(-1);
    // "not f16 or bf16" leaves out both.
    last.push(isOr && shared ? { ...term, isNegated: term.isNegated || shared[0].isNegated } : term);
  }
  return alternatives;
}

function searchTest(query) {
  const termTest = ({ kind, names, isNegated }) => {
    const tests = names.map((name) => TESTS[kind](name));
    return (result) => tests.some((test) => test(result)) !== isNegated;
  };
  const conditionTest = (terms) => {
    const tests = terms.map(termTest), method = terms[0].isNegated ? "every" : "some";
    return (result) => tests[method]((test) => test(result));
  };
  const alternatives = parseSearch(query).map((conditions) => conditions.map(conditionTest));
  return (result) => alternatives.some((tests) => tests.every((test) => test(result)));
}

function termInWords({ word, kind, names, isNegated }) {
  const noun = { family: "graphs of", tag: "" }[kind] ?? kind, shown = kind === "text" ? quoted(names[0]) : names.join(" or ");
  const isRespelt = kind !== "text" && kind !== "opset" && word !== shown;
  return [isNegated && "not", noun, shown, isRespelt && `(for ${quoted(word)})`].filter(Boolean).join(" ");
}

// How each word was read.
function searchReading(query) {
  const alternatives = parseSearch(query);
  if (!alternatives[0].length) return [];
  const condition = (terms) => element("span.term", terms.map(termInWords).join(terms[0].isNegated ? ", and " : ", or "));
  const parts = alternatives.flatMap((conditions, at) => [at > 0 && element("b", "or else"), ...separated(conditions.map(condition), "and")]);
  const kinds = alternatives.flat(2).map((term) => term.kind);
  const hints = [
    kinds.includes("text") && "Text may be in the id, message, rule or reason.",
    kinds.some((kind) => kind !== "text") && "Put a word in quotes to find it as text.",
  ];
  return separated(["Read as", ...parts, element("small.hint", ...separated(hints, " "))], " ");
}
