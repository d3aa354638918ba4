// Appended to a flame graph of `profiled faults`: uses it, and leaves what it saw in data-outcome.
{
  const seen = [];
  const nameOf = node => node.querySelector("title").textContent.split("  ")[0];
  const all = [...document.querySelectorAll("#frames g")];
  const rect = name => all.find(node => nameOf(node) === name).querySelector("rect");
  const send = (node, type) => node.dispatchEvent(new MouseEvent(type, { bubbles: true }));
  const text = id => document.getElementById(id).textContent;
  const state = name => name + (rect(name).getBoundingClientRect().width ? " shown" : " hidden");
  const type = query => {
    document.getElementById("search").value = query;
    send(document.getElementById("search"), "input");
  };

  send(rect("touch_few"), "mouseover");
  seen.push("hover: " + text("details"));
  send(rect("touch_few"), "click");
  const width = Math.round(rect("touch_few").getAttribute("width"));
  seen.push(`zoom: ${width} wide, ${state("touch_many")}`);
  document.dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" }));
  seen.push("reset: " + state("touch_many"));
  type("^TOUCH_(few|many)");
  seen.push("search: " + [...document.querySelectorAll(".match")].map(nameOf));
  send(rect("faults"), "click");
  seen.push("within faults: " + text("matched"));
  type("(");
  seen.push("bad pattern: " + text("matched"));
  document.documentElement.dataset.outcome = seen.join("|");
}
