// Draws the view that the address names, and again whenever that changes.
const VIEWS = {
  summary: { label: "Summary", draw: drawSummary, isOffered: true },
  problems: { label: "Problems", draw: drawProblems, isOffered: true },
  cases: { label: "Cases", draw: drawCases, isOffered: true },
  support: { label: "Support", draw: drawSupport, isOffered: true },
  disagreements: { label: "Disagreements", draw: drawDisagreements, isOffered: runs.length > 1 },
};
const viewName = (keys) => keys.view ?? "summary";
const shownView = () => byId(place.case ? "details" : viewName(place));
let drawnHash = null;

// One search, however long it takes to type, is one step of the history.
function goTo(keys, { isTyping = false } = {}) {
  const method = isTyping && history.state?.isTyping ? "replaceState" : "pushState";
  history[method]({ isTyping }, "", addressOf(keys));
  draw();
}

function draw() {
  clearTimeout(pendingSearch);
  drawnHash = location.hash;
  const [keys, complaints] = readPlace(), name = viewName(keys), view = byId(name);
  for (const each of document.querySelectorAll("main > section")) each.hidden = each !== (keys.case ? byId("details") : view);
  // The view behind a case is drawn once, and so is as it was when the case is closed.
  place = Object.fromEntries(Object.entries(withoutCase(keys)).filter(([, value]) => value));
  if (view.dataset.address !== addressOf(place)) VIEWS[name].draw(view);
  view.dataset.address = addressOf(place);
  place = keys;
  if (place.case) drawDetails(byId("details"));
  fill(byId("notices"), ...complaints.map((complaint) => element("p.alarm", complaint)));
  for (const tab of byId("tabs").children) {
    tab.href = addressOf({ view: tab.dataset.view, backend: ["summary", "disagreements"].includes(tab.dataset.view) ? "" : place.backend });
    tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
  }
  document.title = `ONNX conformance: ${place.case ?? `${VIEWS[name].label}, ${runs.map((run) => run.title).join(", ")}`}`;
}

// After a link, Back or Forward. For the last two, the browser restores the scrolling.
function follow() {
  if (location.hash === drawnHash) return;
  const earlier = place, earlierView = shownView(), focused = document.activeElement, preventScroll = history.state !== null;
  if (history.state === null) history.replaceState({}, "");
  draw();
  const view = shownView(), hasTurned = place.page && earlier.page !== place.page;
  const closed = !place.case && [...view.querySelectorAll("[data-case]")].find((each) => each.dataset.case === earlier.case);
  if (closed) return closed.focus({ preventScroll });
  if (view === earlierView && focused.isConnected && !place.case && !hasTurned) return;
  view.querySelector("h2").focus({ preventScroll: true });
  if (!preventScroll) scrollTo(0, 0);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=search], select")) return;
  if (event.key === "Escape" && place.case) location.hash = addressOf(withoutCase(place));
  if (event.key === "/") {
    event.preventDefault();
    if (shownView() !== byId("cases")) goTo(place.view === "cases" ? withoutCase(place) : { view: "cases", backend: place.backend });
    byId("search").focus();
  }
}

function skipToFirstCase() {
  if (!shownView().querySelector("[data-case]")) goTo({ view: "cases" });
  shownView().querySelector("[data-case]")?.focus();
}

for (const [name, { label, isOffered }] of Object.entries(VIEWS)) if (isOffered) byId("tabs").appendChild(element("a", label)).dataset.view = name;
fill(byId("legend"), ...STATUSES.map((status) => element("span", badge(status), " ", element("span.quiet", MEANINGS[status]))));
setUpFilters();
setUpMap();
byId("skip").onclick = skipToFirstCase;
addEventListener("keydown", onKey);
addEventListener("popstate", follow);
addEventListener("hashchange", follow);
if (history.state === null) history.replaceState({}, "");
draw();
