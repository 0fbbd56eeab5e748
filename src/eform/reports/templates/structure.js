// A crystal as balls and sticks, which the pointer or the arrow keys turn.
const SURROUNDINGS = 4.3, FEW = 20; // so few atoms show little, and get those within so many Å
const BOND = 1.2; // times the shortest distance from either atom

function latticeOf([a, b, c, ...angles]) {
  const [alpha, beta, gamma] = angles.map((angle) => Math.cos((angle * Math.PI) / 180));
  const sine = Math.sqrt(1 - gamma ** 2), y = (alpha - beta * gamma) / sine;
  return [[a, 0, 0], [b * gamma, b * sine, 0], [c * beta, c * y, c * Math.sqrt(1 - beta ** 2 - y ** 2)]];
}

function sceneOf(row) {
  const lattice = latticeOf(row.cell), bytes = Uint8Array.from(atob(row.packed), (c) => c.charCodeAt(0));
  const volume = lattice[0][0] * lattice[1][1] * lattice[2][2];
  const faceArea = (i) => row.cell[(i + 1) % 3] * row.cell[(i + 2) % 3] * Math.sin((row.cell[3 + i] * Math.PI) / 180);
  const place = (shares) => [0, 1, 2].map((k) => shares.reduce((sum, share, i) => sum + (share - 0.5) * lattice[i][k], 0));
  const images = [];
  for (let site = 0; site < row.atoms; site++) {
    const [xs, ys, zs] = [0, 1, 2].map((i) => {
      const reach = Math.min(Math.ceil((SURROUNDINGS * faceArea(i)) / volume), 5);
      return Array.from({ length: 2 * reach + 1 }, (_, n) => bytes[4 * site + 1 + i] / 256 + n - reach);
    });
    for (const x of xs) for (const y of ys) for (const z of zs) {
      // An atom on a face is drawn on the opposite one too.
      const inCell = [x, y, z].every((share) => Math.abs(share - 0.5) < 0.53);
      images.push({ site, number: bytes[4 * site], at: place([x, y, z]), inCell });
    }
  }
  const gap = ({ at: a }, { at: b }) => Math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2) || Infinity;
  let atoms = images.filter((atom) => atom.inCell);
  const nearest = [];
  for (const atom of atoms) nearest[atom.site] ??= images.reduce((least, other) => Math.min(least, gap(atom, other)), Infinity);
  if (atoms.length < FEW) atoms = images.filter((atom) => atom.inCell || Math.hypot(...atom.at) < SURROUNDINGS);
  const bonds = atoms.flatMap((a, i) =>
    atoms.slice(0, i).filter((b) => gap(a, b) < BOND * Math.min(nearest[a.site], nearest[b.site])).map((b) => [a.at, b.at]));
  const corner = (bits) => place([0, 1, 2].map((k) => (bits >> k) & 1));
  const edges = [0, 1, 2, 3, 4, 5, 6].flatMap((bits) =>
    [1, 2, 4].filter((bit) => !(bits & bit)).map((bit) => [corner(bits), corner(bits | bit)]));
  return { atoms, bonds, edges };
}

// The usual colours, unless two elements would look alike, as the alkali metals do.
const SPARE_COLOURS = [[240, 190, 40], [40, 190, 200], [235, 120, 180], [120, 80, 40], [60, 90, 220], [170, 170, 170]];
function coloursOf(symbols) {
  const chosen = new Map();
  const standsOut = (colour) => [...chosen.values()].every((other) => Math.hypot(...colour.map((x, k) => x - other[k])) > 110);
  for (const number of symbols.map((symbol) => data.symbols.indexOf(symbol)).reverse()) {
    const usual = data.colours[number] ?? SPARE_COLOURS.at(-1);
    chosen.set(number, [usual, ...SPARE_COLOURS].find(standsOut) ?? usual);
  }
  return (number) => `rgb(${chosen.get(number)})`;
}

function drawStructure(row) {
  const [a, b, c, ...angles] = row.cell;
  const caption = html("figcaption", html("b", "Structure")), colourOf = coloursOf(Object.keys(row.shares));
  for (const symbol of Object.keys(row.shares)) {
    const swatch = Object.assign(html("span"), { className: "swatch" });
    swatch.style.background = colourOf(data.symbols.indexOf(symbol));
    caption.append(swatch, symbol);
  }
  const cell = `${row.atoms} atom${row.atoms > 1 ? "s" : ""} in a cell of ${a} × ${b} × ${c} Å, at ${angles.map((x) => fixed(x, 1) + "°").join(", ")}.`;
  if (!row.packed) return html("figure", caption, html("p", `${cell} That is too many to draw.`));

  const { atoms, bonds, edges } = sceneOf(row);
  const radius = (atom) => 0.2 + 0.2 * data.radii[atom.number];
  const points = [...atoms.map((atom) => atom.at), ...edges.flat()];
  const zoom = HEIGHT / 2 / (Math.max(...points.map((point) => Math.hypot(...point))) + 0.7);
  const picture = canvas(`The structure of ${row.formula}`);
  let [spin, tilt] = [0.4, 0.3];
  function project([x, y, z]) {
    const [across, away] = [x * Math.cos(spin) + y * Math.sin(spin), y * Math.cos(spin) - x * Math.sin(spin)];
    const [up, near] = [z * Math.cos(tilt) + away * Math.sin(tilt), z * Math.sin(tilt) - away * Math.cos(tilt)];
    return [WIDTH / 2 + zoom * across, HEIGHT / 2 - zoom * up, near];
  }
  function turn(right, down) {
    [spin, tilt] = [spin - right / 100, tilt + down / 100];
    const stick = (ends, kind) => {
      const [from, to] = ends.map(project);
      return [Math.min(from[2], to[2]) - 0.01, line(from, to, kind)];
    };
    const ball = (atom) => {
      const [cx, cy, near] = project(atom.at);
      return [near, svg("circle", { cx, cy, r: zoom * radius(atom), fill: colourOf(atom.number) })];
    };
    const shapes = [...edges.map((ends) => stick(ends)), ...bonds.map((ends) => stick(ends, "bond")), ...atoms.map(ball)];
    picture.replaceChildren(...shapes.sort((one, other) => one[0] - other[0]).map(([, shape]) => shape));
  }
  turn(0, 0);
  picture.classList.add("structure");
  picture.tabIndex = 0;
  picture.onpointerdown = (event) => picture.setPointerCapture(event.pointerId);
  picture.onpointermove = (event) => event.buttons && turn(event.movementX, event.movementY);
  picture.onkeydown = (event) => {
    const step = { ArrowLeft: [-15, 0], ArrowRight: [15, 0], ArrowUp: [0, -15], ArrowDown: [0, 15] }[event.key];
    if (step) turn(...step);
    return !step;
  };
  return html("figure", caption, picture, html("small", `${cell} Drag to turn it.`));
}
