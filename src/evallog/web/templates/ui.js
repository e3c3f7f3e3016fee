"use strict";
{
  // The ticks live in the address, so that they outlast paging, sorting, a reload and Back.
  const withTicks = (address) => {
    const url = new URL(address);
    url.searchParams.delete("run");
    for (const tick of document.querySelectorAll("[name=run]:checked")) {
      url.searchParams.append("run", tick.value);
    }
    return url;
  };
  document.querySelector(".ticks")?.addEventListener("change", () => {
    for (const link of document.querySelectorAll("[data-keeps-ticks]")) link.href = withTicks(link.href);
    const here = withTicks(location.href);
    // After a diff of other than two runs, the list stands at the diff's address.
    here.pathname = "/runs";
    history.replaceState(null, "", here);
  });

  // A browser drops line breaks from a text field, and rewrites them in what a form sends. A name
  // may hold them, so the address is built here.
  const exactValue = (field) => {
    const untouched = field.type === "text" && field.value === field.defaultValue.replace(/[\r\n]/g, "");
    return untouched ? field.defaultValue : field.value;
  };
  addEventListener("submit", (event) => {
    event.preventDefault();
    const url = new URL(new URL(event.target.action).pathname, location.href);
    for (const field of event.target.elements) {
      const counts = field.name && (field.type !== "checkbox" || field.checked);
      if (counts && exactValue(field)) url.searchParams.append(field.name, exactValue(field));
    }
    location.assign(withTicks(url));
  });

  // After Back, a form must say what the page shows, and not what was typed in order to leave it.
  addEventListener("pageshow", (event) => {
    if (event.persisted) document.querySelector(".controls")?.reset();
  });
}
