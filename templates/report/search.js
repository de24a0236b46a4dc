// The names that filters know, and what a search means.
const TYPE_ORDER = [
  /^f32$/, /^f16$/, /^(bf16|f64)$/, /^i(8|16|32|64)$/, /^u(8|16|32|64)$/, /^(bool|string)$/, /^(sequence|optional|map)$/,
  /^[iu]\d/, /^f\d/, /^c\d/, /^/,
];
const placeOfType = (type) => TYPE_ORDER.findIndex((pattern) => pattern.test(type));
const namesOf = (key, members) => distinct(members.map((each) => each[key])).sort(naturally);

const OPERATORS = namesOf("operator", cases.filter((each) => !each.isGraph));
const FAMILIES = namesOf("operator", cases.filter((each) => each.isGraph));
const TYPES = namesOf("type", cases).sort((a, b) => placeOfType(a) - placeOfType(b));
const SOURCES = namesOf("source", cases).filter(Boolean);

// A word that names an operator or a type means just that, so "Exp f16" finds neither Expand nor bf16.
// Among other words it must have its capitals, or "not implemented" would ask for Not. Quotes make it text.
function parseSearch(query) {
  const words = query.match(/"[^"]*"?|[^\s"]+/g) ?? [], names = [...OPERATORS, ...FAMILIES, ...TYPES];
  const inAnyCase = words.map((word) => names.find((name) => name === word) ?? names.find((name) => name.toLowerCase() === word.toLowerCase()));
  const spelt = inAnyCase.every(Boolean) ? inAnyCase : words;
  return {
    operators: spelt.filter((word) => names.includes(word) && !TYPES.includes(word)),
    types: spelt.filter((word) => TYPES.includes(word)),
    texts: spelt.filter((word) => !names.includes(word)).map((word) => word.replaceAll('"', "").toLowerCase()),
  };
}

function searchTests({ operators, types, texts }) {
  return [
    operators.length && ((result) => operators.includes(result.case.operator)),
    types.length && ((result) => types.includes(result.case.type)),
    ...texts.map(textTest),
  ];
}

// In the id, the operator, or the explanation.
function textTest(text) {
  const isInString = data.strings.map((each) => each.toLowerCase().includes(text));
  return ({ case: { id, operator }, run, row }) => (
    `${id} ${operator}`.toLowerCase().includes(text) || (run.explanation[row] || []).some((at) => isInString[at])
  );
}

function searchHint() {
  const { operators, types } = parseSearch(place.q ?? "");
  const exact = [operators.length && `operator ${operators.join(" or ")}`, types.length && `type ${types.join(" or ")}`].filter(Boolean);
  return exact.length ? `Searching for exactly the ${exact.join(" and the ")}. Put a word in quotes to find it in any text.` : "";
}
