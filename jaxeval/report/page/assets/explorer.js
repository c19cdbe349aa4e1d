// Python counted every stop. This projects a stop to the base rate, and shows it.

const grouped = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 0 });
const digits = (value, most) => value.toLocaleString("en-US", { maximumSignificantDigits: most });
const amount = (value) => (value >= 10 ? grouped(value) : digits(value, 2));
const ratio = (part, whole) => (whole ? part / whole : null);

/** Never rounded up to 100%. */
function percent(share) {
  if (share === null) return "undefined";
  let most = 3;
  while (share < 1 && most < 15 && digits(100 * share, most) === "100") most += 1;
  return `${digits(100 * share, most)}%`;
}

const decimal = (value) => (value === null ? "undefined" : digits(value, value > 0.999 ? 6 : 3));

function fractions({ tp, fp, fn, tn }) {
  return {
    precision: [tp, tp + fp],
    recall: [tp, tp + fn],
    fpr: [fp, fp + tn],
    f1: [2 * tp, 2 * tp + fp + fn],
    accuracy: [tp + tn, tp + fp + fn + tn],
  };
}

/** A stop as it would be if faults were `rate` of as many windows, with the same recall and FPR. */
function project(stop, rate, countedRate) {
  if (rate === countedRate || !stop.even) return { ...stop, rate, expected: false };
  const { recall, fpr } = stop.figures;
  const size = Object.values(stop.cells).reduce((sum, each) => sum + each);
  const [faults, healthy] = [rate * size, (1 - rate) * size];
  const cells = { tp: faults * recall, fp: healthy * fpr, fn: faults * (1 - recall), tn: healthy * (1 - fpr) };
  const moved = Object.entries(fractions(cells)).map(([name, parts]) => [name, ratio(...parts)]);
  const precision = stop.even.precision?.map((even) => (rate * even) / (rate * even + (1 - rate) * (1 - even)));
  const intervals = { ...stop.intervals, precision, f1: null, accuracy: null };
  return { ...stop, rate, expected: true, cells, intervals, figures: { ...Object.fromEntries(moved), recall, fpr } };
}

function sentence({ figures, unverified: [loud, quiet], blind }, labelled) {
  if (!labelled) return `${grouped(loud)} of ${grouped(loud + quiet)} windows alert (${percent(figures.alert_rate)}).`;
  const real = figures.precision === null ? "No verified window alerts" : `${percent(figures.precision)} of ${loud ? "verified " : ""}alerts are real`;
  if (blind) return `${real}. Only alerts were verified, so nobody knows how many faults are missed.`;
  if (figures.recall === null) return `${percent(figures.fpr)} of healthy windows alert. There are no faults to catch.`;
  return `${real}, and ${percent(1 - figures.recall)} of faults are missed.`;
}

function basis({ rate, expected, unverified: [loud, quiet] }, data) {
  if (!data.labelled) return "";
  const how = data.weighted ? "Weighted counts" : "Counted";
  const source = expected
    ? `Expected if ${percent(rate)} of windows are faults and recall and FPR stay as they are. These windows have ${percent(data.counted_rate)}.`
    : `${how} on these windows${data.rates.length ? `, of which ${percent(data.counted_rate)} are faults` : ""}.`;
  return source + (loud + quiet ? ` Left out: ${grouped(loud + quiet)} unverified windows, of which ${grouped(loud)} alert.` : "");
}

function dotsOf({ cells: { tp, fp }, figures, expected }, data) {
  if (figures.precision === null) return { real: 0, fake: 0, each: "There are no alerts to draw." };
  if (!expected && !data.weighted && tp + fp <= 200) return { real: tp, fake: fp, each: "Each dot is one alert." };
  const real = Math.round(100 * figures.precision);
  return { real, fake: 100 - real, each: "Each dot is 1% of the alerts." };
}

