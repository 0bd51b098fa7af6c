// The controls of the filters.

const control = (name) => document.getElementById(name);
const SELECTS = ["mode", "precision"];
const UNKNOWN_KEYS = { a: "side", b: "side", at: "section" };

function showFilters() {
  for (const name of SELECTS) control(name).value = filters[name][0] ?? "";
  for (const box of document.querySelectorAll("#device input")) box.checked = filters.device.includes(box.value);
  document.querySelector("#device summary").textContent = `Devices: ${filters.device.length || "all"}`;
  const named = unknown.map(([key, value]) => (choicesOf(key) ? `${UNKNOWN_KEYS[key] ?? key} "${value}"` : `filter "${key}"`));
  control("unknown").textContent = named.length ? `This report has no ${named.join(" and no ")}, so that is ignored.` : "";
}

function choose(name, values, how) {
  forgetUnknown();
  remember(name, values, how);
  keepingPlace(draw);
}

// In any case, and with or without a prefix such as `timm:`.
function modelsNamed(text) {
  const wanted = text.toLowerCase();
  const tests = [(model) => model === text, (model) => model.toLowerCase() === wanted, (model) => model.toLowerCase().endsWith(`:${wanted}`)];
  return tests.map((test) => report.choices.model.filter(test)).find((models) => models.length) ?? [];
}

// A whole name applies as it is typed, and all the typing makes one step for Back.
function addModelSearch() {
  const box = control("model");
  for (const model of report.choices.model) control("models").append(new Option(model));
  let how = "pushState";
  const apply = (model) => {
    if (model === (address.get("model") ?? "")) return;
    choose("model", model, how);
    how = "replaceState";
  };
  box.addEventListener("input", () => {
    const models = modelsNamed(box.value.trim());
    if (models.length === 1 || !box.value) apply(models[0] ?? "");
  });
  box.addEventListener("change", () => {
    const text = box.value.trim();
    const holding = report.choices.model.filter((model) => text && model.toLowerCase().includes(text.toLowerCase()));
    box.value = [modelsNamed(text), holding].find((models) => models.length === 1)?.[0] ?? text;
    apply(box.value);
    how = "pushState";
  });
  box.addEventListener("focus", () => box.select());
  addEventListener("popstate", () => (how = "pushState"));
}

function addFilters() {
  addModelSearch();
  for (const name of SELECTS) {
    const select = control(name);
    select.add(new Option("All", ""));
    for (const value of report.choices[name]) select.add(new Option(value, value));
    select.addEventListener("change", () => choose(name, select.value));
  }
  const menu = control("device");
  menu.hidden = report.choices.device.length < 2;
  for (const device of report.choices.device) {
    const label = add(menu.lastElementChild, "label");
    Object.assign(add(label, "input"), { type: "checkbox", value: device });
    label.append(` ${device}`);
  }
  menu.addEventListener("change", () => choose("device", [...menu.querySelectorAll(":checked")].map((box) => box.value)));
  document.addEventListener("click", (event) => menu.contains(event.target) || (menu.open = false));
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || !menu.open) return;
    menu.open = false;
    menu.firstElementChild.focus({ preventScroll: true });
  });
}
