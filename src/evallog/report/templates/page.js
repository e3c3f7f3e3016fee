"use strict";
{
  const root = document.documentElement;
  const config = { displayModeBar: false, typesetMath: false, showTips: false };
  const charts = [...document.querySelectorAll("script[data-chart]")].map((source) => {
    const element = document.getElementById(source.dataset.chart);
    // With every height known first, a scroll bar cannot appear halfway and change the widths.
    element.style.height = `${JSON.parse(source.textContent).layout.height}px`;
    return { element, source };
  });

  // Plotly cannot read the style sheet's variables, so each is looked up for the present scheme.
  const figure = (source) => {
    const style = getComputedStyle(root);
    const colour = (name) => style.getPropertyValue(name.slice("var(".length, -1)).trim();
    return JSON.parse(source.textContent, (key, value) => {
      if (key === "colorscale") return value.map(([at, name]) => [at, colour(name)]);
      return key.endsWith("color") ? colour(value) : value;
    });
  };

  // A browser that darkens a page by force changes a chart's background but not what is drawn on it.
  const addPaper = (svg) => {
    if (svg.querySelector(".paper")) return;
    svg.insertAdjacentHTML("afterbegin", '<rect class="paper" width="100%" height="100%"/>');
  };

  const draw = () => {
    const { fontFamily, color } = getComputedStyle(document.body);
    for (const chart of charts) {
      const width = chart.element.clientWidth;
      const look = `${width} ${color}`;
      if (!width || look === chart.look) continue;
      chart.look = look;
      const { data, layout, wide_labels } = figure(chart.source);
      if (wide_labels && width > 640) layout.yaxis.ticktext = wide_labels;
      layout.font.family = layout.hoverlabel.font.family = fontFamily;
      Plotly.react(chart.element, data, { ...layout, width }, config);
      addPaper(chart.element.querySelector(".main-svg"));
    }
  };
  draw();
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

  // No script runs after a printed page is laid out, so the charts are resized for paper first.
  let closed = [];
  addEventListener("beforeprint", () => {
    closed = [...document.querySelectorAll("details:not([open])")];
    for (const details of closed) details.open = true;
    root.classList.add("printing");
    draw();
  });
  addEventListener("afterprint", () => {
    for (const details of closed) details.open = false;
    root.classList.remove("printing");
    draw();
  });
}
