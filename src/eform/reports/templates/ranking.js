// Sorts and filters the ranking. Without it, the page shows every row.
(() => {
  const byId = (id) => document.getElementById(id);
  const body = byId("ranking").tBodies[0];
  const [FORMULA, DISTANCE, PROBABILITY] = [1, 2, 4];
  const collator = new Intl.Collator(undefined, { numeric: true });
  let shown = Number(byId("all").dataset.shown);

  const valueOf = (cell) => {
    const number = cell.dataset.value;
    if (number === undefined) return cell.textContent.trim() || null;
    return number === "" ? null : Number(number);
  };
  const rows = [...body.rows].map((element, place) => {
    const values = [...element.cells].map(valueOf);
    const text = values.filter((value) => typeof value === "string").join(" ").toLowerCase();
    const elements = new Set(values[FORMULA].match(/[A-Z][a-z]?/g).map((s) => s.toLowerCase()));
    return { element, place, values, text, elements };
  });

  function show() {
    const words = (id) => byId(id).value.toLowerCase().split(/[\s,]+/).filter(Boolean);
    const [text, elements] = [words("text"), words("elements")];
    const [most, least] = ["distance", "probability"].map((id) => byId(id).valueAsNumber);
    const holds = (row, word) =>
      word.startsWith("-") ? !row.elements.has(word.slice(1)) : row.elements.has(word);
    const kept = rows.filter(
      (row) =>
        text.every((word) => row.text.includes(word)) &&
        elements.every((word) => holds(row, word)) &&
        (isNaN(most) || (row.values[DISTANCE] ?? Infinity) <= most) &&
        (isNaN(least) || (row.values[PROBABILITY] ?? -Infinity) >= least) &&
        !(byId("new").checked && "known" in row.element.dataset),
    );
    body.replaceChildren(...kept.slice(0, shown).map((row) => row.element));
    byId("all").hidden = kept.length <= shown;
    const cut = kept.length > shown ? `, the first ${shown} shown` : "";
    byId("count").value = `${kept.length} of ${rows.length}${cut}`;
  }

  function sortBy(heading) {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    rows.sort((first, second) => {
      const [a, b] = [first.values[heading.cellIndex], second.values[heading.cellIndex]];
      // Empty cells come last in either direction.
      if (a === null || b === null) return (a === null) - (b === null) || first.place - second.place;
      const order = typeof a === "number" ? a - b : collator.compare(a, b);
      return sign * order || first.place - second.place;
    });
    show();
  }

  for (const button of byId("ranking").tHead.querySelectorAll("button")) {
    button.parentElement.addEventListener("click", () => sortBy(button.parentElement));
  }
  byId("filters").addEventListener("input", show);
  byId("all").addEventListener("click", () => {
    shown = Infinity;
    show();
  });
  byId("filters").hidden = false;
  show();
})();
