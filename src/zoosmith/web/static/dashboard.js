const theme = getComputedStyle(document.documentElement);
const colour = (name) => theme.getPropertyValue(name).trim();

function draw(chart) {
  const themed = (key, value) => (/color$/.test(key) ? colour(value) : value);
  const { data, layout } = JSON.parse(chart.dataset.figure, themed);
  const axis = { automargin: true, gridcolor: colour("--line"), zeroline: false, ticklabelstandoff: 6 };
  const template = {
    layout: {
      font: { family: theme.fontFamily, size: 12, color: colour("--muted") },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      margin: { l: 0, r: 8, t: 8, b: 0 },
      hovermode: "x unified",
      hoverlabel: { bgcolor: colour("--raised"), bordercolor: colour("--line"), font: { color: colour("--text") } },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      xaxis: { ...axis, showgrid: false, spikecolor: colour("--faint"), spikethickness: 1 },
      yaxis: { ...axis, rangemode: "tozero", fixedrange: true },
    },
  };
  Plotly.newPlot(chart, data, { ...layout, template }, { displayModeBar: false, responsive: true });
  chart.on("plotly_click", ({ points: [{ customdata: run }] }) => run && location.assign(`?run=${run}`));
}

// A page on a wall must outlive a restart of the server, and must not pass off old news as new.
async function refresh() {
  const isUp = await fetch("/healthz", { signal: AbortSignal.timeout(20_000) }).then((answer) => answer.ok, () => false);
  if (isUp) location.reload();
  else document.getElementById("unreachable").hidden = false;
}

document.querySelectorAll("[data-figure]").forEach(draw);
for (const time of document.querySelectorAll("time")) time.title = new Date(time.dateTime).toString();
if (document.querySelector("[data-refreshes]")) setInterval(refresh, 60_000);
