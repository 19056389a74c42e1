// The views that list things: the answers, the classes and the steps.
const SLIPS = "\0slips";
const thumbnail = (image) => make("img", { src: address("small", image), alt: "", loading: "lazy" });

function pager(pages) {
  const at = wanted.page ?? 0;
  const turn = (words, page) =>
    make("button", { id: `to-${words}`, disabled: page < 0 || page >= pages, onclick: () => send(null, { ...wanted, page }) }, words);
  return pages > 1 && make("div", { className: "row" }, turn("Newer", at - 1), `Page ${at + 1} of ${pages}`, turn("Older", at + 1));
}

function answersView({ images, pages }) {
  const answered = overview.classes.filter((one) => one.answers).map(({ name, answers }) => [name, `${name} (${answers})`]);
  const kinds = [[null, "All answers"], [SLIPS, `To look at again (${overview.slips})`], ...answered];
  const options = kinds.map(([kind, words]) => make("option", { selected: kind === (wanted.of_class ?? null) }, words));
  const onchange = (event) => send(null, { name: "answers", of_class: kinds[event.target.selectedIndex][0] });
  const tile = ({ id, path, label, instead }) =>
    make(
      "button",
      { id: `answer-${id}`, className: instead ? "tile slip" : "tile", title: path, onclick: () => send(null, { ...wanted, image: id }) },
      thumbnail(id),
      make("span", {}, instead ? `${label}, or ${instead}?` : label),
    );
  const words = wanted.of_class === SLIPS ? "Your other answers speak against these. They may well be right." : "The latest come first.";
  return [
    make("select", { id: "kinds", ariaLabel: "Which answers to show", onchange }, ...options),
    make("p", { className: "note" }, images.length ? `${words} Choose one to change it.` : "There are none."),
    make("div", { className: "tiles" }, ...images.map(tile)),
    pager(pages),
  ];
}

// A form for a name. `verb` says what submitting it would do, if anything. A near miss is pointed out as it is typed.
function nameForm(value, label, verb, step, ...beside) {
  const others = overview.classes.map((one) => one.name).filter((name) => name !== value);
  const box = make("input", { defaultValue: value, ariaLabel: label, placeholder: label, maxLength: 100, autocomplete: "off" });
  const [button, hint] = [make("button"), make("span", { className: "note", role: "status" })];
  box.oninput = () => {
    const typed = box.value.trim();
    const { same, near } = typed && typed !== value ? findNames(typed, others) : { same: [], near: [] };
    const isUnknown = same[0] === UNKNOWN;
    button.textContent = verb(isUnknown ? undefined : same[0]);
    button.disabled = !typed || typed === value || isUnknown;
    hint.textContent = !same.length && near.length ? `Did you mean “${near[0]}”?` : "";
    if (isUnknown) hint.textContent = "Unknown is no class, so no class can take its name.";
  };
  if (value) Object.assign(button, { textContent: verb(), disabled: true });
  else box.oninput();
  const onsubmit = (event) => (event.preventDefault(), button.disabled || send(step(box.value.trim())));
  return make("form", { className: "line", onsubmit }, box, button, hint, ...beside);
}

function classesView() {
  const size = (name) => {
    const note = make("span", {}, sizeWords(name));
    note.dataset.sizeOf = name;
    return note;
  };
  const line = ({ name, answers, examples }) =>
    nameForm(
      name,
      `Name of ${name}`,
      (same) => (same ? `Merge into ${same}` : "Rename"),
      (typed) => ({ kind: "rename", old: name, name: typed }),
      make("span", { className: "note pushed" }, size(name), counted(answers, "answer")),
      ...examples.map(thumbnail),
    );
  return [
    nameForm("", "A new class", () => "Add", (name) => ({ kind: "add", name })),
    make("p", { className: "note" }, "To merge two classes, give one the name of the other. A new class needs an answer to be learnt."),
    ...overview.classes.filter((one) => one.name !== UNKNOWN).map(line),
  ];
}

function historyView({ steps, pages }) {
  const line = ({ step, words, images, undone }) =>
    make(
      "div",
      { className: undone ? "line undone" : "line" },
      make("button", { id: `step-${step}`, onclick: once(() => send({ kind: undone ? "redo" : "undo", step })) }, undone ? "Redo" : "Undo"),
      make("span", {}, words),
      ...images.map(thumbnail),
    );
  return [!steps.length && make("p", { className: "note" }, "There is no step yet."), ...steps.map(line), pager(pages)];
}
