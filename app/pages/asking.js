// What `unida label` and `unida review` share: choosing a class, and a grid of images. Names only ever become text.
"use strict";
const UNKNOWN = "unknown";
const element = (id) => document.getElementById(id);

function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

// The second click of a double click would land on an image that nobody has looked at.
const once = (action) => (event) => event.detail > 1 || action();

// As unida compares names: without case, spaces, "_", or the "-" and "+" between words.
const nameKey = (name) =>
  name.normalize("NFKC").toLowerCase().replace(/[\s_]/g, "").replace(/(?<=[^+-])[+-]+(?=[^+-])/g, "");

// How many letters must be added, dropped, changed or swapped.
function slipsBetween(first, second) {
  const table = Array.from({ length: first.length + 1 }, (_, row) => [row]);
  table[0] = Array.from({ length: second.length + 1 }, (_, column) => column);
  for (let i = 1; i <= first.length; i++) {
    for (let j = 1; j <= second.length; j++) {
      const swapped = i > 1 && j > 1 && first[i - 1] === second[j - 2] && first[i - 2] === second[j - 1];
      const changed = table[i - 1][j - 1] + (first[i - 1] !== second[j - 1]);
      table[i][j] = Math.min(changed, table[i - 1][j] + 1, table[i][j - 1] + 1, swapped ? table[i - 2][j - 2] + 1 : changed);
    }
  }
  return table[first.length][second.length];
}

// The names that are the typed text, that hold it, and that it may be a misspelling of.
function findNames(typed, names) {
  const key = nameKey(typed);
  const same = names.includes(typed) ? [typed] : names.filter((name) => nameKey(name) === key);
  const others = names.filter((name) => !same.includes(name));
  const place = (name) => nameKey(name).indexOf(key);
  const holding = others.filter((name) => place(name) >= 0).sort((a, b) => Math.sign(place(a)) - Math.sign(place(b)));
  const allowed = key.length < 3 ? 0 : key.length < 6 ? 1 : 2;
  const isNear = (other) => Math.abs(other.length - key.length) <= allowed && slipsBetween(key, other) <= allowed;
  return { same, holding, near: others.filter((name) => place(name) < 0 && isNear(nameKey(name))) };
}

// The likely classes, with a search over all. Only a click, a key or Enter gives an answer, so half a name never does.
class Chooser {
  static RANKED_KEYS = ["1", "2", "3", "4", "5"];
  static OWN_KEYS = ["6", "7", "8", "9"]; // The first classes that the user adds keep these.
  static MOST_SHOWN = 40;
  static ONE_WORD = 500; // Keys within so many milliseconds are one word, since nobody judges an image so fast.

  // `takeBack` is for an answer by a digit that turns out to begin a name. It gets what has been typed of that.
  constructor(root, { give, takeBack, marked = () => {} }) {
    Object.assign(this, { give, takeBack, marked });
    this.box = make("input", { id: "search", type: "text", placeholder: "Type to find or add a class", maxLength: 100 });
    Object.assign(this.box, { ariaLabel: "Find or add a class", autocomplete: "off", autocapitalize: "off", spellcheck: false });
    this.hint = make("p", { id: "spelling", className: "note", role: "status" });
    this.list = make("div", { id: "choices" });
    this.every = make("button", { id: "every", onclick: () => ((this.showsAll = !this.showsAll), this.draw()) });
    root.append(make("div", { className: "row" }, this.box, this.every), this.hint, this.list);
    this.box.oninput = () => this.typed();
    this.show({ classes: [], likely: [] });
  }

  // A class has a `name`, `examples`, and `added`, its place among the user's own. `likely` has names and chances.
  // `onAdding` is said where a new class is typed.
  show({ classes, likely, given, onAdding }, keepTyped = false) {
    const chosen = this.choice?.name;
    Object.assign(this, { classes: new Map(classes.map((one) => [one.name, one])), likely: new Map(likely), given, onAdding });
    if (!keepTyped) return this.clear();
    this.draw();
    const place = this.options.findIndex((option) => option.name === chosen);
    if (place >= 0) this.mark(place);
  }

