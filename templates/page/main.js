// Links, keys, copying and the theme.
function showAddress() {
  const link = address();
  const mode = link.get("mode") ?? "npu";
  const entry = run.cases.find((each) => each.id === link.get("case") && each.mode === mode);
  showTable(link);
  if (entry) openCase(entry);
  else if (dialog.open) dialog.close();
}

// A link to a case keeps the filters, and a link to a list replaces them.
function follow(anchor) {
  const link = Object.fromEntries(new URLSearchParams(anchor.hash.slice(1)));
  if (link.case) return goTo(link);
  goTo({ ...NO_FILTERS, ...link });
  byId("cases").scrollIntoView();
}

function moveThroughRows(step) {
  const links = [...byId("rows").querySelectorAll("a")];
  links[Math.max(0, links.indexOf(document.activeElement) + step)]?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || dialog.open) return;
  const isTyping = event.target.matches("input, select");
  const inRows = byId("rows").contains(event.target);
  if (event.key === "/" && !isTyping) byId("search").focus();
  else if (event.key === "ArrowDown" && (inRows || event.target === byId("search"))) moveThroughRows(1);
  else if (event.key === "ArrowUp" && inRows) moveThroughRows(-1);
  else if (event.key === "j" && !isTyping) moveThroughRows(1);
  else if (event.key === "k" && !isTyping) moveThroughRows(-1);
  else return;
  event.preventDefault();
}

function onClick(event) {
  const anchor = event.target.closest('a[href^="#"][href*="="]');
  if (anchor && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    follow(anchor);
  }
  if (event.target.matches(".copy")) copyCommand(event.target);
}

// navigator.clipboard is missing on the plain HTTP that many CI servers speak.
function copyCommand(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  if (document.execCommand("copy")) button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

byId("theme").onclick = () => document.documentElement.classList.toggle("dark");
for (const file of document.querySelectorAll("[data-file]")) {
  file.replaceWith(fileView(file.lastChild.textContent, file.dataset.file));
}
setUpTable();
setUpTimeline();
addEventListener("popstate", showAddress);
addEventListener("keydown", onKey);
addEventListener("click", onClick);
addEventListener("toggle", ({ target }) => showMarks(target), true);
showAddress();
showMarks(document);
if (Object.keys(NO_FILTERS).some((key) => address().has(key))) byId("cases").scrollIntoView();
