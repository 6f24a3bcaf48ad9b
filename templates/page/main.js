// Links, keys, copying and the theme.
function followLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  const mode = link.get("mode") ?? "npu";
  const entry = run.cases.find((each) => each.id === link.get("case") && each.mode === mode);
  if (entry) return openCase(entry);
  if (dialog.open) dialog.close();
  if (link.has("status")) listOnly({ status: link.get("status") });
  if (link.has("cause")) listOnly({ status: "FAIL", cause: Number(link.get("cause")) });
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

function onClick({ target }) {
  // A link to where the address already points causes no hashchange.
  if (target.closest("a")?.href === location.href) followLink();
  if (target.matches(".copy")) copyCommand(target);
}

// navigator.clipboard is missing on the plain HTTP that many CI servers speak.
function copyCommand(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  if (document.execCommand("copy")) button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

byId("theme").onclick = () => document.documentElement.classList.toggle("dark");
setUpTable();
setUpTimeline();
addEventListener("hashchange", followLink);
addEventListener("keydown", onKey);
addEventListener("click", onClick);
followLink();
