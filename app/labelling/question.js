// The views that ask: a question about one image, and a grid.
const takenOut = new Set(); // The images that the user has taken out of grids.

// What the user does.

function give(name, isNew) {
  const isOut = (image) => view.kind === "grid" && takenOut.has(image);
  const step = {
    kind: "answer",
    images: shownImages().filter((image) => !isOut(image)),
    taken_out: shownImages().filter(isOut),
    covers: view.covers,
    in_audit: view.in_audit,
    name,
    is_new: isNew,
    replaces: view.given,
  };
  send(step, { ...wanted, image: undefined });
}

// The last answer was a digit that turned out to begin a name.
function takeBack(typed) {
  send({ kind: "undo", step: overview.undo.step }, wanted, typed);
}

function toggleTakenOut(place) {
  const image = view.images[place].id;
  if (takenOut.has(image)) takenOut.delete(image);
  else takenOut.add(image);
  tiles.set(place, takenOut.has(image));
  drawConfirm();
}

// Only skipping a question is a step. The same button brings another grid, or goes back from one of the answers.
function skip() {
  if (view.kind === "grid") send(null, { ...wanted, page: (wanted.page ?? 0) + 1, of_class: undefined });
  else if (wanted.image) send(null, { ...wanted, image: undefined });
  else send({ kind: "skip", images: shownImages(), in_audit: view.in_audit });
}

// Drawing.

function drawQuestion(isSameView) {
  const isGrid = view.kind === "grid";
  const classes = overview.classes.map((one) => {
    return { ...one, examples: one.examples.map((image) => pictureAddress("small", image)) };
  });
  chooser.show({ classes, likely: view.likely, given: view.given, onAdding: reopeningWords() }, isSameView);
  if (!isSameView) {
    drawTiles(isGrid ? view.images : []);
    dropFocus();
    scrollTo(0, 0);
  }

  element("picture").hidden = isGrid;
  element("how").hidden = !isGrid;
  element("confirm").hidden = !isGrid;
  element("stop-audit").hidden = !view.in_audit;
  if (isGrid) drawAroundAGrid();
  else drawOneImage(view.images[0]);
  showText("cost", costWords());
}

function drawTiles(images) {
  const tile = ({ id, path }) => ({ src: pictureAddress("small", id), large: pictureAddress("large", id), path });
  tiles.show(images.map(tile));
  for (const [place, { id }] of images.entries()) tiles.set(place, takenOut.has(id));
}

function drawAroundAGrid() {
  element("ask").textContent = gridWords();
  element("about").textContent = "";
  element("skip").textContent = "Another grid";
  drawKeys("Arrows and Space take images out, and + enlarges one. Page Down brings another grid.");
}

function drawOneImage({ id, path, frames }) {
  element("ask").textContent = questionWords();
  element("picture").src = pictureAddress("large", id);
  element("about").textContent = frames > 1 ? `${path} · one of ${frames} nearly identical images` : path;
  element("skip").textContent = wanted.image ? "Back" : "Skip";
  drawKeys("↑ and ↓ choose another, and → skips.");
}

function drawKeys(ofThisView) {
  element("keys").textContent = `Enter takes the marked class. ${ofThisView} Ctrl+Z undoes. [ and ] change the view.`;
}

// Confirm does what Enter does, so it gives the name that was typed or highlighted.
function drawConfirm() {
  if (!isAsking()) return;
  const count = shownImages().filter((image) => !takenOut.has(image)).length;
  const name = chooser.choice?.name;
  const asOther = name && name !== likeliestName() ? ` as “${name}”` : "";
  element("confirm").textContent = `Confirm ${count}${asOther}`;
  element("confirm").disabled = !count || !name;
}

function likeliestName() {
  const [name] = view.likely[0];
  return name;
}

// Words.

function gridWords() {
  const name = likeliestName();
  if (view.reopened) return `You called these unknown before a class was added. Are they all “${name}”?`;
  if (name === UNKNOWN) return "These fit no class. Name them, or confirm them as unknown.";
  return `Are these all “${name}”?`;
}

function questionWords() {
  const { audit } = overview;
  if (view.given) return `You answered “${view.given}”. What is this?`;
  if (view.in_audit && audit) return `Audit, image ${audit.size - audit.left + 1} of ${audit.size}. What is this?`;
  if (view.reopened) return "You called this unknown before a class that it resembles was added. What is it?";
  if (view.taken_out) return "You took this one out. What is it?";
  return "What is this?";
}

// Says what an answer here would cost the audit.
function costWords() {
  const count = view.covers?.length;
  if (!count) return "";
  const takes = `takes ${counted(count, "image")}`;
  const cost = view.kind === "grid" ? `Confirming ${takes} like these` : `Answering ${takes} like this one`;
  const stay = count === 1 ? "It stays a label" : "They stay labels";
  return `${cost} out of the audit, which then has ${overview.audited - count}. ${stay}.`;
}

function reopeningWords() {
  const { answers, audited } = overview.may_reopen;
  if (!answers) return "";
  const inAudit = audited ? `, ${audited} of them in the audit` : "";
  return (
    `A new class reopens up to ${counted(answers, "earlier answer")} of unknown${inAudit}. ` +
    "Those that resemble it are asked again, and do not count until then."
  );
}
