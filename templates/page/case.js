// One case with its attempts, in a dialog.
const PURPOSES = {
  retry: "a retry on another card",
  trial: "a trial on a trusted card",
  confirm: "back on the card under suspicion",
  rerun: "again, after a quarantine",
  repeat: "a repeat",
};
const dialog = byId("case");

function fileLink(path, text) {
  return element("a", { href: `./${path.split("/").map(encodeURIComponent).join("/")}` }, text);
}

function stepTable(steps) {
  const number = (tag) => (text) => element(tag, { class: "number" }, text);
  const titles = ["Exit code", "Time", "Waited", "CPU time", "Peak memory"].map(number("th"));
  const rows = steps.map((step) => {
    const figures = [
      String(step.rc ?? ""),
      duration(step.seconds),
      step.cards.length ? duration(step.waited) : "",
      duration(step.cpu),
      memory(step.memory),
    ];
    const command = element("td", {}, element("code", {}, step.command));
    const stage = element("td", { class: "tight" }, step.stage);
    return element("tr", {}, stage, figures.map(number("td")), command);
  });
  const heading = element("tr", {}, element("th", {}, "Stage"), titles, element("th", {}, "Command"));
  return element("div", { class: "wide" }, element("table", {}, heading, rows));
}

function attemptView(attempt) {
  const cards = attempt.cards.map((id) => cardName(attempt.host, id)).join(", ");
  const about = [cards, PURPOSES[attempt.purpose], attempt.reason].filter(Boolean).join(" · ");
  const last = attempt.steps.at(-1);
  const outputs = attempt.steps.filter((step) => step.output).map((step) =>
    element("details", step === last ? { open: "" } : {},
      element("summary", {}, `Output of ${step.stage}`),
      element("pre", { tabindex: 0 }, step.output)));
  return element("div", { class: "attempt" },
    element("h3", {}, `Attempt ${attempt.number} `, chip(attempt.status), " ",
      element("span", { class: "faint" }, about)),
    attempt.remarks.map((remark) => element("p", { class: "note" }, remark)),
    stepTable(attempt.steps),
    outputs,
    element("p", { class: "others" }, attempt.files.map(([text, path]) => fileLink(path, text))));
}

function openCase(entry) {
  const close = element("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const copy = element("button", { type: "button", class: "copy" }, "Copy");
  const title = element("h2", { id: "case-title" }, chip(entry.shown), ` ${entry.label}`);
  const blame = element("span", { class: `chip blame-${entry.blame}` }, run.faults[entry.blame]);
  const isFailed = entry.status === "FAIL";
  dialog.replaceChildren(element("div", {},
    element("div", { class: "heading" }, title, entry.tags.map(chipOfTag), close),
    entry.remark && element("p", {}, element("code", { class: isFailed ? "error" : "" }, entry.remark)),
    entry.evidence && element("p", {}, blame, ` It ${entry.evidence}.`),
    entry.reproduce && element("p", { class: "command" }, element("code", {}, entry.reproduce), copy),
    entry.attempts.map(attemptView)));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

const chipOfTag = (tag) => element("span", { class: "chip" }, tag);

dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
dialog.addEventListener("close", () => {
  if (!dialog.open) history.replaceState(null, "", "#");
});
