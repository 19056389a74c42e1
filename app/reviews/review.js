// The review page. The browser holds the labels until they are saved as a table. A group is shown as a grid, and any
// other review goes one image at a time.
const review = JSON.parse(element("review").textContent); // From write_review_page, in page.py.
const examples = new Map(review.examples);
const groupLabel = review.rows[0].label; // Only a group's rows come with a label.
const answeredBefore = new Set(review.answered); // In a group, the fingerprints of images that were called unknown.
const images = distinctImages();
const kept = new Kept(review.key);

let current = groupLabel ? -1 : 0; // The place of the image that the chooser is about.
let message = "";
let lastChange; // The `place` of the image that was last labelled, and the `label` that it had before.

const chooser = new Chooser(element("chooser"), { give, takeBack });
const tiles = groupLabel ? new Tiles(element("tiles"), { toggle: toggleInGroup, onMove: goTo }) : null;

// Labels.

function idOf(row) {
  return row.fingerprint || row.path;
}

// Copies of one picture are shown once, and share a label.
function distinctImages() {
  const byId = new Map();
  for (const [place, row] of review.rows.entries()) {
    if (!byId.has(idOf(row))) byId.set(idOf(row), { ...row, src: review.pictures[place] });
  }
  return [...byId.values()];
}

function labelOf(row) {
  return kept.get(idOf(row)) ?? row.label ?? "";
}

function setLabel(row, label) {
  kept.set(idOf(row), label);
}

function addedClasses() {
  return JSON.parse(kept.get("added") ?? "[]");
}

function setAddedClasses(names) {
  kept.set("added", JSON.stringify(names));
}

// What the user does.

function give(name, isNew) {
  if (isNew) setAddedClasses([...addedClasses(), name]);
  lastChange = { place: current, label: labelOf(images[current]) };
  setLabel(images[current], name);
  goTo(groupLabel ? current : nextPlace());
}

// After the last image comes the first one without a label.
function nextPlace() {
  if (current + 1 < images.length) return current + 1;
  const unlabelled = firstUnlabelled();
  return unlabelled >= 0 ? unlabelled : current;
}

function firstUnlabelled() {
  return images.findIndex((image) => !labelOf(image));
}

function takeBack(typed) {
  setLabel(images[lastChange.place], lastChange.label);
  goTo(lastChange.place);
  chooser.type(typed);
}

function clearLabel() {
  setLabel(images[current], "");
  goTo(current);
}

function toggleInGroup(place) {
  const image = images[place];
  setLabel(image, labelOf(image) === groupLabel ? UNKNOWN : groupLabel);
  draw();
}

// Its images lose their label. In a group they become unknown, since they had been taken out of it.
function removeClass(name) {
  for (const image of images) {
    if (labelOf(image) === name) setLabel(image, groupLabel ? UNKNOWN : "");
  }
  setAddedClasses(addedClasses().filter((other) => other !== name));
  goTo(current);
}

function goTo(place) {
  current = clamp(place, 0, images.length - 1);
  message = "";
  kept.place = current;
  draw();
  dropFocus();
  if (!groupLabel) scrollTo(0, 0);
}

// Returns whether it has used the key.
function press(event) {
  if (groupLabel) return tiles.press(event) || (current >= 0 && chooser.press(event));
  const actions = { ArrowLeft: () => goTo(current - 1), ArrowRight: () => goTo(current + 1), Delete: clearLabel };
  const isEditing = Boolean(event.target.value);
  if (isEditing || !actions[event.key]) return chooser.press(event);
  actions[event.key]();
  return true;
}

// Drawing.

function draw(keepTyped = false) {
  const labels = images.map(labelOf);
  if (groupLabel) drawGroup(labels);
  else drawSequence(labels);
  showText("hint", hintWords(labels));
  drawAddedClasses(labels);
  element("chooser").hidden = current < 0;
  if (current >= 0) drawImage(images[current], labels[current], keepTyped);
}

