// Each request takes at most one step, and brings the view to show next. What another tab does never changes that view.
const VIEWS = [...document.querySelectorAll("nav button")];
const LOOK_EVERY = 2000; // Milliseconds.
const isBusy = () => document.body.ariaBusy === "true";
const isAsking = () => view.kind === "question" || view.kind === "grid";
const shownImages = () => (isAsking() ? view.images.map((image) => image.id) : []);
const takenOut = new Set();
const earlyKeys = []; // Those that were pressed while a step was being saved.
let wanted = { name: VIEWS.some((tab) => `#${tab.dataset.view}` === location.hash) ? location.hash.slice(1) : "audit" };
let overview;
let view = {};
let sent = 0;
let isCutOff = false;

function give(name, isNew) {
  const images = shownImages();
  const out = view.kind === "grid" ? images.filter((image) => takenOut.has(image)) : [];
  const asked = { images: images.filter((image) => !out.includes(image)), taken_out: out, covers: view.covers, in_audit: view.in_audit };
  send({ kind: "answer", ...asked, name, is_new: isNew, replaces: view.given }, { ...wanted, image: undefined });
}

// The last answer was a digit that turned out to begin a name.
async function takeBack(typed) {
  await send({ kind: "undo", step: overview.undo.step }, wanted, typed);
}

const chooser = new Chooser(element("chooser"), { give, takeBack, marked: () => isAsking() && drawConfirm() });
const tiles = new Tiles(element("tiles"), (place) => {
  const image = view.images[place].id;
  takenOut.delete(image) || takenOut.add(image);
  tiles.set(place, takenOut.has(image));
  drawConfirm();
});

// Nothing on the page changes until the server has the step on disk.
async function send(step, next = wanted, typed = "") {
  if (isBusy()) return;
  document.body.ariaBusy = "true";
  sent++;
  if (step?.kind === "finish") say("Writing the run…");
  const reply = await post({ step, view: next });
  if (reply.error) await recover(reply);
  else await arrive(reply, next);
  document.body.ariaBusy = "false";
  if (typed) chooser.type(typed);
  pressEarlyKeys();
}

async function arrive(reply, next) {
  if (reply.view.kind === "question") await make("img", { src: address("large", reply.view.images[0].id) }).decode().catch(() => {});
  remember({ ...next, name: reply.view.name ?? next.name });
  overview = reply.overview;
  view = reply.view;
  complain(reply.notice);
  draw(false);
}

// The view stays, with what another tab has made of its image or its classes.
async function recover({ error, gone }) {
  earlyKeys.length = 0;
  const again = view.kind === "question" ? { ...wanted, image: view.images[0].id } : undefined;
  const reply = gone ? {} : await post({ view: again, holds: shownImages() });
  overview = reply.overview ?? overview;
  if (isAsking()) {
    view = { ...view, ...reply.view };
    const exists = ([name]) => overview.classes.some((one) => one.name === name);
    view.likely = view.likely.some(exists) ? view.likely.filter(exists) : [[UNKNOWN, null]];
  }
  if (overview) draw(true);
  complain(error, gone);
}

// Back returns to the view before.
function remember(next) {
  const isElsewhere = view.kind && (next.name !== history.state?.name || (next.image && !history.state?.image));
  history[isElsewhere ? "pushState" : "replaceState"](next, "", `#${next.name}`);
  wanted = next;
}

// This keeps the tab's images its own, and brings what the other tabs have done.
async function look() {
  const before = sent;
  const reply = isBusy() ? null : await post({ view: isAsking() ? undefined : wanted, holds: [...shownImages(), ...(view.covers ?? [])] });
  if (reply && sent === before && view.kind !== "finished") {
    if (reply.error) complain(reply.error, true);
    else hear(reply);
  }
  if (view.kind !== "finished") setTimeout(look, LOOK_EVERY);
}

function hear(reply) {
  if (isCutOff) complain("");
  const isNews = JSON.stringify(reply.overview) !== JSON.stringify(overview);
  const isOther = reply.view && reply.view.kind !== view.kind;
  overview = reply.overview;
  view = reply.view ?? view;
  if (isNews || isOther) draw(!isOther);
  else countAgain();
}

