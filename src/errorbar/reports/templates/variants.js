// Sorts and filters the rows that variants.py packs. Only the first few are ever in the document.
// Names reach the page as text nodes, never as markup.
"use strict";
const $ = (id) => document.getElementById(id);
const { names, codes, groups, defaults, counts, interval, metrics } = JSON.parse($("data").textContent);
const PAGE = 20;
const state = { column: null, ascending: false, limit: PAGE };

const unpack = (value, digits) => (value === null || digits === null ? value : value / 10 ** digits);
const spell = (value, digits) =>
  value === null ? "–" : digits === null ? value.toPrecision(4) : value.toFixed(digits);
const mean = (values) => (values.includes(null) ? null : values.reduce((a, b) => a + b) / values.length);

const everyRow = codes.detector.map((detector, i) => {
  const [net, set] = [codes.net[i], codes.outliers[i]];
  return {
    net, detector, set,
    outliers: names.outliers[set],
    counts: counts[net][set],
    interval: interval.map((ends) => spell(unpack(ends[i], 4), 3)).join(" to "),
    values: metrics.map((metric) => unpack(metric.values[i], metric.digits)),
  };
});

const words = (title, value) => ({ title, value, cell: (row) => [value(row)], words: true, ascending: true });
const columns = [
  words("Detector", (row) => names.detector[row.detector]),
  ...(names.net.length > 1 ? [words("Network", (row) => names.net[row.net])] : []),
  words("Outliers", (row) => row.outliers),
  ...metrics.map(({ title, digits, ascending }, i) => ({
    title, ascending,
    value: (row) => row.values[i],
    cell: (row) => [spell(row.values[i], digits), i === 0 && row.interval],
  })),
  {
    title: "Outliers / normal",
    ascending: false,
    value: (row) => row.counts[1],
    cell: (row) => [[row.counts[1], row.counts[0]].map((n) => n.toLocaleString("en")).join(" / ")],
  },
];

function gathered(rows, key) {
  const found = new Map();
  for (const row of rows) {
    if (!found.has(key(row))) found.set(key(row), []);
    found.get(key(row)).push(row);
  }
  return [...found.values()];
}

// Each group has equal weight, as in the ranking.
function averaged(rows) {
  return gathered(rows, (row) => `${row.net} ${row.detector}`).map((own) => {
    if (own.length === 1) return own[0];
    const parts = gathered(own, (row) => groups[row.set]);
    return {
      ...own[0],
      outliers: `${own.length} sets`,
      counts: [own[0].counts[0], own.reduce((total, row) => total + row.counts[1], 0)],
      interval: null,
      values: metrics.map((_, i) => mean(parts.map((part) => mean(part.map((row) => row.values[i]))))),
    };
  });
}

function chosen() {
  const terms = $("text").value.toLowerCase().split(/\s+/).filter(Boolean);
  const net = $("net").value;
  const sets = $("sets").value && new Set(JSON.parse($("sets").value));
  const onlyDefaults = $("defaults").checked;
  const rows = everyRow.filter((row) => {
    if ((net && +net !== row.net) || (sets && !sets.has(row.set))) return false;
    if (onlyDefaults && !defaults[row.detector]) return false;
    const network = names.net.length > 1 ? names.net[row.net] : "";
    const text = `${names.detector[row.detector]} ${network} ${row.outliers}`.toLowerCase();
    return terms.every((term) => text.includes(term));
  });
  return $("average").checked ? averaged(rows) : rows;
}

function sorted(rows) {
  const { value, words } = state.column;
  const compare = words ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
  return rows.sort((first, second) => {
    const [a, b] = [value(first), value(second)];
    if (a === null || b === null) return (a === null) - (b === null);
    return state.ascending ? compare(a, b) : compare(b, a);
  });
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children.filter(Boolean));
  return made;
}

function line(row) {
  return element("tr", ...columns.map((column, i) => {
    const [text, note] = column.cell(row);
    const cell = element(i ? "td" : "th", text, note && element("small", note));
    cell.classList.toggle("words", i > 0 && !!column.words);
    return cell;
  }));
}

function draw() {
  const rows = sorted(chosen());
  const shown = rows.slice(0, state.limit);
  const body = document.createElement("tbody");
  for (const row of shown) body.append(line(row));
  $("variants").tBodies[0].replaceWith(body);
  $("tally").textContent = rows.length
    ? `Showing ${shown.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}.`
    : "No row matches.";
  $("more").hidden = shown.length === rows.length;
  $("flattery").hidden = rows.every((row) => defaults[row.detector]);
}

function sortBy(column) {
  state.ascending = column === state.column ? !state.ascending : column.ascending;
  state.column?.header.removeAttribute("aria-sort");
  state.column = column;
  column.header.setAttribute("aria-sort", state.ascending ? "ascending" : "descending");
  draw();
}

for (const column of columns) {
  column.header = element("th", element("button", column.title));
  column.header.classList.toggle("words", !!column.words);
  column.header.addEventListener("click", () => sortBy(column));
}
$("variants").tHead.append(element("tr", ...columns.map((column) => column.header)));
names.net.forEach((name, i) => $("net").add(new Option(name, i)));
for (const sets of gathered([...groups.keys()], (set) => groups[set])) {
  if (sets.length > 1) $("sets").add(new Option(`${groups[sets[0]]}: all ${sets.length} sets`, JSON.stringify(sets)));
  for (const set of sets) $("sets").add(new Option(names.outliers[set], JSON.stringify([set])));
}
$("filters").addEventListener("input", () => {
  state.limit = PAGE;
  draw();
});
$("more").addEventListener("click", () => {
  state.limit *= 4;
  draw();
});
sortBy(columns.find((column) => !column.words));
