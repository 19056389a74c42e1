// The server holds the whole sitting. Each request takes at most one step, and brings the view to show next.
const KEY = document.body.dataset.key;
const VIEWS = [...document.querySelectorAll("nav button")];
const otherTabs = new BroadcastChannel(KEY);
const address = (size, image) => `/${size}/${KEY}/${image}`;
const isBusy = () => document.body.ariaBusy === "true";
const isAsking = () => view.kind === "question" || view.kind === "grid";
let wanted = { name: VIEWS.some((tab) => `#${tab.dataset.view}` === location.hash) ? location.hash.slice(1) : "questions" };
let overview;
let view = {};
let takenOut = new Set();
let outdated = false;
let retry;

function give(name, isNew) {
  const images = view.images.map((image) => image.id);
  const [kept, out] = [false, true].map((isOut) => images.filter((image) => takenOut.has(image) === isOut));
  send({ kind: "answer", images: kept, taken_out: out, name, is_new: isNew }, { ...wanted, image: undefined });
}

const chooser = new Chooser(element("chooser"), give);
const tiles = new Tiles(element("tiles"), (place) => {
  const image = view.images[place].id;
  takenOut.delete(image) || takenOut.add(image);
  tiles.set(place, takenOut.has(image));
  drawAsk();
});

function go(next) {
  send(null, next);
}

// Nothing on the page changes until the server has the step on disk.
async function send(step, next = wanted, quietly = false) {
  if (isBusy()) return;
  document.body.ariaBusy = "true";
  clearTimeout(retry);
  outdated = false;
  if (step?.kind === "save" || step?.kind === "finish") say("Writing the run…");
  const reply = await post({ key: KEY, step, view: next });
  if (reply.error) {
    if (view.kind) draw(true);
    complain(reply.error);
  } else {
    if (reply.view.kind === "question") await make("img", { src: address("large", reply.view.images[0].id) }).decode().catch(() => {});
    const isSame = quietly && JSON.stringify(view.images) === JSON.stringify(reply.view.images);
    [wanted, overview, view] = [next, reply.overview, step?.kind === "finish" ? { kind: "finished" } : reply.view];
    complain("");
    draw(isSame);
    if (step) otherTabs.postMessage(step.kind);
  }
  document.body.ariaBusy = "false";
  if (reply.gone) retry = setTimeout(refresh, 1500);
  else if (!reply.error && view.kind === "measure") send({ kind: "save" });
  else if (outdated) refresh();
}

async function post(request) {
  try {
    const response = await fetch("/step", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) });
    return await response.json();
  } catch {
    return { gone: true, error: "unida label has stopped. Run the same command again: every answer that was shown as saved is kept." };
  }
}

function refresh() {
  outdated = true;
  if (view.kind !== "finished") send(null, wanted, true);
}

function complain(words) {
  element("problem").hidden = !words;
  element("problem").textContent = words;
}

function say(words) {
  element("message").hidden = !words;
  element("message").textContent = words;
  element("asking").hidden = Boolean(words) || !isAsking();
}

// A view that `isSame` keeps what the user has typed and taken out.
function draw(isSame) {
  const messages = {
    done: "There is nothing left to ask. Press Finish to write the run.",
    measure: "The audit is complete.",
    finished: `Finished. ${overview.steps ? "The run is written" : "Nothing was answered"}. You can close this page, and the same command goes on from here.`,
  };
  say(messages[view.kind] ?? "");
  history.replaceState(null, "", `#${wanted.name}`);
  VIEWS.forEach((tab) => (tab.ariaCurrent = tab.dataset.view === wanted.name ? "page" : null));
  drawProgress(overview);
  if (isAsking()) drawTask(isSame);
  const focused = document.activeElement;
  if (!(isSame && focused instanceof HTMLInputElement)) {
    const list = { answers: answersView, classes: classesView, history: historyView }[view.kind];
    element("listing").replaceChildren(...(list?.(view) ?? []).filter(Boolean));
    if (list) element(focused.id)?.focus();
  }
  if (view.kind === "finished") document.querySelectorAll("button").forEach((button) => (button.disabled = true));
}

