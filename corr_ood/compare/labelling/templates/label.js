"use strict";
const byId = (id) => document.getElementById(id);
const given = JSON.parse(byId("given").textContent);
const tiles = [...byId("tiles").children];
const [header, ...rows] = given.table;
const CLASS = header.indexOf("class");
const ATTRIBUTE = header.indexOf("attribute");
const MOST_LOOKS = 9; // one for each digit's key

const SEEN_AFTER = 400; // milliseconds; a click that comes sooner is half of a double click
const PREFIX = "corr_ood labels ";

// The work is the looks' names and every answer so far, as [picture, look]. A picture is known by
// its checksum, so it keeps its answer wherever it is filed. A look is known by its place, so
// renaming it keeps its pictures. A skip's look is null. `filed` is what the file last said of
// each picture, and the first `fixed` answers cannot be undone.
const noWork = () => ({ looks: ["", ""], answers: [], filed: {}, fixed: 0 });
let key = PREFIX + given.key;
let work = noWork();
let isKept = true;
let at = 0; // the row on show, in this tab
let clickedAt = -Infinity;

function withStorage(use) {
  try {
    if (isKept) use(localStorage);
  } catch {
    isKept = false;
    byId("kept").textContent = "This browser cannot keep your work, so save before you leave.";
    byId("kept").className = "warning";
  }
}

// If pictures were added or removed, the work is that which is mostly about ours.
function findWork(storage) {
  if (storage.getItem(key)) return;
  const ours = new Set(given.checksums);
  let most = 0;
  for (const other of Object.keys(storage).filter((name) => name.startsWith(PREFIX))) {
    const pictures = [...new Map(JSON.parse(storage.getItem(other)).answers).keys()];
    const shared = pictures.filter((picture) => ours.has(picture)).length;
    if (shared > most && 2 * shared >= pictures.length) [key, most] = [other, shared];
  }
}

const recall = () => withStorage((storage) => (work = JSON.parse(storage.getItem(key)) ?? work));

// Another tab may have worked meanwhile, so every change starts from what is stored.
function change(edit) {
  recall();
  edit();
  withStorage((storage) => storage.setItem(key, JSON.stringify(work)));
}

const nameOf = (look) => work.looks[look]?.trim() ?? "";
const asRead = (name) => name.toLowerCase().replace(/\s+/g, " ").replace(/\.+$/, ""); // by `compare`

// A label that is new in the file is newer than this browser's answer.
function takeFromFile() {
  for (const [picture, name] of Object.entries(given.labels)) {
    if (work.filed[picture] === name) continue;
    const isFree = (look) => !nameOf(look) && !work.answers.some((answer) => answer[1] === look);
    const places = [...work.looks.keys()];
    const same = places.find((look) => asRead(nameOf(look)) === asRead(name));
    const look = same ?? places.find(isFree) ?? places.length;
    work.looks[look] ||= name;
    work.filed[picture] = name;
    work.fixed = work.answers.push([picture, look]);
  }
}

// Each row's look: null if it was skipped, and undefined if it has no answer.
function looksByRow() {
  const answers = new Map(work.answers);
  return given.checksums.map((picture) => answers.get(picture));
}

const labels = () => looksByRow().filter(Number.isInteger);

// Why `compare` could not read the looks as they are named, if it could not.
function fault() {
  const names = work.looks.map((_, look) => nameOf(look)).filter(Boolean);
  const keys = names.map(asRead);
  const gap = keys.findIndex((key) => given.gaps.includes(key));
  if (gap >= 0) return `"${names[gap]}" would be read as an empty cell. Choose another name.`;
  if (new Set(keys).size < keys.length) return "Two values have the same name.";
  if (labels().some((look) => !nameOf(look))) return "A value in use has no name.";
  return names.length < 2 ? "Name at least two values above." : "";
}

function hasEnough() {
  const all = labels();
  const sizes = work.looks.map((_, look) => all.filter((label) => label === look).length);
  return all.length >= given.fewest && sizes.filter((n) => n >= given.fewestEach).length >= 2;
}

function answer(look) {
  if (fault() || at >= tiles.length || (look !== null && !nameOf(look))) return;
  change(() => work.answers.push([given.checksums[at], look]));
  goOn();
}

function click(look) {
  if (Math.abs(Date.now() - clickedAt) < SEEN_AFTER) return;
  clickedAt = Date.now();
  answer(look);
}

// To the next picture without an answer, or past the end if there is none.
function goOn() {
  const looks = looksByRow();
  const open = [...tiles.keys()].filter((row) => looks[row] === undefined);
  at = open.find((row) => row >= at) ?? open[0] ?? tiles.length;
  draw();
}

