// The column beside every view: how far the sitting is, and what the run would say if it were written now.
const percent = (share) => `${Math.round(100 * share)}%`;
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
let counts;
let isCounting = false;

function drawProgress() {
  const { curve, undo, slips, audit, other_tabs: others } = overview;
  const steps = curve.at(-1)[0];
  const point = ([step, share]) => `${28 + (210 * step) / Math.max(steps, 10)},${62 - 56 * share}`;
  element("progress").hidden = false;
  element("count").textContent = `${number(overview.answered)} of ${number(overview.images)} answered`;
  element("advice").textContent = view.in_audit ? "Answer the hard images too. The result comes at the end, or when you stop." : overview.advice;
  element("curve").setAttribute("points", curve.map(point).join(" "));
  element("curve-end").textContent = counted(Math.max(steps, 10), "answer");
  element("expected").textContent = `unida guesses that ${percent(overview.expected)} of all labels are right, yours included. Only an audit measures.`;
  element("taken").textContent = undo ? `Saved: ${undo.words}` : "Each answer is saved at once.";
  element("undo").disabled = !undo;
  element("undo").title = undo ? `${undo.words} (Ctrl+Z)` : "";
  element("slips").hidden = !slips;
  element("slips").textContent = `${counted(slips, "answer")} to look at again`;
  document.querySelector("[data-view=audit]").hidden = !audit;
  element("audit").hidden = Boolean(view.in_audit) || !(audit || overview.audit_size);
  element("audit").textContent = audit ? "Go on with the audit" : overview.audited ? "Audit more images" : "Measure with an audit";
  const notes = [
    ...overview.warnings,
    overview.yielded > 0 && `${counted(overview.yielded, "earlier answer")} of unknown gave way to a new class. Those are asked about first.`,
    others > 0 && `Open in ${counted(others, "other tab")}, with other images. Finish ends the sitting there too.`,
  ];
  element("notes").replaceChildren(...notes.filter(Boolean).map((words) => make("p", { className: "warning" }, words)));
  if (counts) drawCounts();
}

// The whole target takes longer than the next question, so its counts follow when they are ready.
async function countAgain() {
  if (isCounting || counts?.steps === overview.steps) return;
  isCounting = true;
  element("progress").ariaBusy = "true";
  const reply = await call("/counts");
  isCounting = false;
  if (reply.error) return;
  const isFirst = !counts;
  counts = { ...reply, sizes: new Map(reply.sizes) };
  drawCounts(isFirst);
  if (counts.steps < overview.steps) countAgain();
}

function drawCounts(isFirst = false) {
  element("progress").ariaBusy = String(counts.steps < overview.steps);
  // Whoever watched the result move would be tempted to stop at its best.
  if (isFirst || !view.in_audit) drawMeasured(counts.measured);
  drawSizes();
  document.querySelectorAll("[data-size-of]").forEach((note) => (note.textContent = sizeWords(note.dataset.sizeOf)));
}

function sizeWords(name) {
  return counts?.sizes.has(name) ? `${counted(counts.sizes.get(name), "image")}, ` : "";
}

function drawMeasured(measured) {
  element("measured").hidden = !measured?.others;
  if (!measured?.others) return;
  const lines = [
    ...(measured.interval ? resultLines(measured) : ["No image is left in the audit. Audit again to measure the rest."]),
    overview.audit_skipped > 0 && `You skipped ${overview.audit_skipped}. If those were hard, this flatters the run.`,
    measured.left > 0 && `${counted(measured.left, "answer")} left the audit and now count only as labels.`,
  ];
  element("measured").replaceChildren(...lines.filter(Boolean).map((line) => make("p", {}, line)));
}

function resultLines({ right, audited, interval, sure, others, precision, needed }) {
  const [low, high] = [Math.floor(100 * interval[0]), Math.ceil(100 * interval[1])];
  const wanted = `${Number((100 * precision).toFixed(2))}%`;
  let ofTheSure = `Sure: ${counted(sure, "image")} of the other ${number(others)}. At least ${wanted} of those are right, and predictions.csv marks them.`;
  if (!sure && audited < needed) ofTheSure = `No image is sure yet, because that takes an audit of at least ${needed}.`;
  else if (!sure) ofTheSure = `No image is sure yet, because the audit does not show that ${wanted} are right. That takes more answers, or a larger audit.`;
  return [
    make("b", {}, `Measured: ${percent(right / audited)} right`),
    `${right} of ${counted(audited, "random image")}, so ${low}% to ${high}% of those without an answer.`,
    ofTheSure,
  ];
}

function drawSizes() {
  const sized = overview.classes.map((one) => ({ ...one, images: counts.sizes.get(one.name) ?? 0 }));
  const present = sized.filter((one) => one.images || one.added !== null).sort((a, b) => b.images - a.images);
  const bar = ({ name, images, answers }) => {
    const properties = { title: `${counted(answers, "answer")}. Show a grid of it.`, onclick: () => send(null, { name: "grids", of_class: name }) };
    const button = make("button", properties, make("span", { className: "clipped" }, name), number(images));
    button.style.setProperty("--share", percent(images / Math.max(1, present[0].images)));
    return button;
  };
  element("sizes-title").textContent = `Images in each class${counts.exact ? "" : ", about"}`;
  element("sizes").replaceChildren(...present.map(bar));
}
