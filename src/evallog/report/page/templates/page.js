"use strict";
{
  const config = { displayModeBar: false, typesetMath: false, showTips: false };
  const family = getComputedStyle(document.body).fontFamily;
  const charts = [...document.querySelectorAll("script[data-chart]")].map((source) => {
    const element = document.getElementById(source.dataset.chart);
    const { data, layout } = JSON.parse(source.textContent);
    layout.font.family = layout.hoverlabel.font.family = family;
    // With every height known first, a scroll bar cannot appear halfway and change the widths.
    element.style.height = `${layout.height}px`;
    return { element, data, layout };
  });

  for (const { element, data, layout } of charts) {
    Plotly.newPlot(element, data, { ...layout, width: element.clientWidth }, config);
  }

  const fit = () => {
    for (const { element } of charts) {
      const width = element.clientWidth;
      if (width && width !== element.layout.width) Plotly.relayout(element, { width });
    }
  };
  addEventListener("resize", fit);

  // No script runs once the paper is laid out, so the charts take its width beforehand.
  let closed = [];
  addEventListener("beforeprint", () => {
    closed = [...document.querySelectorAll("details:not([open])")];
    for (const each of closed) each.open = true;
    document.body.classList.add("printing");
    fit();
  });
  addEventListener("afterprint", () => {
    for (const each of closed) each.open = false;
    document.body.classList.remove("printing");
    fit();
  });
}
