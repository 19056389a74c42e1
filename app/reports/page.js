"use strict";
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("images").textContent);
const PAGE = 24;
const pictures = new Map(); // Each thumbnail is in the page once, in its gallery.
const examples = new Map();
let searchable, found, shown;

document.querySelectorAll("figure[data-row] img").forEach((img) => pictures.set(+img.parentNode.dataset.row, img.src));
document.querySelectorAll("img[data-class]").forEach(({ src, dataset }) => {
  examples.set(dataset.class, (examples.get(dataset.class) ?? new Set()).add(src));
});

const pathOf = (row) => data.folders[data.folder[row]] + data.file[row];
const plain = (text) => text.normalize("NFC").toLowerCase().replaceAll("\\", "/");
const picture = (src) => (src ? make("img", { src, alt: "" }) : "");
const number = (value) => String(+value.toPrecision(3));

function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function predictionOf(row) {
  const group = data.group[row];
  return data.names[data.prediction[row]] ?? `unknown, ${group ? `group ${group}` : "in no group"}`;
}

function search() {
  const name = plain(element("name").value.trim());
  const given = (id) => (element(id).value === "" ? null : Number(element(id).value));
  const [least, most] = [given("least"), given("most")];
  const columns = [[data.prediction, given("class")], [data.group, given("group")], [data.status, given("status")]];
  const wanted = columns.filter(([, value]) => value !== null);
  if (name) searchable ??= data.file.map((_, row) => plain(pathOf(row)));
  const fits = (row) =>
    wanted.every(([column, value]) => column[row] === value) &&
    (least === null || data.score[row] >= least) &&
    (most === null || data.score[row] <= most) &&
    (!name || searchable[row].includes(name) || name.endsWith(`/${searchable[row]}`));
  const asked = name || wanted.length || least !== null || most !== null;
  found = asked ? [...data.file.keys()].filter(fits) : [];
  const total = data.file.length.toLocaleString("en");
  element("count").textContent = asked
    ? `${found.length.toLocaleString("en")} of ${total} images match.`
    : `Search ${total} images, or choose any picture below, to see what was said of it and why.`;
  element("results").replaceChildren();
  shown = 0;
  showMore();
}

function showMore() {
  for (const row of found.slice(shown, (shown += shown ? 4 * PAGE : PAGE))) {
    const about = [predictionOf(row), `unknown score ${number(data.score[row])}`, data.statuses[data.status[row]]];
    const text = make("span", {}, pathOf(row), make("div", { className: "note" }, about.filter(Boolean).join(" · ")));
    element("results").append(make("button", { onclick: () => explain(row) }, picture(pictures.get(row)), text));
  }
  element("more").hidden = shown >= found.length;
}

function sourcesOf(row) {
  const tile = (src, ...caption) => make("figure", { className: "source" }, picture(src), ...caption);
  const nearest = data.nearest.slice(row * data.each, (row + 1) * data.each).filter((source) => source >= 0);
  const closest = data.names[data.closest[row]];
  const ofItsClass = [...(examples.get(closest) ?? [])].map((src) => tile(src));
  if (data.closest[row] >= data.source_classes) return [`Images that you called ${closest}`, ofItsClass];
  if (!nearest.length) return [`Source examples of ${closest}`, ofItsClass];
  const tiles = nearest.map((source) => {
    const [file, own] = data.sources[source];
    return tile(data.source_pictures[source], make("b", {}, data.names[own]), make("div", {}, file));
  });
  return ["The nearest source images", tiles];
}

function explain(row) {
  const [status, closest] = [data.statuses[data.status[row]], data.names[data.closest[row]]];
  const limit = data.threshold === null ? "" : ` (unknown above ${number(data.threshold)})`;
  const facts = [
    ["Prediction", predictionOf(row) + (status ? ` (${status})` : "")],
    ["Confidence", number(data.confidence[row])],
    ["Closest class", closest],
    ["Runner-up", data.names[data.runner_up[row]]],
    ["Unknown score", number(data.score[row]) + limit],
    ["Its label", data.labels[data.label[row]]],
  ].filter(([, value]) => value !== undefined);
  const [title, tiles] = sourcesOf(row);
  const lacking = !pictures.has(row) || tiles.some((tile) => !tile.querySelector("img"));
  element("detail").replaceChildren(
    make("button", { onclick: () => element("detail").close() }, "Close"),
    make("h3", {}, pathOf(row)),
    picture(pictures.get(row)),
    make("table", {}, ...facts.map(([name, value]) => make("tr", {}, make("th", {}, name), make("td", {}, value)))),
    make("h3", {}, title),
    make("div", { className: "strip" }, ...tiles),
    lacking ? make("p", { className: "note" }, "This page cannot hold every picture. ", make("code", {}, "unida explain"), " draws them for any image.") : "",
  );
  element("detail").showModal();
}

document.addEventListener("click", ({ target }) => {
  const [tile, link] = [target.closest("[data-row]"), target.closest("[data-filter]")];
  if (tile) explain(+tile.dataset.row);
  if (target === element("detail")) target.close();
  if (link) {
    element("filters").reset();
    element(link.dataset.filter).value = link.dataset.value;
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
element("filters").onreset = () => setTimeout(search);
element("more").onclick = showMore;
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((folded) => (folded.open = true)));
search();
