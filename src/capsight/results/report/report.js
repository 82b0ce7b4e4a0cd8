"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const [video, slider, plots, skeleton, cursorLine, personSelect] = [
  "video", "cursor", "plots", "skeleton", "cursor-line", "person",
].map((id) => document.getElementById(id));

const SIDE_COLORS = { left: "#2b7bd6", right: "#e8801a", center: "#4a5568" };
const LABEL_COLORS = ["#8dd3c7", "#fdb462", "#bebada", "#b3de69", "#fb8072", "#80b1d3", "#fccde5"];
const LIMB_ANGLES = ["knee_flexion", "hip_flexion", "elbow_flexion", "shoulder_elevation"];
const TRUNK_COLORS = {
  trunk_inclination: "#4a5568", trunk_lateral_lean: "#2f9e6e", trunk_rotation: "#9b59b6",
};
const PLOT_MARGIN = { l: 70, r: 10, t: 30, b: 40 };
const PLOT_HEIGHT = 640;
const PLOT_CONFIG = { responsive: true, displayModeBar: false };

const duration = data.duration ?? Math.max(1, ...data.people.map((each) => each.times.at(-1)));
const labels = [...new Set(data.segments.map((segment) => segment.label))];
let person = data.people[0];
let currentTime = data.start;
let drawnRow = null;
let isRotating = false;
let camera = { eye: { x: 1.2, y: 1.45, z: 0.25 }, center: { z: -0.2 } };

// Plotly interprets a subset of HTML in text.
function escapeText(text) {
  return text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
}

function createAngleTrace(name, color, row, legendName, showLegend) {
  const gaps = new Set(person.gaps);
  const insertGaps = (values) => values.flatMap((v, index) => (gaps.has(index) ? [v, null] : [v]));
  return {
    x: insertGaps(person.times), y: insertGaps(person.angles[name]), yaxis: `y${row}`,
    mode: person.times.length > 1 ? "lines" : "markers", line: { color, width: 1.5 },
    name: legendName, legendgroup: legendName, showlegend: showLegend,
    hovertemplate: "%{y:.0f}°",
  };
}

function drawPlots() {
  const segments = data.segments.filter((segment) => segment.person === person.id);
  const texts = segments.map((segment) => escapeText(segment.label));
  const traces = [{
    type: "bar", orientation: "h", showlegend: false, y: segments.map(() => 0),
    base: segments.map((segment) => segment.start),
    x: segments.map((segment) => segment.end - segment.start),
    text: texts, textposition: "inside", insidetextanchor: "middle", hoverinfo: "none",
    marker: {
      color: segments.map((each) => LABEL_COLORS[labels.indexOf(each.label) % LABEL_COLORS.length]),
    },
  }];
  LIMB_ANGLES.forEach((angle, index) => {
    for (const side of ["left", "right"]) {
      traces.push(createAngleTrace(`${side}_${angle}`, SIDE_COLORS[side], index + 2, side, !index));
    }
  });
  const titles = [...LIMB_ANGLES, "trunk"];
  for (const [name, color] of Object.entries(TRUNK_COLORS)) {
    traces.push(createAngleTrace(name, color, titles.length + 1, name.replaceAll("_", " "), true));
  }
  const layout = {
    height: PLOT_HEIGHT, margin: { ...PLOT_MARGIN, autoexpand: false }, hovermode: "x",
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    xaxis: { range: [data.start, duration], title: { text: "time, s" }, anchor: `y${titles.length + 1}` },
    yaxis: { domain: [0.93, 1], visible: false, fixedrange: true },
    shapes: data.repetitions.filter((each) => each.person === person.id).map((each) => ({
      type: "rect", x0: each.start, x1: each.end, yref: "paper", y0: 0, y1: 0.92,
      fillcolor: "#4a5568", opacity: 0.07, line: { width: 0 }, layer: "below",
    })),
  };
  const rowHeight = 0.92 / titles.length;
  titles.forEach((title, index) => {
    layout[`yaxis${index + 2}`] = {
      domain: [0.92 - (index + 0.9) * rowHeight, 0.92 - index * rowHeight],
      title: { text: title.replace("_", "<br>"), font: { size: 12 } },
      ticksuffix: "°", fixedrange: true, rangemode: "tozero", zerolinecolor: "#c8cdd6",
    };
  });
  return Plotly.react(plots, traces, layout, PLOT_CONFIG);
}

// Returns the last row at or before `time`, or -1 while the person is absent.
function findRow(time) {
  const { times, gaps } = person;
  const row = times.findLastIndex((rowTime) => rowTime <= time + 1e-3);
  const isLast = row === times.length - 1 || gaps.includes(row);
  return isLast && time > times[row] + 0.2 ? -1 : row;
}

