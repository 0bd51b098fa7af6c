// Draws the sections and cards of page/cards.py under the filters.

const CARDS_AT_ONCE = 4;
const PARTS_AT_ONCE = 4;
const NO_MATCH = "Nothing here matches the filters.";
const DRAW = {
  bars: drawBars,
  intervals: drawBars,
  lines: drawLines,
  fleet: drawFleet,
  timeline: drawTimeline,
  table: drawTable,
  pair: drawPair,
  results: drawResults,
};

function filteredPart(part) {
  const list = ["bars", "lines", "rows"].find((key) => part[key]);
  if (!list) return part;
  const tags = (item, index) => item.points?.map(([, bar]) => bar.tags) ?? [item.tags ?? part.tags[index] ?? {}];
  const kept = part[list].filter((item, index) => tags(item, index).some(passes));
  return kept.length ? { ...part, [list]: kept } : null;
}

function filteredCards(section) {
  const madeFor = (card) => Object.entries(card.only).every(([name, value]) => value === (filters[name][0] ?? ""));
  return section.cards
    .filter((card) => passes(card.tags) && madeFor(card))
    .map((card) => ({ ...card, parts: card.parts.map(filteredPart).filter(Boolean) }))
    .filter((card) => card.parts.length);
}

function drawCard(grid, card, section) {
  const element = add(grid, "article", "", card.wide ? "card wide" : "card");
  if (card.title && card.title !== section.title) add(element, "h3", card.title);
  const drawPart = (part) => {
    const holder = add(element, "div", "", "part");
    if (part.title) add(holder, "h4", part.title);
    DRAW[part.kind](holder, part, [section.key, card.title].filter(Boolean).join(" "));
    if (part.note) add(holder, "p", part.note);
  };
  addInBatches(card.parts, PARTS_AT_ONCE, "charts", element, (parts) => parts.forEach(drawPart));
}

function drawSection(main, section) {
  const element = add(main, "section");
  element.id = section.key;
  add(element, "h2", section.title);
  if (section.note) add(element, "p", section.note);
  const ignored = section.ignores.filter((name) => filters[name].length);
  if (ignored.length) add(element, "p", `This section does not follow the ${ignored.join(" or ")} filter.`, "unfiltered");
  const cards = filteredCards(section);
  if (!cards.length) add(element, "p", NO_MATCH);
  const grid = add(element, "div", "", "cards");
  const atOnce = CARDS_AT_ONCE + (cards[0]?.wide ? 1 : 0);
  addInBatches(cards, atOnce, "cases", element, (batch) => batch.forEach((card) => drawCard(grid, card, section)));
}

function draw() {
  showFilters();
  const main = document.getElementById("sections");
  main.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  main.replaceChildren();
  for (const section of report.sections) drawSection(main, section);
}

function followAddress() {
  readAddress();
  control("model").value = filters.model[0] ?? "";
  draw();
  goTo(address.get("at"));
}

document.getElementById("summary").textContent = report.summary;
addFilters();
addContents();
addEventListener("popstate", followAddress);
phone.addEventListener("change", () => keepingPlace(draw));
followAddress();