  // What Enter would give.
  get choice() {
    return this.options?.[this.at];
  }

  type(text) {
    this.box.focus();
    this.box.value += text;
    this.typed();
  }

  // As the search box would take the key.
  edit(key) {
    if (key === "Backspace") this.box.value = this.box.value.slice(0, -1);
    if (key === "Backspace" || key.length === 1) this.type(key.length === 1 ? key : "");
  }

  typed() {
    const key = nameKey(this.box.value);
    const { digit, leadsOn } = this.lastDigit ?? {};
    if (!leadsOn || [...this.classes.keys()].some((name) => nameKey(name).startsWith(key))) return this.draw();
    this.lastDigit = null;
    this.takeBack(digit + this.box.value);
  }

  clear() {
    this.box.value = "";
    this.box.blur();
    this.showsAll = false;
    this.draw();
  }

  draw() {
    const typed = this.box.value.trim().replace(/\s+/g, " ");
    const names = [...new Set([...this.likely.keys(), ...this.classes.keys()])];
    this.hint.textContent = "";
    this.at = 0;
    this.keys = new Map();
    this.options = typed ? this.found(typed, names) : this.suggested(names);
    this.every.textContent = this.showsAll ? "Fewer" : "All";
    this.list.replaceChildren(...this.options.map((option) => this.button(option)));
    this.mark(this.at);
  }

  suggested(names) {
    const ownKey = (name) => Chooser.OWN_KEYS[this.classes.get(name)?.added ?? -1];
    const few = this.showsAll || names.length <= 6;
    const shown = names.filter((name) => few || this.likely.has(name) || ownKey(name) || name === UNKNOWN);
    if (shown.length > Chooser.MOST_SHOWN) this.hint.textContent = "Type to find the other classes.";
    // Where a name starts with a digit, digits are typed like letters.
    const digitsAreKeys = !names.some((name) => /^\d/.test(name));
    const ranked = [...Chooser.RANKED_KEYS];
    return shown.slice(0, Chooser.MOST_SHOWN).map((name) => {
      const key = name === UNKNOWN ? "?" : digitsAreKeys && (ownKey(name) ?? ranked.shift());
      if (key) this.keys.set(key, name);
      return { name, key };
    });
  }

  found(typed, names) {
    const { same, holding, near } = findNames(typed, names);
    const options = [...same, ...holding, ...near].slice(0, Chooser.MOST_SHOWN).map((name) => ({ name }));
    if (!same.length && !holding.length && near.length) {
      this.at = -1; // Shirt and skirt are both real, so Enter guesses neither.
      this.hint.textContent = `There is no class “${typed}”. Did you mean “${near[0]}”? Choose below.`;
    }
    if (!same.length && !holding.length && this.onAdding) this.hint.append(` ${this.onAdding}`);
    return same.length ? options : [...options, { name: typed, isNew: true }];
  }

  button({ name, key, isNew }) {
    const chance = this.likely.get(name);
    const examples = (this.classes.get(name)?.examples ?? []).map((src) => make("img", { src, alt: "", loading: "lazy" }));
    const note = name === this.given ? "your answer" : name === UNKNOWN ? "none of the classes" : "";
    const notes = [chance >= 0.005 && `${Math.min(99, Math.round(100 * chance))}%`, note].filter(Boolean).join(" · ");
    const words = make("span", {}, isNew && "Add the class ", make("b", {}, name), make("small", {}, notes));
    const properties = { className: name === this.given ? "given" : "", onclick: once(() => ((this.lastDigit = null), this.give(name, isNew))) };
    return make("button", properties, make("kbd", { className: key ? "" : "blank" }, key), words, ...examples);
  }

  mark(place) {
    this.at = place;
    [...this.list.children].forEach((button, other) => (button.ariaCurrent = other === place ? "true" : null));
    this.marked();
  }

  // Whether the key gives an answer although nothing has been typed.
  answersBy({ key, target }) {
    return key === "Enter" ? !this.box.value : target !== this.box && this.keys.has(key);
  }

