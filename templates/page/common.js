// report.html.j2 joins this and the scripts after it into one module.
// Text from cases only ever becomes text nodes and attribute values, never markup.
const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("data").textContent);

function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 1 ? 2 : 1)}s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  const two = (number) => String(number).padStart(2, "0");
  if (minutes < 60) return `${minutes}m ${two(Math.round(seconds) % 60)}s`;
  return `${Math.floor(minutes / 60)}h ${two(minutes % 60)}m`;
}

function memory(kilobytes) {
  if (!kilobytes) return "";
  const megabytes = kilobytes / 1024;
  return megabytes < 1024 ? `${megabytes.toFixed(0)} MB` : `${(megabytes / 1024).toFixed(1)} GB`;
}

const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const most = (items, measure) => items.reduce((top, item) => Math.max(top, measure(item)), 0);
const chip = (status) => element("span", { class: `chip ${status}` }, status);
const linkTo = (entry) => `#${new URLSearchParams({ case: entry.id, mode: entry.mode })}`;
const cardName = (host, id) => (run.hosts.length > 1 ? `${host} card ${id}` : `card ${id}`);

// The address holds the filters and the open case, so that Back, a reload and a copied link keep them.
const address = () => new URLSearchParams(location.hash.slice(1));

function goTo(changes, { replace = false } = {}) {
  const next = address();
  for (const [key, value] of Object.entries(changes)) {
    if (value) next.set(key, value);
    else next.delete(key);
  }
  if (`${next}` !== `${address()}`) history[replace ? "replaceState" : "pushState"](null, "", `#${next}`);
  showAddress();
}

// A page cannot see whether a file exists without loading it. So it links to the run's files only
// in a directory that has the name of the one that it was written to.
const hasFiles = unescapeUrl(location.pathname.split("/").at(-2) ?? "") === run.directory;

function unescapeUrl(text) {
  return new URLSearchParams(`=${text.replaceAll("+", "%2B").replaceAll("&", "%26")}`).get("");
}

function fileView(path, text) {
  if (!hasFiles) return element("span", { class: "faint" }, `${text}: `, element("code", {}, path), " ");
  return element("a", { href: `./${path.split("/").map(encodeURIComponent).join("/")}` }, text);
}

// Scrolls each log to its cause.
function showMarks(parent) {
  for (const mark of parent.querySelectorAll("pre mark")) {
    mark.parentNode.scrollTop = mark.offsetTop - mark.parentNode.clientHeight / 3;
  }
}

for (const entry of run.cases) {
  const steps = entry.attempts.flatMap((attempt) => attempt.steps);
  entry.shown = entry.flaky ? "FLAKY" : entry.status;
  entry.seconds = sum(steps, (step) => step.seconds);
  entry.cpu = sum(steps, (step) => step.cpu);
  entry.memory = most(steps, (step) => step.memory);
  entry.cards = entry.attempts.flatMap(({ host, cards }) => cards.map((id) => cardName(host, id)));
}
