"use strict";
// The exporter sends every figure with its text, which enters the page only as textContent.
const POLL_SECONDS = 1, TIMEOUT_SECONDS = 3, TABLE_ROWS = 10;
// This page is the exporter's root, whatever prefix a proxy gives it, with or without a final slash.
const ROOT = location.origin + location.pathname.replace(/\/?$/, "/");
const UNKNOWN = "–";

const seconds = () => Date.now() / 1000;
const sleep = time => new Promise(wake => setTimeout(wake, 1000 * time));
const find = (selector, within = document) => within.querySelector(selector);
const say = (before, text, after = "") => text && before + text + after;
const joined = (parts, between = " · ") => parts.filter(Boolean).join(between);
const lengthText = time => time < 60 ? `${time} s` : joined([`${Math.floor(time / 60)} min`, say("", time % 60, " s")], " ");

function element(tag, text, ...children) {
  const node = Object.assign(document.createElement(tag), {textContent: text});
  node.append(...children);
  return node;
}

// Unchanged text is left alone, so that it stays selected and is not announced again.
function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function arrange(parent, children) {
  for (const old of [...parent.children]) if (!children.includes(old)) old.remove();
  children.forEach((child, place) => parent.children[place] === child || parent.insertBefore(child, parent.children[place]));
}

function writeEach(parent, tag, texts) {
  arrange(parent, texts.map(text => [...parent.children].find(old => old.textContent === text) ?? element(tag, text)));
}

// Time runs in the exporter's seconds, since a board's clock is often wrong. Those of a restarted one are shifted.
const SPANS = [...document.querySelectorAll("#spans button")], KEPT_SECONDS = Math.max(...SPANS.map(each => each.value));
const time = {
  startedAt: undefined, shift: 0, oldest: undefined, newest: undefined, newestAt: 0,
  now: 0, chosenSpan: undefined, cursor: undefined,
  get span() {  // until the reader chooses, the shortest that leaves nothing out
    return this.chosenSpan ?? SPANS.map(each => +each.value).find(span => span >= this.now - this.oldest) ?? KEPT_SECONDS;
  },
  get first() { return this.now - this.span; },
  get estimate() { return this.newest + Math.round(seconds() - this.newestAt); },
  share(second) { return (second - this.first) / this.span; },
  date(second) { return new Date(1000 * (this.newestAt + second - this.newest)); },
  clock(second) { return this.date(second).toLocaleTimeString(); },
  take(state) {
    if (state.started_at !== this.startedAt) this.shift = this.startedAt ? this.estimate + 1 - state.second : 0;
    this.startedAt = state.started_at;
    this.oldest ??= state.first_second;
    const newest = state.second + this.shift, foreseen = this.newestAt + newest - this.newest;
    // A second keeps its time of day, however the polls jitter.
    this.newestAt = Math.abs(seconds() - foreseen) < 2 ? foreseen : seconds();
    this.now = this.newest = newest;
  },
};

function drawAxis(node) {
  writeEach(node, "span", [`${lengthText(time.span)} ago`, lengthText(time.span / 2), "now"]);
}

// One cursor runs through every chart.
function moveTo(second) {
  time.cursor = second === undefined ? second : Math.min(Math.max(Math.round(second), time.first), time.now);
  draw();
}

// `owner.spoken()` is what a screen reader says of the cursor's second.
function followPointer(node, owner) {
  const point = event => {
    const box = node.getBoundingClientRect();
    moveTo(time.first + time.span * (event.clientX - box.left) / box.width);
  };
  node.addEventListener("pointerdown", point);
  node.addEventListener("pointermove", point);
  node.addEventListener("pointerleave", event => event.pointerType === "touch" || moveTo(undefined));
  node.addEventListener("pointercancel", () => moveTo(undefined));  // the finger scrolls
  node.addEventListener("keydown", event => event.key === "Tab" && moveTo(undefined));
  node.addEventListener("keydown", event => {
    const from = time.cursor ?? time.now, step = event.shiftKey ? 10 : 1;
    const targets = {ArrowLeft: from - step, ArrowRight: from + step, Home: time.first, End: time.now, Escape: undefined};
    if (!(event.key in targets) || event.altKey || event.metaKey) return;
    event.preventDefault();
    moveTo(targets[event.key]);
    write(find("#spoken"), time.cursor === undefined ? "" : owner.spoken());
  });
}

