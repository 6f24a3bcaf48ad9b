// This runs before the page is drawn, so that a dark one does not flash white.
{
  const classes = document.documentElement.classList;
  const system = matchMedia("(prefers-color-scheme: dark)");
  system.onchange = () => classes.toggle("dark", system.matches);
  system.onchange();
  classes.add("scripted");
}
