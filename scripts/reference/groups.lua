-- The names in `pb` by job, in the order of the reference. Each name must be in exactly one group.

---@class reference.Group
---@field title string
---@field [integer] string

---@type reference.Group[]
return {
  { title = "Counting events", "stat", "compare", "funcstat", "open" },
  { title = "Profiling and recording", "profile", "memory", "record", "read" },
  { title = "Tracing with Lua in the kernel", "trace", "count", "sum", "hist", "probe", "table", "kernel" },
  { title = "BPF objects, programs and maps", "load", "program", "map", "links" },
  { title = "Targets and the event loop", "target", "spawn", "run", "timer", "STOP", "now" },
  { title = "Finding and encoding events", "list", "attr", "perf_event_open" },
  { title = "Symbols, names and C types", "symbols", "name", "type" },
  { title = "Printing and exporting", "histogram", "metrics", "printable" },
  { title = "The machine and the library", "features", "cpus", "on_note", "VERSION" },
}