class Card {
  constructor({title, colour}) {
    this.node = find("#card").content.firstElementChild.cloneNode(true);
    this.node.style.setProperty("--colour", `var(--${colour})`);
    this.title = find("h3", this.node).textContent = title;
    this.lines = {};  // by kind: value, second or limit. Each has a name, and its known points by second
    followPointer(find(".plot", this.node), this);
  }

  take(gauge, first, blamed) {
    this.gauge = gauge;
    for (const [kind, {name, values, texts}] of Object.entries(gauge.lines)) {
      const {points} = this.lines[kind] ??= {name, points: new Map()};
      values.forEach((value, index) => value !== null && points.set(first + index, {second: first + index, value, text: texts[index]}));
      for (const second of points.keys()) if (second < time.now - KEPT_SECONDS) points.delete(second);
    }
    this.showNow(gauge.text, gauge.remarks, blamed);
  }

  showNow(text = "", remarks = [], blamed = false) {
    write(find(".value", this.node), text || UNKNOWN);
    this.node.classList.toggle("blamed", blamed);
    find(".blame", this.node).hidden = !blamed;
    this.text = text;
    this.remarks = remarks;
  }

  points(kind, first = time.first, last = time.now) {
    const found = [];
    for (let second = first; second <= last; second++) found.push(this.lines[kind]?.points.get(second));
    return found.filter(Boolean);
  }

  extreme(sign, ...range) {
    return this.points("value", ...range).reduce((best, point) => sign * best?.value >= sign * point.value ? best : point, undefined);
  }

  // The unbroken stretches of a line, each a list of [x, y].
  stretches(kind) {
    const found = [];
    let before;
    for (const {second, value} of this.points(kind)) {
      if (second - 1 !== before) found.push([]);
      const height = Math.min(Math.max(value / this.gauge.top, 0), 1);
      found[found.length - 1].push([(1000 * time.share(second)).toFixed(1), (100 - 100 * height).toFixed(1)]);
      before = second;
    }
    return found;
  }

  figure(kind, second) {
    const line = this.lines[kind], text = line?.points.get(second)?.text;
    return kind === "value" ? text ?? "unknown" : say(`${line?.name} `, text);
  }

  spoken(between = ", ") {
    return joined([`${time.clock(time.cursor)}: ${this.figure("value", time.cursor)}`, this.figure("second", time.cursor)], between);
  }

  draw() {
    const part = selector => find(selector, this.node), peak = this.extreme(1);
    const line = stretch => `M${stretch.join("L")}h0`;  // h0 makes a lone point a dot
    const area = stretch => `${line(stretch)}V100H${stretch[0][0]}Z`;
    for (const [name, kind, shape] of [["area", "value", area], ["line", "value", line], ["second", "second", line], ["limit", "limit", line]])
      part(`.${name}`).setAttribute("d", this.stretches(kind).map(shape).join(""));
    part(".chart").hidden = !this.lines.value;
    part(".scale").replaceChildren(...this.gauge.scale.map(text => element("span", text)));
    drawAxis(part(".axis"));
    write(part(".peak"), peak ? `peak ${peak.text}` : "");

    const drawn = ["second", "limit"].filter(kind => peak && this.points(kind).length);
    const keys = [...drawn.includes("second") ? ["value"] : [], ...drawn].map(kind => {
      const key = element("span", (kind !== "value" && this.text && this.figure(kind, time.now)) || this.lines[kind].name);
      key.dataset.line = kind;
      return key;
    });
    part(".detail").replaceChildren(...this.remarks.map(remark => element("span", remark)), ...keys);

    const past = peak ? `peak ${peak.text} at ${time.clock(peak.second)}, lowest ${this.extreme(-1).text}` : "no figures";
    part(".plot").setAttribute("aria-label", `${this.title} in the last ${lengthText(time.span)}: ${past}, now ${this.text || "unknown"}`);
    const share = time.share(time.cursor), readout = part(".readout");
    readout.hidden = !(share >= 0);
    part(".cursor").setAttribute("d", readout.hidden ? "" : `M${1000 * share} 0V100`);
    readout.classList.toggle("left", share > 0.5);
    if (!readout.hidden) write(readout, this.spoken("\n"));
  }
}

