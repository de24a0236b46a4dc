// The counts of earlier nights, as sparklines: green where they got better, and red where worse.
const TRENDS = {
  pass: { better: +1, of: (night) => night.counts.pass },
  failing: { better: -1, of: (night) => BROKEN.reduce((sum, status) => sum + night.counts[status], 0) },
  unexpected: { better: -1, of: (night) => night.unexpected },
};

function sparkline(name, nights) {
  const values = nights.map(TRENDS[name].of);
  const low = Math.min(...values), span = Math.max(...values) - low;
  const points = values.map((value, at) => [4 + (112 * at) / (values.length - 1), span ? 28 - (24 * (value - low)) / span : 16]);
  const dots = points.map(([cx, cy], at) => {
    const label = `${moment(nights[at].started)}, ${nights[at].version}: ${figure(values[at])} ${name}`;
    return shape("circle", { cx, cy, r: nights.length > 30 ? 1.2 : 2.2 }, shape("title", {}, label));
  });
  const caption = `${name} ${figure(values[0])}\u00a0\u2192\u00a0${figure(values.at(-1))}`;
  const line = shape("polyline", { points: points.join(" ") });
  const picture = shape("svg", { viewBox: "0 0 120 32", role: "img", "aria-label": caption }, line, ...dots);
  const gain = (values.at(-1) - values[0]) * TRENDS[name].better;
  return element(`figure.${gain > 0 ? "good" : gain < 0 ? "bad" : "quiet"}`, picture, element("figcaption", caption));
}

function trend({ nights }) {
  if (nights.length < 2) return null;
  const sparklines = Object.keys(TRENDS).map((name) => sparkline(name, nights));
  return element("div.trend", ...sparklines, element("small", `last ${nights.length} runs`));
}
