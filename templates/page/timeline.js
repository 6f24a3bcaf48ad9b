// A lane for each slot of a card, with the samples beneath it, and for each host the stages off the cards.
const CHART_POINTS = 800;
const NAMED_FROM_PX = 46;
const MAX_ZOOM = 256;
const TICKS_S = [0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 14400, 86400];
const percent = (seconds) => `${(100 * seconds) / run.seconds}%`;
const spansByPlace = new Map();
let zoom = 1;

function lane(name, figure, content) {
  const label = element("div", { class: "name" }, element("span", {}, name), element("span", { class: "faint" }, figure));
  return element("div", { class: "lane" }, label, content);
}

function bar({ entry, attempt, step }, width) {
  const pixels = (width * step.seconds) / run.seconds;
  const status = attempt.spoiled ? "SKIP" : attempt.status;
  const tone = status === "PASS" && entry.flaky ? "retry" : status;
  const outcome = [!attempt.spoiled && status, attempt.reason, PURPOSES[attempt.purpose]].filter(Boolean).join(": ");
  const node = element("a", {
    class: `bar ${tone}${pixels > 4 ? " roomy" : ""}`,
    href: linkTo(entry),
    tabindex: -1,
    title: `${entry.label}\n${step.stage}, attempt ${attempt.number}, ${duration(step.seconds)}\n${outcome}`,
  }, pixels > NAMED_FROM_PX && entry.label.split("/").at(-1));
  node.style.cssText = `left:${percent(step.start)};width:${percent(step.seconds)}`;
  return node;
}

function checkBar({ kind, status, text, start, seconds }, width) {
  const name = (width * seconds) / run.seconds > NAMED_FROM_PX && kind;
  const node = element("span", { class: `check ${status}`, title: `${text}\n${duration(seconds)}` }, name);
  node.style.cssText = `left:${percent(start)};width:${percent(seconds)}`;
  return node;
}

// A stage takes the first slot that is free. One that had its card alone shows in every slot.
function slotTracks(spans, slots, width) {
  const newSlot = () => ({ freeAt: 0, node: element("div", { class: "track" }) });
  const all = Array.from({ length: slots }, newSlot);
  for (const span of spans.sort((a, b) => a.step.start - b.step.start)) {
    const { start, seconds } = span.step;
    const free = all.find((slot) => slot.freeAt <= start + 0.002) ?? all.reduce((a, b) => (b.freeAt < a.freeAt ? b : a));
    for (const slot of span.attempt.alone ? all : [free]) {
      slot.freeAt = start + seconds;
      slot.node.append(bar(span, width));
    }
  }
  return all.map((slot) => slot.node);
}

const slotName = (card, slot) => cardName(card.host, card.id) + (card.slots > 1 ? ` slot ${slot + 1}` : "");

function chart({ points, top, unit }, style) {
  const svgElement = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = svgElement("svg");
  svg.setAttribute("viewBox", `0 -0.05 ${run.seconds} 1.05`);
  svg.setAttribute("preserveAspectRatio", "none");
  const outline = [[points[0][0], 0], ...points, [points.at(-1)[0], 0]];
  const corners = outline.map(([time, value]) => `${time},${1 - value / (top || 1)}`);
  svg.appendChild(svgElement("polyline")).setAttribute("points", corners.join(" "));
  const onmousemove = ({ currentTarget, offsetX }) => {
    const time = (run.seconds * offsetX) / currentTarget.clientWidth;
    const [at, value] = points.reduce((a, b) => (Math.abs(b[0] - time) < Math.abs(a[0] - time) ? b : a));
    currentTarget.title = `${value}${unit} at ${duration(at)}`;
  };
  return element("div", { class: `chart ${style}`, onmousemove }, svg);
}

function sampleLane(series, name = "") {
  if (!series) return null;
  const peak = most(series.points, ([, value]) => value);
  return lane(name, `peak ${peak}${series.unit}`, chart(series, "samples"));
}

