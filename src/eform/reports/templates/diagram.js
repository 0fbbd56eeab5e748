// Phase diagrams: a hull for two elements, a triangle for three, and otherwise energy levels.
const LABELLED = 5, MOST_MARKS = 300;
const ruler = html("canvas").getContext("2d");
ruler.font = "bold 12px system-ui, sans-serif";

// A scale from energy to height, with its ticks.
function energyAxis(energies, title) {
  const [least, most] = [Math.min(0, ...energies), Math.max(0, ...energies)];
  const span = Math.max(most - least, 0.05), [low, high] = [least - 0.14 * span, least + 1.1 * span];
  const height = (energy) => 8 + ((HEIGHT - 44) * (high - energy)) / (high - low);
  const power = 10 ** Math.floor(Math.log10(span / 5)), step = power * [1, 2, 5, 10].find((n) => n * power >= span / 5);
  const shapes = [text([-HEIGHT / 2 + 14, 8], title, "middle", { transform: "rotate(-90)" })];
  for (let n = Math.ceil(low / step); n * step < high; n++) {
    const y = height(n * step), digits = Math.max(0, -Math.floor(Math.log10(step)));
    shapes.push(text([52, y], fixed(n * step, digits), "end"), line([56, y], [60, y]));
  }
  return { height, shapes: [...shapes, line([60, 8], [60, HEIGHT - 36])] };
}

function binary([, second], phases, marks) {
  const energies = [...phases.map((one) => one.energy), ...marks.flatMap((one) => [one.energy - one.reach, one.energy + one.reach])];
  const { height, shapes } = energyAxis(energies, "formation energy, eV/atom");
  const across = (share) => 80 + share * (WIDTH - 102);
  for (const share of [0, 0.25, 0.5, 0.75, 1]) shapes.push(text([across(share), HEIGHT - 25], share));
  shapes.push(line([60, HEIGHT - 36], [WIDTH, HEIGHT - 36]), text([across(0.5), HEIGHT - 8], `share of ${second} atoms`));
  const place = (one, shift = 0) => [across(one.shares[second] ?? 0), height(one.energy + shift)];
  shapes.push(...marks.map((one) => line(place(one, -one.reach), place(one, one.reach))));
  return { place, shapes, frame: [62, 0, WIDTH, HEIGHT - 38] };
}

function ternary([, second, third]) {
  const side = WIDTH - 64;
  const place = ({ shares }) => {
    const [right, up] = [shares[second] ?? 0, shares[third] ?? 0];
    return [32 + side * (right + up / 2), HEIGHT - 32 - side * up * Math.sqrt(0.75)];
  };
  return { place, shapes: [], frame: [0, 0, WIDTH, HEIGHT] };
}

// The products lie at zero, each as wide as its share of the atoms.
function levels(row, marks) {
  const energies = marks.flatMap((one) => [one.distance - one.reach, one.distance + one.reach]);
  const { height, shapes } = energyAxis(energies, "hull distance, eV/atom");
  const place = (one, shift = 0) => [one.x ?? 70 + (280 * (marks.indexOf(one) + 0.5)) / marks.length, height((one.distance ?? 0) + shift)];
  let x = 70;
  const phases = row.values.decomposition.split(" + ").map((part) => {
    const [share, name] = part.split(" "), width = 280 * share;
    shapes.push(line([x + 1, height(0)], [(x += width) - 1, height(0)]));
    return { name, x: x - width / 2 };
  });
  shapes.push(...marks.map((one) => line(place(one, -one.reach), place(one, one.reach))));
  return { place, shapes, phases, frame: [62, 0, WIDTH, HEIGHT - 20] };
}

const gapTo = ([left, top, right, bottom], [x, y]) => Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));