function drawTask(isSame) {
  const isGrid = view.kind === "grid";
  const [first] = view.images;
  const classes = overview.classes.map((one) => ({ ...one, examples: one.examples.map((image) => address("small", image)) }));
  chooser.show({ classes, likely: view.likely, given: view.given }, isSame);
  if (!isSame) {
    takenOut = new Set();
    tiles.show(isGrid ? view.images.map(({ id, path }) => ({ src: address("small", id), path })) : []);
    document.activeElement.blur(); // Or Enter would press the last button again.
    scrollTo(0, 0);
  }
  element("picture").hidden = isGrid;
  element("how").hidden = element("confirm").hidden = !isGrid;
  if (!isGrid) element("picture").src = address("large", first.id);
  const frames = first.frames > 1 ? ` · one of ${first.frames} nearly identical images` : "";
  element("about").textContent = isGrid ? "" : first.path + frames;
  element("skip").textContent = isGrid ? "Another grid" : wanted.image ? "Back" : "Skip";
  element("stop-audit").hidden = !overview.audit;
  const moves = isGrid ? "Arrows and Space take images out. Page Down brings another grid." : "↑ and ↓ choose another, and → skips.";
  element("keys").textContent = `Enter takes the marked class. ${moves} Ctrl+Z undoes. [ and ] change the view.`;
  drawAsk();
}

function drawAsk() {
  const { audit } = overview;
  const [best] = view.likely[0];
  element("confirm").textContent = `Confirm ${view.images.length - takenOut.size}`;
  let words = view.taken_out ? "You took this one out. What is it?" : "What is this?";
  if (view.kind === "grid") words = best === UNKNOWN ? "These fit no class. Name them, or confirm them as unknown." : `Are these all “${best}”?`;
  if (audit) words = `Audit, image ${audit.size - audit.left + 1} of ${audit.size}. What is this?`;
  element("ask").textContent = view.given ? `You answered “${view.given}”. What is this?` : words;
}

function skip() {
  if (view.kind === "grid") go({ ...wanted, page: (wanted.page ?? 0) + 1, class: undefined });
  else if (wanted.image) go({ ...wanted, image: undefined });
  else send({ kind: "skip", images: [view.images[0].id] });
}

function undo() {
  if (overview?.undo && view.kind !== "finished") send({ kind: "undo", step: overview.undo.step });
}

function press(event) {
  const typing = event.target instanceof HTMLInputElement;
  const turn = !typing && { "[": VIEWS.length - 1, "]": 1 }[event.key];
  if (turn) return VIEWS[(VIEWS.findIndex((tab) => tab.ariaCurrent) + turn) % VIEWS.length].click(), true;
  if (element("asking").hidden) return false;
  if (view.kind === "grid" && tiles.press(event)) return true;
  const skips = event.key === "PageDown" || event.key === "ArrowRight" || (event.key === "Escape" && wanted.image);
  if (skips && !(typing && event.target.value)) return event.repeat || skip(), true;
  return chooser.press(event);
}

listenToKeys(press, { z: (event) => !event.target.value && (event.repeat || undo(), true) });
VIEWS.forEach((tab) => (tab.onclick = () => go({ name: tab.dataset.view })));
element("skip").onclick = once(skip);
element("confirm").onclick = once(() => give(view.likely[0][0]));
element("undo").onclick = undo;
element("slips").onclick = () => go({ name: "answers", class: SLIPS });
element("audit").onclick = () => send({ kind: "audit" }, { name: "questions" });
element("stop-audit").onclick = () => send({ kind: "undo", step: overview.audit.step });
element("finish").onclick = () => send({ kind: "finish" }, { name: "classes" });
otherTabs.onmessage = ({ data }) => (data === "finish" ? ((view = { kind: "finished" }), draw()) : refresh());
send(null);
