// Bars, intervals and lines. Every figure arrives computed.

const LONGEST_LABEL = 46;
const CONFIG = { displayModeBar: false, responsive: true };

// Plotly reads a few HTML tags in its strings.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function shortened(label) {
  const half = LONGEST_LABEL / 2;
  return label.length > LONGEST_LABEL ? `${label.slice(0, half)}\u2026${label.slice(1 - half)}` : label;
}

function hoverText(lines) {
  const pieces = phone.matches ? /\S.{0,39}(?=\s|$)|\S{40}/g : /\S.{0,79}(?=\s|$)|\S{80}/g;
  return lines.flatMap((line) => line.match(pieces) ?? []).map(plain).join("<br>");
}

const hover = (bar) => hoverText([`${bar.label}: ${bar.text}`, bar.remark, ...bar.detail.split("\n")]);

function whiskers(bars) {
  return {
    type: "data",
    symmetric: false,
    array: bars.map((bar) => (bar.high === null ? null : bar.high - bar.value)),
    arrayminus: bars.map((bar) => (bar.low === null ? null : bar.value - bar.low)),
    visible: bars.some((bar) => bar.high !== null),
    color: INK,
    thickness: 1.2,
    width: 3,
  };
}

function axis(title, settings) {
  const name = { text: plain(title), standoff: 6, font: { size: 12 } };
  const look = { ticks: "outside", tickcolor: "#fff", gridcolor: "#e8ebee", zeroline: false, separatethousands: true };
  return { title: name, automargin: true, fixedrange: true, ...look, ...settings };
}

function uprightLine(x, color = INK) {
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color, width: 1, dash: "dash" } };
}

function plot(parent, traces, layout) {
  const chart = add(parent, "div", "", "chart");
  chart.style.height = `${layout.height}px`;
  const font = { family: "system-ui, sans-serif", size: 13, color: INK };
  const shared = { font, showlegend: false, hovermode: "closest", hoverlabel: { bgcolor: "#fff", align: "left" } };
  // A chart takes its width from the grid, which is settled only when all its cards are in place.
  queueMicrotask(() => chart.isConnected && Plotly.newPlot(chart, traces, { ...shared, ...layout }, CONFIG));
}

function drawBars(parent, chart) {
  const { bars } = chart;
  const places = bars.map((_, index) => index);
  const points = chart.kind === "intervals";
  const end = (bar) => Math.max(bar.value, bar.high ?? bar.value);
  const right = bars.reduce((most, bar) => Math.max(most, end(bar)), chart.reference ?? 0);
  const left = bars.reduce((least, bar) => Math.min(least, bar.low ?? bar.value), 0);
  const span = right - left || 1;
  // In pixels. A remark goes below its bar.
  const remarked = bars.some((bar) => bar.remark);
  const [thick, row] = phone.matches ? [15, 38 + 14 * remarked] : remarked ? [17, 35] : bars.length > 15 ? [15, 21] : [19, 27];
  const marks = {
    ...(points ? { type: "scatter", mode: "markers" } : { type: "bar", orientation: "h", width: thick / row }),
    x: bars.map((bar) => bar.value),
    y: places,
    error_x: whiskers(bars),
    marker: { color: bars.map((bar) => bar.colour), ...(points && { size: 11 }) },
    hovertext: bars.map(hover),
    hoverinfo: "text",
  };
  const figures = {
    type: "scatter",
    mode: "text",
    x: bars.map((bar) => end(bar) + span * 0.015),
    y: places,
    text: bars.map((bar) => plain(bar.text)),
    textposition: "middle right",
    cliponaxis: false,
    hoverinfo: "skip",
  };
  const remarks = {
    ...figures,
    x: bars.map(() => 0),
    y: places.map((place) => place + (thick / 2 + 7) / row),
    text: bars.map((bar) => plain(shortened(bar.remark))),
    textfont: { size: 11 },
  };
  const ticktext = bars.map((bar) => plain(shortened(bar.place ? `${bar.place}. ${bar.label}` : bar.label)));
  // On a phone, each name goes above its bar.
  const over = { xref: "paper", x: 0, xanchor: "left", yanchor: "bottom", borderpad: 0, showarrow: false, font: { size: 12 } };
  const names = phone.matches ? ticktext.map((text, y) => ({ ...over, text, y: y - thick / 2 / row })) : [];
  const yaxis = { tickvals: places, ticktext, showticklabels: !phone.matches, showgrid: false };
  plot(parent, [marks, figures, ...(remarked ? [remarks] : [])], {
    height: 52 + (bars.length + remarked / 4) * row,
    margin: { l: 6, r: 12 + 7.5 * Math.max(...bars.map((bar) => bar.text.length)), t: 4, b: 44 },
    xaxis: axis(chart.axis, { range: [points ? left - span * 0.05 : 0, right + span * 0.02], exponentformat: "none" }),
    yaxis: axis("", { ...yaxis, range: [bars.length - 0.5 + remarked / 4, phone.matches ? -0.7 : -0.5] }),
    annotations: names,
    shapes: chart.reference === null ? [] : [uprightLine(chart.reference)],
  });
}

function drawLines(parent, chart) {
  const symbols = ["circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "x"];
  const traces = chart.lines.map((line, index) => {
    const bars = line.points.map(([, bar]) => bar);
    return {
      type: "scatter",
      mode: "lines+markers",
      name: plain(shortened(line.label)),
      x: line.points.map(([x]) => x),
      y: bars.map((bar) => bar.value),
      error_y: whiskers(bars),
      marker: { color: bars[0].colour, size: 9, symbol: symbols[index] },
      hovertext: bars.map(hover),
      hoverinfo: "text",
    };
  });
  const tickvals = [...new Set(traces.flatMap((trace) => trace.x))];
  const top = traces.flatMap((trace) => trace.y.map((y, i) => y + trace.error_y.array[i]));
  plot(parent, traces, {
    height: 240 + 20 * chart.lines.length,
    margin: { l: 60, r: 30, t: 24, b: 44 },
    xaxis: axis(chart.x_axis, { type: "log", tickvals, ticktext: tickvals.map(String), showgrid: false }),
    yaxis: axis(chart.axis, { range: [0, 1.08 * Math.max(...top)], exponentformat: "none", zeroline: true }),
    showlegend: true,
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
  });
}

// Devices from the fastest to the slowest. The table above names the slow ones.
function drawFleet(parent, { bars, axis: title, reference }) {
  const dots = {
    type: "scatter",
    mode: "markers",
    x: bars.map((_, index) => index + 1),
    y: bars.map((bar) => bar.value),
    marker: { color: bars.map((bar) => bar.colour), size: bars.map((bar) => (bar.remark || bars.length < 100 ? 10 : 5)), line: { width: 0 } },
    hovertext: bars.map(hover),
    hoverinfo: "text",
  };
  const limit = { ...uprightLine(0), xref: "paper", x1: 1, yref: "y", y0: reference, y1: reference };
  plot(parent, [dots], {
    height: 280,
    margin: { l: 60, r: 20, t: 10, b: 44 },
    xaxis: axis(`${counted(bars.length, "device")}, fastest first`, { showticklabels: false, showgrid: false }),
    yaxis: axis(title, { zeroline: true }),
    shapes: [limit],
  });
}