function complain(words, cutOff = false) {
  isCutOff = cutOff;
  element("problem").hidden = !words;
  element("problem").textContent = words;
}

function say(...words) {
  element("message").hidden = !words[0];
  element("message").replaceChildren(...words);
  element("asking").hidden = Boolean(words[0]) || !isAsking();
}

function lastWords(run) {
  if (!run) return ["Finished. Nothing was answered, so there is no new run."];
  const next = [
    [`unida export ${run} --out sorted`, "sorts the images into a folder for each class."],
    [`unida serve ${run}`, "answers for new images."],
    [`unida report ${run}`, "gives the path of its report."],
  ];
  const line = ([command, words]) => make("li", {}, make("code", {}, command), ` ${words}`);
  return ["Finished. The run is written, and you can close this page. Next:", make("ul", {}, ...next.map(line)), "To label on, run the same command again."];
}

// A view that `isSame` keeps what the user has typed and marked.
function draw(isSame) {
  const messages = {
    done: ["There is nothing left to ask. Press Finish to write the run."],
    waiting: ["Another tab has the images that are left. They come here if it is closed."],
    finished: lastWords(view.run),
  };
  say(...(messages[view.kind] ?? [""]));
  VIEWS.forEach((tab) => (tab.ariaCurrent = tab.dataset.view === wanted.name ? "page" : null));
  drawProgress();
  if (isAsking()) drawTask(isSame);
  const focused = document.activeElement;
  if (!(isSame && focused.matches("#listing input, #listing select"))) {
    const list = { answers: answersView, classes: classesView, history: historyView }[view.kind];
    element("listing").replaceChildren(...(list?.(view) ?? []).filter(Boolean));
    if (list) element(focused.id)?.focus();
  }
  if (view.kind === "finished") document.querySelectorAll("button").forEach((button) => (button.disabled = true));
  else countAgain();
}

function drawTask(isSame) {
  const isGrid = view.kind === "grid";
  const [first] = view.images;
  const classes = overview.classes.map((one) => ({ ...one, examples: one.examples.map((image) => address("small", image)) }));
  chooser.show({ classes, likely: view.likely, given: view.given, onAdding: yieldingWords() }, isSame);
  if (!isSame) {
    const inGrid = isGrid ? view.images : [];
    tiles.show(inGrid.map(({ id, path }) => ({ src: address("small", id), large: address("large", id), path })));
    inGrid.forEach(({ id }, place) => tiles.set(place, takenOut.has(id)));
    document.activeElement.blur(); // Or Enter would press the last button again.
    scrollTo(0, 0);
  }
  element("picture").hidden = isGrid;
  element("how").hidden = element("confirm").hidden = !isGrid;
  if (!isGrid) element("picture").src = address("large", first.id);
  const frames = first.frames > 1 ? ` · one of ${first.frames} nearly identical images` : "";
  element("about").textContent = isGrid ? "" : first.path + frames;
  element("skip").textContent = isGrid ? "Another grid" : wanted.image ? "Back" : "Skip";
  element("stop-audit").hidden = !view.in_audit;
  const moves = isGrid ? "Arrows and Space take images out, and + enlarges one. Page Down brings another grid." : "↑ and ↓ choose another, and → skips.";
  element("keys").textContent = `Enter takes the marked class. ${moves} Ctrl+Z undoes. [ and ] change the view.`;
  element("ask").textContent = question();
  element("cost").textContent = costWords();
  element("cost").hidden = !element("cost").textContent;
}

function question() {
  const { audit } = overview;
  const [best] = view.likely[0];
  if (view.given) return `You answered “${view.given}”. What is this?`;
  if (view.yielded && view.kind === "grid") return `You called these unknown before a class was added. Are they all “${best}”?`;
  if (view.kind === "grid") return best === UNKNOWN ? "These fit no class. Name them, or confirm them as unknown." : `Are these all “${best}”?`;
  if (view.in_audit && audit) return `Audit, image ${audit.size - audit.left + 1} of ${audit.size}. What is this?`;
  if (view.yielded) return "You called this unknown before a class that it resembles was added. What is it?";
  return view.taken_out ? "You took this one out. What is it?" : "What is this?";
}

