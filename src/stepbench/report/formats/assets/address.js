// Every choice lives in the address, so reloading, going back and a shared link keep it.

const FILTERS = ["model", "mode", "precision", "device"];
let address, filters, unknown;

// Null for a key that the page does not have.
function choicesOf(key) {
  if (FILTERS.includes(key)) return report.choices[key];
  if (key === "at") return report.sections.map((section) => section.key);
  return ["a", "b"].includes(key) ? report.sides.map(([label]) => label) : null;
}

function readAddress() {
  // A bare #ranking names a section.
  address = new URLSearchParams(location.hash.slice(1).replace(/^\w+$/, "at=$&"));
  const isKnown = (key, value) => !value || /\.(sort|search)$/.test(key) || choicesOf(key)?.includes(value);
  filters = Object.fromEntries(FILTERS.map((name) => [name, address.getAll(name).filter((value) => value && isKnown(name, value))]));
  unknown = [...address].filter(([key, value]) => !isKnown(key, value));
}

function forgetUnknown() {
  address = new URLSearchParams([...address].filter(([key, value]) => !unknown.some(([k, v]) => k === key && v === value)));
}

// A search or an order replaces the address, so that Back does not step through each key press.
function remember(name, values, how = "pushState") {
  address.delete(name);
  for (const value of [values].flat().filter(Boolean)) address.append(name, value);
  history[how](null, "", `#${address}`);
  readAddress();
}

const passes = (tags) => Object.entries(tags).every(([name, value]) => !filters[name].length || filters[name].includes(value));
const casePasses = ({ model, mode, precision }) => passes({ model, mode, precision });
