// Short cuts: "/" to search, and "j" and "k" to move along the rows of a list.

const main = document.querySelector("main");

document.getElementById("skip").addEventListener("click", () => main.focus());

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const rows = [...main.querySelectorAll("a.row")];
  const at = rows.indexOf(document.activeElement);
  const target = { "/": main.querySelector("input[type=search]"), j: rows[at + 1], k: rows[at - 1] }[
    event.key
  ];
  if (!target) return;
  event.preventDefault();
  target.focus();
});