class Verdict {
  constructor({gpu}) {
    this.node = find("#verdict").content.firstElementChild.cloneNode(true);
    for (const columns of ["lab", "all"])
      find(`a.${columns}`, this.node).href = `${ROOT}GPUMetrics.csv?${new URLSearchParams({gpu, columns})}`;
    followPointer(find(".band", this.node), this);
  }

  take(verdict, isOneOfSeveral) {
    this.phases = verdict.phases.map(phase => ({...phase, start: phase.start + time.shift, end: phase.end + time.shift}));
    this.which = isOneOfSeveral ? joined([`GPU ${verdict.gpu}`, verdict.name]) : "";
    write(find(".which", this.node), this.which);
    this.showNow(verdict);
  }

  showNow({verdict = "", meaning = "", reason = "", seconds: judged = 0, limits = [], limit_ids = [], remarks = []} = {}) {
    const part = selector => find(selector, this.node);
    this.node.dataset.verdict = this.verdict = verdict;
    write(part(".word"), verdict || UNKNOWN);
    write(part(".meaning"), meaning);
    write(part(".reason"), joined([reason + say(" That covers the last ", Math.round(judged) || "", " s."), ...remarks], " "));
    writeEach(part(".limits"), "li", limits.length ? limits : judged ? ["No limit of heat, power or clocks was seen."] : []);
    for (const item of part(".limits").children) item.className = limits.length ? "hit" : "";
    part(".downloads").hidden = !reason;
    // Without the figures, which would have it announced each second.
    this.summary = verdict && joined([this.which, `${verdict}.`, meaning, say("Limits: ", joined(limit_ids, ", "), ".")], " ");
  }

  told({start, end, verdict}) {
    return `${verdict} for ${lengthText(Math.round(end - start))} from ${time.clock(start)}`;
  }

  spoken() {
    const phase = this.phases.find(({start, end}) => start < time.cursor && time.cursor <= end);
    return phase ? `${this.told(phase)}. ${phase.reason}` : `There is no verdict for ${time.clock(time.cursor)}.`;
  }

  draw() {
    const band = find(".band", this.node), shown = this.phases.filter(({end}) => end > time.first);
    const named = verdict => {
      const node = element("span", verdict);
      node.dataset.verdict = verdict;
      return node;
    };
    find(".keys", this.node).replaceChildren(...[...new Set(shown.map(({verdict}) => verdict))].map(named));
    const pieces = shown.map(({start, end, verdict}) => {
      const left = Math.max(time.share(start), 0), share = time.share(end) - left;
      const piece = named(verdict);
      Object.assign(piece.style, {left: `${100 * left}%`, width: `${100 * share}%`});
      return piece;
    });
    const cursor = element("i", ""), hasCursor = time.share(time.cursor) >= 0;
    cursor.style.left = `${100 * time.share(time.cursor)}%`;
    band.replaceChildren(...pieces, ...hasCursor ? [cursor] : []);
    band.setAttribute("aria-label", `Verdicts in the last ${lengthText(time.span)}: ${shown.map(this.told).join("; ") || "none"}`);
    drawAxis(find(".axis", this.node));

    // What a reader has missed: the last work that is over, and by preference one with a verdict.
    const work = this.phases.filter(({end, verdict}) => verdict !== "idle" && (end < time.now || verdict !== this.verdict));
    const last = work.filter(({verdict}) => verdict !== "undetermined").pop() ?? work.pop();
    const missed = last ? `Earlier: ${this.told(last)}. ${last.reason}` : "";
    write(find(".phase", this.node), hasCursor ? this.spoken() : missed);
  }
}