  // Whether it has used the key. A letter always goes to the search.
  press(event) {
    const typing = event.target === this.box;
    if (event.key.length > 1 && !["Shift", "Backspace"].includes(event.key)) this.lastDigit = null;
    if (event.key === "Escape") this.clear();
    else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      this.mark(Math.max(0, Math.min(this.options.length - 1, this.at + (event.key === "ArrowDown" ? 1 : -1))));
      this.list.children[this.at]?.scrollIntoView({ block: "nearest" });
      if (!typing) document.activeElement.blur();
    } else if (event.key === "Enter" && (typing || event.target === document.body)) {
      if (this.choice && !event.repeat) this.give(this.choice.name, this.choice.isNew); // A held key would label unseen images.
    } else if (!typing && this.keys.has(event.key)) {
      this.lastDigit = event.key === "?" ? null : { digit: event.key, at: event.timeStamp };
      if (!event.repeat) this.give(this.keys.get(event.key));
    } else {
      const starts = event.key.length === 1 || ["Dead", "Process"].includes(event.key);
      if (!typing && starts && this.lastDigit) this.lastDigit.leadsOn = event.timeStamp - this.lastDigit.at < Chooser.ONE_WORD;
      if (!typing && starts && event.key !== " ") this.box.focus();
      return !typing && event.key === "/";
    }
    return true;
  }
}

// Images side by side. A click, or Space, takes one out or puts it back. Its corner, or +, enlarges it.
class Tiles {
  constructor(root, toggle, moved = () => {}) {
    Object.assign(this, { root, toggle, moved, at: -1 });
    this.enlarged = make("dialog", { id: "enlarged", onclick: () => this.enlarged.close() });
    document.body.append(this.enlarged);
  }

  enlarge(place) {
    const { src, large, path } = this.images[place];
    this.enlarged.replaceChildren(make("img", { src: large ?? src ?? "data:,", alt: "" }), make("p", { className: "note clipped" }, path));
    this.enlarged.showModal();
  }

  // An image has a `src` and a `path`, and may have a `large` source.
  show(images) {
    Object.assign(this, { images, at: -1 });
    this.enlarged.close();
    const tile = ({ src, path }, place) => {
      const onclick = () => (this.move(place), this.toggle(place), document.activeElement.blur());
      const picture = make("img", { src: src ?? "data:,", alt: path, loading: place < 48 ? "eager" : "lazy" });
      const corner = make("i", { className: "enlarge", title: "Enlarge", onclick: (event) => (event.stopPropagation(), this.enlarge(place)) }, "+");
      return make("button", { className: "tile", title: path, tabIndex: -1, onclick }, picture, corner, make("span"));
    };
    this.root.replaceChildren(...images.map(tile));
  }

  set(place, isOut, caption = "") {
    this.root.children[place].ariaPressed = String(isOut);
    this.root.children[place].lastChild.textContent = caption;
  }

  move(place) {
    if (this.at >= 0) this.root.children[this.at].ariaCurrent = null;
    this.at = Math.max(0, Math.min(this.root.children.length - 1, place));
    this.root.children[this.at].ariaCurrent = "true";
    this.root.children[this.at].scrollIntoView({ block: "nearest" });
    this.moved(this.at);
  }

  press(event) {
    if (this.enlarged.open) return this.enlarged.close(), document.activeElement.blur(), true;
    if (event.target instanceof HTMLInputElement) return false;
    const columns = getComputedStyle(this.root).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (step) {
      document.activeElement.blur();
      this.move(this.at < 0 ? 0 : this.at + step);
    } else if (event.key === " " && event.target === document.body) {
      if (this.at < 0) this.move(0);
      if (!event.repeat) this.toggle(this.at);
    } else if (event.key === "+" && this.at >= 0) this.enlarge(this.at);
    else return false;
    return true;
  }
}

// `press` says whether it has used a key. `commands` are the actions for Ctrl, or ⌘, with a letter.
function listenToKeys(press, commands) {
  document.addEventListener("keydown", (event) => {
    const held = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    const command = held && !event.altKey && !event.shiftKey && commands[event.key.toLowerCase()];
    if (event.isComposing || (held && !command)) return;
    if (command ? command(event) : press(event)) event.preventDefault();
  });
}
