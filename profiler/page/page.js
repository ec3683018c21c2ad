// Draws the report held in #data. Texts from the trace only ever become text nodes.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const tip = document.getElementById("tip");

// Elements and numbers

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== false && child !== null));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const div = (classes, ...children) => html("div", { class: classes }, ...children);
const note = (text) => html("p", { class: "soft" }, text);
const card = (title, ...children) => div("card", html("h3", {}, title), ...children);
const section = (id, title, ...children) => html("section", { id }, html("h2", {}, title), ...children);
const meter = (share) => div("meter", html("div", { style: `width:${100 * Math.min(share, 1)}%` }));
const swatch = (colour, name) => html("span", {}, html("i", { style: `background:var(${colour})` }), name);

function scaled(value, ratio, units, digits) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit + 1 < units.length; unit++) value /= ratio;
  return value === 0 ? "0" : `${Number(value.toPrecision(digits))} ${units[unit]}`;
}
const duration = (ns, digits = 3) => scaled(ns, 1000, ["ns", "\u00b5s", "ms", "s"], digits);
const bytes = (size) => scaled(size, 1024, ["B", "KiB", "MiB", "GiB", "TiB"], 3);
const rate = (unit) => (value) => (value > 0 ? scaled(value, 1000, ["", "k", "M", "G", "T", "P"].map((prefix) => prefix + unit), 3) : "");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const count = (number) => number.toLocaleString("en");
const plain = (number) => String(Number(number.toPrecision(4)));

// Round values from `low` to `high`, about `wanted` of them.
function ticks(low, high, wanted, binary = false) {
  const rough = (high - low) / wanted;
  const steps = binary ? [2 ** Math.ceil(Math.log2(rough))]
    : [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough)));
  const step = steps.find((candidate) => candidate >= rough);
  const first = Math.ceil(low / step);
  const total = Math.min(Math.floor(high / step) - first + 1, 2 * wanted) || 0;
  return Array.from({ length: total }, (_, index) => (first + index) * step);
}

function showTip(event, lines) {
  tip.replaceChildren(...lines.filter(Boolean).map((line) => div("", line)));
  tip.hidden = false;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  const below = event.clientY + 16;
  tip.style.top = `${below + tip.offsetHeight > innerHeight ? event.clientY - tip.offsetHeight - 8 : below}px`;
}

function explain(node, describe) {
  node.addEventListener("pointermove", (event) => showTip(event, describe(event)));
  node.addEventListener("pointerleave", () => { tip.hidden = true; });
  return node;
}

// The top of the page

function header() {
  const figure = (value, name) => div("", html("b", {}, value), html("span", { class: "soft" }, name));
  return html("header", {},
    html("h1", {}, "Tenon profile"),
    html("code", { class: "soft" }, report.command),
    div("figures",
      figure(duration(report.duration_ns), `recorded, ${count(report.events)} events`),
      report.steps.count > 0 && figure(duration(report.steps.median_ns), `median of ${count(report.steps.count)} steps`),
      report.devices.slice(0, 2).flatMap((device) => [
        figure(percent(device.busy_share), `${device.name} busy`),
        figure(bytes(device.memory.peak_live_bytes), `${device.name} peak memory`)]),
      Boolean(report.exit_status) && figure(String(report.exit_status), "exit status")),
    report.warnings.map((text) => div("card warning", text)));
}

function findingCard(finding) {
  const share = finding.cost_ns / report.duration_ns;
  const cost = div("cost", html("b", {}, duration(finding.cost_ns)), `${percent(share)} of the run`, meter(share));
  return div("card finding", cost, div("",
    html("h3", {}, finding.title, html("code", { class: "kind" }, finding.kind)),
    html("p", { class: "soft" }, finding.place.length === 0 ? "Outside any span" : ["In ", html("code", {}, finding.place.join(" > "))],
      finding.device !== null && `, on ${finding.device}`),
    html("ul", {}, finding.evidence.map((line) => html("li", {}, line))),
    html("p", { class: "fix" }, html("b", {}, "Fix: "), finding.fix)));
}

function findings() {
  const minor = [...new Set(report.minor_findings.map((finding) => finding.kind))];
  return section("findings", "Findings, costliest first",
    report.findings.length > 0 ? report.findings.map(findingCard)
      : div("card", "None of the known causes of slowness shows in this run. The tables below say where its time went."),
    minor.length > 0 && note(`Seen, but minor: ${minor.join(", ")}.`));
}

// The timeline

