// One case with its attempts, in a dialog.
const PURPOSES = {
  retry: "a retry",
  alone: "again, with the card alone",
  second_card: "only to learn whether the failure depends on the card",
  trial: "a trial on a trusted card",
  confirm: "back on the card under suspicion",
  rerun: "again, after a quarantine",
  repeat: "a repeat",
};
const dialog = byId("case");

function stepTable(steps) {
  const names = ["Exit code", "Time", "Waited", "CPU time", "Peak memory"];
  const titles = names.map((name) => element("th", { class: "number" }, name));
  const cell = (text, index) => element("td", { class: "number", "data-label": names[index].toLowerCase() }, text);
  const rows = steps.map((step) => {
    const figures = [
      String(step.rc ?? ""),
      duration(step.seconds),
      step.cards.length ? duration(step.waited) : "",
      duration(step.cpu),
      memory(step.memory),
    ];
    const command = element("td", { class: "long" }, element("code", {}, step.command));
    const stage = element("td", { class: "tight" }, step.stage);
    return element("tr", {}, stage, figures.map(cell), command);
  });
  const heading = element("tr", {}, element("th", {}, "Stage"), titles, element("th", {}, "Command"));
  return element("div", { class: "wide" }, element("table", { class: "stacked steps" }, heading, rows));
}

function testTable({ counts: [failed, skipped, passed], rows }) {
  const total = failed + skipped + passed;
  const row = ([status, name, seconds, message]) => element("tr", {},
    element("td", {}, chip(status)), element("td", {}, name),
    element("td", { class: "number" }, duration(seconds)), element("td", { class: "long" }, message));
  return element("details", failed ? { open: "", class: "tests" } : { class: "tests" },
    element("summary", {}, `Inner tests: ${failed} failed, ${passed} passed, ${skipped} skipped`),
    element("table", { class: "stacked" }, rows.map(row)),
    rows.length < total && element("p", { class: "faint" }, `${total - rows.length} more are not listed here.`));
}

function outputView({ output, marked }) {
  const lines = output.split("\n").map((line, index) =>
    (index === marked ? [element("mark", {}, line), "\n"] : `${line}\n`));
  return element("pre", { tabindex: 0 }, lines);
}

function attemptView(attempt) {
  const cards = attempt.cards.map((id) => cardName(attempt.host, id)).join(", ");
  const place = cards || (run.hosts.length > 1 && attempt.host);
  const about = [place, PURPOSES[attempt.purpose], attempt.reason].filter(Boolean).join(" · ");
  const outcome = attempt.spoiled ? element("span", { class: "chip SKIP" }, "NO RESULT") : chip(attempt.status);
  const last = attempt.steps.at(-1);
  const outputs = attempt.steps.filter((step) => step.output).map((step) =>
    element("details", step === last ? { open: "" } : {},
      element("summary", {}, `Output of ${step.stage}`),
      outputView(step)));
  return element("div", { class: "attempt" },
    element("h3", {}, `Attempt ${attempt.number} `, outcome, " ",
      element("span", { class: "faint" }, about)),
    attempt.remarks.map((remark) => element("p", { class: "note" }, remark)),
    stepTable(attempt.steps),
    attempt.tests && testTable(attempt.tests),
    attempt.hang && element("details", { open: "" },
      element("summary", {}, "Where it hung"), element("pre", { tabindex: 0 }, attempt.hang)),
    outputs,
    element("p", { class: "others" }, attempt.files.map(([text, path]) => fileView(path, text))));
}

function commandView(command, index) {
  return element("p", { class: "command" },
    element("span", { class: "faint" }, ["Reproduce", "By hand"][index]),
    element("code", {}, command),
    element("button", { type: "button", class: "copy" }, "Copy"));
}

function openCase(entry) {
  const close = element("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const title = element("h2", { id: "case-title" }, chip(entry.shown), ` ${entry.label}`);
  const blame = element("span", { class: `chip blame-${entry.blame}` }, run.faults[entry.blame]);
  const isFailed = entry.status === "FAIL";
  dialog.replaceChildren(element("div", {},
    element("div", { class: "heading" }, title, entry.origin && chip(entry.origin), entry.tags.map(chipOfTag), close),
    entry.remark && element("p", {}, element("code", { class: isFailed ? "error" : "" }, entry.remark)),
    entry.evidence && element("p", {}, (isFailed || entry.flaky || entry.blame) && blame, ` It ${entry.evidence}.`),
    entry.commands.map(commandView),
    entry.attempts.map(attemptView)));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  showMarks(dialog);
}

const chipOfTag = (tag) => element("span", { class: "chip" }, tag);

dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
dialog.addEventListener("close", () => {
  if (!dialog.open && address().has("case")) goTo({ case: "", mode: "" });
});
