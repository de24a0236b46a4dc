// The names that filters and the search know.
const TYPE_ORDER = [
  /^f32$/, /^f16$/, /^(bf16|f64)$/, /^i(8|16|32|64)$/, /^u(8|16|32|64)$/, /^(bool|string)$/, /^(sequence|optional|map)$/,
  /^[iu]\d/, /^f\d/, /^c\d/, /^/,
];
const placeOfType = (type) => TYPE_ORDER.findIndex((pattern) => pattern.test(type));
const namesOf = (key, members) => distinct(members.map((each) => each[key])).sort(naturally);

const OPERATORS = distinct(cases.flatMap(({ holds, operator, isGraph }) => (isGraph ? holds : [operator, ...holds]))).sort(naturally);
const FAMILIES = namesOf("operator", cases.filter((each) => each.isGraph));
const TYPES = namesOf("type", cases).sort((a, b) => placeOfType(a) - placeOfType(b));
const SOURCES = namesOf("source", cases).filter(Boolean);

// An operator's name takes in the graphs that contain it, as it does on the command line.
const isAbout = (shownCase, name) => shownCase.operator === name || shownCase.holds.includes(name);
// The filters for one row of the map, which has no graphs if it is an operator's.
const keysOfRow = (op) => ({ op, form: OPERATORS.includes(op) ? "node" : "" });
const hasStatus = (result, status) => (status === "failing" ? result.isFailing : result.status === status);
