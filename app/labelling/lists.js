// The views that list things: the answers, the classes and the steps. Each function gives the elements of its view.
const LISTS = { answers: answersList, classes: classesList, history: historyList };
const SLIPS = "\0slips"; // As in views.py.

// Empties the list if the view is of another kind. A control that has an id keeps the focus.
function drawList(isSameView) {
  const focused = document.activeElement;
  const isInUse = isSameView && focused.matches("#listing input, #listing select");
  if (isInUse) return;
  const list = LISTS[view.kind];
  const elements = list ? list(view) : [];
  element("listing").replaceChildren(...elements);
  if (list) element(focused.id)?.focus();
}

function thumbnail(image) {
  return make("img", { src: pictureAddress("small", image), alt: "", loading: "lazy" });
}

function note(words) {
  return make("p", { className: "note" }, words);
}

function pager(pages) {
  if (pages <= 1) return [];
  const current = wanted.page ?? 0;
  const button = (words, page) => {
    const onclick = () => send(null, { ...wanted, page });
    return make("button", { id: `to-${words}`, disabled: page < 0 || page >= pages, onclick }, words);
  };
  const place = `Page ${current + 1} of ${pages}`;
  return [make("div", { className: "row" }, button("Newer", current - 1), place, button("Older", current + 1))];
}

// Answers.

function answersList({ images, pages }) {
  const ofSlips = "Your other answers speak against these. They may well be right.";
  const words = wanted.of_class === SLIPS ? ofSlips : "The latest come first.";
  return [
    answersFilter(),
    note(images.length ? `${words} Choose one to change it.` : "There are none."),
    make("div", { className: "tiles" }, ...images.map(answerTile)),
    ...pager(pages),
  ];
}

function answersFilter() {
  const answered = overview.classes.filter((one) => one.answers);
  const filters = [
    { ofClass: null, words: "All answers" },
    { ofClass: SLIPS, words: `To look at again (${overview.slips})` },
    ...answered.map(({ name, answers }) => ({ ofClass: name, words: `${name} (${answers})` })),
  ];
  const chosen = wanted.of_class ?? null;
  const options = filters.map(({ ofClass, words }) => make("option", { selected: ofClass === chosen }, words));
  const onchange = (event) => send(null, { name: "answers", of_class: filters[event.target.selectedIndex].ofClass });
  return make("select", { id: "kinds", ariaLabel: "Which answers to show", onchange }, ...options);
}

// `instead` is the class that the other answers suggest, if this one looks like a slip.
function answerTile({ id, path, label, instead }) {
  const onclick = () => send(null, { ...wanted, image: id });
  return make(
    "button",
    { id: `answer-${id}`, className: instead ? "tile slip" : "tile", title: path, onclick },
    thumbnail(id),
    make("span", {}, instead ? `${label}, or ${instead}?` : label),
  );
}

// Classes.

function classesList() {
  const newClass = nameForm({
    name: "",
    label: "A new class",
    verb: () => "Add",
    step: (typed) => ({ kind: "add", name: typed }),
  });
  return [
    newClass,
    note("To merge two classes, give one the name of the other. A new class needs an answer to be learnt."),
    ...overview.classes.filter((one) => one.name !== UNKNOWN).map(classLine),
  ];
}

function classLine({ name, answers, examples }) {
  const form = nameForm({
    name,
    label: `Name of ${name}`,
    verb: (existing) => (existing ? `Merge into ${existing}` : "Rename"),
    step: (typed) => ({ kind: "rename", old: name, name: typed }),
  });
  const size = make("span", {}, sizeWords(name));
  size.dataset.sizeOf = name; // drawCounts finds it by this.
  form.append(make("span", { className: "note pushed" }, size, counted(answers, "answer")), ...examples.map(thumbnail));
  return form;
}

// A form that starts with a `name` in its box, and points out a near miss as it is typed. `verb` gives its button's
// words, from the class that has the typed name already, if one does. `step` gives the step to send for a typed name.
function nameForm({ name, label, verb, step }) {
  const others = overview.classes.map((one) => one.name).filter((other) => other !== name);
  const box = make("input", {
    defaultValue: name,
    ariaLabel: label,
    placeholder: label,
    maxLength: 100,
    autocomplete: "off",
  });
  const button = make("button", { disabled: true }, verb());
  const hint = make("span", { className: "note", role: "status" });

  box.oninput = () => {
    const typed = box.value.trim();
    const isChanged = typed !== "" && typed !== name;
    const { same, near } = findNames(typed, isChanged ? others : []);
    const [existing] = same;
    const isUnknown = existing === UNKNOWN;
    button.textContent = isUnknown ? verb() : verb(existing);
    button.disabled = !isChanged || isUnknown;
    if (isUnknown) hint.textContent = "Unknown is no class, so no class can take its name.";
    else if (!existing && near.length) hint.textContent = `Did you mean “${near[0]}”?`;
    else hint.textContent = "";
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (!button.disabled) send(step(box.value.trim()));
  };
  return make("form", { className: "line", onsubmit }, box, button, hint);
}

// History.

function historyList({ steps, pages }) {
  const lines = steps.length ? steps.map(stepLine) : [note("There is no step yet.")];
  return [...lines, ...pager(pages)];
}

function stepLine({ step, words, images, undone }) {
  const onclick = onSingleClick(() => send({ kind: undone ? "redo" : "undo", step }));
  return make(
    "div",
    { className: undone ? "line undone" : "line" },
    make("button", { id: `step-${step}`, onclick }, undone ? "Redo" : "Undo"),
    make("span", {}, words),
    ...images.map(thumbnail),
  );
}