// A label touches its own point and no other, or else has a line to it that crosses nothing.
function placeLabel(words, point, points, taken, frame) {
  const half = [ruler.measureText(words).width / 2 + 1, 7];
  const others = points.filter((other) => Math.hypot(other[0] - point[0], other[1] - point[1]) > 3);
  const outward = Math.atan2(point[1] - HEIGHT * 0.55, point[0] - WIDTH / 2);
  const angles = Array.from({ length: 16 }, (_, n) => (n * Math.PI) / 8).sort((a, b) => Math.cos(b - outward) - Math.cos(a - outward));
  for (const gap of [8, 20, 32, 48, 68]) {
    for (const angle of angles) {
      const way = [Math.cos(angle), Math.sin(angle)], along = (length) => point.map((x, k) => x + length * way[k]);
      const centre = along(gap).map((x, k) => x + half[k] * Math.max(-1, Math.min(1, 2.7 * way[k])));
      const box = [centre[0] - half[0], centre[1] - half[1], centre[0] + half[0], centre[1] + half[1]];
      const path = Array.from({ length: gap / 4 - 1 }, (_, n) => along(8 + 4 * n));
      const isFree =
        box[0] >= frame[0] && box[1] >= frame[1] && box[2] <= frame[2] && box[3] <= frame[3] &&
        others.every((other) => gapTo(box, other) > (gap > 8 ? 10 : 14)) &&
        taken.every((t) => t[0] > box[2] || t[2] < box[0] || t[1] > box[3] || t[3] < box[1]) &&
        path.every((step) => others.every((other) => gapTo([...step, ...step], other) > 5) && taken.every((t) => gapTo(t, step) > 1));
      if (!isFree) continue;
      taken.push(box, ...path.slice(1).map((step) => [...step, ...step]));
      return { centre, leader: gap > 8 ? [line(along(4), along(gap), "leader")] : [] };
    }
  }
}

// `rows` are all of the page's, best first. `row` is marked with a ring if `ringed`.
function drawDiagram(row, rows, open, ringed) {
  const symbols = Object.keys(row.shares).sort(), name = symbols.join("-"), ties = data.ties[name];
  if (row.distance === null) return html("figure", html("figcaption", html("b", "No phase diagram")), html("p", row.values.note));
  const inside = (one) => (ties ? Object.keys(one.shares).every((symbol) => symbol in row.shares) : one.formula === row.formula);
  const rivals = rows.filter((one) => one !== row && one.distance !== null && !one.values.status?.startsWith("duplicate") && inside(one));
  const formulas = new Set([row.formula]);
  // A triangle has one place for each formula.
  const fitting = symbols.length === 3 ? rivals.filter((one) => !formulas.has(one.formula) && formulas.add(one.formula)) : rivals;
  const marks = [row, ...fitting.slice(0, ties ? MOST_MARKS : 7)];
  const stable = new Map([...new Set(ties?.flat())].map((at) => {
    const [name, formula, energy] = data.phases[at];
    return [at, { name, energy, shares: sharesOf(formula) }];
  }));
  const view = ties ? (symbols.length === 2 ? binary : ternary)(symbols, [...stable.values()], marks) : levels(row, marks);
  const { place, shapes, frame, phases = [...stable.values()] } = view;
  shapes.unshift(...(ties ?? []).map((ends) => line(...ends.map((at) => place(stable.get(at))), "tie")));
  for (const mark of marks.toReversed()) {
    const kind = mark.distance <= 0 ? "below" : mark.distance <= data.within ? "near" : "above";
    const title = svg("title", {}, `#${mark.values.rank} ${mark.formula}: ${fixed(mark.distance)} eV/atom`);
    shapes.push(svg("path", { d: `M${place(mark)}m-7 0l7-7 7 7-7 7z`, class: `candidate ${kind}` }, title));
    shapes.at(-1).onclick = () => open(mark);
  }
  const circle = ([cx, cy], more, ...children) => svg("circle", { cx, cy, ...more }, ...children);
  shapes.push(...phases.map((one) => circle(place(one), { r: 3, class: "phase" }, svg("title", {}, one.name))));
  if (ringed) shapes.push(circle(place(row), { r: 9, class: "ring" }));

  const points = [...phases, ...marks].map((one) => place(one)), taken = [], unlabelled = [];
  const isCorner = (one) => Object.keys(one.shares ?? {}).length === 1;
  for (const one of [...phases.filter(isCorner), row, ...phases.filter((one) => !isCorner(one)), ...marks.slice(1, LABELLED)]) {
    const words = one.values ? `#${one.values.rank} ${subscripts(one.formula)}` : subscripts(one.name);
    const found = placeLabel(words, place(one), points, taken, frame);
    if (found) shapes.push(...found.leader, text(found.centre, words, "middle", { class: "label", "font-weight": one.values ? 700 : 400 }));
    else if (!one.values) unlabelled.push(words);
  }
  const caption = html("figcaption", html("b", ties ? `Phase diagram of ${name}` : "Energy above the stable phases"));
  const rest = unlabelled.length ? [html("small", `Point at a dot for its name. Not labelled: ${unlabelled.join(", ")}.`)] : [];
  return html("figure", caption, canvas(`The phase diagram of ${name}`, ...shapes), ...rest);
}
