// Reads the filters as people type them, and says how each was understood.
const SYMBOLS = new Map(data.symbols.slice(1).map((symbol) => [symbol.toLowerCase(), symbol]));

// "TiO2", "Cl-Li-Zr" and "li" all name elements. Nothing, if the word does not.
function elementsIn(word) {
  const found = word.split(/[-–\d.()]+/).filter(Boolean).flatMap((part) => {
    const cased = part.match(/[A-Z][a-z]?|./g);
    return cased.every((one) => SYMBOLS.get(one.toLowerCase()) === one) ? cased : [SYMBOLS.get(part.toLowerCase())];
  });
  return found.every(Boolean) ? found : null;
}

function readFilters() {
  const words = (id) => byId(id).value.normalize("NFKC").split(/[\s,;]+/).filter(Boolean);
  const tests = [], terms = [], hints = [];
  const use = (term, test) => terms.push(term) && tests.push(test);
  for (const word of words("text")) use(`“${word}”`, (row) => row.text.includes(word.toLowerCase()));
  for (const word of words("elements")) {
    const symbols = elementsIn(word), wanted = !/^[-–−]/.test(word);
    if (!symbols) hints.push(`“${word}” is not an element: write symbols, as in Li O, Li-O or LiO. -Co leaves cobalt out.`);
    for (const symbol of symbols ?? []) use(`${wanted ? "with" : "without"} ${symbol}`, (row) => symbol in row.shares === wanted);
  }
  const most = byId("distance").valueAsNumber;
  if (!isNaN(most)) use(`distance ≤ ${most} eV/atom`, (row) => (row.distance ?? Infinity) <= most);
  if (most >= 5) hints.push(`Distances are in eV/atom: ${most} meV is ${most / 1000}.`);
  let least = byId("probability").valueAsNumber;
  if (least > 100) hints.push("A probability lies between 0 and 1.");
  else if (least > 1) hints.push(`A probability of ${least} is taken as ${least}%, or ${(least /= 100)}.`);
  if (least <= 1) use(`probability ≥ ${least}`, (row) => (row.values.probability ?? -Infinity) >= least);
  if (byId("new").checked) use("neither known nor repeated", (row) => !row.isKnown);
  return { keeps: (row) => tests.every((test) => test(row)), terms, hints };
}
