// One case over runs: its time, its peak memory, and numbered marks for what happened.

const MOST_MARKERS = 120;
const MOST_MARKS = 10;
const [peak, bound] = ["peak_memory_bytes", "peak_memory_bound_bytes"].map((name) => results.metrics.find((column) => column.name === name));

// A null between two stretches breaks the line.
function timelineTrace(stretches, column, color) {
  const rows = stretches.flatMap((stretch) => [...stretch, null]);
  const each = (read) => rows.map((row) => (row === null ? null : read(row)));
  const few = rows.length <= MOST_MARKERS;
  return {
    type: "scatter",
    mode: few || stretches.some((stretch) => stretch.length === 1) ? "lines+markers" : "lines",
    x: each((row) => results.run[row]),
    y: each((row) => column.values[row]),
    line: { color, width: few ? 2 : 1 },
    marker: { color, size: few ? 6 : 2 },
    hovertext: each((row) => `${textOf(column, row)}<br>${report.runs[results.run[row]].map(plain).join("<br>")}`),
    hoverinfo: "text",
  };
}

function runAxis(first, last) {
  const stride = Math.ceil((last - first + 1) / (phone.matches ? 3 : 5));
  const tickvals = Array.from({ length: Math.floor((last - first) / stride) + 1 }, (_, n) => first + n * stride);
  const word = (text) => plain(text.length > 14 ? `\u2026${text.slice(-13)}` : text);
  const ticktext = tickvals.map((run) => [...report.runs[run][0].split(" ").slice(0, 3), report.runs[run][1]].map(word).join("<br>"));
  const room = 0.6 + (last - first) / 50;
  return axis("", { tickvals, ticktext, tickangle: 0, range: [first - room, last + room], showgrid: false });
}

function drawTimeline(parent, chart) {
  // Changes of software give way to events, and older marks to newer ones.
  const kept = [...chart.marks].sort((a, b) => (a.colour !== GREY) - (b.colour !== GREY)).slice(-MOST_MARKS);
  const marks = chart.marks.filter((mark) => kept.includes(mark));
  const ends = [chart.stretches[0][0], chart.stretches.at(-1).at(-1)].map((row) => results.run[row]);
  const places = [...ends, ...marks.map((mark) => Math.ceil(mark.position))];
  const above = { yref: "paper", y: 1, yanchor: "bottom", showarrow: false };
  const draw = (traces, title, height, shapes, annotations) => {
    const top = traces.flatMap((trace) => trace.y).reduce((most, y) => Math.max(most, y), 0);
    plot(parent, traces, {
      height,
      margin: { l: 60, r: 20, t: 22, b: 56 },
      xaxis: runAxis(Math.min(...places), Math.max(...places)),
      yaxis: axis(title, { range: [0, 1.1 * top], exponentformat: "none", zeroline: true }),
      shapes: [...marks.map((mark) => uprightLine(mark.position, mark.colour)), ...shapes],
      annotations,
    });
  };

  const levels = chart.levels.map(({ first, last, value }) => {
    const y = value / results.seconds.scale;
    return { type: "line", x0: first, x1: last, y0: y, y1: y, line: { color: INK, width: 1.5 } };
  });
  const numbers = marks.map((mark, index) => ({ x: mark.position, text: String(index + 1), font: { color: mark.colour }, ...above }));
  draw([timelineTrace(chart.stretches, results.seconds, BLUE)], "ms per step", 236, levels, numbers);

  const having = (column) => chart.stretches.map((rows) => rows.filter((row) => column?.values[row] >= 0)).filter((rows) => rows.length);
  const [peaks, bounds] = [timelineTrace(having(peak), peak, ORANGE), timelineTrace(having(bound), bound, GREY)];
  const traces = [peaks, bounds].filter((trace) => trace.x.length);
  if (traces.length) draw(traces, "peak MiB", 176, [], []);
  if (bounds.x.length) add(parent, "p", "Grey peaks are upper bounds, and may be far too high.");
  if (marks.length) {
    const list = add(parent, "ol");
    for (const mark of marks) add(list, "li", mark.text);
  }
  if (marks.length < chart.marks.length) add(parent, "p", `${counted(chart.marks.length - marks.length, "older mark")} left out.`);
}
