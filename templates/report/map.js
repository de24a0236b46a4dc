// Operator by type. A cell always stands for all its cases: the filters only choose the rows, and dim the other cells.
const MAP_ROWS_AT_A_TIME = 50, MAP_COLUMNS = 40, MAP_PAGE_ROWS = 10;
const MAP_HELP = "Choose a cell, a row or a column to list its cases. The arrow keys move between them.";
let mapRows = [], addMapRows = () => {};

function rowsOfMap(results) {
  const rows = [...groupedBy(results, (result) => result.case.operator)].map(([operator, matching]) => ({
    operator,
    matching: groupedBy(matching, (result) => result.case.type),
    gravity: matching.reduce((gravest, result) => (result.isFailing ? Math.min(gravest, result.gravity) : gravest), STATUSES.length),
    isGraph: matching[0].case.isGraph,
  }));
  return rows.sort((a, b) => a.gravity - b.gravity || a.isGraph - b.isGraph || naturally(a.operator, b.operator));
}

function mapLink(op, type, description, ...children) {
  const made = having(element("a", ...children), { tabIndex: -1, ariaLabel: description, title: description });
  Object.assign(made.dataset, { op, type });
  return made;
}

// A failure fills its mark. Otherwise the height of the green is the pass rate.
function standingMark(tally) {
  if (!tally.standing) return element("span.mark");
  if (tally.standing !== "partial") return mark(tally.standing);
  const made = element("span.mark.partial", "\u00b1"), share = tally.sound / (tally.sound + tally.declined + tally.skipped);
  made.style.setProperty("--share", `${Math.round(15 + 70 * share)}%`); // never quite full or empty
  return made;
}

function mapCell(operator, type, members, matching) {
  if (!members) return element("td");
  const shown = shownRuns(), tallies = shown.map((run) => new Tally(members.map((each) => each.results[run.number]).filter(isCurrent)));
  const counts = tallies.map((tally, at) => `${shown.length > 1 ? `${shown[at].title}: ` : ""}${tally.inWords || "no cases"}`);
  const matches = distinct((matching ?? []).map((result) => result.case)).length;
  const remark = matches < members.length ? [`${figure(matches)} of ${figure(members.length)} match the filters`] : [];
  const description = `${operator} ${type} \u2013 ${[...counts, ...remark].join("; ")}`;
  return element(matches ? "td" : "td.dimmed", mapLink(operator, type, description, ...tallies.map(standingMark)));
}

function drawMap(results) {
  const shown = shownRuns(), body = element("tbody"), scroller = byId("map").parentNode;
  const casesOf = groupedBy(cases.filter((each) => shown.some((run) => isCurrent(each.results[run.number]))), (each) => each.operator);
  mapRows = rowsOfMap(results);
  const allTypes = TYPES.filter((type) => mapRows.some((row) => row.matching.has(type))), types = allTypes.slice(0, MAP_COLUMNS);
  const drawRow = ({ operator, matching }) => {
    const byType = groupedBy(casesOf.get(operator) ?? [], (each) => each.type);
    return element("tr", element("th", mapLink(operator, "", operator, operator)),
      ...types.map((type) => mapCell(operator, type, byType.get(type), matching.get(type))));
  };
  // Laying out thousands of cells would take longer than all the rest, so rows are added as they are needed.
  addMapRows = (count) => {
    body.append(...mapRows.slice(body.rows.length, Math.max(count, 0)).map(drawRow));
    pointMapLinks();
  };
  scroller.onscroll = () => {
    if (scroller.scrollTop + 2 * scroller.clientHeight > scroller.scrollHeight) addMapRows(body.rows.length + MAP_ROWS_AT_A_TIME);
  };
  const head = element("thead", element("tr", element("td"), ...types.map((type) => element("th", mapLink("", type, type, type)))));
  fill(byId("map"), head, body).classList.toggle("several", shown.length > 1);
  scroller.scrollTop = 0;
  addMapRows(Math.max(MAP_ROWS_AT_A_TIME, innerHeight / 18)); // more than fit, or there would be nothing to scroll
  byId("map-note").textContent = [
    shown.length > 1 && `each cell: ${shown.map((run) => run.title).join(" | ")}`,
    types.length < allTypes.length && "too many types to show them all",
  ].filter(Boolean).join("; ");
}

