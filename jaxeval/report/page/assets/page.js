"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const dataOf = (element) => JSON.parse(element.querySelector(":scope > script").textContent);

/** Each chart's element, with its Plotly figure. */
const figures = new Map(all("[data-chart]").map((each) => [each.querySelector(".plot"), dataOf(each)]));

/** A hidden chart has no width, so it waits until it is shown. */
function draw(plot, width = plot.clientWidth) {
  const { data, layout } = figures.get(plot);
  if (width) Plotly.react(plot, structuredClone(data), { ...structuredClone(layout), width }, { displayModeBar: false });
}

const resized = new ResizeObserver((entries) => entries.forEach((entry) => draw(entry.target)));
for (const plot of figures.keys()) resized.observe(plot);

for (const choice of all(".choice")) {
  const select = choice.querySelector("select");
  select.addEventListener("change", () => {
    all(":scope > div", choice).forEach((pane, place) => (pane.hidden = place !== select.selectedIndex));
  });
}

/** A line may break between words, and not at their hyphens. */
function setCommand(pre, text) {
  const word = (textContent) => Object.assign(document.createElement("span"), { textContent });
  pre.replaceChildren(...text.split(/( )/).map((each) => (each === " " ? each : word(each))));
}

for (const button of all(".command button")) {
  setCommand(button.previousElementSibling, button.previousElementSibling.textContent);
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    document.execCommand("copy");
  });
}

// Paper has its own widths: see page.css.
addEventListener("beforeprint", () => {
  for (const plot of figures.keys()) draw(plot, plot.clientWidth && (plot.closest(".wide") ? 980 : 480));
});
addEventListener("afterprint", () => [...figures.keys()].forEach((plot) => draw(plot)));