function costWords() {
  const count = view.covers?.length;
  if (!count) return "";
  const [action, them] = view.kind === "grid" ? ["Confirming", "these"] : ["Answering", "this one"];
  const labels = count === 1 ? "It stays a label" : "They stay labels";
  return `${action} takes ${counted(count, "image")} like ${them} out of the audit, which then has ${overview.audited - count}. ${labels}.`;
}

function yieldingWords() {
  const [count, audited] = overview.may_yield;
  if (!count) return "";
  const inAudit = audited ? `, ${audited} of them in the audit` : "";
  return `A new class reopens up to ${counted(count, "earlier answer")} of unknown${inAudit}. Those that resemble it are asked again, and do not count until then.`;
}

// Confirm does what Enter does, so it gives the name that was typed or marked.
function drawConfirm() {
  const count = shownImages().filter((image) => !takenOut.has(image)).length;
  const name = chooser.choice?.name;
  const other = name && name !== view.likely[0][0] ? ` as “${name}”` : "";
  element("confirm").textContent = `Confirm ${count}${other}`;
  element("confirm").disabled = !count || !name;
}

function skip() {
  if (view.kind === "grid") send(null, { ...wanted, page: (wanted.page ?? 0) + 1, of_class: undefined });
  else if (wanted.image) send(null, { ...wanted, image: undefined });
  else send({ kind: "skip", images: shownImages(), in_audit: view.in_audit });
}

function undo() {
  if (overview?.undo && view.kind !== "finished") send({ kind: "undo", step: overview.undo.step });
}

function press(event) {
  const typing = event.target instanceof HTMLInputElement;
  if (isBusy() && !element("asking").hidden) return event.repeat || earlyKeys.push(event), true;
  const turn = !typing && { "[": -1, "]": 1 }[event.key];
  const views = VIEWS.filter((tab) => !tab.hidden);
  if (turn) return views.at((views.findIndex((tab) => tab.ariaCurrent) + turn) % views.length).click(), true;
  if (element("asking").hidden) return false;
  if (view.kind === "grid" && tiles.press(event)) return true;
  const skips = event.key === "PageDown" || event.key === "ArrowRight" || (event.key === "Escape" && wanted.image);
  if (skips && !(typing && event.target.value)) return event.repeat || skip(), true;
  return chooser.press(event);
}

function pressUndo(event) {
  if (isBusy()) return event.repeat || earlyKeys.push(event), true;
  const isEditing = event.target.value !== event.target.defaultValue;
  return !isEditing && (event.repeat || undo(), true);
}

// Typing goes on where it was. A key that would answer by itself is not taken, since nobody had seen the image.
function pressEarlyKeys() {
  while (earlyKeys.length && !isBusy()) {
    const { key, timeStamp, ctrlKey, metaKey } = earlyKeys.shift();
    const event = { key, timeStamp, target: document.activeElement };
    const beginsName = /\d/.test(key) && earlyKeys[0]?.key.length === 1 && /\D/.test(earlyKeys[0].key);
    if (ctrlKey || metaKey) undo();
    else if (element("asking").hidden) earlyKeys.length = 0;
    else if (chooser.answersBy(event) && !beginsName) complain(`You pressed ${key} before this was shown, so it gave no answer.`);
    else if (beginsName || !press(event)) chooser.edit(key);
  }
}

listenToKeys(press, { z: pressUndo });
VIEWS.forEach((tab) => (tab.onclick = () => send(null, { name: tab.dataset.view })));
element("skip").onclick = once(skip);
element("confirm").onclick = once(() => give(chooser.choice.name, chooser.choice.isNew));
element("undo").onclick = undo;
element("slips").onclick = () => send(null, { name: "answers", of_class: SLIPS });
element("audit").onclick = () => send({ kind: "audit" }, { name: "audit" });
element("stop-audit").onclick = () => send({ kind: "stop" });
element("finish").onclick = () => send({ kind: "finish" });
addEventListener("popstate", ({ state }) => state && view.kind !== "finished" && send(null, state));
send(null).then(() => setTimeout(look, LOOK_EVERY));
