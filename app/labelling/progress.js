// The column beside every view: how far the sitting is, and when to stop.
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function drawProgress(overview) {
  const { curve, undo, slips, audit } = overview;
  const steps = curve.at(-1)[0];
  const point = ([step, share]) => `${28 + (210 * step) / Math.max(steps, 10)},${62 - 56 * share}`;
  element("progress").hidden = false;
  element("count").textContent = `${overview.answered.toLocaleString("en")} of ${overview.images.toLocaleString("en")} answered`;
  element("advice").textContent = audit ? "Answer every image of the audit, the hard ones too." : overview.advice;
  element("curve").setAttribute("points", curve.map(point).join(" "));
  element("curve-end").textContent = counted(Math.max(steps, 10), "answer");
  element("expected").textContent = `unida guesses that ${percent(overview.expected)} of all labels are right, yours included. Only an audit measures.`;
  element("taken").textContent = undo ? `Saved: ${undo.words}` : "Each answer is saved at once.";
  element("undo").disabled = !undo;
  element("undo").title = undo ? `${undo.words} (Ctrl+Z)` : "";
  element("slips").hidden = !slips;
  element("slips").textContent = `${counted(slips, "answer")} to look at again`;
  element("audit").hidden = Boolean(audit) || overview.images - overview.answered < 2;
  element("audit").textContent = overview.measured && !overview.measured.lapsed ? "Audit more images" : "Measure with an audit";
  drawMeasured(overview.measured);
  drawSizes(overview.classes);
}

function drawMeasured(measured) {
  element("measured").hidden = !measured;
  if (!measured) return;
  const [low, high] = [Math.floor, Math.ceil].map((round, end) => `${round(100 * measured.interval[end])}%`);
  const sure = `${counted(measured.sure ?? 0, "image")} of the other ${measured.others.toLocaleString("en")}`;
  const lines = [
    make("b", {}, `Measured: ${percent(measured.right / measured.audited)} right`),
    `${measured.right} of ${measured.audited} random images, so ${low} to ${high} of those without an answer.`,
    measured.sure > 0 && `Sure: ${sure}. At least ${percent(measured.precision)} of those are right, and predictions.csv marks them.`,
    !measured.sure && "No image is sure yet. That takes more answers, or a larger audit.",
    measured.skipped > 0 && `You skipped ${measured.skipped}. If those were hard, this flatters the run.`,
    measured.steps_since > 0 && `That was ${counted(measured.steps_since, "step")} ago.`,
    measured.lapsed && "The audit no longer stands for the images that are left, so the run will not give it.",
  ];
  element("measured").replaceChildren(...lines.filter(Boolean).map((line) => make("p", {}, line)));
}

function drawSizes(classes) {
  const present = classes.filter((one) => one.images || one.added !== null).sort((a, b) => b.images - a.images);
  const bar = ({ name, images, answers }) => {
    const properties = { title: `${counted(answers, "answer")}. Show a grid of it.`, onclick: () => go({ name: "grids", class: name }) };
    const button = make("button", properties, make("span", { className: "clipped" }, name), images.toLocaleString("en"));
    button.style.setProperty("--share", percent(images / Math.max(1, present[0].images)));
    return button;
  };
  element("sizes").replaceChildren(...present.map(bar));
}
