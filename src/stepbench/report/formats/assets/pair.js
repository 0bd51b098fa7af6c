// Any two devices or runs, over the cases that they share. page/sections/pair.py does the same for text.

const PAIR_ROWS_AT_ONCE = 12;
// So that a gap of a few percent never fills the column.
const LEAST_FULL_BAR = 1.5;
const gapOf = (ratio) => Math.max(ratio, 1 / ratio);

// A side is a label and its results. A device's newest results and the runs that they come from are no pair.
function othersOf([, own], sides) {
  const rows = new Set(own);
  return sides.filter(([, theirs]) => !theirs.some((row) => rows.has(row)));
}

function fitting([, own], sides) {
  const works = new Set(own.map((row) => caseOf(row).work).filter((work) => work >= 0));
  return sides.filter(([, theirs]) => theirs.some((row) => works.has(caseOf(row).work)));
}

// Those in the address, or else the report's choice, or else the first that fit.
function chosenSides(sides) {
  const among = (some, labels) => labels.map((label) => some.find(([own]) => own === label)).find(Boolean);
  const a = among(sides, [address.get("a"), ...report.pair.filter((label) => label !== address.get("b"))]) ?? sides[0];
  const others = othersOf(a, sides);
  const fits = fitting(a, others);
  return [a, among(others, [address.get("b")]) ?? among(fits, [...report.pair].reverse()) ?? fits[0] ?? others[0]];
}

function sharedCases([, first], [, second]) {
  const theirs = new Map(second.map((row) => [caseOf(row).work, row]));
  const pairs = first.filter((row) => caseOf(row).work >= 0 && theirs.has(caseOf(row).work)).map((a) => {
    const b = theirs.get(caseOf(a).work);
    return { a, b, ratio: results.seconds.values[a] / results.seconds.values[b] };
  });
  return pairs.sort((x, y) => gapOf(y.ratio) - gapOf(x.ratio));
}

function pairColumns(pairs, names) {
  const oneSetting = new Set(pairs.map(({ a }) => caseOf(a).setting)).size === 1;
  const widest = Math.log(Math.max(gapOf(pairs[0].ratio), LEAST_FULL_BAR));
  const time = (key) => ({
    header: `${key.toUpperCase()} takes`,
    text: (pair) => textOf(results.seconds, pair[key]),
    value: (pair) => valueOf(results.seconds, pair[key]),
  });
  const draw = (cell, { ratio }) => {
    const { style } = add(add(cell, "div"), "span");
    style.width = `${(50 * Math.log(gapOf(ratio))) / widest}%`;
    style[ratio > 1 ? "left" : "right"] = "50%";
    style.background = ratio > 1 ? ORANGE : BLUE;
  };
  return [
    { header: "Case", text: ({ a }) => [caseOf(a).title, !oneSetting && caseOf(a).setting].filter(Boolean).join(", ") },
    time("a"),
    time("b"),
    { header: "Faster", text: ({ ratio }) => (ratio === 1 ? "neither" : names[ratio > 1 ? 1 : 0]) },
    { header: "By", text: ({ ratio }) => `${fixed(gapOf(ratio), 2)}x`, value: ({ ratio }) => gapOf(ratio) },
    { header: "", text: () => "", draw, className: "gap" },
  ];
}

const statedValue = (own, key) => own.stated[key] ?? report.defaults[key];

// Fingerprints follow from the settings, so they are named only where those are equal.
function differing(a, b) {
  const keys = Object.keys(report.defaults).filter((key) => statedValue(a, key) !== statedValue(b, key));
  const settings = keys.filter((key) => !report.fingerprints.includes(key));
  return settings.length ? settings : keys;
}

function whyUnknown(label, { unknown }) {
  const stating = "If you know it, write the report again with --batch-size PATH=N.";
  return `The files of ${label} do not record its ${unknown}. ${unknown === "batch size" ? stating : "Measure it with stepbench to compare it."}`;
}

