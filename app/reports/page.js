// The report's search, and the details of one image. A `row` is an image's place in the columns of `data`.
"use strict";
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("images").textContent); // From `Finder.data`.
const FIRST_RESULTS = 24;
const MORE_RESULTS = 96;

// Each thumbnail is in the page once, in its gallery, and is borrowed from there.
const pictureOfRow = new Map();
for (const img of document.querySelectorAll("figure[data-row] img")) {
  pictureOfRow.set(Number(img.parentNode.dataset.row), img.src);
}
const examplesOfClass = new Map();
for (const img of document.querySelectorAll("img[data-class]")) {
  const name = img.dataset.class;
  if (!examplesOfClass.has(name)) examplesOfClass.set(name, new Set());
  examplesOfClass.get(name).add(img.src);
}

function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const picture = (src) => (src ? make("img", { src, alt: "" }) : "");
const threeDigits = (value) => String(Number(value.toPrecision(3)));
const pathOf = (row) => data.folders[data.folder[row]] + data.file[row];
const statusOf = (row) => data.statuses[data.status[row]];

function predictionOf(row) {
  const name = data.names[data.prediction[row]];
  if (name !== undefined) return name;
  const group = data.group[row];
  return group ? `unknown, group ${group}` : "unknown, in no group";
}

// The search

let searchablePaths; // Made on the first search by name, since there may be very many.
let foundRows = [];
let shownCount = 0;

const searchable = (text) => text.normalize("NFC").toLowerCase().replaceAll("\\", "/");

function numberIn(id) {
  const { value } = element(id);
  return value === "" ? null : Number(value);
}

// For each filter that is set, a function that says whether a row passes it.
function activeFilters() {
  const filters = [];
  const columnOfControl = { class: data.prediction, group: data.group, status: data.status };
  for (const [id, column] of Object.entries(columnOfControl)) {
    const wanted = numberIn(id);
    if (wanted !== null) filters.push((row) => column[row] === wanted);
  }

  const least = numberIn("least");
  const most = numberIn("most");
  if (least !== null) filters.push((row) => data.score[row] >= least);
  if (most !== null) filters.push((row) => data.score[row] <= most);

  const typed = searchable(element("name").value.trim());
  if (typed) {
    searchablePaths ??= data.file.map((_, row) => searchable(pathOf(row)));
    // A whole path may be pasted, of which the page knows only the end.
    filters.push((row) => searchablePaths[row].includes(typed) || typed.endsWith(`/${searchablePaths[row]}`));
  }
  return filters;
}

function search() {
  const filters = activeFilters();
  const total = data.file.length.toLocaleString("en");
  if (filters.length) {
    foundRows = [...data.file.keys()].filter((row) => filters.every((passes) => passes(row)));
    element("count").textContent = `${foundRows.length.toLocaleString("en")} of ${total} images match.`;
  } else {
    foundRows = [];
    element("count").textContent =
      `Search ${total} images, or choose any picture below, to see what was said of it and why.`;
  }
  element("results").replaceChildren();
  shownCount = 0;
  showResults(FIRST_RESULTS);
}

function showResults(count) {
  const rows = foundRows.slice(shownCount, shownCount + count);
  element("results").append(...rows.map(resultButton));
  shownCount += rows.length;
  element("more").hidden = shownCount >= foundRows.length;
}

function resultButton(row) {
  const facts = [predictionOf(row), `unknown score ${threeDigits(data.score[row])}`, statusOf(row)];
  const note = make("div", { className: "note" }, facts.filter(Boolean).join(" · "));
  const text = make("span", {}, pathOf(row), note);
  return make("button", { onclick: () => showDetails(row) }, picture(pictureOfRow.get(row)), text);
}

// The details of one image

function factsTable(row) {
  const status = statusOf(row) ? ` (${statusOf(row)})` : "";
  const threshold = data.threshold === null ? "" : ` (unknown above ${threeDigits(data.threshold)})`;
  const facts = {
    "Prediction": predictionOf(row) + status,
    "Confidence": threeDigits(data.confidence[row]),
    "Closest class": data.names[data.closest[row]],
    "Runner-up": data.names[data.runner_up[row]],
    "Unknown score": threeDigits(data.score[row]) + threshold,
    "Its label": data.labels[data.label[row]],
  };
  const table = make("table", {});
  for (const [name, value] of Object.entries(facts)) {
    if (value !== undefined) table.append(make("tr", {}, make("th", {}, name), make("td", {}, value)));
  }
  return table;
}

const sourceTile = (src, ...caption) => make("figure", { className: "source" }, picture(src), ...caption);

function nearestTile(source) {
  const [file, classNumber] = data.sources[source];
  return sourceTile(data.source_pictures[source], make("b", {}, data.names[classNumber]), make("div", {}, file));
}

// The labelled images that show why a row got its class.
function likeImages(row) {
  const closest = data.names[data.closest[row]];
  const examples = [...(examplesOfClass.get(closest) ?? [])].map((src) => sourceTile(src));
  const isFromAnswers = data.closest[row] >= data.source_classes;
  if (isFromAnswers) return { title: `Images that you called ${closest}`, tiles: examples };

  const start = row * data.nearest_per_image;
  const nearest = data.nearest.slice(start, start + data.nearest_per_image).filter((source) => source >= 0);
  if (!nearest.length) return { title: `Source examples of ${closest}`, tiles: examples };
  return { title: "The nearest source images", tiles: nearest.map(nearestTile) };
}

function showDetails(row) {
  const dialog = element("detail");
  const { title, tiles } = likeImages(row);
  dialog.replaceChildren(
    make("button", { onclick: () => dialog.close() }, "Close"),
    make("h3", {}, pathOf(row)),
    picture(pictureOfRow.get(row)),
    factsTable(row),
    make("h3", {}, title),
    make("div", { className: "strip" }, ...tiles),
  );
  const lacksPictures = !pictureOfRow.has(row) || tiles.some((tile) => !tile.querySelector("img"));
  if (lacksPictures) {
    const command = make("code", {}, "unida explain");
    const words = ["This page cannot hold every picture. ", command, " draws them for any image."];
    dialog.append(make("p", { className: "note" }, ...words));
  }
  dialog.showModal();
}

// Events

document.addEventListener("click", ({ target }) => {
  const tile = target.closest("[data-row]");
  if (tile) showDetails(Number(tile.dataset.row));
  if (target === element("detail")) target.close(); // A click on the backdrop.
  const listAll = target.closest("[data-filter]");
  if (listAll) {
    element("filters").reset();
    element(listAll.dataset.filter).value = listAll.dataset.value;
    search();
  }
});
document.addEventListener("keydown", (event) => {
  if (["Enter", " "].includes(event.key) && event.target.matches("[data-row]")) {
    event.preventDefault();
    event.target.click();
  }
});
element("filters").oninput = search;
element("filters").onsubmit = (event) => event.preventDefault();
element("filters").onreset = () => setTimeout(search); // The event comes before the controls are cleared.
element("more").onclick = () => showResults(MORE_RESULTS);
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
});
search();
