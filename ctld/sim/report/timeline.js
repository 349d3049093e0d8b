"use strict";
// Lays a course's attempts out on CPUs and paints them. The cost of a picture follows its pixels
// and the number of blocks, so a year of jobs is as quick to draw as a day.

const USER_COLOURS = [
  [78, 121, 167], [242, 142, 43], [89, 161, 79], [225, 87, 89], [118, 183, 178],
  [237, 201, 72], [176, 122, 161], [156, 117, 95], [255, 157, 167], [134, 146, 160],
];
const IDLE_COLOUR = [245, 247, 250];

// Takes the lowest stretch of free CPUs that is long enough, or else several from the bottom up.
function takeCpus(free, wanted) {
  const taken = [];
  const at = Math.max(0, free.findIndex(([low, high]) => high - low >= wanted));
  while (wanted > 0 && at < free.length) {
    const [low, high] = free[at];
    const count = Math.min(wanted, high - low);
    taken.push([low, low + count]);
    wanted -= count;
    if (low + count === high) free.splice(at, 1);
    else free[at] = [low + count, high];
  }
  return taken;
}

function returnCpus(free, [low, high]) {
  let at = 0;
  while (at < free.length && free[at][1] < low) at++;
  let joined = 0;
  if (free[at]?.[1] === low) low = free[at + joined++][0];
  if (free[at + joined]?.[0] === high) high = free[at + joined++][1];
  free.splice(at, joined, [low, high]);
}

// Adds `floors` (each node's first CPU), `cpus` (by attempt) and `blocks` to the course.
function layOut(course) {
  const { started, ended } = course;
  const floors = [0];
  for (const cpus of course.nodeCpus) floors.push(floors.at(-1) + cpus);
  const free = course.nodes.map((_, node) => [[floors[node], floors[node + 1]]]);
  const byEnd = [...ended.keys()].sort((a, b) => ended[a] - ended[b]);
  const blocks = { attempt: [], low: [], high: [] };
  const cpus = new Float64Array(started.length);
  const held = new Map();
  const draw = (attempt, low, high) => {
    if (blocks.attempt.at(-1) === attempt && blocks.high.at(-1) === low) blocks.high.pop();
    else blocks.attempt.push(attempt), blocks.low.push(low);
    blocks.high.push(high);
  };
  for (let attempt = 0, share = 0, next = 0; attempt < started.length; attempt++) {
    for (; ended[byEnd[next]] <= started[attempt]; next++) {
      for (const [node, stretch] of held.get(byEnd[next]) ?? []) returnCpus(free[node], stretch);
      held.delete(byEnd[next]);
    }
    const own = [];
    for (const last = share + course.shares[attempt]; share < last; share++) {
      const node = course.shareNode[share], wanted = course.shareCpus[share];
      cpus[attempt] += wanted;
      if (ended[attempt] <= started[attempt]) continue;
      const taken = takeCpus(free[node], wanted);
      for (const stretch of taken) own.push([node, stretch]), draw(attempt, ...stretch);
      // It runs on the CPUs of a suspended job.
      if (!taken.length) draw(attempt, floors[node], floors[node] + wanted);
    }
    if (own.length) held.set(attempt, own);
  }
  Object.assign(course, { floors, cpus, blocks });
}

// Each pixel is the mean of the blocks that cover it, so that small jobs add up truthfully.
function paint(course, [from, to], [bottom, top], width, height) {
  const { blocks, started, ended } = course;
  const sums = new Float32Array(4 * width * height);
  const xScale = width / (to - from), yScale = height / (top - bottom);
  for (let block = 0; block < blocks.attempt.length; block++) {
    const attempt = blocks.attempt[block];
    let x0 = (started[attempt] - from) * xScale, x1 = (ended[attempt] - from) * xScale;
    let y0 = (top - blocks.high[block]) * yScale, y1 = (top - blocks.low[block]) * yScale;
    if (x1 - x0 > 5 && y1 - y0 > 3) x1 -= 0.7, y1 -= 0.7; // A seam between neighbours.
    x0 = Math.max(x0, 0), x1 = Math.min(x1, width), y0 = Math.max(y0, 0), y1 = Math.min(y1, height);
    if (x1 <= x0 || y1 <= y0) continue;
    const [red, green, blue] = USER_COLOURS[course.colour[attempt]];
    for (let y = Math.floor(y0); y < y1; y++) {
      const tall = Math.min(y + 1, y1) - Math.max(y, y0);
      for (let x = Math.floor(x0); x < x1; x++) {
        const cover = tall * (Math.min(x + 1, x1) - Math.max(x, x0)), at = 4 * (y * width + x);
        sums[at] += cover * red, sums[at + 1] += cover * green, sums[at + 2] += cover * blue;
        sums[at + 3] += cover;
      }
    }
  }
  return picture(sums, width, height);
}

function picture(sums, width, height) {
  const image = new ImageData(width, height);
  for (let at = 0; at < sums.length; at += 4) {
    const whole = Math.max(1, sums[at + 3]), idle = whole - sums[at + 3];
    for (let part = 0; part < 3; part++) {
      image.data[at + part] = (sums[at + part] + idle * IDLE_COLOUR[part]) / whole;
    }
    image.data[at + 3] = 255;
  }
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas.toDataURL();
}

function attemptAt(course, time, cpu) {
  const { attempt, low, high } = course.blocks;
  return attempt.findLast((each, block) =>
    low[block] <= cpu && cpu < high[block] && course.started[each] <= time && time < course.ended[each]);
}

// The mean, over each of `count` equal spans, of the weights of the intervals that are open.
function meanOverTime(begins, ends, weights, [from, to], count) {
  const steps = new Float64Array(count + 2), scale = count / (to - from);
  const step = (time, weight) => {
    const x = Math.min(Math.max((time - from) * scale, 0), count), bin = Math.floor(x);
    steps[bin] += weight * (bin + 1 - x), steps[bin + 1] += weight * (x - bin);
  };
  begins.forEach((begin, at) => {
    const weight = weights ? weights[at] : 1;
    step(begin, weight), step(ends[at], -weight);
  });
  let level = 0;
  return Array.from(steps.subarray(0, count), (change) => Math.max(0, (level += change)));
}
