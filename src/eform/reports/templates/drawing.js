// What the drawings share. Text only ever goes in as text, never as markup.
const WIDTH = 360, HEIGHT = 320;
const byId = (id) => document.getElementById(id);
const fixed = (value, digits = 3) => (Number(value.toFixed(digits)) + 0).toFixed(digits);
const subscripts = (formula) => formula.replace(/\d/g, (digit) => "₀₁₂₃₄₅₆₇₈₉"[digit]);

function html(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const canvas = (label, ...children) =>
  svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }, ...children);
const line = ([x1, y1], [x2, y2], kind = "") => svg("line", { x1, y1, x2, y2, class: kind });
const text = ([x, y], words, anchor = "middle", more = {}) =>
  svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "central", ...more }, words);

// Each element's share of the atoms, in a formula without brackets.
function sharesOf(formula) {
  const parts = [...formula.matchAll(/([A-Z][a-z]?)(\d*)/g)].map(([, symbol, n]) => [symbol, Number(n || 1)]);
  const atoms = parts.reduce((sum, [, n]) => sum + n, 0);
  return Object.fromEntries(parts.map(([symbol, n]) => [symbol, n / atoms]));
}