function undo() {
  change(() => {
    if (work.answers.length <= work.fixed) return;
    const row = given.checksums.indexOf(work.answers.pop()[0]);
    if (row in tiles) at = row;
  });
  draw();
}

function startAgain() {
  if (!confirm("Forget these names and labels? A file that you saved keeps its own.")) return;
  change(() => (work = { ...noWork(), filed: work.filed }));
  at = 0;
  draw();
}

function cell(text) {
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function save() {
  const table = rows.map((row) => [...row]);
  change(() =>
    looksByRow().forEach((look, row) => {
      if (!nameOf(look)) return;
      work.filed[given.checksums[row]] = nameOf(look);
      table[row][ATTRIBUTE] = nameOf(look).replace(/^[=+\-@]/, "'$&"); // never a spreadsheet's formula
    }),
  );
  const text = [header, ...table].map((row) => row.map(cell).join(",") + "\n").join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })); // marked, for Excel
  element("a", { href, download: given.file }).click();
  byId("move").className = "next";
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A look's field and its button.
function addControls(look) {
  const field = element("input", {
    placeholder: `Value ${look + 1}`,
    ariaLabel: `Name of value ${look + 1}`,
    autocapitalize: "off",
    oninput() {
      change(() => (work.looks[look] = field.value));
      draw();
    },
    onkeydown(event) {
      if (event.key !== "Enter" || event.isComposing) return;
      field.blur();
      field.nextElementSibling ? field.nextElementSibling.focus() : byId("stage").scrollIntoView();
    },
  });
  const digit = element("kbd", { hidden: look >= MOST_LOOKS }, look + 1);
  const properties = { className: "main", onclick: () => click(look) };
  byId("names").append(field);
  byId("looks").append(element("button", properties, element("span"), " ", digit));
}

function drawControls() {
  const [names, buttons] = [byId("names").children, byId("looks").children];
  while (names.length < work.looks.length) addControls(names.length);
  for (const all of [names, buttons]) [...all].slice(work.looks.length).forEach((one) => one.remove());
  work.looks.forEach((name, look) => {
    if (names[look].value !== name) names[look].value = name;
    buttons[look].firstChild.textContent = nameOf(look) || `Value ${look + 1}`;
  });
}

function draw() {
  const [looks, wrong, isDone] = [looksByRow(), fault(), at >= tiles.length];
  const shown = Math.min(at, tiles.length - 1);
  const { src, alt } = tiles[shown].firstChild;
  const toGo = tiles.filter((_, row) => looks[row] === undefined).length;
  drawControls();
  Object.assign(byId("picture"), { src, alt }).style.opacity = isDone ? 0.2 : 1;
  byId("caption").textContent = isDone ? "That was the last. Now save." : `${rows[shown][CLASS]}: ${alt}`;
  byId("fault").textContent = wrong;
  byId("progress").textContent = `${labels().length} labelled, ${toGo} to go`;
  [...byId("looks").children].forEach((button, look) => {
    button.disabled = isDone || Boolean(wrong) || !nameOf(look);
  });
  tiles.forEach((tile, row) => {
    tile.lastChild.textContent = looks[row] === null ? "(skipped)" : nameOf(looks[row]);
    tile.ariaCurrent = row === at;
  });
  byId("add").hidden = work.looks.length >= MOST_LOOKS;
  byId("skip").disabled = isDone || Boolean(wrong);
  byId("undo").disabled = work.answers.length <= work.fixed;
  byId("few").hidden = hasEnough();
  byId("save").disabled = Boolean(wrong) || !hasEnough();
}

byId("skip").onclick = () => click(null);
byId("undo").onclick = undo;
byId("save").onclick = save;
byId("again").onclick = startAgain;
byId("add").onclick = () => {
  change(() => work.looks.push(""));
  draw();
  byId("names").lastChild.focus();
};
tiles.forEach((tile, row) => {
  tile.onclick = () => {
    at = row;
    draw();
    byId("stage").scrollIntoView();
  };
});
window.onstorage = (event) => {
  if (event.key !== key) return;
  recall();
  goOn();
};
document.onkeydown = (event) => {
  const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
  if (isShortcut || event.repeat || event.target.tagName === "INPUT") return;
  const digit = /^(?:Digit|Numpad)([1-9])$/.exec(event.code); // by place: some layouts need Shift for digits
  if (digit) answer(digit[1] - 1);
  else if (event.key.toLowerCase() === "s") answer(null);
  else if (event.key.toLowerCase() === "u") undo();
};

withStorage(findWork);
Object.keys(given.labels).length ? change(takeFromFile) : recall();
goOn();
