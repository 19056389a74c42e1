// The list of likely classes, with a search over all. Only a click, a shortcut or Enter gives an answer, so half a name
// never does.
class Chooser {
  static LIKELY_KEYS = ["1", "2", "3", "4", "5"];
  static ADDED_KEYS = ["6", "7", "8", "9"]; // The first classes that the user adds keep these.
  static FEW = 6; // So few classes are all shown, since they take no more room than the likely ones and unknown.
  static MOST_SHOWN = 40;
  static ONE_WORD_MS = 500; // Keys so close together are one word, since nobody judges an image so fast.

  options = []; // What is listed. Each has a `name`, and may have a `key` or be `isNew`.
  highlighted = 0; // The place of the option that Enter gives, or -1.
  shortcuts = new Map(); // The name that each key gives.
  lastDigit = null; // The shortcut that gave the last answer, for as long as it may turn out to begin a name.

  // `give(name, isNew)` answers. `takeBack(text)` undoes an answer by a digit that began a name, such as "3d print",
  // and gets what has been typed of that.
  constructor(root, { give, takeBack, onHighlight = () => {} }) {
    Object.assign(this, { give, takeBack, onHighlight });
    this.box = make("input", {
      id: "search",
      type: "text",
      placeholder: "Type to find or add a class",
      ariaLabel: "Find or add a class",
      maxLength: 100,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: false,
      oninput: () => this.onInput(),
    });
    this.allButton = make("button", { id: "every", onclick: () => this.toggleAll() });
    this.hint = make("p", { id: "spelling", className: "note", role: "status" });
    this.list = make("div", { id: "choices" });
    root.append(make("div", { className: "row" }, this.box, this.allButton), this.hint, this.list);
    this.show({ classes: [], likely: [] });
  }

  // Each of the `classes` has a `name`, `examples`, and `added`, its place among those that the user added. `likely`
  // has pairs of a name and its chance, `given` is the image's present answer, and `onAdding` is said where a new class
  // is typed.
  show({ classes, likely, given, onAdding }, keepTyped = false) {
    const highlightedName = this.choice?.name;
    this.classes = new Map(classes.map((one) => [one.name, one]));
    this.likely = new Map(likely);
    this.given = given;
    this.onAdding = onAdding;
    if (!keepTyped) {
      this.clear();
      return;
    }
    this.draw();
    const place = this.options.findIndex((option) => option.name === highlightedName);
    if (place >= 0) this.highlight(place);
  }

  // The option that Enter would give, if any.
  get choice() {
    return this.options[this.highlighted];
  }

  // Drawing.

  clear() {
    this.box.value = "";
    this.box.blur();
    this.showsAll = false;
    this.draw();
  }

  toggleAll() {
    this.showsAll = !this.showsAll;
    this.draw();
  }

  draw() {
    const typed = this.box.value.trim().replace(/\s+/g, " ");
    const names = [...new Set([...this.likely.keys(), ...this.classes.keys()])];
    const { options, hint, highlighted } = typed ? this.found(typed, names) : this.suggested(names);
    this.options = options;
    this.shortcuts = new Map(options.filter(({ key }) => key).map(({ key, name }) => [key, name]));
    this.hint.textContent = hint;
    this.allButton.textContent = this.showsAll ? "Fewer" : "All";
    this.list.replaceChildren(...options.map((option) => this.button(option)));
    this.highlight(highlighted);
  }

  // Gives what to list while nothing is typed.
  suggested(names) {
    const addedKey = (name) => Chooser.ADDED_KEYS[this.classes.get(name)?.added ?? -1];
    const isAlwaysShown = (name) => this.likely.has(name) || addedKey(name) || name === UNKNOWN;
    const shown = this.showsAll || names.length <= Chooser.FEW ? names : names.filter(isAlwaysShown);

    const digitsBeginNames = names.some((name) => /^\d/.test(name));
    const freeKeys = [...Chooser.LIKELY_KEYS];
    const keyFor = (name) => {
      if (name === UNKNOWN) return "?";
      if (digitsBeginNames) return null;
      return addedKey(name) ?? freeKeys.shift();
    };
    const options = shown.slice(0, Chooser.MOST_SHOWN).map((name) => ({ name, key: keyFor(name) }));
    const hint = shown.length > Chooser.MOST_SHOWN ? "Type to find the other classes." : "";
    return { options, hint, highlighted: 0 };
  }

