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

  // A cell sorts by its first number, which is not the digit in a name such as F2.
  const numberIn = (text) => parseFloat(text.match(/(?<![\w.])-?\d[\d,.]*(e[-+]?\d+)?/)?.[0].replaceAll(",", ""));
  const alphabet = new Intl.Collator(undefined, { numeric: true });
  const sortBy = (heading) => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0];
    const lines = [...body.rows].map((row) => {
      const text = row.cells[heading.cellIndex].textContent;
      return { row, text, number: heading.matches(".words") ? NaN : numberIn(text) };
    });
    // Cells without a number, such as n/a, come last in both directions.
    lines.sort(
      (a, b) =>
        isNaN(a.number) - isNaN(b.number) || sign * (isNaN(a.number) ? alphabet.compare(a.text, b.text) : a.number - b.number),
    );
    body.replaceChildren(...lines.map((line) => line.row));
    body.closest(".sortable").scrollTop = 0;
  };
  for (const heading of document.querySelectorAll(".sortable th")) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sortBy(heading));
    heading.append(button);
  }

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
