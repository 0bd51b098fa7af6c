// The section that is being read. It is in the address, and stays in view when the page is drawn again.

const bar = document.getElementById("bar");
const boxOf = (key) => document.getElementById(key)?.getBoundingClientRect();
const belowBar = () => (getComputedStyle(bar).position === "sticky" ? bar.offsetHeight : 0) + 12;

// The first whose heading is in the upper half of the window, or else the one that fills it.
function currentPlace() {
  if (!scrollY) return null;
  const begun = report.sections.map(({ key }) => ({ key, box: boxOf(key) })).filter(({ box }) => box.top < innerHeight / 2);
  return begun.find(({ box }) => box.top > belowBar() - 24) ?? begun.at(-1);
}

function goTo(key, top = belowBar()) {
  if (report.sections.some((section) => section.key === key)) scrollBy(0, boxOf(key).top - top);
  else scrollTo(0, 0);
}

// A section that changed is shown from its heading.
function keepingPlace(change) {
  const place = currentPlace();
  change();
  if (place) goTo(place.key, boxOf(place.key).height === place.box.height ? place.box.top : Math.max(place.box.top, belowBar()));
}

function addContents() {
  for (const { key, title } of report.sections) {
    const link = add(document.getElementById("contents"), "a", title);
    const point = () => (link.href = `#${new URLSearchParams([...[...address].filter(([name]) => name !== "at"), ["at", key]])}`);
    link.href = `#${key}`;
    // A link that is copied or opened in a new tab has the filters too.
    for (const event of ["focus", "pointerenter"]) link.addEventListener(event, point);
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      goTo(key);
      remember("at", key, "replaceState");
    });
  }
  history.scrollRestoration = "manual";
  addEventListener("scroll", () => {
    const key = currentPlace()?.key ?? null;
    if (key !== address.get("at")) remember("at", key, "replaceState");
  });
}