const cards = new Map(), verdicts = new Map();  // by title, and by GPU
const machineHeading = element("h2", "The whole machine");

function kept(all, key, make) {
  if (!all.has(key)) all.set(key, make());
  return all.get(key);
}

function draw() {
  if (time.newest === undefined) return;
  for (const each of [...verdicts.values(), ...cards.values()]) each.draw();
  for (const button of SPANS) button.setAttribute("aria-pressed", +button.value === time.span);
  write(find("#printed"), `“Now” is ${time.date(time.now).toLocaleString()}.`);
}

// It stands still once it is open, so that it can be read.
function drawTable() {
  const shown = [...cards.values()].filter(card => card.node.isConnected), step = time.span / TABLE_ROWS, rows = [];
  const header = (scope, text) => Object.assign(element("th", text), {scope});
  for (let last = time.now; last > Math.max(time.first, time.oldest); last -= step) {
    const cells = shown.map(card => element("td", card.extreme(1, last - step + 1, last)?.text ?? UNKNOWN));
    rows.push(element("tr", "", header("row", time.clock(last)), ...cells));
  }
  const headers = ["Time", ...shown.map(card => card.title)].map(text => header("col", text));
  find("#figures div").replaceChildren(element("table", "",
    element("caption", `The highest value in the ${lengthText(step)} up to each time`),
    element("thead", "", element("tr", "", ...headers)), element("tbody", "", ...rows)));
}

function showProcesses({headers, rows, note}) {
  const section = find("#processes"), cells = (tag, texts) => texts.map(text => element(tag, text || UNKNOWN));
  find("thead", section).replaceChildren(element("tr", "", ...cells("th", ["Program", ...headers])));
  find("tbody", section).replaceChildren(...rows.map(row => {
    const about = element("small", joined([say("pid ", row.pid), say("container ", row.container)]));
    return element("tr", "", element("td", row.name, about), ...cells("td", row.cells));
  }));
  find("table", section).hidden = !rows.length;
  write(find(".detail", section), note);
  section.classList.toggle("wide", headers.length > 3 || rows.length > 3);
  section.hidden = false;
}

function showStatus(text, kind, warnings) {
  write(find("#status"), text);
  find("#status").className = kind;
  writeEach(find("#warnings"), "p", warnings);
  write(find("#announced"), joined([...verdicts.values()].map(each => each.summary), " "));
  find("#sign-in").hidden = true;
}

function show(state) {
  time.take(state);
  document.title = `${state.platform} · jetgauge`;
  write(find("#platform"), state.platform);
  write(find("#about"), joined(state.about));
  const several = state.verdicts.length > 1, nodes = [];
  const addCards = (gpu, blaming) => {
    for (const gauge of state.gauges.filter(each => each.gpu === gpu)) {
      const card = kept(cards, gauge.title, () => new Card(gauge));
      card.take(gauge, state.first_second + time.shift, !!gauge.text && blaming.some(({blamed}) => blamed.includes(gauge.key)));
      nodes.push(card.node);
    }
  };
  for (const each of verdicts.values()) each.showNow();
  for (const verdict of state.verdicts) {
    const panel = kept(verdicts, verdict.gpu, () => new Verdict(verdict));
    panel.take(verdict, several);
    nodes.push(panel.node);
    addCards(verdict.gpu, [verdict]);
  }
  if (several) nodes.push(machineHeading);
  addCards(null, state.verdicts);
  arrange(find("#cards"), nodes);
  showProcesses(state.processes);
  find("#spans").hidden = find("#figures").hidden = false;
  showStatus(state.live ? "Live" : "No fresh data", state.live ? "live" : "trouble", state.warnings);
  draw();
}

// Blanks every present figure, so that nothing old passes for current.
function showNothing(status, kind, warnings = []) {
  for (const each of [...verdicts.values(), ...cards.values()]) each.showNow();
  find("#processes").hidden = true;
  showStatus(status, kind, warnings);
  time.now = time.estimate;
  draw();
}

function showLost(cause) {
  const last = time.newest !== undefined && `The last reading came at ${time.clock(time.newest)}.`;
  showNothing("Connection lost", "trouble", [joined([cause, last, "Trying again."], " ")]);
}

