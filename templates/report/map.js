// Operator by type. A cell has a mark for each backend: its gravest outcome there.
const MAP_ROWS_AT_A_TIME = 50, MAP_COLUMNS = 40;
const TYPE_FAMILIES = [/^b?f(16|32|64)$/, /^[iu](8|16|32|64)$/, /^(bool|string)$/, /^[iu]\d/, /^f\d/, /^c\d/, /^/];
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const familyOf = (type) => TYPE_FAMILIES.findIndex((pattern) => pattern.test(type));

function tally(results) {
  const rows = new Map();
  for (const { case: { operator, type }, run, gravity } of results) {
    if (!rows.has(operator)) rows.set(operator, { operator, gravity, cells: new Map() });
    const row = rows.get(operator);
    if (!row.cells.has(type)) row.cells.set(type, []);
    (row.cells.get(type)[run.number] ??= STATUSES.map(() => 0))[gravity]++;
    row.gravity = Math.min(row.gravity, gravity);
  }
  return [...rows.values()].sort((a, b) => a.gravity - b.gravity || naturally(a.operator, b.operator));
}

function mapButton(operator, type, ...children) {
  const label = [operator, type].filter(Boolean).join(" ");
  const has = (result) => (!operator || result.case.operator === operator) && (!type || result.case.type === type);
  const made = button("plain", () => {
    const wasChosen = made.classList.contains("chosen");
    narrow(wasChosen ? null : { label, has, isOnMap: true });
  }, ...children);
  made.dataset.label = label;
  return made;
}

function mapCell(operator, type, totalsByRun, shown) {
  if (!totalsByRun) return element("td");
  const descriptions = [`${operator} ${type}`];
  const marks = shown.map((run) => {
    const totals = totalsByRun[run.number];
    if (!totals) return element("span.mark");
    const parts = STATUSES.flatMap((status, at) => (totals[at] ? `${totals[at]} ${status}` : []));
    descriptions.push(`${run.title}: ${parts.join(", ")}`);
    return mark(STATUSES[totals.findIndex(Boolean)]);
  });
  const cell = mapButton(operator, type, ...marks);
  cell.title = cell.ariaLabel = descriptions.join("\n");
  cell.tabIndex = -1; // thousands of stops would bury the list; the headings remain
  return element("td", cell);
}

// Laying out thousands of cells would take longer than all the rest of opening the page.
function fillOnScroll(scroller, body, rows, draw) {
  const extend = (count) => body.append(...rows.slice(body.rows.length, body.rows.length + count).map(draw));
  scroller.onscroll = () => {
    if (scroller.scrollTop + 2 * scroller.clientHeight > scroller.scrollHeight) extend(MAP_ROWS_AT_A_TIME);
  };
  extend(Math.max(MAP_ROWS_AT_A_TIME, innerHeight / 18)); // more than fit, or there would be nothing to scroll
}

function drawMap(results) {
  const shown = shownRuns(), rows = tally(results), body = element("tbody");
  const allTypes = [...new Set(rows.flatMap((row) => [...row.cells.keys()]))];
  const types = allTypes.sort((a, b) => familyOf(a) - familyOf(b) || naturally(a, b)).slice(0, MAP_COLUMNS);
  byId("map").classList.toggle("several", shown.length > 1);
  byId("map").replaceChildren(
    element("thead", element("tr", element("td"), ...types.map((type) => element("th", mapButton("", type, type))))),
    body);
  fillOnScroll(byId("map").parentNode, body, rows, ({ operator, cells }) => element("tr",
    element("th", mapButton(operator, "", operator)),
    ...types.map((type) => mapCell(operator, type, cells.get(type), shown))));
  byId("map-note").textContent = [
    shown.length > 1 ? `gravest outcome of ${shown.map((run) => run.title).join(" | ")}` : "each cell's gravest outcome; click to filter",
    types.length < allTypes.length && "too many types to show: search to see the rest",
  ].filter(Boolean).join("; ");
}

function highlightOnMap(label) {
  byId("map").querySelector(".chosen")?.classList.remove("chosen");
  if (label) byId("map").querySelector(`[data-label="${CSS.escape(label)}"]`)?.classList.add("chosen");
}