const palette = [
  ["--span", "your spans", ["span"]],
  ["--launch", "launches and replays", ["launch", "replay"]],
  ["--kernel", "kernels", ["kernel", "graph", "graph_node"]],
  ["--copy", "copies", ["upload", "download", "device_copy", "staging"]],
  ["--wait", "waits", ["host_wait", "device_sync", "inserted_wait", "explicit_wait", "collective"]],
  ["--stall", "compiles, fallbacks, loader, driver, files", []],
];
const colourOf = (kind) => (palette.find(([, , kinds]) => kinds.includes(kind)) ?? palette.at(-1))[0];

function timelineItem([start, length, kindIndex, nameIndex, detailIndex, merged], texts, view) {
  const [from, to] = [Math.max(start, view.from), Math.min(start + length, view.to)];
  if (from > to) return null;
  const scale = 100 / (view.to - view.from);
  const name = merged > 1 ? `${count(merged)} \u00d7 ${texts[nameIndex] || "short events"}` : texts[nameIndex];
  const style = `left:${(from - view.from) * scale}%;width:${(to - from) * scale}%;background:var(${colourOf(texts[kindIndex])})`;
  return explain(html("div", { class: "item", style }, (to - from) * scale > 2.5 && name), () => [
    name,
    `${texts[kindIndex].replace("_", " ")}${length > 0 ? `, ${duration(length)}` : ""}, at ${duration(start, 4)}`,
    texts[detailIndex]]);
}

function zoomOnDrag(lane, view, zoom) {
  lane.addEventListener("pointerdown", (down) => {
    const box = lane.getBoundingClientRect();
    const range = (event) => [down, event]
      .map(({ clientX }) => Math.min(Math.max((clientX - box.left) / box.width, 0), 1)).sort((a, b) => a - b);
    const selection = lane.appendChild(div("selection"));
    const drag = new AbortController();
    const { signal } = drag;
    signal.addEventListener("abort", () => selection.remove());
    addEventListener("pointercancel", () => drag.abort(), { signal });
    addEventListener("pointermove", (event) => {
      const [left, right] = range(event);
      selection.style.cssText = `left:${100 * left}%;width:${100 * (right - left)}%`;
    }, { signal });
    addEventListener("pointerup", (event) => {
      drag.abort();
      const [from, to] = range(event).map((share) => view.from + share * (view.to - view.from));
      if (Math.abs(event.clientX - down.clientX) > 4 && to - from >= 10) zoom({ from, to });
    }, { signal });
  });
  return lane;
}

function timeline() {
  const choice = html("select", { "aria-label": "Step" }, report.timelines.map(({ step, label, length }) =>
    html("option", {}, `Step ${count(step)}: ${label}, ${duration(length)}`)));
  const body = div("");
  const reset = html("button", {}, "Zoom out");
  function draw(zoomed) {
    const { length, lines, texts } = report.timelines[choice.selectedIndex];
    const view = zoomed ?? { from: 0, to: Math.max(length, 1) };
    const digits = 3 + Math.ceil(Math.log10(view.to / (view.to - view.from)));
    const axis = ticks(view.from, view.to, Math.min(8, Math.ceil(innerWidth / 150))).map((time) =>
      html("div", { class: "tick", style: `left:${100 * (time - view.from) / (view.to - view.from)}%` }, duration(time, digits)));
    body.replaceChildren(div("line", div("label"), div("lane", axis)), ...lines.map((line) => {
      const lane = div("lane");
      for (const item of line.items) lane.append(timelineItem(item, texts, view) ?? "");
      return div(line.depth === 0 ? "line first" : "line",
        html("div", { class: "label", title: line.label }, line.depth === 0 && line.label),
        zoomOnDrag(lane, view, draw));
    }));
    reset.disabled = !zoomed;
    tip.hidden = true;
  }
  reset.addEventListener("click", () => draw());
  choice.addEventListener("change", () => draw());
  draw();
  const stepped = report.timelines[0].step > 0;
  return section("timeline", stepped ? "One step" : "The whole run",
    html("p", { class: "soft" }, stepped ? [choice, " Any other is there with --step. "] : "Mark your steps to see one here. ",
      "Hover for details; drag along a row to zoom."),
    div("card", body, div("legend", palette.map(([colour, name]) => swatch(colour, name)), reset)));
}

// The flame graph

function flame() {
  const body = div("flame");
  const shade = (frame) => (frame.inner.length === 0 ? "--kernel" : frame.name.startsWith("aten::") ? "--launch" : "--span");
  // `path` leads from the root to the frame that fills the width.
  function draw(path) {
    const rows = [];
    function add(chain, left, width) {
      const frame = chain.at(-1);
      const item = html("button", { class: "item", style: `left:${left}%;width:${width}%;background:var(${shade(frame)})` }, width > 1.5 && frame.name);
      item.addEventListener("click", () => draw(chain));
      (rows[chain.length - 1] ??= div("lane")).append(explain(item, () => [frame.name,
        `${duration(frame.total_ns)}, ${percent(frame.total_ns / report.flame.total_ns)} of the device's time`]));
      if (chain.length < path.length) return add(path.slice(0, chain.length + 1), 0, 100);
      for (const inner of frame.inner) {
        const part = width * inner.total_ns / frame.total_ns;
        add([...chain, inner], left, part);
        left += part;
      }
    }
    add([report.flame], 0, 100);
    body.replaceChildren(...rows);
    tip.hidden = true;
  }
  if (report.flame.total_ns === 0) return false;
  draw([report.flame]);
  return section("flame", "Device time by the place that queued it",
    note("Each row lies within the one above it, and the last holds the kernels. Click a part to fill the width with it."),
    div("card", body));
}

