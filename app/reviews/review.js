// The browser holds the labels until they are saved as a table. A group is a grid, and any other review goes one by one.
const review = JSON.parse(element("review").textContent);
const examples = new Map(review.examples);
const group = review.rows[0].label;
const answered = new Set(review.answered); // In a group, the images that were called unknown before.
const unkept = new Map(); // What the browser would not store.
let at = group ? -1 : 0;
let message = "";
let before; // The image that was last labelled, and the label that it had.

// Copies of one picture are shown once, and share a label.
const identity = (row) => row.fingerprint || row.path;
const firsts = new Map(review.rows.map((row, place) => [identity(row), place]).reverse());
const images = [...firsts.values()].sort((a, b) => a - b).map((place) => ({ ...review.rows[place], src: review.pictures[place] }));

function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

// Each image has its own entry, and is read afresh, so that one tab never writes over another's labels.
const recall = (name) => unkept.get(name) ?? attempt(() => localStorage.getItem(`unida-review-${review.key}-${name}`));
const labelOf = (row) => recall(identity(row)) ?? row.label ?? "";
const addedNames = () => JSON.parse(recall("added") ?? "[]");

function keep(name, value) {
  const kept = attempt(() => localStorage.setItem(`unida-review-${review.key}-${name}`, value) ?? true);
  kept ? unkept.delete(name) : unkept.set(name, value);
}

function give(name, isNew) {
  if (isNew) keep("added", JSON.stringify([...addedNames(), name]));
  before = { place: at, label: labelOf(images[at]) };
  keep(identity(images[at]), name);
  const onward = images.map((_, step) => (at + 1 + step) % images.length);
  go(group ? at : at + 1 < images.length ? at + 1 : onward.find((place) => !labelOf(images[place])) ?? at);
}

function takeBack(typed) {
  keep(identity(images[before.place]), before.label);
  go(before.place);
  chooser.type(typed);
}

// Its images lose their label. In a group, they were taken out of it.
function removeClass(name) {
  images.filter((image) => labelOf(image) === name).forEach((image) => keep(identity(image), group ? UNKNOWN : ""));
  keep("added", JSON.stringify(addedNames().filter((other) => other !== name)));
  go(at);
}

const chooser = new Chooser(element("chooser"), { give, takeBack });
const toggle = (place) => (keep(identity(images[place]), labelOf(images[place]) === group ? UNKNOWN : group), show());
const tiles = group && new Tiles(element("tiles"), toggle, go);

function show(keepTyped = false) {
  const labels = images.map(labelOf);
  const done = labels.filter((label) => (group ? label === group : label)).length;
  const isFinished = !group && done === images.length;
  element("progress").textContent = `${done} of ${images.length} ${group ? "in the group" : "labelled"}`;
  element("ask").textContent = group ? `Are all of these “${group}”?` : `Image ${at + 1} of ${images.length}. What is this?`;
  const note = unkept.size ? "This browser does not keep your labels. Save before you leave the page." : message;
  element("hint").textContent = note || (isFinished ? "Finished: every image has a label. Save the CSV." : "");
  element("hint").hidden = !element("hint").textContent;
  labels.forEach((label, place) => {
    if (group) return tiles.set(place, label !== group, label !== group ? label : answered.has(images[place].fingerprint) ? "was unknown" : "");
    const state = { className: label ? "given" : "", title: label || "no label yet", ariaCurrent: place === at ? "true" : null };
    Object.assign(element("jumps").children[place], state);
  });
  const remover = (name) => {
    const count = labels.filter((label) => label === name).length;
    return make("button", { className: "clipped", onclick: once(() => removeClass(name)) }, `Remove “${name}” and its ${count === 1 ? "label" : `${count} labels`}`);
  };
  element("added").hidden = !addedNames().length;
  element("removers").replaceChildren(...addedNames().map(remover));
  element("chooser").hidden = at < 0;
  if (at >= 0) showImage(images[at], labels[at], keepTyped);
}

function showImage(image, label, keepTyped) {
  const added = addedNames();
  const names = [...new Set([...review.classes, group, ...added, UNKNOWN])].filter(Boolean);
  const classes = names.map((name) => ({ name, examples: examples.get(name), added: added.indexOf(name) }));
  const likely = [...new Set([label, group, image.prediction, image.closest, image.runner_up])].filter(Boolean);
  chooser.show({ classes, likely: likely.map((name) => [name, null]), given: label }, keepTyped);
  if (!group) element("picture").src = image.src ?? "data:,";
  element("path").textContent = image.path + (image.group_name ? ` · looks like “${image.group_name}”` : "");
}

function go(place) {
  at = Math.min(images.length - 1, Math.max(0, place));
  message = "";
  attempt(() => sessionStorage.setItem(review.key, at));
  show();
  document.activeElement.blur(); // Or Enter would press the last button again.
  if (!group) scrollTo(0, 0);
}

function clear() {
  keep(identity(images[at]), "");
  go(at);
}

function save() {
  // A class that was added here is marked as meant. A spreadsheet would run text that starts like a formula.
  const written = (label) => (addedNames().includes(label) ? `new:${label}` : /^[' ]*[=+\-@\t\r]/.test(label) ? `'${label}` : label);
  const rows = review.cells.map((cells, place) => {
    const row = review.rows[place];
    // Whoever has seen an image here has judged it by itself, which overrules its earlier answer as a group's label does not.
    const changes = { label: written(labelOf(row)), sample: answered.has(row.fingerprint) ? "chosen" : row.sample };
    return cells.map((cell, column) => changes[review.columns[column]] ?? cell);
  });
  const quoted = (cell) => `"${String(cell ?? "").replaceAll('"', '""')}"`;
  const text = [review.columns, ...rows].map((cells) => cells.map(quoted).join(",") + "\r\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  make("a", { href, download: review.file }).click();
  message = `${review.file} is in this browser's downloads.`;
  show(true);
  document.activeElement.blur();
}

function press(event) {
  if (group) return tiles.press(event) || (at >= 0 && chooser.press(event));
  const action = { ArrowLeft: () => go(at - 1), ArrowRight: () => go(at + 1), Delete: clear }[event.key];
  return action && !event.target.value ? (action(), true) : chooser.press(event);
}

listenToKeys(press, { s: () => (save(), true) });
element("save").onclick = once(save);
addEventListener("storage", () => show(true));
addEventListener("beforeunload", (event) => unkept.size && event.preventDefault());
if (group) {
  tiles.show(images);
  show();
} else {
  element("back").onclick = () => go(at - 1);
  element("next").onclick = () => go(at + 1);
  element("clear").onclick = once(clear);
  element("jumps").append(...images.map((_, place) => make("button", { onclick: () => go(place) }, place + 1)));
  go(Number(attempt(() => sessionStorage.getItem(review.key)) ?? images.findIndex((image) => !labelOf(image))));
}
