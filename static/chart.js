// The scoreboard's chart. Plotly is large, so it is fetched after the page, and only once there is a point to draw.
"use strict";

const plotlyAddress = document.currentScript.dataset.plotly;
const chart = document.getElementById("chart");
const looks = { pass: ["--good", "circle"], fail: ["--bad", "x"], error: ["--warn", "triangle-up"] };
let plotly, drawnFor, isBusy;

function loadPlotly() {
  plotly ??= new Promise((resolve, reject) => {
    document.head.append(Object.assign(document.createElement("script"), { src: plotlyAddress, onload: resolve, onerror: reject }));
  });
  return plotly;
}

const colour = (token) => getComputedStyle(document.documentElement).getPropertyValue(token);
// Plotly reads a few HTML tags in labels, and a task's id is the user's text.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function traces(points) {
  return Object.entries(looks).map(([status, [token, symbol]]) => {
    const own = points.filter((point) => point.status === status);
    return {
      name: status,
      mode: "markers",
      x: own.map((point) => point.seconds),
      y: own.map((point) => point.tokens),
      text: own.map((point) => escaped(point.task)),
      customdata: own.map((point) => point.id),
      marker: { color: colour(token), symbol, size: 9, opacity: 0.85 },
      cliponaxis: false,
      hovertemplate: "%{text}<br>%{x:.1f}s, %{y:,} tokens<extra></extra>",
    };
  });
}

function layout() {
  const axis = { rangemode: "tozero", gridcolor: colour("--line"), zerolinecolor: colour("--line"), fixedrange: true };
  return {
    margin: { l: 46, r: 10, t: 22, b: 36 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: colour("--sans"), size: 11, color: colour("--muted") },
    showlegend: true,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: { ...axis, title: { text: "seconds" } },
    yaxis: { ...axis, title: { text: "tokens" }, tickformat: "~s" },
  };
}

async function draw() {
  const answer = await (await fetch(chart.dataset.source)).json();
  const points = answer.points.filter((point) => point.tokens !== null);
  if (!points.length) {
    chart.firstElementChild.textContent = "No trial has both a time and a token count.";
    return;
  }
  await loadPlotly();
  const isFirst = !chart.data;
  if (isFirst) chart.replaceChildren();
  await Plotly.react(chart, traces(points), layout(), { displayModeBar: false, responsive: true });
  if (isFirst) chart.on("plotly_click", (click) => location.assign(`/trials/${click.points[0].customdata}/`));
}

async function drawIfStale() {
  const settled = document.getElementById("summary").dataset.settled;
  const state = `${settled} ${colour("--line")}`;
  if (isBusy || state === drawnFor || settled === "0") return;
  [isBusy, drawnFor] = [true, state];
  await draw().finally(() => (isBusy = false));
}

window.addEventListener("load", () => {
  drawIfStale();
  setInterval(drawIfStale, 1000);
});
