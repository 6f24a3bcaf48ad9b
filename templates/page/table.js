// The table of cases. It draws a page of rows at a time, which keeps a large run quick.
const PAGE_ROWS = 100;
const URGENCY = { FAIL: 0, FLAKY: 1, SKIP: 2, PASS: 3 };
const FILTERS = { "": "All", FAIL: "Failed", FLAKY: "Flaky", SKIP: "Skipped", PASS: "Passed" };
const timeOf = (entry, seconds) => (entry.attempts.length ? duration(seconds) : "");
const COLUMNS = [
  { title: "Status", key: (e) => URGENCY[e.shown] - (e.origin === "new") / 2, cell: statusOf },
  { title: "Case", key: (e) => e.label, cell: (e) => element("a", { href: linkTo(e) }, e.label) },
  { title: "Why", key: whyOf, cell: (e) => element("span", { title: whyOf(e) }, whyOf(e)) },
  { title: "Cards", key: (e) => e.cards.join(), cell: cardsOf },
  { title: "Time", key: (e) => e.seconds, cell: (e) => timeOf(e, e.seconds), isNumber: true },
  { title: "CPU time", key: (e) => e.cpu, cell: (e) => timeOf(e, e.cpu), isNumber: true },
  { title: "Memory", key: (e) => e.memory, cell: (e) => memory(e.memory), isNumber: true },
];
const NO_FILTERS = { search: "", status: "", card: "", cause: "" };
const view = {};
const collator = new Intl.Collator("en", { numeric: true });
let rowLimit = PAGE_ROWS;

function statusOf(entry) {
  return element("span", { class: "tight" }, chip(entry.shown), entry.origin && [" ", chip(entry.origin)]);
}

function whyOf(entry) {
  return entry.remark || entry.evidence;
}

function cardsOf(entry) {
  const tried = entry.attempts.filter(({ cards }) => cards.length).map(({ cards }) => cards.join("+"));
  const text = (tried.length > 4 ? [tried[0], "…", tried.at(-1)] : tried).join(" → ");
  return element("span", { class: "tight", title: entry.cards.join(", ") }, text);
}

const hasStatus = (entry, status) => !status || entry.status === status || entry.shown === status;

function searchedText(entry) {
  const tests = (attempt) => attempt.tests?.rows.map(([, name]) => name) ?? [];
  const ofAttempts = entry.attempts.map((attempt) => [attempt.codes, attempt.remarks, tests(attempt)]);
  return [entry.label, entry.reason, whyOf(entry), entry.origin, entry.tags, ofAttempts]
    .flat(3).join("\n").toLowerCase();
}

function matches(entry) {
  entry.text ??= searchedText(entry);
  return hasStatus(entry, view.status)
    && (view.cause === null || entry.cause === view.cause)
    && (!view.card || entry.cards.includes(view.card))
    && view.words.every((word) => entry.text.includes(word));
}

function compare(first, second) {
  const [a, b] = [view.column.key(first), view.column.key(second)];
  const order = typeof a === "number" ? a - b : collator.compare(a, b);
  return view.order * order || first.rank - second.rank;
}

function drawTable() {
  const found = run.cases.filter(matches).sort(compare);
  const row = (entry) => element("tr", {}, COLUMNS.map((column) =>
    element("td", column.isNumber ? { class: "number" } : {}, column.cell(entry))));
  const rows = found.slice(0, rowLimit).map(row);
  byId("rows").replaceChildren(...rows);
  const scope = view.cause === null ? "" : " with this cause";
  byId("shown").textContent = found.length ? `${rows.length} of ${found.length} cases${scope}` : "No case matches.";
  byId("more").hidden = rows.length === found.length;
  for (const button of byId("filters").children) {
    button.setAttribute("aria-pressed", button.value === view.status);
  }
  COLUMNS.forEach((column, index) => {
    const heading = byId("columns").children[index];
    if (column !== view.column) heading.removeAttribute("aria-sort");
    else heading.setAttribute("aria-sort", view.order > 0 ? "ascending" : "descending");
  });
}

function showTable(link) {
  const [search, status, card, cause, sort] = [...Object.keys(NO_FILTERS), "sort"].map((key) => link.get(key) ?? "");
  const state = JSON.stringify([search, status, card, cause, sort]);
  if (state === view.state) return; // Opening a case must not take the focus from its row.
  Object.assign(view, {
    state, status, card,
    words: search.toLowerCase().split(/\s+/),
    cause: cause ? Number(cause) : null,
    column: COLUMNS.find((column) => column.title === sort.replace(/^-/, "")) ?? COLUMNS[0],
    order: sort.startsWith("-") ? -1 : 1,
  });
  byId("search").value = search;
  byId("card").value = card;
  rowLimit = PAGE_ROWS;
  drawTable();
  byId("listing").scrollTop = 0;
}

function sortBy(column) {
  const isDescending = column === view.column ? view.order > 0 : column.isNumber;
  goTo({ sort: (isDescending ? "-" : "") + column.title }, { replace: true });
}

function setUpTable() {
  run.cases.sort((a, b) => collator.compare(a.label, b.label));
  run.cases.forEach((entry, rank) => (entry.rank = rank));
  for (const column of COLUMNS) {
    const button = element("button", { type: "button", onclick: () => sortBy(column) }, column.title);
    byId("columns").append(element("th", column.isNumber ? { class: "number" } : {}, button));
  }
  for (const [status, word] of Object.entries(FILTERS)) {
    const number = run.cases.filter((entry) => hasStatus(entry, status)).length;
    const onclick = () => goTo({ status, cause: "" });
    const button = element("button", { type: "button", value: status, onclick }, `${word} ${number}`);
    if (number || !status) byId("filters").append(button);
  }
  for (const { host, id } of run.cards) byId("card").append(element("option", {}, cardName(host, id)));
  byId("card").hidden = !run.cards.length;
  byId("card").onchange = ({ target }) => goTo({ card: target.value });
  byId("search").oninput = ({ target }) => goTo({ search: target.value }, { replace: address().has("search") });
  byId("more").onclick = () => {
    rowLimit *= 4;
    drawTable();
  };
}
