// Draws the page, and again when a filter changes.
let filtered = [];

function refresh() {
  filtered = filteredResults();
  drawMap(filtered);
  refreshList();
}

function refreshList() {
  drawCases(scope ? filtered.filter(scope.has) : filtered);
  highlightOnMap(scope?.isOnMap && scope.label);
  Object.assign(byId("scope"), { hidden: !scope, textContent: scope ? `${scope.label} \u00d7` : "" });
}

document.title = `ONNX conformance: ${runs.map((run) => run.title).join(", ")}`;
byId("summaries").append(...runs.map(summary));
byId("legend").append(...STATUSES.map((status) => element("span", badge(status), " ", element("span.quiet", MEANINGS[status]))));
setUpFilters();
refresh();
setUpDetails();