const isChosenOnMap = ({ dataset }) => dataset.op === (place.op ?? "") && dataset.type === (place.type ?? "");

// To choose what is chosen already lets go of it.
function pointMapLinks() {
  for (const each of byId("map").querySelectorAll("a")) {
    const isChosen = isChosenOnMap(each);
    const keys = isChosen ? { op: "", form: "", type: "" } : { ...keysOfRow(each.dataset.op), type: each.dataset.type };
    each.href = addressOf({ ...withoutCase(place), page: "", ...keys });
    each.ariaCurrent = isChosen ? "true" : null;
  }
}

function showChoiceOnMap() {
  const map = byId("map"), scroller = map.parentNode;
  addMapRows(mapRows.findIndex((row) => row.operator === place.op) + MAP_PAGE_ROWS);
  const chosen = map.querySelector("[aria-current]");
  if (map.contains(document.activeElement)) return;
  makeTabStop(chosen ?? map.querySelector("tbody a"));
  if (chosen && place.op) scroller.scrollTop = chosen.closest("tr").offsetTop - scroller.clientHeight / 2;
  byId("map-status").textContent = chosen?.closest("td") ? chosen.title : MAP_HELP;
}

// The whole map is one stop of the Tab key.
function makeTabStop(target) {
  for (const each of byId("map").querySelectorAll('[tabindex="0"]')) each.tabIndex = -1;
  if (target) target.tabIndex = 0;
}

function neighbourOnMap(from, key) {
  const cell = from.parentNode, row = cell.parentNode, inRow = [...row.querySelectorAll("a")], at = inRow.indexOf(from);
  const down = { ArrowUp: -1, ArrowDown: 1, PageUp: -MAP_PAGE_ROWS, PageDown: MAP_PAGE_ROWS }[key];
  if (!down) return { ArrowLeft: inRow[at - 1] ?? from, ArrowRight: inRow[at + 1] ?? from, Home: inRow[0], End: inRow.at(-1) }[key];
  addMapRows(row.rowIndex + down + 1);
  const { rows } = byId("map"), target = rows[Math.min(Math.max(row.rowIndex + down, 0), rows.length - 1)];
  const distance = (each) => Math.abs(each.parentNode.cellIndex - cell.cellIndex);
  return [...target.querySelectorAll("a")].sort((a, b) => distance(a) - distance(b))[0];
}

function setUpMap() {
  const map = byId("map"), describe = ({ target }) => { byId("map-status").textContent = target.closest("td a")?.title ?? MAP_HELP; };
  map.onmouseover = describe;
  map.addEventListener("focusin", (event) => { makeTabStop(event.target); describe(event); });
  map.onkeydown = (event) => {
    const next = !(event.altKey || event.metaKey) && neighbourOnMap(event.target, event.key); // with those, arrows are Back and Forward
    if (!next) return;
    event.preventDefault();
    next.focus();
  };
  const isBesideTheList = () => matchMedia("(min-width: 1001px)").matches;
  byId("map-pane").open = isBesideTheList(); // on a phone, the list comes first
  // Under the map, the list would change out of sight. A key press has no `detail`, and stays on the map.
  map.onclick = ({ target, detail }) => {
    if (detail && target.closest("a") && !isBesideTheList()) {
      addEventListener("hashchange", () => byId("list-pane").scrollIntoView(), { once: true });
    }
  };
  const partial = having(element("span.mark.partial", "\u00b1"), { ariaHidden: "true" });
  fill(byId("map-key"), element("span", mark("pass"), " none fails"), element("span", partial, " some are declined or skipped"),
    element("span", mark("unsupported"), " all are declined"), element("span", mark("wrong"), " the gravest failure"));
}
