"use strict";
const element = (id) => document.getElementById(id);
const review = JSON.parse(element("review").textContent);
const examples = new Map(review.examples);
const storageKey = `unida-review-${review.key}`;
let work = { labels: review.rows.map((row) => row.label ?? ""), at: 0 };
let keeps = true;
let keys = new Map();
try {
  work = JSON.parse(localStorage.getItem(storageKey)) ?? work;
} catch {
  keeps = false;
}

function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function choice(key, name) {
  const row = review.rows[work.at];
  const predicted = name === (row.label ?? row.prediction);
  const pictures = (examples.get(name) ?? []).map((src) => make("img", { src, alt: "" }));
  const shortcuts = [key, ...(predicted ? ["Enter"] : [])].filter(Boolean);
  shortcuts.forEach((shortcut) => keys.set(shortcut.toLowerCase(), () => give(name)));
  return make(
    "button",
    { className: name === work.labels[work.at] ? "given" : "", onclick: () => give(name) },
    ...shortcuts.map((shortcut) => make("kbd", {}, shortcut)),
    make("b", {}, name),
    name === review.unknown ? ": none of the classes" : "",
    make("div", {}, ...pictures),
  );
}

function newNames() {
  return [...new Set(work.labels)].filter((name) => name && name !== review.unknown && !review.classes.includes(name));
}

function show() {
  const row = review.rows[work.at];
  const label = work.labels[work.at];
  const done = work.labels.filter(Boolean).length;
  keys = new Map([
    ["arrowleft", () => go(-1)],
    ["arrowright", () => go(1)],
    ["delete", clear],
    ["backspace", clear],
    ["s", save],
    ["/", () => element("other").focus()],
  ]);
  const names = [...new Set([row.closest, row.runner_up, row.label, label, ...newNames(), row.group_name])];
  if (review.classes.length <= 5) names.splice(2, 0, ...review.classes);
  const offered = [...new Set(names)].filter((name) => name && name !== review.unknown).slice(0, 9);
  const buttons = offered.map((name, place) => choice(String(place + 1), name));
  buttons.splice(row.prediction === review.unknown ? 0 : 2, 0, choice("U", review.unknown));
  element("choices").replaceChildren(...buttons);
  element("names").replaceChildren(...[...review.classes, ...newNames()].map((value) => make("option", { value })));
  element("place").textContent = `Image ${work.at + 1} of ${review.rows.length}`;
  element("progress").textContent = `${done} of ${review.rows.length} labelled`;
  element("save").className = done === review.rows.length ? "done" : "";
  element("picture").src = review.pictures[work.at] ?? "data:,";
  element("path").textContent = row.path;
  const group = row.group ? `, group ${row.group}${row.group_name ? ` (${row.group_name})` : ""}` : "";
  element("about").textContent = `Predicted: ${row.prediction}${group}.${label ? ` Your label: ${label}.` : ""}`;
  try {
    localStorage.setItem(storageKey, JSON.stringify(work));
  } catch {
    keeps = false;
  }
  element("hint").textContent = keeps ? "" : "This browser does not keep your labels. Save before you leave the page.";
  document.activeElement.blur(); // Or Enter would press the last button again.
}

function go(step) {
  work.at = Math.min(review.rows.length - 1, Math.max(0, work.at + step));
  element("other").value = "";
  show();
}

function give(label) {
  work.labels[work.at] = label;
  go(1);
}

function clear() {
  work.labels[work.at] = "";
  show();
}

function save() {
  const column = review.columns.indexOf("label");
  // A spreadsheet would run text that starts like a formula. The other cells were guarded when they were written.
  const guarded = (text) => (/^[' ]*[=+\-@\t\r]/.test(text) ? `'${text}` : text);
  const rows = review.cells.map((cells, row) => cells.map((cell, at) => (at === column ? guarded(work.labels[row]) : cell)));
  const quoted = (cell) => `"${String(cell ?? "").replaceAll('"', '""')}"`;
  const text = [review.columns, ...rows].map((cells) => cells.map(quoted).join(",") + "\r\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  make("a", { href, download: review.file }).click();
  element("hint").textContent = `${review.file} is in this browser's downloads.`;
}

document.addEventListener("keydown", (event) => {
  if (event.target === element("other")) {
    const typed = event.target.value.trim();
    const spelt = [...review.classes, review.unknown].find((name) => name.toLowerCase() === typed.toLowerCase());
    if (event.key === "Enter" && typed && !event.isComposing) give(review.classes.includes(typed) ? typed : spelt ?? typed);
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const action = keys.get(event.key.toLowerCase());
  const onButton = event.key === "Enter" && event.target instanceof HTMLButtonElement;
  if (action && !onButton && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    action();
  }
});
element("save").onclick = save;
element("back").onclick = () => go(-1);
element("next").onclick = () => go(1);
element("clear").onclick = clear;
show();