// The answer to a request without credentials, for which a browser never opens its sign-in box.
async function knock() {
  const request = new AbortController();
  sleep(TIMEOUT_SECONDS / 2).then(() => request.abort());
  return fetch(ROOT, {method: "HEAD", cache: "no-store", credentials: "omit", signal: request.signal}).catch(() => {});
}

// Asking again would open the box again, or wipe what is typed in it. So wait for the reader, or for the lock to go.
async function waitForSignIn(refusal, pending) {
  const takesPassword = !/^Bearer/i.test(refusal.headers.get("WWW-Authenticate")), button = find("#sign-in");
  const need = takesPassword ? "The exporter now asks for a user name and a password."
    : "The exporter now asks for a token, which a browser cannot send. Give the exporter --basic-auth-file too.";
  let isOver = false, answer;
  const clicked = new Promise(resolve => { button.onclick = resolve; }).then(() => { isOver = true; });
  pending?.then(response => {
    if (response?.status !== 401) [isOver, answer] = [true, response];
  });
  while (!isOver) {
    showNothing("Sign-in needed", "trouble", [need]);
    button.hidden = !takesPassword;
    await Promise.race([sleep(POLL_SECONDS), clicked]);
    if (!isOver && isWatched() && (await knock())?.ok) isOver = true;
  }
  return answer;
}

// The state, or else nothing, with the cause on the page. A browser does not tell why a request failed.
async function ask(path) {
  const request = new AbortController();
  const pending = fetch(ROOT + path, {cache: "no-store", signal: request.signal}).catch(() => null);
  try {
    let response = await Promise.race([pending, sleep(TIMEOUT_SECONDS / 2)]);
    if (response === undefined) {  // the exporter is slow or gone, or the browser holds the request for its sign-in box
      const refusal = knock().then(answer => answer?.status === 401 ? answer : null);
      response = await Promise.race([pending, sleep(TIMEOUT_SECONDS / 2).then(() => refusal)]);
    }
    if (response?.status === 401 && !(response = await waitForSignIn(response, pending))) return;
    if (!response) return showLost("The exporter does not answer.");
    const text = await Promise.race([response.text(), sleep(3 * TIMEOUT_SECONDS)]);
    if (response.ok) return JSON.parse(text);
    if (response.headers.has("Retry-After")) showNothing("Connecting", "");
    else if (response.status === 500) showNothing("No figures", "trouble", ["The exporter cannot work out the figures. Its log says why."]);
    else showLost(`The server answers ${response.status} ${response.statusText}.`);
  } catch {
    showLost("The answer was cut off, or is not the exporter's.");
  } finally {
    request.abort();
  }
}

// Nobody looks at a hidden tab, or at a notebook's frame that has scrolled away.
let inView = true, resume = () => {};
const isWatched = () => inView && !document.hidden;

async function poll() {
  for (;;) {
    while (!isWatched()) {
      showNothing("Paused", "");
      await new Promise(resolve => { resume = resolve; });
    }
    const pause = sleep(POLL_SECONDS);
    let state = await ask(time.newest === undefined ? "history" : "gauges");
    const followsOn = state?.started_at === time.startedAt && state?.first_second + time.shift <= time.newest + 1;
    if (state && time.newest !== undefined && !followsOn) state = await ask("history");
    if (state) show(state);
    await pause;
  }
}

for (const link of document.querySelectorAll("footer a")) link.href = ROOT + link.getAttribute("href");
for (const button of SPANS) button.addEventListener("click", () => {
  time.chosenSpan = +button.value;
  draw();
  drawTable();
});
find("#figures").addEventListener("toggle", drawTable);
document.addEventListener("pointerdown", event => event.target.closest(".plot, .band") || moveTo(undefined));
addEventListener("beforeprint", () => moveTo(undefined));
document.addEventListener("visibilitychange", () => resume());
new IntersectionObserver(changes => {
  inView = changes[changes.length - 1].isIntersecting;
  resume();
}).observe(document.body);
poll();
