// Draws each .plot from its data-chart. Plotly is large, so it loads with the first chart.
"use strict";

function chartDrawer(loadPlotly) {
  // In the order of those in chart.html.
  const DASHES = ["solid", "7px,4px", "2px,3px", "8px,3px,2px,3px", "13px,4px"];
  const MARKERS = ["circle", "square", "diamond", "triangle-up", "cross", "triangle-down"];
  const COLOURS = 8;
  const drawnAs = new WeakMap();
  let loading;

  const variable = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  // Plotly reads a few tags in any text.
  const asText = (words) => words.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  const brief = (value) => (value == null ? "none" : String(Number(value.toPrecision(6))));

  // Puts durations in a unit that suits them.
  function inUnits(chart) {
    if (chart.x_kind !== "duration") return chart;
    const longest = Math.max(...chart.series.map((series) => series.x.at(-1)));
    const [unit, name] = longest >= 3 * 3600 ? [3600, "hours"] : longest >= 300 ? [60, "minutes"] : [1, "seconds"];
    return {
      ...chart,
      x_title: `${chart.x_title} (${name})`,
      series: chart.series.map((series) => ({ ...series, x: series.x.map((at) => at / unit) })),
      marks: chart.marks?.map(([at, words]) => [at / unit, words]),
    };
  }

  // With no zone, which Plotly would not read.
  const asDate = (seconds) => new Date(seconds * 1000).toISOString().replace("T", " ").slice(0, -1);

  // Moves each series a little aside, so that error bars do not hide one another.
  function dodged(chart, series) {
    const barred = chart.series.filter((one) => one.shape === "line" && one.low && one.x.length > 1);
    if (!barred.includes(series)) return series.x;
    const [onto, back] = chart.is_log ? [Math.log, Math.exp] : [Number, Number];
    const places = [...new Set(barred.flatMap((one) => one.x))].map(onto).sort((a, b) => a - b);
    const room = Math.min(...places.slice(1).map((at, i) => at - places[i]), places.at(-1) - places[0]);
    const step = Math.min((places.at(-1) - places[0]) / 50, room / 2 / barred.length);
    return series.x.map((at) => back(onto(at) + step * (barred.indexOf(series) - (barred.length - 1) / 2)));
  }

  function tracesOf(chart, series) {
    const { y, low, high, shape } = series;
    const isDated = chart.x_kind === "date";
    const x = isDated ? series.x.map(asDate) : series.x;
    const color = variable(`--series-${series.style % COLOURS}`);
    const isSteps = shape === "steps";
    const name = asText(series.name.length > 60 ? `${series.name.slice(0, 60)}…` : series.name);
    const spread = (i) => (low?.[i] == null ? "" : ` (${brief(low[i])} to ${brief(high[i])})`);
    const main = {
      x: isDated ? x : dodged(chart, series),
      y,
      mode: shape === "dots" ? "markers" : "lines+markers",
      line: { color, width: 2, shape: isSteps ? "hv" : "linear", dash: DASHES[series.style % DASHES.length] },
      marker: {
        color,
        symbol: MARKERS[series.style % MARKERS.length],
        size: isSteps ? x.map((_, i) => (i === x.length - 1 ? 8 : 0)) : shape === "dots" ? 5 : 8,
        opacity: shape === "dots" ? 0.7 : 1,
        line: { width: 0 },
      },
      cliponaxis: true,
      text: x.map((_, i) => `${name}<br>${brief(y[i])}${spread(i)}, at ${isDated ? x[i].slice(0, 19) : brief(x[i])}`),
      hoverinfo: "text",
    };
    if (!low) return [main];
    if (!isSteps) {
      const gaps = (ends) => ends.map((end, i) => (end == null ? null : Math.abs(end - y[i])));
      main.error_y = { array: gaps(high), arrayminus: gaps(low), color: `${color}99`, thickness: 1.2, width: 3 };
      return [main];
    }
    const edge = { x, mode: "lines", hoverinfo: "skip", line: { width: 0, shape: "hv" } };
    return [{ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: `${color}24` }, main];
  }

  function layoutOf(chart) {
    const axis = (title) => ({
      title: { text: title, standoff: 10, font: { size: 12 } },
      gridcolor: variable("--grid"),
      zeroline: false,
      ticklabelstandoff: 5,
      automargin: true,
      exponentformat: "SI",
      minexponent: 4,
    });
    const xaxis = { ...axis(chart.x_title), type: chart.is_log ? "log" : "linear", showline: true, linecolor: variable("--line") };
    const furthest = Math.max(...chart.series.flatMap((series) => series.x.slice(-1)));
    if (chart.x_kind === "date") {
      xaxis.type = "date";
    } else if (chart.ticks?.length) {
      xaxis.tickvals = chart.ticks.map(([at]) => at);
      xaxis.ticktext = chart.ticks.map(([, words]) => asText(words));
    } else if (chart.is_log) {
      xaxis.minorloglabels = "complete";
    } else {
      xaxis.rangemode = "tozero";
      if (chart.x_kind === "count" && furthest < 8) xaxis.dtick = 1;
    }
    const marks = chart.marks ?? [];
    return {
      xaxis,
      yaxis: { ...axis(chart.y_title), rangemode: chart.x_kind === "date" ? "tozero" : "normal" },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: variable("--soft") },
      paper_bgcolor: variable("--card"),
      plot_bgcolor: variable("--card"),
      hovermode: "closest",
      hoverlabel: { align: "left", bgcolor: variable("--card"), bordercolor: variable("--soft"), font: { color: variable("--ink") } },
      modebar: { bgcolor: variable("--card"), color: variable("--soft"), activecolor: variable("--ink") },
      margin: { t: 20, r: 8, b: 8, l: 8 },
      showlegend: false,
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must scroll
      uirevision: chart.x_title, // so that a zoom outlasts new data
      shapes: marks.map(([at]) => ({
        type: "line", x0: at, x1: at, y0: 0, y1: 1, yref: "paper",
        line: { color: variable("--soft"), width: 1, dash: "dot" },
      })),
      annotations: marks.slice(0, 1).map(([at, text]) => ({ x: at, y: 1, yref: "paper", yanchor: "bottom", text, showarrow: false })),
    };
  }

  async function draw(plot) {
    await (loading ??= loadPlotly());
    const shown = [...plot.parentNode.querySelectorAll(".legend")].map((key) => key.ariaPressed === "true");
    const state = JSON.stringify([plot.dataset.chart, shown, variable("--card"), plot.clientWidth, plot.clientHeight]);
    if (!plot.clientWidth || drawnAs.get(plot) === state) return;
    drawnAs.set(plot, state);
    const chart = inUnits(JSON.parse(plot.dataset.chart));
    const layout = { ...layoutOf(chart), width: plot.clientWidth, height: plot.clientHeight };
    await Plotly.react(plot, chart.series.filter((_, i) => shown[i]).flatMap((series) => tracesOf(chart, series)), layout, {
      displaylogo: false,
      modeBarButtons: [["resetScale2d"]],
      showTips: false,
    });
  }

  async function drawAll() {
    for (const plot of document.querySelectorAll(".plot")) {
      if (!plot.clientWidth) continue;
      await draw(plot);
      await new Promise((resume) => setTimeout(resume)); // so that the page answers meanwhile
    }
  }

  document.addEventListener("click", ({ target }) => {
    const key = target.closest(".legend");
    if (!key) return;
    key.ariaPressed = String(key.ariaPressed !== "true");
    draw(key.closest("figure").querySelector(".plot"));
  });
  new ResizeObserver(drawAll).observe(document.querySelector("main"));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  return drawAll;
}