function drawSkeleton(row) {
  const values = person.joints[Math.max(row, 0)].map((millimeters) => millimeters / 1000);
  const traces = Object.entries(SIDE_COLORS).map(([side, color]) => {
    const edges = data.edges.filter(
      ([, end]) => row >= 0 && (data.joints[end].match(/^left|^right/)?.[0] ?? "center") === side,
    );
    const getCoordinates = (axis, sign) => edges.flatMap(
      ([start, end]) => [sign * values[3 * start + axis], sign * values[3 * end + axis], null],
    );
    // Plotly's z axis points up.
    return {
      type: "scatter3d", mode: "lines+markers", hoverinfo: "skip",
      x: getCoordinates(0, 1), y: getCoordinates(2, -1), z: getCoordinates(1, 1),
      line: { color, width: 8 }, marker: { color, size: 3 },
    };
  });
  const createAxis = (text, center) => ({
    title: { text }, range: [center - 1.1, center + 1.1], dtick: 0.5, showspikes: false,
    tickfont: { size: 10 },
  });
  const scene = {
    xaxis: createAxis("forward, m", values[0]), yaxis: createAxis("left, m", -values[2]),
    zaxis: { ...createAxis("up, m", 1.1), showbackground: true, backgroundcolor: "#eceff3" },
    aspectmode: "cube", dragmode: "turntable", camera,
  };
  const layout = { scene, margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false };
  Plotly.react(skeleton, traces, layout, PLOT_CONFIG);
}

function getPlotWidth() {
  return plots.clientWidth - PLOT_MARGIN.l - PLOT_MARGIN.r;
}

function showTime(time) {
  currentTime = slider.value = time;
  document.getElementById("time").textContent = `${time.toFixed(2)} s`;
  if (!person) return;
  const [start, end] = plots.layout.xaxis.range;
  cursorLine.hidden = time < start || time > end;
  Object.assign(cursorLine.style, {
    left: `${PLOT_MARGIN.l + (getPlotWidth() * (time - start)) / (end - start)}px`,
    top: `${PLOT_MARGIN.t}px`, bottom: `${PLOT_MARGIN.b}px`,
  });
  for (const { classList, dataset } of document.querySelectorAll("tr[data-start]")) {
    classList.toggle("current", time >= dataset.start - 1e-3 && time <= dataset.end);
  }
  // A redraw during a drag would reset the camera.
  const row = findRow(time);
  if (row !== drawnRow && !isRotating) drawSkeleton((drawnRow = row));
}

function seekTime(time) {
  const clamped = Math.min(Math.max(time, data.start), duration);
  if (video) video.currentTime = clamped - data.start;
  showTime(clamped);
}

async function selectPerson(index) {
  person = data.people[index];
  for (const element of document.querySelectorAll("[data-person]")) {
    element.hidden = element.dataset.person !== String(person.id);
  }
  drawnRow = null;
  await drawPlots();
  if (findRow(currentTime) < 0) seekTime(person.times[0]);
  showTime(currentTime);
}

function loadVideo() {
  const parts = [...document.querySelectorAll(".video-part")].map((element) => {
    element.remove();
    return new Blob([Uint8Array.from(atob(element.textContent), (byte) => byte.charCodeAt(0))]);
  });
  video.src = URL.createObjectURL(new Blob(parts, { type: "video/mp4" }));
  const followVideo = () => {
    showTime(data.start + video.currentTime);
    if (!video.paused) requestAnimationFrame(followVideo);
  };
  video.addEventListener("play", followVideo);
  video.addEventListener("seeked", () => showTime(data.start + video.currentTime));
}

async function initializeReport() {
  slider.min = data.start;
  slider.max = duration;
  slider.addEventListener("input", () => seekTime(Number(slider.value)));
  if (video) loadVideo();
  if (!person) return;
  await selectPerson(0);
  personSelect.addEventListener("change", () => selectPerson(personSelect.selectedIndex));
  plots.on("plotly_relayout", () => showTime(currentTime));
  plots.addEventListener("click", (event) => {
    const bounds = plots.getBoundingClientRect();
    if (event.clientY < bounds.top + PLOT_MARGIN.t) return; // the legend
    const [start, end] = plots.layout.xaxis.range;
    const fraction = (event.clientX - bounds.left - PLOT_MARGIN.l) / getPlotWidth();
    seekTime(start + fraction * (end - start));
  });
  // Plotly does not keep the camera across redraws by itself.
  for (const type of ["plotly_relayouting", "plotly_relayout"]) {
    skeleton.on(type, (change) => { camera = change["scene.camera"] ?? camera; });
  }
  skeleton.addEventListener("pointerdown", () => { isRotating = true; }, true);
  for (const type of ["pointerup", "pointercancel"]) {
    window.addEventListener(type, () => setTimeout(() => { isRotating = false; }));
  }
  for (const row of document.querySelectorAll("tr[data-start]")) {
    const seekStart = () => seekTime(Number(row.dataset.start));
    row.addEventListener("click", seekStart);
    row.addEventListener("keydown", (event) => event.key === "Enter" && seekStart());
  }
}

initializeReport().then(() => { document.body.dataset.ready = "true"; });