function drawGroup(labels) {
  const members = labels.filter((label) => label === groupLabel).length;
  element("progress").textContent = `${members} of ${images.length} in the group`;
  element("ask").textContent = `Are all of these “${groupLabel}”?`;
  for (const [place, label] of labels.entries()) {
    if (label !== groupLabel) tiles.set(place, true, label);
    else tiles.set(place, false, answeredBefore.has(images[place].fingerprint) ? "was unknown" : "");
  }
}

function drawSequence(labels) {
  element("progress").textContent = `${labels.filter(Boolean).length} of ${images.length} labelled`;
  element("ask").textContent = `Image ${current + 1} of ${images.length}. What is this?`;
  for (const [place, label] of labels.entries()) {
    const jump = element("jumps").children[place];
    jump.className = label ? "given" : "";
    jump.title = label || "no label yet";
    jump.ariaCurrent = place === current ? "true" : null;
  }
}

function hintWords(labels) {
  if (kept.refused.size) return "This browser does not keep your labels. Save before you leave the page.";
  if (message) return message;
  if (!groupLabel && labels.every(Boolean)) return "Finished: every image has a label. Save the CSV.";
  return "";
}

function drawAddedClasses(labels) {
  const remover = (name) => {
    const count = labels.filter((label) => label === name).length;
    const words = `Remove “${name}” and its ${count === 1 ? "label" : `${count} labels`}`;
    return make("button", { className: "clipped", onclick: onSingleClick(() => removeClass(name)) }, words);
  };
  const added = addedClasses();
  element("added").hidden = !added.length;
  element("removers").replaceChildren(...added.map(remover));
}

function drawImage(image, label, keepTyped) {
  const distinct = (names) => [...new Set(names)].filter(Boolean);
  const added = addedClasses();
  const names = distinct([...review.classes, groupLabel, ...added, UNKNOWN]);
  const classes = names.map((name) => ({ name, examples: examples.get(name), added: added.indexOf(name) }));
  const likelyNames = distinct([label, groupLabel, image.prediction, image.closest, image.runner_up]);
  const likely = likelyNames.map((name) => [name, null]); // The table has no chances.
  chooser.show({ classes, likely, given: label }, keepTyped);

  if (!groupLabel) element("picture").src = image.src ?? NO_PICTURE;
  const resemblance = image.group_name ? ` · looks like “${image.group_name}”` : "";
  element("path").textContent = image.path + resemblance;
}

// Saving.

function save() {
  const rows = review.rows.map((row, place) => filledCells(row, review.cells[place]));
  const text = [review.columns, ...rows].map(csvLine).join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  make("a", { href, download: review.file }).click();
  message = `${review.file} is in this browser's downloads.`;
  draw(true);
  dropFocus();
}

function filledCells(row, cells) {
  // Whoever has seen an image here has judged it by itself. Unlike a group's label, that overrules its earlier answer.
  const sample = answeredBefore.has(row.fingerprint) ? "chosen" : row.sample;
  const filled = { label: labelCell(labelOf(row)), sample };
  return cells.map((cell, column) => filled[review.columns[column]] ?? cell);
}

function labelCell(label) {
  if (addedClasses().includes(label)) return `new:${label}`; // So that it is not queried as a misspelling.
  const looksLikeAFormula = /^[' ]*[=+\-@\t\r]/.test(label);
  return looksLikeAFormula ? `'${label}` : label;
}

function csvLine(cells) {
  const quoted = (cell) => `"${String(cell ?? "").replaceAll('"', '""')}"`;
  return cells.map(quoted).join(",") + "\r\n";
}

// Starting.

function pressSave() {
  save();
  return true;
}

listenToKeys(press, { s: pressSave });
element("save").onclick = onSingleClick(save);
addEventListener("storage", () => draw(true)); // Another tab has changed a label.
addEventListener("beforeunload", (event) => {
  if (kept.refused.size) event.preventDefault();
});
if (groupLabel) {
  tiles.show(images);
  draw();
} else {
  element("back").onclick = () => goTo(current - 1);
  element("next").onclick = () => goTo(current + 1);
  element("clear").onclick = onSingleClick(clearLabel);
  element("jumps").append(...images.map((_, place) => make("button", { onclick: () => goTo(place) }, place + 1)));
  goTo(kept.place ?? firstUnlabelled());
}
