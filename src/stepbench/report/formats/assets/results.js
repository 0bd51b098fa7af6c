// The table of all results, newest run first.

const numberColumn = (header, column) => ({
  header,
  text: (row) => textOf(column, row),
  value: (row) => valueOf(column, row),
});

const RESULT_COLUMNS = [
  { header: "Case", text: (row) => caseOf(row).title },
  numberColumn("Time per step", results.seconds),
  numberColumn("Spread", results.spread),
  {
    ...numberColumn("Throughput", results.throughput),
    text: (row) => textOf(results.throughput, row) + (results.throughput.values[row] < 0 ? "" : ` ${caseOf(row).unit}`),
  },
  { header: "Device", text: deviceOf },
  { header: "Run", text: (row) => (report.runs.length > 1 ? runOf(row) : "") },
  { header: "Settings", text: (row) => caseOf(row).setting },
  ...results.metrics.map((column) => numberColumn(column.header.replace(/^>/, ""), column)),
];

function drawResults(parent, _, name) {
  const cases = report.cases.map(casePasses);
  const devices = report.choices.device.map((device) => passes({ device }));
  const rows = [...results.case.keys()].filter((row) => cases[results.case[row]] && devices[results.device[row]]);
  if (!rows.length) return add(parent, "p", NO_MATCH);
  drawRows(parent, name, RESULT_COLUMNS, rows.sort((a, b) => results.run[b] - results.run[a]));
}
