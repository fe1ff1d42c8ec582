// Line icons, each one path on a 24 by 24 grid.

const SVG = "http://www.w3.org/2000/svg";
const HEAD = "a3.5 3.5 0 1 0 0 7a3.5 3.5 0 1 0 0-7";
const PATHS = {
  alerts: "M4 17h16l-2-3v-4a6 6 0 0 0-12 0v4zM10 20.5h4",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13a6.5 6.5 0 1 0 0-13M15.5 15.5L20 20",
  people: `M9 4${HEAD}M3 20a6 6 0 0 1 12 0M16 4.5a3.5 3.5 0 0 1 0 6M18 15a6 6 0 0 1 3 5`,
  person: `M12 4${HEAD}M5 21a7 7 0 0 1 14 0`,
  enroll: `M9 4${HEAD}M3 20a6 6 0 0 1 12 0M19 8v6M16 11h6`,
  watchlists: "M2 12q10-13 20 0q-10 13-20 0M12 9.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 1 0 0-5",
  visitors: `M9 4${HEAD}M3 20a6 6 0 0 1 12 0M17 7.5a2.3 2.3 0 1 1 3.3 2q-1 .6-1 2M19.3 14.5v.1`,
  cameras: "M3 7h12v10H3zM15 11l6-3.5v9L15 13",
  rules: "M4 7h9M17 7h3M4 17h3M11 17h9M15 5a2 2 0 1 0 0 4a2 2 0 1 0 0-4M9 15a2 2 0 1 0 0 4a2 2 0 1 0 0-4",
  more: "M4 7h16M4 12h16M4 17h16",
  ok: "M5 12.5l4.5 4.5L19 7.5",
  warn: "M12 5v9M12 18.5v.1",
  fail: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  health: "M3 12h4l3-7l4 14l3-7h4",
  rejections: "M12 3.5a8.5 8.5 0 1 0 0 17a8.5 8.5 0 1 0 0-17M6 6l12 12",
  audit: "M5 3.5h14v17H5zM8.5 8h7M8.5 12h7M8.5 16h4",
  photo: "M3 5h18v14H3zM3 16l5-5l5 5l3-3l5 5M16 9v.1",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  path.setAttribute("d", PATHS[name]);
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  svg.append(path);
  return svg;
}