// The cause and the remedy, from the two cases that are most alike.
function whyNothingShared(chosen) {
  const [ours, theirs] = chosen.map(([, rows]) => rows.map(caseOf));
  const unknown = [ours, theirs].map((own, at) => own.every((each) => each.unknown) && whyUnknown(chosen[at][0], own[0]));
  if (unknown.some(Boolean)) return unknown.filter(Boolean).join(" ");
  const byModel = new Map(theirs.map(({ model }) => [model, []]));
  for (const b of theirs) byModel.get(b.model).push(b);
  const alike = ours.flatMap((a) => (byModel.get(a.model) ?? []).map((b) => ({ a, b, keys: differing(a, b) })));
  if (!alike.length) return "They have no model in common. Measure one of them with the other's models.";
  const distance = ({ a, keys }) => 2 * keys.length + !casePasses(a);
  const { a, b, keys } = alike.reduce((best, next) => (distance(next) < distance(best) ? next : best));
  if (a.unknown || b.unknown) return a.unknown ? whyUnknown(chosen[0][0], a) : whyUnknown(chosen[1][0], b);
  const parts = keys.map((key) => `${key.replaceAll("_", " ")} ${statedValue(a, key)} against ${statedValue(b, key)}`);
  const what = report.fingerprints.includes(keys[0]) ? "version of the model" : "settings";
  return `The closest is ${a.model}, with ${new Intl.ListFormat("en").format(parts)}. Measure one of them again with the other's ${what}.`;
}

// The lists stay in place while the answer changes, so that typing in one goes on.
function drawPair(parent, _, name) {
  const kept = report.sides.filter(([, rows]) => passes({ device: deviceOf(rows[0]) }));
  const sides = kept.filter((own) => kept.some((other) => othersOf(own, [other]).length));
  if (sides.length < 2) return add(parent, "p", "The device filter leaves nothing to compare with.");
  const [controls, answer] = [add(parent, "div", "", "sides"), add(parent, "div")];
  const [first, second] = ["a", "b"].map((key) => Object.assign(add(add(controls, "label", key.toUpperCase()), "select"), { id: `side-${key}` }));
  const addOptions = (holder, some) => some.forEach(([label]) => holder.append(new Option(label, label)));
  const show = (listed) => {
    const chosen = chosenSides(sides);
    if (!listed) {
      const others = othersOf(chosen[0], sides);
      const fits = new Set(fitting(chosen[0], others));
      second.replaceChildren();
      for (const [label, fit] of [["Shares cases with A", true], ["Shares no case with A", false]]) {
        const some = others.filter((side) => fits.has(side) === fit);
        if (some.length) addOptions(Object.assign(add(second, "optgroup"), { label }), some);
      }
    }
    [first.value, second.value] = chosen.map(([label]) => label);
    answer.replaceChildren();
    drawAnswer(answer, chosen, name);
  };
  addOptions(first, sides);
  controls.addEventListener("change", ({ target }) => {
    remember("a", first.value, "replaceState");
    if (target === second) remember("b", second.value, "replaceState");
    show(target === second);
  });
  show(false);
}

function drawAnswer(parent, chosen, name) {
  const names = chosen.map(([label]) => label);
  const shared = sharedCases(...chosen);
  if (!shared.length) {
    add(parent, "p", "These two share no case.", "answer");
    return add(parent, "p", whyNothingShared(chosen), "cause");
  }
  const pairs = shared.filter(({ a }) => casePasses(caseOf(a)));
  if (!pairs.length) return add(parent, "p", `The filters hide the ${counted(shared.length, "case")} that these two share.`, "answer");
  const ratio = Math.exp(pairs.reduce((sum, pair) => sum + Math.log(pair.ratio), 0) / pairs.length);
  const [faster, slower] = ratio > 1 ? [names[1], names[0]] : names;
  const scope = `over the ${counted(pairs.length, "case")} that both have`;
  add(parent, "p", `${faster} is ${fixed(gapOf(ratio), 2)} times as fast as ${slower}, ${scope}.`, "answer");
  const leads = [pairs.find((pair) => pair.ratio < 1), pairs.find((pair) => pair.ratio > 1)].map((pair, at) =>
    pair ? `${names[at]} leads most in ${caseOf(pair.a).title} (${fixed(gapOf(pair.ratio), 2)}x).` : "",
  );
  add(parent, "p", leads.join(" ").trim(), "leads");
  add(parent, "p", "The overall ratio is the geometric mean of those below, and no test of significance.");
  drawRows(parent, name, pairColumns(pairs, names), pairs, PAIR_ROWS_AT_ONCE);
}