// Charts

// Each of `curves` is { name, colour, points }. `top` fixes the upper end of the scale.
function chart(title, curves, { x, y, top, fromZero = true }) {
  const points = curves.flatMap((curve) => curve.points);
  if (points.length === 0) return null;
  const values = points.map((point) => point[1]);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  // A curve too flat for the labels' digits is drawn as flat.
  const zoomed = !fromZero && most - least > Math.abs(most) / 100;
  const low = zoomed ? least : Math.min(least, 0);
  const high = top ?? (zoomed ? most : Math.max(most, 0) || Number(low === 0));
  const holder = div("");
  function draw(width) {
    const [height, left, right, bottom] = [150, 62, 16, 20];
    const across = (value) => left + (width - left - right) * (value - x.from) / (x.to - x.from || 1);
    const up = (value) => height - bottom - (height - bottom - 8) * ((value - low) / (high - low) || 0);
    const picture = svg("svg", { height, role: "img", "aria-label": title },
      ticks(low, high, 4, y === bytes).flatMap((value) => [
        svg("line", { x1: left, x2: width - right, y1: up(value), y2: up(value) }),
        svg("text", { x: left - 6, y: up(value) + 4, "text-anchor": "end" }, y(value))]),
      ticks(x.from, x.to, 5).filter(Number.isInteger).map((value) =>
        svg("text", { x: across(value), y: height - 4, "text-anchor": "middle" }, x.tick(value))),
      curves.map(({ colour, points: own }) => own.length === 1
        ? svg("circle", { cx: across(own[0][0]), cy: up(own[0][1]), r: 3, fill: `var(${colour})` })
        : svg("polyline", { stroke: `var(${colour})`, points: own.map(([a, b]) => `${across(a)},${up(b)}`).join(" ") })));
    holder.replaceChildren(explain(picture, (event) => {
      const distance = ([value]) => Math.abs(across(value) - (event.clientX - picture.getBoundingClientRect().left));
      const nearest = (own) => own.reduce((best, point) => (distance(point) < distance(best) ? point : best));
      return [x.label(nearest(points)[0]), ...curves.map((curve) => `${curve.name}: ${y(nearest(curve.points)[1])}`)];
    }));
  }
  holder.style.height = "150px";
  new ResizeObserver(([entry]) => draw(entry.contentRect.width)).observe(holder);
  return card(title, holder, curves.length > 1 && div("legend", curves.map((curve) => swatch(curve.colour, curve.name))));
}

function charts() {
  const time = { from: 0, to: report.duration_ns, tick: duration, label: (ns) => `at ${duration(ns)}` };
  const steps = { from: 1, to: report.steps.count, tick: count, label: (step) => `step ${count(step)}` };
  const curve = (name, colour, points) => ({ name, colour, points });
  const stepCurves = report.step_medians.length < report.steps.count
    ? [curve("slowest nearby", "--stall", report.step_maxima), curve("median", "--accent", report.step_medians)]
    : [curve("time", "--accent", report.step_medians)];
  return section("charts", "Over the run", div("grid",
    chart("Step time, by step", stepCurves, { x: steps, y: duration }),
    report.devices.flatMap(({ name, series }) => [
      chart(`Utilisation of ${name}`, [curve("busy", "--accent", series.utilisation)], { x: time, y: (share) => `${Math.round(100 * share)}%`, top: 1 }),
      chart(`Memory on ${name}`, [curve("reserved", "--copy", series.reserved), curve("live", "--accent", series.live)], { x: time, y: bytes })]),
    report.counters.map(({ name, values }) => chart(name, [curve("mean", "--accent", values)], { x: time, y: plain, fromZero: false }))));
}

// Tables

