// The data, elements and numbers. Names are only ever set as text.

const report = JSON.parse(document.getElementById("data").textContent);
const UNKNOWN = "-";
const [BLUE, ORANGE, GREY, INK] = ["#0072B2", "#E69F00", "#7A7A7A", "#1c2024"];
const phone = matchMedia("(max-width: 700px)");

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

// More than `size` is drawn on request, so that a large report opens at once.
function addInBatches(items, size, noun, buttonParent, draw) {
  draw(items.slice(0, size));
  if (items.length <= size) return;
  const button = add(buttonParent, "button", `Show more ${noun} (${whole(items.length - size)} left)`, "more");
  button.addEventListener("click", () => {
    button.remove();
    addInBatches(items.slice(size), size * 3, noun, buttonParent, draw);
  });
}

// These match report/numbers.py.
const decimalForms = [];
function fixed(value, decimals) {
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return (decimalForms[decimals] ??= new Intl.NumberFormat("en-US", digits)).format(value);
}
const whole = (value) => fixed(value, 0);
const figure = (value) => fixed(value, value ? Math.min(20, Math.max(0, 2 - Math.floor(Math.log10(value)))) : 0);
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const FORMS = {
  seconds: (s) => (s >= 1 ? `${figure(s)} s` : s >= 1e-3 ? `${figure(s * 1e3)} ms` : `${figure(s * 1e6)} us`),
  bytes: (count) => {
    const [unit, scale] = Object.entries({ GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10 }).find(([, least]) => count >= least) ?? [];
    return unit ? `${figure(count / scale)} ${unit}` : `${count.toFixed(0)} B`;
  },
  "bytes at most": (count) => `<=${FORMS.bytes(count)}`,
  "bytes/s": (rate) => `${figure(rate / 1e9)} GB/s`,
  share: (fraction) => `${fixed(fraction * 100, 1)}%`,
  count: whole,
  rate: figure,
  number: figure,
};

// A result is an index into each column of report.results.
const results = report.results;
const valueOf = (column, row) => (column.values[row] < 0 ? null : column.values[row] * column.scale);
const textOf = (column, row) => (column.values[row] < 0 ? UNKNOWN : FORMS[column.unit](valueOf(column, row)));
const caseOf = (row) => report.cases[results.case[row]];
const deviceOf = (row) => report.choices.device[results.device[row]];
const runOf = (row) => report.runs[results.run[row]][0];
