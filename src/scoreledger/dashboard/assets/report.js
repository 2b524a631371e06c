// Shows one of a report's pages at a time. Without this, they stand one below the other.

const drawCharts = chartDrawer(async () => {
  const packed = Uint8Array.from(atob(document.querySelector("#plotly").text), (sign) => sign.charCodeAt(0));
  const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const text = await new Response(unpacked).text();
  document.head.append(Object.assign(document.createElement("script"), { text }));
});

function show() {
  const named = document.getElementById(location.hash.slice(1));
  const current = document.querySelector(".page.current");
  if (current && named?.matches("main")) return;
  const page = named?.matches(".page") ? named : document.querySelector(".page");
  current?.classList.remove("current");
  page.classList.add("current");
  for (const link of document.querySelectorAll(".sections a")) {
    link.ariaCurrent = link.hash === `#${page.dataset.section}` ? "page" : null;
  }
  if (current) page.focus({ preventScroll: true });
  scrollTo(0, 0);
  drawCharts();
}

document.body.classList.add("routed");
addEventListener("hashchange", show);
addEventListener("load", () => scrollTo(0, 0));
show();
