"use strict";
const element = (id) => document.getElementById(id);
const review = JSON.parse(element("review").textContent);
const examples = new Map(review.examples);
const ofGroup = Boolean(review.rows[0].label);
const last = review.rows.length - 1;
const unkept = new Map(); // The labels that the browser would not store.
let keys = new Map();
let at = 0;
let message = "";

// Each image has its own entry, and is read afresh, so that one tab never writes over another's labels.
const entry = (place) => `unida-review-${review.key}-${review.rows[place].fingerprint}-${review.rows[place].path}`;

function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

function labelOf(place) {
  return unkept.get(place) ?? attempt(() => localStorage.getItem(entry(place))) ?? review.rows[place].label ?? "";
}

function setLabel(label) {
  const kept = attempt(() => localStorage.setItem(entry(at), label) ?? true);
  kept ? unkept.delete(at) : unkept.set(at, label);
}

function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The second click of a double click would land on an image that nobody has looked at.
const once = (action) => (event) => event.detail > 1 || action();

function choice(key, name, label) {
  const pictures = (examples.get(name) ?? []).map((src) => make("img", { src, alt: "" }));
  const shortcuts = [key, ...(name === (label || review.rows[at].prediction) ? ["Enter"] : [])];
  shortcuts.forEach((shortcut) => keys.set(shortcut.toLowerCase(), () => give(name)));
  return make(
    "button",
    { className: name === label ? "given" : "", onclick: once(() => give(name)) },
    ...shortcuts.map((shortcut) => make("kbd", {}, shortcut)),
    make("b", {}, name),
    name === review.unknown ? ": none of the classes" : "",
    make("div", {}, ...pictures),
  );
}

function show() {
  const labels = review.rows.map((_, place) => labelOf(place));
  const [row, label, done] = [review.rows[at], labels[at], labels.filter(Boolean).length];
  const newNames = [...new Set(labels)].filter((name) => name && name !== review.unknown && !review.classes.includes(name));
  keys = new Map([
    ["arrowleft", () => go(at - 1)],
    ["arrowright", () => go(at + 1)],
    ["delete", clear],
    ["backspace", clear],
    ["n", nextUnlabelled],
    ["s", save],
    ["/", () => element("other").focus()],
  ]);
  const few = review.classes.length <= 5 ? review.classes : [];
  const names = [...new Set([row.closest, row.runner_up, ...few, row.label, label, ...newNames, row.group_name])];
  const offered = names.filter((name) => name && name !== review.unknown).slice(0, 9);
  const buttons = offered.map((name, place) => choice(String(place + 1), name, label));
  buttons.splice(row.prediction === review.unknown ? 0 : 2, 0, choice("U", review.unknown, label));
  element("choices").replaceChildren(...buttons);
  element("names").replaceChildren(...[...review.classes, ...newNames].map((value) => make("option", { value })));
  element("place").textContent = `Image ${at + 1} of ${labels.length}`;
  element("progress").textContent = `${done} of ${labels.length} labelled`;
  element("finished").hidden = done < labels.length || (ofGroup && at < last);
  element("save").className = done === labels.length ? "done" : "";
  element("picture").src = review.pictures[at] ?? "data:,";
  element("path").textContent = row.path;
  const group = row.group ? `, group ${row.group}${row.group_name ? ` (${row.group_name})` : ""}` : "";
  element("about").textContent = `${label ? `Your label: ${label}. ` : ""}Predicted: ${row.prediction}${group}.`;
  element("hint").textContent = unkept.size ? "This browser does not keep your labels. Save before you leave the page." : message;
  [...element("jumps").children].forEach((button, place) => {
    button.className = labels[place] ? "given" : "";
    button.title = labels[place] || "no label yet";
    button.ariaCurrent = place === at ? "true" : null;
  });
}

// Whatever is in the box becomes this image's label before anything else happens.
function takeTyped() {
  const typed = element("other").value.trim();
  const spelt = [...review.classes, review.unknown].find((name) => name.toLowerCase() === typed.toLowerCase());
  if (typed) setLabel(review.classes.includes(typed) ? typed : spelt ?? typed);
  element("other").value = "";
  return Boolean(typed);
}

function go(place) {
  takeTyped();
  at = Math.min(last, Math.max(0, place));
  message = "";
  attempt(() => sessionStorage.setItem(review.key, at));
  show();
  document.activeElement.blur(); // Or Enter would press the last button again.
  scrollTo(0, 0);
}

function give(label) {
  element("other").value = "";
  setLabel(label);
  at === last ? nextUnlabelled() : go(at + 1);
}

function nextUnlabelled() {
  takeTyped();
  const places = review.rows.map((_, step) => (at + 1 + step) % review.rows.length);
  go(places.find((place) => !labelOf(place)) ?? at);
}

function clear() {
  if (ofGroup) return give(review.unknown);
  element("other").value = "";
  setLabel("");
  go(at);
}

function save() {
  takeTyped();
  const column = review.columns.indexOf("label");
  // A spreadsheet would run text that starts like a formula. The other cells were guarded when they were written.
  const guarded = (text) => (/^[' ]*[=+\-@\t\r]/.test(text) ? `'${text}` : text);
  const rows = review.cells.map((cells, place) => cells.map((cell, n) => (n === column ? guarded(labelOf(place)) : cell)));
  const quoted = (cell) => `"${String(cell ?? "").replaceAll('"', '""')}"`;
  const text = [review.columns, ...rows].map((cells) => cells.map(quoted).join(",") + "\r\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  make("a", { href, download: review.file }).click();
  message = `${review.file} is in this browser's downloads.`;
  show();
  document.activeElement.blur();
}

document.addEventListener("keydown", (event) => {
  if (event.target === element("other")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const action = keys.get(event.key.toLowerCase());
  const onButton = event.key === "Enter" && event.target instanceof HTMLButtonElement;
  if (action && !onButton && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action(); // A held key would label unseen images.
  }
});
element("typing").onsubmit = (event) => {
  event.preventDefault();
  if (takeTyped()) give(labelOf(at));
};
element("save").onclick = once(save);
element("back").onclick = () => go(at - 1);
element("next").onclick = () => go(at + 1);
element("clear").onclick = once(clear);
element("open")?.addEventListener("click", nextUnlabelled);
element("jumps").append(...review.rows.map((_, place) => make("button", { onclick: () => go(place) }, place + 1)));
addEventListener("storage", show);
addEventListener("pagehide", takeTyped);
addEventListener("beforeunload", (event) => unkept.size && event.preventDefault());
go(Number(attempt(() => sessionStorage.getItem(review.key)) ?? review.rows.findIndex((_, place) => !labelOf(place))));