function wordsOf(view, data) {
  const { tp, fp, fn, tn } = view.cells;
  const sums = { faults: tp + fn, healthy: fp + tn, alerts: tp + fp, quiet: fn + tn, all: tp + fp + fn + tn };
  const words = {
    threshold: String(Number(Number(view.threshold).toPrecision(7))),
    sentence: sentence(view, data.labelled),
    pager: view.pager ? `${view.expected ? "As counted: " : ""}${view.pager}` : "",
    basis: basis(view, data),
    real_dots: `${amount(tp)} real`,
    false_dots: `${amount(fp)} false`,
    each_dot: dotsOf(view, data).each,
  };
  for (const [name, value] of Object.entries({ ...view.cells, ...sums })) words[name] = amount(value);
  for (const [name, count] of Object.entries(view.counts)) {
    words[`${name}_counted`] = view.expected || data.weighted ? `counted ${grouped(count)}` : "";
  }
  const wholes = { tp: "faults", fn: "faults", fp: "healthy", tn: "healthy", faults: "all", healthy: "all" };
  for (const [name, whole] of Object.entries(wholes)) {
    words[`${name}_share`] = sums[whole] && !view.blind ? `${percent((sums[name] ?? view.cells[name]) / sums[whole])} of ${whole}` : "";
  }
  for (const [name, parts] of Object.entries(fractions(view.cells))) {
    const unknown = view.blind && name !== "precision";
    const spell = name === "f1" ? decimal : percent;
    words[name] = unknown ? "unknown" : spell(view.figures[name]);
    words[`${name}_of`] = unknown ? "" : parts.map(amount).join(" / ");
    words[`${name}_interval`] = view.intervals[name]?.map(spell).join("–").replace("%", "") ?? "";
  }
  return words;
}

/** `views` has the points of each kind of trace: see curve_charts.py. */
function move(figure, views, threshold) {
  for (const trace of figure.data.filter((each) => each.meta)) {
    const { over, x, y } = trace.meta;
    if (over === "level") Object.assign(trace.contours, { start: threshold, end: threshold });
    else Object.assign(trace, { x: views[over].map((view) => view[x]), y: views[over].map((view) => view[y]) });
  }
  for (const shape of figure.layout.shapes ?? []) {
    shape.x1 = views.now[0].place;
    if (shape.name === "threshold") shape.x0 = shape.x1;
  }
}

function explore(root) {
  const data = dataOf(root);
  const control = (name) => root.querySelector(`[name=${name}]`);
  const [slider, rates, typed] = ["threshold", "base_rate", "percent"].map(control);
  const plots = all(".plot", root);
  const at = (stop, rate) => project(stop, rate, data.counted_rate);
  const point = (view) => ({ ...view.figures, ...view.places, rate: view.rate });
  let rate = data.rate;
  let frame = 0;

  function show() {
    const stop = data.stops[slider.value];
    const view = at(stop, rate);
    const words = wordsOf(view, data);
    for (const each of all("[data-show]", root)) each.textContent = words[each.dataset.show];
    setCommand(root.querySelector("pre"), data.command.join(stop.threshold));
    slider.setAttribute("aria-valuetext", words.threshold);
    rates?.setAttribute("aria-valuetext", percent(rate));
    control("reset").ariaDisabled = slider.valueAsNumber === data.start;
    if (rates) control("counted").ariaDisabled = rate === data.counted_rate;
    const { real, fake } = dotsOf(view, data);
    const dot = (_, place) => Object.assign(document.createElement("i"), { className: place < real ? "real" : "false" });
    root.querySelector(".dots")?.replaceChildren(...Array.from({ length: real + fake }, dot));

    const views = {
      now: [point(view)],
      stops: data.stops.map((each) => point(at(each, rate))),
      rates: data.rates.map((each) => point(at(stop, each))),
    };
    for (const plot of plots) move(figures.get(plot), views, Number(stop.threshold));
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => plots.filter((plot) => plot.data).forEach((plot) => draw(plot)));
  }

  function setRate(value, { typing = false } = {}) {
    rate = value;
    const gaps = data.rates.map((each) => Math.abs(Math.log(each / rate)));
    rates.value = gaps.indexOf(Math.min(...gaps));
    typed.ariaInvalid = false;
    if (!typing) typed.value = Number((100 * rate).toPrecision(3));
    show();
  }

  slider.addEventListener("input", show);
  control("reset").addEventListener("click", () => {
    slider.value = data.start;
    show();
  });
  if (!rates) return show();
  rates.addEventListener("input", () => setRate(data.rates[rates.value]));
  control("counted").addEventListener("click", () => setRate(data.counted_rate));
  typed.addEventListener("input", () => {
    const valid = typed.valueAsNumber > 0 && typed.valueAsNumber < 100;
    if (valid) setRate(typed.valueAsNumber / 100, { typing: true });
    else typed.ariaInvalid = true;
  });
  setRate(rate);
}

all(".explorer").forEach(explore);
