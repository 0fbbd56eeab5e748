// Sorts and filters the ranking, and opens its rows.
const body = byId("ranking").tBodies[0], headings = [...byId("ranking").tHead.rows[0].cells];
const fields = [...byId("filters").querySelectorAll("input")];
const collator = new Intl.Collator(undefined, { numeric: true });
const FIRST_SHOWN = Number(byId("more").dataset.shown);

function valueOf(cell) {
  const words = cell.dataset.value ?? cell.textContent.trim();
  if (words === "" || words === "–") return null;
  return cell.matches(".text") ? words : Number(words);
}

function withSubscripts({ element, formula }) {
  element.querySelector("button").replaceChildren(...formula.split(/(\d+)/).map((part, at) => (at % 2 ? html("sub", part) : part)));
  return element;
}

// The template has escaped these rows like the first ones.
const rest = Object.assign(html("template"), { innerHTML: data.rest }).content.children;
const rows = [...body.rows, ...rest].map((element, place) => {
  const [energy, reach, atoms, cell, packed, ...details] = data.rows[place];
  const values = Object.fromEntries([...element.cells].map((one, at) => [headings[at].dataset.name, valueOf(one)]));
  const text = Object.values(values).filter((value) => typeof value === "string").join(" ").normalize("NFKC").toLowerCase();
  const { formula, hull_distance: distance } = values, isKnown = "known" in element.dataset;
  return { element, place, values, text, formula, distance, isKnown, shares: sharesOf(formula), energy, reach, atoms, cell, packed, details };
});

// The history keeps the view, so that Back finds the fields and the rows as they were left.
const view = { column: null, sign: 1, shown: FIRST_SHOWN, fields: [], ...history.state };
let kept = rows, opened;

function inOrder(first, second) {
  const [a, b] = [first.values[view.column], second.values[view.column]];
  // Empty cells come last in either direction.
  if (a === null || b === null) return (a === null) - (b === null);
  return view.sign * (typeof a === "number" ? a - b : collator.compare(a, b));
}

function show() {
  const { keeps, terms, hints } = readFilters();
  kept = rows.filter(keeps);
  if (view.column) kept.sort(inOrder);
  body.replaceChildren(...kept.slice(0, view.shown).map(withSubscripts));
  for (const heading of headings) {
    heading.ariaSort = heading.dataset.name !== view.column ? null : view.sign > 0 ? "ascending" : "descending";
  }
  byId("more").hidden = kept.length <= view.shown;
  byId("clear").disabled = !terms.length && !hints.length;
  const cut = kept.length > view.shown ? `, the first ${view.shown} shown` : "";
  byId("count").value = `${kept.length} of ${rows.length} rows${cut}${terms.length ? ": " : ""}${terms.join(", ")}.`;
  byId("hint").value = [...hints, ...(kept.length ? [] : ["No row passes these filters."])].join(" ");
  view.fields = fields.map((field) => [field.value, field.checked]);
  history.replaceState(view, "");
}

function factsOf(row) {
  const detail = Object.fromEntries(data.details.map((name, at) => [name, row.details[at]]));
  const facts = headings.slice(2).map((heading) => {
    const [title, unit] = [...heading.children].map((part) => part.textContent);
    const value = row.values[heading.dataset.name] === null ? null : row.element.cells[heading.cellIndex].textContent.trim();
    return unit === "eV/atom" ? [title, value, (words) => `${words} ${unit}`] : [unit?.startsWith("of") ? `${title} ${unit}` : title, value];
  });
  const above = detail.above_reference_lowest;
  return [
    ...facts,
    ["the reference's lowest", detail.reference_lowest, (id) => `${id}; this crystal lies ${fixed(Math.abs(above))} eV/atom ${above < 0 ? "below" : "above"} it`],
    ["allowance for being the best of many", detail.selection_bias || null, (bias) => `${fixed(bias)} eV/atom, in the probability`],
    ["relaxation", detail.steps, (steps) => `${steps} steps; the volume changed by ${fixed(100 * detail.volume_change, 1)}%`],
    ["the model trained on it", detail.seen, (seen) => (seen ? "yes" : "no")],
  ].flatMap(([title, value, words = String]) => (value === null ? [] : [html("dt", title), html("dd", words(value))]));
}

function open(row) {
  opened = row;
  const dialog = byId("opened"), at = kept.indexOf(row);
  byId("opened-title").textContent = `${row.values.rank ? `#${row.values.rank} ` : ""}${subscripts(row.formula)}`;
  dialog.querySelector(".plots").replaceChildren(drawStructure(row), drawDiagram(row, rows, open, true));
  dialog.querySelector("dl").replaceChildren(...factsOf(row));
  byId("previous").disabled = at < 1;
  byId("next").disabled = at < 0 || at === kept.length - 1;
  if (!dialog.open) dialog.showModal();
}

function fillGallery() {
  const systems = new Map();
  const merit = (row) => (row.values.status?.startsWith("short list") ? 0 : 1 + row.isKnown);
  for (const row of rows.toSorted((a, b) => merit(a) - merit(b))) {
    const name = Object.keys(row.shares).sort().join("-");
    if (row.distance !== null && data.ties[name] && !systems.has(name)) systems.set(name, row);
  }
  const best = [...systems.values()].slice(0, data.gallery);
  byId("gallery").hidden = !best.length;
  byId("gallery").querySelector(".plots").append(...best.map((row) => drawDiagram(row, rows, open, false)));
}

for (const heading of headings) {
  heading.onclick = () => {
    view.sign = view.column === heading.dataset.name ? -view.sign : 1;
    view.column = heading.dataset.name;
    show();
  };
}
body.onclick = ({ target }) => target.closest("button") && open(rows.find((row) => row.element.contains(target)));
byId("previous").onclick = () => open(kept[kept.indexOf(opened) - 1]);
byId("next").onclick = () => open(kept[kept.indexOf(opened) + 1]);
byId("filters").oninput = show;
byId("filters").onsubmit = () => false;
byId("clear").onclick = () => {
  byId("filters").reset();
  show();
};
byId("more").onclick = () => {
  view.shown *= 5;
  show();
};
// A link within the page makes a new entry in the history, and Back leaves it again.
onhashchange = show;
view.fields.forEach(([value, checked], at) => Object.assign(fields[at], { value, checked }));
byId("filters").hidden = false;
show();
fillGallery();