  // Gives what to list for a search. Unless a class has the typed name, the last option adds one.
  found(typed, names) {
    const { same, containing, near } = findNames(typed, names);
    const options = [...same, ...containing, ...near].slice(0, Chooser.MOST_SHOWN).map((name) => ({ name }));
    if (!same.length) options.push({ name: typed, isNew: true });
    if (same.length || containing.length) return { options, hint: "", highlighted: 0 };

    let hint = near.length ? `There is no class “${typed}”. Did you mean “${near[0]}”? Choose below.` : "";
    if (this.onAdding) hint += ` ${this.onAdding}`;
    const highlighted = near.length ? -1 : 0; // Shirt and skirt are both real, so Enter guesses neither.
    return { options, hint, highlighted };
  }

  button({ name, key, isNew }) {
    const onclick = onSingleClick(() => {
      this.lastDigit = null;
      this.give(name, isNew);
    });
    const examples = this.classes.get(name)?.examples ?? [];
    return make(
      "button",
      { className: name === this.given ? "given" : "", onclick },
      make("kbd", { className: key ? "" : "blank" }, key),
      make("span", {}, isNew && "Add the class ", make("b", {}, name), make("small", {}, this.noteOn(name))),
      ...examples.map((src) => make("img", { src, alt: "", loading: "lazy" })),
    );
  }

  // A chance is never shown as 0% or as 100%.
  noteOn(name) {
    const chance = this.likely.get(name);
    const notes = [];
    if (chance >= 0.005) notes.push(`${Math.min(99, Math.round(100 * chance))}%`);
    if (name === this.given) notes.push("your answer");
    else if (name === UNKNOWN) notes.push("none of the classes");
    return notes.join(" · ");
  }

  highlight(place) {
    this.highlighted = place;
    for (const [other, button] of [...this.list.children].entries()) {
      button.ariaCurrent = other === place ? "true" : null;
    }
    this.onHighlight();
  }

  // Typing.

  type(text) {
    this.box.focus();
    this.box.value += text;
    this.onInput();
  }

  // Takes a key as the search box would have.
  edit(key) {
    if (key === "Backspace") {
      this.box.value = this.box.value.slice(0, -1);
      this.type("");
    } else if (key.length === 1) {
      this.type(key);
    }
  }

  // Text that follows a digit at once, and begins no class's name, shows that the digit was no answer.
  onInput() {
    const key = nameKey(this.box.value);
    const beginsWithIt = (name) => nameKey(name).startsWith(key);
    if (this.lastDigit?.isFollowedAtOnce && ![...this.classes.keys()].some(beginsWithIt)) {
      const { digit } = this.lastDigit;
      this.lastDigit = null;
      this.takeBack(digit + this.box.value);
    } else {
      this.draw();
    }
  }

  // Keys.

  // Whether the key gives an answer although nothing has been typed.
  answersBy({ key, target }) {
    if (key === "Enter") return !this.box.value;
    return target !== this.box && this.shortcuts.has(key);
  }

  // Returns whether it has used the key. A key that is held down answers only once, or it would label unseen images.
  press(event) {
    const { key } = event;
    const isTyping = event.target === this.box;
    const endsAWord = key.length > 1 && key !== "Shift" && key !== "Backspace";
    if (endsAWord) this.lastDigit = null;

    if (key === "Escape") {
      this.clear();
    } else if (key === "ArrowDown" || key === "ArrowUp") {
      this.moveHighlight(key === "ArrowDown" ? 1 : -1);
      if (!isTyping) dropFocus();
    } else if (key === "Enter" && (isTyping || event.target === document.body)) {
      if (this.choice && !event.repeat) this.give(this.choice.name, this.choice.isNew);
    } else if (isTyping) {
      return false;
    } else if (this.shortcuts.has(key)) {
      this.lastDigit = key === "?" ? null : { digit: key, time: event.timeStamp };
      if (!event.repeat) this.give(this.shortcuts.get(key));
    } else {
      this.startSearch(event);
      return key === "/"; // The browser types any other key into the box.
    }
    return true;
  }

  moveHighlight(step) {
    this.highlight(clamp(this.highlighted + step, 0, this.options.length - 1));
    this.list.children[this.highlighted]?.scrollIntoView({ block: "nearest" });
  }

  // "Dead" is an accent that waits for its letter, and "Process" is a key of an input method.
  startSearch({ key, timeStamp }) {
    const isText = key.length === 1 || key === "Dead" || key === "Process";
    if (!isText) return;
    if (this.lastDigit) this.lastDigit.isFollowedAtOnce = timeStamp - this.lastDigit.time < Chooser.ONE_WORD_MS;
    if (key !== " ") this.box.focus();
  }
}
