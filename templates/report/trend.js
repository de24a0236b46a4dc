// The counts of earlier nights, as sparklines: green where they got better, and red where worse, if the runs are as large.
const BETTER = { pass: +1, failing: -1, declined: -1, unexpected: -1 };

function sparkline(name, nights) {
  const values = nights.map((night) => night[name]);
  const low = Math.min(...values), span = Math.max(...values) - low;
  const points = values.map((value, at) => [4 + (112 * at) / (values.length - 1), span ? 28 - (24 * (value - low)) / span : 16]);
  const dots = points.map(([cx, cy], at) => {
    const label = `${moment(nights[at].started)}, ${nights[at].version}: ${figure(values[at])} ${name}`;
    return shape("circle", { cx, cy, r: nights.length > 30 ? 1.2 : 2.2 }, shape("title", {}, label));
  });
  const caption = `${name} ${figure(values[0])}\u00a0\u2192\u00a0${figure(values.at(-1))}`;
  const line = shape("polyline", { points: points.join(" ") });
  const picture = shape("svg", { viewBox: "0 0 120 32", role: "img", "aria-label": caption }, line, ...dots);
  const gain = nights[0].cases === nights.at(-1).cases && (values.at(-1) - values[0]) * BETTER[name];
  return element(`figure.${gain > 0 ? "good" : gain < 0 ? "bad" : "quiet"}`, picture, element("figcaption", caption));
}

function trend({ nights }) {
  if (nights.length < 2) return null;
  const sparklines = Object.keys(BETTER).map((name) => sparkline(name, nights));
  const sizes = distinct([nights[0].cases, nights.at(-1).cases]);
  const growth = sizes.length > 1 ? `, from ${figure(sizes[0])} to ${plural(sizes[1], "case")}` : "";
  return element("div.trend", ...sparklines, element("small", `last ${nights.length} runs${growth}`));
}
