// Plotly reads markup in its labels, so names that users chose go only to `textContent`.

const LINE_COLOURS = ["#52606d", "#7c3aed"]; // Unlike those of users.
const MARGIN = { l: 84, r: 12, t: 4, b: 44 };
const TIMELINE_PX = 210, LINE_PX = 105, GAP_PX = 24, POINTS = 400, NODE_TICKS = 8;
const FONT = { family: "system-ui, sans-serif", size: 12, color: "#3e4c59" };
const OPTIONS = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };

async function loadData() {
  const text = atob(document.getElementById("data").textContent);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function duration(seconds) {
  const units = [["d", 86400, 10], ["h", 3600, 2], ["min", 60, 2], ["s", 1, 0]];
  const [unit, size] = units.find(([, size, least]) => Math.abs(seconds) >= least * size);
  return `${(seconds / size).toFixed(1)} ${unit}`;
}

// Between seconds from the first arrival and the values of the time axis.
function timeAxis({ localStart, zone }, length) {
  if (localStart === null) {
    const [unit, size] = length > 3 * 86400 ? ["Days", 86400] : ["Hours", 3600];
    const title = `${unit} from the first arrival`;
    return { type: "linear", title, value: (time) => time / size, time: (value) => value * size };
  }
  return {
    type: "date",
    title: `Time (${zone})`,
    value: (time) => new Date((localStart + time) * 1000).toISOString().slice(0, -1),
    time: (value) => {
      const whole = value + "0000-01-01 00:00:00".slice(value.length);
      return Date.parse(whole.replace(" ", "T") + "Z") / 1000 - localStart;
    },
  };
}

function drawWaits({ courses, waitBins }) {
  const traces = courses.map(({ name, waits }, at) => (
    { type: "bar", name, x: waitBins, y: waits, marker: { color: LINE_COLOURS[at] } }));
  const layout = {
    height: 250, font: FONT, margin: { l: 52, r: 12, t: 4, b: 56 }, hovermode: "x unified",
    showlegend: courses.length > 1, legend: { x: 1, xanchor: "right", y: 1 },
    xaxis: { type: "category", tickangle: -35, fixedrange: true },
    yaxis: { title: { text: "Jobs" }, fixedrange: true },
  };
  return Plotly.newPlot("waits", traces, layout, OPTIONS);
}

// A node timeline for each course, then utilization and queue depth, on one time axis.
class TimeChart {
  constructor(element, data) {
    Object.assign(this, { element, data, courses: data.courses });
    this.length = Math.max(1, ...this.courses.map((c) => c.ended.reduce((a, b) => Math.max(a, b), 0)));
    this.axis = timeAxis(data, this.length);
    let top = 0;
    this.rows = [...this.courses.map(() => TIMELINE_PX), LINE_PX, LINE_PX].map((height) => (
      { top: (top += GAP_PX + height) - height, height }));
    this.height = top;
    this.showAll();
  }

  showAll() {
    this.times = [0, this.length];
    this.cpuRanges = this.courses.map((course) => [0, course.floors.at(-1)]);
  }

  get width() {
    return Math.max(50, this.element.clientWidth - MARGIN.l - MARGIN.r);
  }

  async start() {
    await this.draw();
    this.element.on("plotly_relayout", (change) => this.zoom(change));
    this.element.on("plotly_doubleclick", () => (this.showAll(), this.draw()));
    this.element.addEventListener("mousemove", (event) => this.point(event));
    this.element.addEventListener("mouseleave", () => (document.getElementById("tip").hidden = true));
  }

  zoom(change) {
    const range = (name) => [0, 1].map((end) => this.element.layout[name].range[end]);
    if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) {
      const [from, to] = range("xaxis").map(this.axis.time);
      this.times = [from, Math.max(to, from + 0.01)];
    }
    this.cpuRanges = this.courses.map((_, row) => range(`yaxis${row ? row + 1 : ""}`));
    this.draw();
  }

  draw() {
    const count = this.courses.length, last = this.rows.length;
    const layout = {
      height: this.height + MARGIN.t + MARGIN.b, margin: MARGIN, font: FONT,
      hovermode: "x unified", showlegend: count > 1, images: [], annotations: [],
      legend: { orientation: "h", x: 1, xanchor: "right", y: this.domain(count)[1], yanchor: "bottom" },
      xaxis: {
        type: this.axis.type, range: this.times.map(this.axis.value), anchor: `y${last}`,
        title: { text: this.axis.title }, zeroline: false, showgrid: false, ticks: "outside",
      },
    };
    const traces = [];
    const addRow = (row, title, axis) => {
      const domain = this.domain(row);
      layout[`yaxis${row ? row + 1 : ""}`] = { domain, anchor: "x", ...axis };
      layout.annotations.push({
        text: `<b>${title}</b>`, xref: "paper", yref: "paper", x: 0, y: domain[1],
        xanchor: "left", yanchor: "bottom", showarrow: false,
      });
    };
    this.courses.forEach((course, row) => {
      addRow(row, count > 1 ? `Nodes: ${course.name.toLowerCase()}` : "Nodes", this.nodeAxis(row));
      layout.images.push(this.image(row));
      traces.push({ x: [], y: [], yaxis: `y${row ? row + 1 : ""}`, showlegend: false }, ...this.lines(row));
    });
    addRow(count, "Utilization", { range: [0, 1.03], tickformat: ".0%", dtick: 0.5, fixedrange: true });
    addRow(count + 1, "Jobs waiting", { rangemode: "tozero", hoverformat: ",.1f", fixedrange: true });
    return Plotly.react(this.element, traces, layout, OPTIONS);
  }

  domain(row) {
    const { top, height } = this.rows[row];
    return [1 - (top + height) / this.height, 1 - top / this.height];
  }

  nodeAxis(row) {
    const { nodes, floors } = this.courses[row], range = [...this.cpuRanges[row]];
    const axis = { range, showgrid: false, zeroline: false };
    if (nodes.length === 1) return { ...axis, title: { text: "CPUs" } };
    const middle = (node) => (floors[node] + floors[node + 1]) / 2;
    const seen = [...nodes.keys()].filter((node) => range[0] <= middle(node) && middle(node) <= range[1]);
    const named = seen.filter((_, at) => at % Math.ceil(seen.length / NODE_TICKS) === 0);
    const short = (name) => (name.length > 10 ? `…${name.slice(-9)}` : name);
    return { ...axis, tickvals: named.map(middle), ticktext: named.map((node) => short(nodes[node])) };
  }

  image(row) {
    const size = [this.width, TIMELINE_PX].map((pixels) => Math.round(pixels * devicePixelRatio));
    const [bottom, top] = this.domain(row);
    return {
      source: paint(this.courses[row], this.times, this.cpuRanges[row], ...size),
      xref: "paper", yref: "paper", x: 0, y: top, sizex: 1, sizey: top - bottom,
      sizing: "stretch", layer: "below",
    };
  }

  lines(row) {
    const course = this.courses[row], [from, to] = this.times, count = this.courses.length;
    const x = Array.from({ length: POINTS }, (_, at) => this.axis.value(from + ((at + 0.5) * (to - from)) / POINTS));
    const used = meanOverTime(course.started, course.ended, course.cpus, this.times, POINTS);
    const waiting = meanOverTime(course.queued, course.started, null, this.times, POINTS);
    const line = { x, name: course.name, legendgroup: course.name, mode: "lines", line: { color: LINE_COLOURS[row], width: 1.3 } };
    return [
      { ...line, yaxis: `y${count + 1}`, y: used.map((cpus) => Math.min(1, cpus / course.floors.at(-1))) },
      { ...line, yaxis: `y${count + 2}`, y: waiting, showlegend: false },
    ];
  }

  point({ clientX, clientY }) {
    const box = this.element.getBoundingClientRect(), tip = document.getElementById("tip");
    const across = (clientX - box.left - MARGIN.l) / this.width, y = clientY - box.top - MARGIN.t;
    const row = this.rows.findIndex(({ top, height }) => top <= y && y < top + height);
    const course = this.courses[row];
    tip.hidden = true;
    if (!course || across < 0 || across > 1) return;
    const [from, to] = this.times, [bottom, top] = this.cpuRanges[row];
    const cpu = top - ((y - this.rows[row].top) / TIMELINE_PX) * (top - bottom);
    const attempt = attemptAt(course, from + across * (to - from), cpu);
    if (attempt === undefined) return;
    tip.textContent = this.describe(course, attempt, cpu);
    tip.hidden = false;
    tip.style.left = `${Math.min(clientX + 14, innerWidth - tip.offsetWidth - 24)}px`;
    tip.style.top = `${clientY + 14}px`;
  }

  describe(course, at, cpu) {
    const text = (column) => this.data.texts[course[column][at]];
    const node = course.nodes[course.floors.findLastIndex((floor) => floor <= cpu)];
    return [
      `Job ${course.label[at]} ${text("jobName")}`,
      `${text("user")}, ${course.cpus[at]} CPUs, here on ${node}`,
      `waited ${duration(course.started[at] - course.queued[at])}, ran ${duration(course.ended[at] - course.started[at])}`,
      text("state"),
    ].join("\n");
  }
}

async function main() {
  const data = await loadData(), colours = new Map();
  for (const course of data.courses) {
    for (const user of course.user) if (!colours.has(user)) colours.set(user, colours.size % USER_COLOURS.length);
    course.colour = course.user.map((user) => colours.get(user));
    layOut(course);
  }
  await drawWaits(data);
  await new TimeChart(document.getElementById("time"), data).start();
  document.body.dataset.drawn = "yes";
}

main();
