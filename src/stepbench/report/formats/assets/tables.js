// Tables that sort and search over all their rows, drawn or not. A column has a header, text(row), and
// perhaps value(row) to sort by or draw(cell, row).

const ROWS_AT_ONCE = 25;
const ROWS_WITHOUT_SEARCH = 8;
const UNITS = { us: 1e-6, ms: 1e-3, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 };
const collator = new Intl.Collator("en", { numeric: true });

function parsed(text) {
  const [, number, unit] = text.match(/([-+]?\d[\d,.]*) ?(\w*)/) ?? [];
  return number ? Number(number.replaceAll(",", "")) * (UNITS[unit] ?? 1) : null;
}

// What is unknown comes last in either direction.
function sorted(rows, column, direction) {
  let key = column.value;
  if (!key) {
    const ranks = new Map([...new Set(rows.map(column.text))].sort(collator.compare).map((text, rank) => [text, rank]));
    key = (row) => ranks.get(column.text(row));
  }
  const keyed = rows.map((row) => [key(row), row]);
  keyed.sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : direction * (a - b)));
  return keyed.map(([, row]) => row);
}

function found(rows, columns, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const texts = columns.filter((column) => !column.value);
  return words.reduce((left, word) => {
    const holds = new Map();
    const test = (text) => holds.get(text) ?? holds.set(text, text.toLowerCase().includes(word)).get(text);
    return left.filter((row) => texts.some((column) => test(column.text(row))));
  }, rows);
}

function addRow(body, columns, row) {
  const line = add(body, "tr");
  for (const column of columns) {
    const text = column.text(row);
    const cell = add(line, "td", column.draw ? "" : text, column.className ?? (column.value ? "number" : ""));
    cell.dataset.header = column.header;
    cell.classList.toggle("blank", !column.draw && ["", UNKNOWN].includes(text));
    column.draw?.(cell, row);
  }
}

// `name` is the table's in the address.
function drawRows(parent, name, allColumns, rows, atOnce = ROWS_AT_ONCE) {
  const columns = allColumns.filter((column) => column.draw || rows.some((row) => !["", UNKNOWN].includes(column.text(row))));
  const search = rows.length > ROWS_WITHOUT_SEARCH && add(parent, "input");
  const table = add(add(parent, "div", "", "scroll"), "table");
  const [head, body, foot] = [add(add(table, "thead"), "tr"), add(table, "tbody"), add(parent, "div")];
  const order = () => address.get(`${name}.sort`) ?? "";
  const change = (key, value) => {
    remember(`${name}.${key}`, value, "replaceState");
    fill();
  };
  const headers = columns.map(({ header, value }) => {
    const cell = add(head, "th", "", value ? "number" : "");
    if (header) add(cell, "button", header);
    if (header) cell.addEventListener("click", () => change("sort", order() === header ? `-${header}` : header));
    return cell;
  });

  function fill() {
    const direction = order().startsWith("-") ? -1 : 1;
    const by = order() ? columns.findIndex(({ header }) => header === order().replace(/^-/, "")) : -1;
    headers.forEach((cell, index) => (cell.ariaSort = index !== by ? null : direction > 0 ? "ascending" : "descending"));
    const kept = search ? found(rows, columns, search.value) : rows;
    body.replaceChildren();
    foot.replaceChildren();
    if (!kept.length) add(foot, "p", "No row matches the search.");
    const draw = (batch) => batch.forEach((row) => addRow(body, columns, row));
    addInBatches(by < 0 ? kept : sorted(kept, columns[by], direction), atOnce, "rows", foot, draw);
  }

  if (search) {
    const label = `Search ${counted(rows.length, "row")}`;
    Object.assign(search, { type: "search", placeholder: label, ariaLabel: label, value: address.get(`${name}.search`) ?? "" });
    search.addEventListener("input", () => change("search", search.value));
  }
  fill();
}

// A line never breaks inside an option.
function commandColumn(index) {
  const draw = (cell, row) => row[index].split(" ").forEach((word, at) => cell.append(at ? " " : "", add(cell, "span", word)));
  return { className: "command", draw };
}

function drawTable(parent, table, name) {
  const columns = table.headers.map((header, index) => ({
    header: header.replace(/^>/, ""),
    text: (row) => row[index],
    value: header.startsWith(">") && ((row) => parsed(row[index])),
    ...(header.startsWith("Command") && table.rows.some((row) => row[index]) && commandColumn(index)),
  }));
  drawRows(parent, name, columns, table.rows);
}
