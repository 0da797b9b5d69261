"use strict";
const byId = (id) => document.getElementById(id);
const groups = JSON.parse(byId("data").textContent);
const heats = JSON.parse(byId("heats").textContent);
const runs = groups.flatMap((group) => group.runs);
// Plotly reads some HTML and %{...} in its labels.
const plain = (text) => text.replace(/[&<>%]/g, (c) => `&#${c.charCodeAt(0)};`);

// A moving mean and deviation, whose window shrinks toward the ends so that it stays centred.
function smooth(run, signal, axis, percent) {
  const along = run.axes[axis];
  const kept = signal.mean.flatMap((y, i) => (y === null || along[i] === null ? [] : [i]));
  const most = Math.round((kept.length * percent) / 200);
  return kept.map((place, k) => {
    const reach = Math.min(most, k, kept.length - 1 - k);
    const near = kept.slice(k - reach, k + reach + 1);
    const mean = (of) => near.reduce((sum, i) => sum + of(i), 0) / near.length;
    const y = mean((i) => signal.mean[i]);
    const variance = mean((i) => signal.spread[i] ** 2 + (signal.mean[i] - y) ** 2);
    return { x: along[place], y, spread: Math.sqrt(variance) };
  });
}

function interquartileMean(values) {
  const cut = Math.floor(values.length / 4);
  const middle = values.toSorted((a, b) => a - b).slice(cut, values.length - cut);
  return middle.reduce((a, b) => a + b) / middle.length;
}

// A run that has ended counts with its last value, so that an early finish doesn't pull it down.
function across(curves) {
  const start = Math.min(...curves.map((points) => points[0].x));
  const end = Math.max(...curves.map((points) => points.at(-1).x));
  return Array.from({ length: 201 }, (_, k) => {
    const x = start + ((end - start) * k) / 200;
    const values = curves.map((points) => {
      const next = points.findIndex((point) => point.x > x);
      if (next <= 0) return points.at(next).y;
      const [a, b] = [points[next - 1], points[next]];
      return a.y + ((b.y - a.y) * (x - a.x)) / (b.x - a.x);
    });
    return { x, y: interquartileMean(values) };
  });
}

function traces(group, number, pick, view) {
  const line = (points, y, more) => ({
    x: points.map((point) => point.x / view.unit),
    y: points.map(y),
    mode: points.length > 1 ? "lines" : "markers",
    marker: { color: group.colour },
    legendgroup: String(number),
    showlegend: false,
    hoverinfo: "skip",
    ...more,
  });
  const curves = group.runs
    .filter((run) => pick(run) && run.axes[view.axis])
    .map((run) => smooth(run, pick(run), view.axis, view.percent))
    .filter((points) => points.length);
  if (!curves.length) return [];
  const bold = line(curves.length > 1 ? across(curves) : curves[0], (point) => point.y, {
    name: plain(group.name),
    line: { color: group.colour, width: 2.2 },
    showlegend: groups.length > 1,
    hoverinfo: groups.length > 1 ? "x+y+name" : "x+y",
  });
  if (curves.length > 1) {
    const faint = { line: { color: group.colour, width: 1 }, opacity: 0.3 };
    return [...curves.map((points) => line(points, (point) => point.y, faint)), bold];
  }
  const edge = { mode: "lines", line: { width: 0 } };
  const filled = { ...edge, fill: "tonexty", fillcolor: `${group.colour}24` };
  const low = (p) => (view.logarithmic ? Math.max(p.y - p.spread, p.y / 10) : p.y - p.spread);
  return [line(curves[0], low, edge), line(curves[0], (p) => p.y + p.spread, filled), bold];
}

function chart(id, pick, title, { logarithmic = false, level = null, own = null, more = () => [] }) {
  const chosen = document.querySelector("#axis :checked").value;
  const axis = own && chosen === "episodes" ? "steps" : chosen;
  const longest = Math.max(...runs.map((run) => run.axes.seconds?.at(-1) ?? 0));
  const time = longest > 7200 ? [3600, "Hours"] : longest > 600 ? [60, "Minutes"] : [1, "Seconds"];
  const [unit, label] = { steps: [1, "Steps"], episodes: [1, "Episodes"], seconds: time }[axis];
  const view = { axis, unit, logarithmic, percent: byId("smoothing").valueAsNumber };
  const colour = (name) => getComputedStyle(document.body).getPropertyValue(name);
  const ruled = { gridcolor: colour("--line"), zeroline: false, automargin: true, exponentformat: "SI" };
  const layout = {
    margin: { l: 56, r: 12, t: 28, b: 44 },
    font: { family: "system-ui, sans-serif", color: colour("--quiet") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    xaxis: { ...ruled, title: { text: label }, rangemode: "tozero" },
    yaxis: { ...ruled, title: { text: plain(title) }, type: logarithmic ? "log" : "linear", exponentformat: "e" },
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    hovermode: "x",
    hoverlabel: { namelength: 40 },
    shapes: level === null ? [] : [{
      type: "line", xref: "paper", x0: 0, x1: 1, y0: level, y1: level,
      line: { color: colour("--quiet"), width: 1, dash: "dot" },
      label: { text: "random play", textposition: "end", font: { size: 11 } },
    }],
  };
  const lines = own ? own(view) : groups.flatMap((group, number) => traces(group, number, pick, view));
  const options = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  Plotly.react(id, [...lines, ...more(view)], layout, options);
}

// A point is the run's steps, its seconds, and the candidate's score.
function raceLines(view) {
  return heats.map(({ name, colour, points }) => ({
    name: plain(name),
    x: points.map((point) => point[view.axis === "seconds" ? 1 : 0] / view.unit),
    y: points.map((point) => point[2]),
    mode: "lines+markers",
    line: { color: colour, width: 2.2 },
  }));
}

function heldOutLines(view) {
  const pick = (run) => run.heldOut && run.signals.find((signal) => signal.name === "Evaluation Reward");
  return groups.flatMap((group, number) => traces(group, number, pick, view).slice(-1)).map((bold) => ({
    ...bold,
    name: groups.length > 1 ? `${bold.name}, held out` : "Held out",
    line: { ...bold.line, dash: "dash" },
    showlegend: true,
  }));
}

function draw() {
  if (heats.length) chart("race-chart", null, "Score in a heat", { own: raceLines });
  chart("score", (run) => run.score, "Score", { level: runs.length > 1 ? null : runs[0].random, more: heldOutLines });
  const name = byId("signal").value;
  const pick = (run) => run.signals.find((signal) => signal.name === name);
  chart("signal-chart", pick, name, { logarithmic: byId("logarithmic").checked });
}

const names = new Set(runs.flatMap((run) => run.signals.map((signal) => signal.name)));
for (const name of names) byId("signal").add(new Option(name, name, false, name === "Loss"));
byId("signals").hidden = !names.size;
document.querySelector("#axis [value=seconds]").disabled = !runs.some((run) => run.axes.seconds);
document.addEventListener("input", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