// Each of `columns` is [title, value of a row, format]; one without a format holds text.
function table(columns, rows, searchable = false) {
  const body = html("tbody", {});
  const search = html("input", { type: "search", placeholder: "Search", "aria-label": "Search this table" });
  const matches = (row) => columns.some(([, value, format]) => !format && value(row).toLowerCase().includes(search.value.toLowerCase()));
  const draw = () => body.replaceChildren(...rows.filter(matches).map((row) => html("tr", {}, columns.map(([, value, format]) =>
    (format ? html("td", {}, format(value(row))) : html("td", { class: "text" }, value(row)))))));
  search.addEventListener("input", draw);
  const heads = columns.map(([title, value, format]) => {
    const head = html("th", { class: format ? "" : "text" }, html("button", {}, title));
    head.addEventListener("click", () => {
      const ascending = head.hasAttribute("aria-sort") ? head.getAttribute("aria-sort") === "descending" : !format;
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      const order = (a, b) => (format ? value(a) - value(b) : value(a).localeCompare(value(b)));
      rows = [...rows].sort((a, b) => (ascending ? order(a, b) : order(b, a)));
      draw();
    });
    return head;
  });
  draw();
  return div("", searchable && search, div("scroll", html("table", {}, html("thead", {}, html("tr", {}, heads)), body)),
    rows.length >= report.most_rows && note("These are the largest; tenon-prof report --json lists all."));
}

const shareCell = (share) => [percent(share), meter(share)];

function timeTable(id, title, rows, shareOf) {
  const ofDevice = id === "operators" || id === "shapes";
  const columns = [
    ["name", (row) => row.name],
    id === "shapes" ? ["shapes", (row) => row.shapes] : id !== "spans" && ["kind", (row) => row.kind.replace("_", " ")],
    ofDevice && report.device_count > 1 && ["device", (row) => row.device],
    ["count", (row) => row.count, count],
    ["total", (row) => row.total_ns, duration],
    [`share of ${shareOf}`, (row) => row.share, shareCell],
    ["median", (row) => row.median_ns, duration],
    id !== "shapes" && ["p99", (row) => row.p99_ns, duration],
    ofDevice && ["compute", (row) => row.operations_per_second, rate("FLOP/s")],
    ofDevice && ["memory", (row) => row.bytes_per_second, rate("B/s")],
  ];
  return rows.length > 0 && section(id, title, div("card", table(columns.filter(Boolean), rows, true)));
}

function workList() {
  const text = (key) => (row) => row[key] ?? "";
  return report.work_list.length > 0 && section("work-list", "For the plugin's author: calls that had no kernel of their own",
    div("card", table([["name", text("name")], ["shapes", text("shapes")], ["device", text("device")], ["ran as", text("route")],
      ["reason", text("reason")], ["total", (row) => row.total_ns, duration]], report.work_list, true)));
}

function deviceTables(device, index) {
  const { memory } = device;
  const timing = { plugin: "the plugin's profiler", events: "timed events", host: "the host's calls" }[device.timing];
  const states = [{ label: "busy", time_ns: device.busy_ns }, ...device.idle.map((idle) => ({ ...idle, label: `idle: ${idle.label}` }))];
  const holdings = memory.earlier_bytes > 0
    ? [{ span: "(before the recording)", count: 1, bytes_each: memory.earlier_bytes }, ...memory.allocations] : memory.allocations;
  return section(`device-${index}`, `Device ${device.name}`,
    note(`${device.description}. In use for ${duration(device.window_ns)}, timed by ${timing}.`),
    div("grid",
      card("Busy and idle time", table([["state", (row) => row.label], ["time", (row) => row.time_ns, duration],
        ["share", (row) => row.time_ns / device.window_ns || 0, shareCell]], states)),
      holdings.length > 0 && card(`Peak memory: ${bytes(memory.peak_live_bytes)} live, ${bytes(memory.peak_reserved_bytes)} reserved`,
        table([["allocated in span", (row) => row.span ?? "(no span)"], ["count", (row) => row.count, count],
          ["each", (row) => row.bytes_each, bytes], ["total", (row) => row.count * row.bytes_each, bytes]], holdings))),
    device.copies.length > 0 && card("Copies", table([["direction", (row) => row.direction.replace("_", " ")],
      ["count", (row) => row.count, count], ["bytes", (row) => row.bytes, bytes], ["time", (row) => row.time_ns, duration],
      ["bandwidth", (row) => row.bytes_per_second, (rate) => `${bytes(rate)}/s`],
      ["beside compute", (row) => row.overlap_share, shareCell]], device.copies)));
}

fill(document.querySelector("main"), {}, [
  header(), findings(), timeline(), flame(), charts(),
  timeTable("operators", "Device time by operator", report.operators, "device time"),
  timeTable("shapes", "Device time by shape", report.shapes, "device time"),
  report.devices.map(deviceTables),
  report.device_count > report.devices.length && note(`tenon-prof report --json lists all ${report.device_count} devices.`),
  timeTable("spans", "Your spans (host time)", report.spans, "the run"),
  timeTable("host", "Host time in Tenon", report.host, "the run"),
  workList(),
]);