function cardLanes(card, width) {
  const spans = spansByPlace.get(cardName(card.host, card.id)) ?? [];
  const figure = card.state === "ok" ? `${Math.round(100 * card.busy)}% busy` : card.state;
  const lanes = slotTracks(spans, card.slots, width).map((node, slot) => {
    node.append(...card.checks.map((check) => checkBar(check, width)));
    if (card.quarantined !== null) {
      const mark = node.appendChild(element("div", { class: "quarantine", title: `In quarantine: ${card.evidence}` }));
      mark.style.left = percent(card.quarantined);
    }
    return lane(slotName(card, slot), slot ? "" : figure, node);
  });
  return [...lanes, sampleLane(card.samples[byId("metric").value])];
}

function hostLanes(host) {
  const counts = new Array(CHART_POINTS + 1).fill(0);
  const index = (time) => Math.max(0, Math.min(CHART_POINTS, Math.round((CHART_POINTS * time) / run.seconds)));
  for (const { step } of spansByPlace.get(`host ${host.name}`) ?? []) {
    for (let at = index(step.start); at < index(step.start + step.seconds); at++) counts[at]++;
  }
  const points = counts.map((number, at) => [(run.seconds * at) / CHART_POINTS, number]);
  const top = Math.max(...counts);
  const busy = chart({ points, top, unit: " stages off the cards" }, "stages");
  const samples = Object.entries(host.samples).map(([name, series]) => sampleLane(series, name));
  return [lane(run.hosts.length > 1 ? host.name : "host", `peak ${top}`, busy), samples];
}

function axis(width) {
  const step = TICKS_S.find((seconds) => (width * seconds) / run.seconds > 80) ?? run.seconds;
  const node = element("div", { class: "axis" });
  for (let tick = 0; tick * step < run.seconds * (1 - 40 / width); tick++) {
    const time = tick * step;
    const text = time < 60 ? `${Number(time.toFixed(2))}s` : duration(time);
    node.appendChild(element("span", {}, text)).style.left = percent(time);
  }
  return lane("", "", node);
}

function drawTimeline() {
  const names = 100 + 7 * most(run.cards, (card) => slotName(card, card.slots - 1).length);
  const width = Math.max(100, byId("scroller").clientWidth * zoom - names);
  byId("lanes").style.cssText = `width:${zoom * 100}%;--names:${Math.max(names, 140)}px`;
  const lanes = run.hosts.map((host) => [
    run.cards.filter((card) => card.host === host.name).map((card) => cardLanes(card, width)),
    hostLanes(host),
  ]);
  byId("lanes").replaceChildren(...lanes.flat(3).filter(Boolean), axis(width));
  byId("zoom-out").disabled = zoom === 1;
  byId("zoom-in").disabled = zoom === MAX_ZOOM;
}

function zoomBy(factor) {
  const scroller = byId("scroller");
  const middle = scroller.scrollLeft + scroller.clientWidth / 2;
  zoom *= factor;
  drawTimeline();
  scroller.scrollLeft = middle * factor - scroller.clientWidth / 2;
}

function setUpTimeline() {
  for (const entry of run.cases) {
    for (const attempt of entry.attempts) {
      for (const step of attempt.steps) {
        const cards = step.cards.map((id) => cardName(attempt.host, id));
        for (const place of cards.length ? cards : [`host ${attempt.host}`]) {
          if (!spansByPlace.has(place)) spansByPlace.set(place, []);
          spansByPlace.get(place).push({ entry, attempt, step });
        }
      }
    }
  }
  const metrics = new Set(run.cards.flatMap((card) => Object.keys(card.samples)));
  for (const name of metrics) byId("metric").append(element("option", {}, name));
  byId("metric").hidden = !metrics.size;
  byId("metric").onchange = drawTimeline;
  byId("timeline").hidden = !spansByPlace.size;
  byId("zoom-in").onclick = () => zoomBy(2);
  byId("zoom-out").onclick = () => zoomBy(0.5);
  if (spansByPlace.size) drawTimeline();
}
