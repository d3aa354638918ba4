-- One live handle of every kind, and right arguments for every function, for misuse.lua to spoil.
local core = require "perfbpf.native"
local pb = require "perfbpf"

local k, print = pb.kernel, print

local subjects = { meanwhile = function() end }

local function meanwhile()
  subjects.meanwhile()
end

local OBJECT = os.getenv("PERFBPF_BUILD") .. "/bpf/regions.bpf.o"
local WITH_DWARF = os.getenv("PERFBPF_BUILD") .. "/workloads/stacked"
local MMAPABLE, BTF_STRUCTS = 1 << 10, 1 << 4
local SAMPLED = { "page-faults", sample_period = 1, sample_type = { "tid", "addr" }, comm = true }
local FIELDS = { { "n", "u32" }, { "text", "char[8]" } }

-- These act on the whole process, or on other programs' objects.
local SPARED = {
  set_descriptor_limit = true, set_up_errors = true, bpf_map_by_id = true, bpf_program_by_id = true,
  use_precompiled = true, set_up_printing = true, exec = true,
}

-- These hold nothing open, and so are made only once.
local slow_results = {
  event_list = pb.list "page*", features = pb.features(), layout = pb.type "struct list_head",
  trace = pb.trace("page-faults", function() end, meanwhile),
  funcstat = pb.funcstat(WITH_DWARF .. ":main", "cs,CPUs_utilized", meanwhile),
}

local function make_handles()
  local it = {}
  it.child = assert(pb.spawn { "true" })
  it.attr = assert(pb.attr(SAMPLED))
  it.set = assert(pb.open(SAMPLED, "self", { pages = 2 }))
  it.reader = assert(it.set:reader { ordered = true }):on("sample", meanwhile)
  it.raw_event = assert(pb.perf_event_open(it.attr, 0, -1))
  it.timer = pb.timer(0.001, meanwhile)
  it.map = assert(pb.map { type = "hash", key = "u64", value = FIELDS, max_entries = 8 })
  assert(it.map:set(1, { n = 1 }) and it.map:set(2, { n = 2 }))
  it.object = assert(pb.load { path = OBJECT })
  it.program = it.object.programs.on_sample
  it.link = assert(it.program:attach_perf_event("page-faults", it.child, { pages = 1 }))
  it.profile = assert(pb.profile("page-faults", function() return ("x"):rep(1 << 20) end))
  local stat = assert(pb.stat("cs,CPUs_utilized", { tid = core.gettid(), duration = 0 }, { interval = 1 }))
  it.stat_result, it.interval, it.metric_values = stat, stat.intervals[1], stat.metrics
  it.counts, it.details, it.histogram = stat.counts, stat.details, pb.histogram({ 1 }, { print = false })
  it.event_list, it.link_stats = slow_results.event_list, it.link:stats()
  it.features, it.layout, it.trace = slow_results.features, slow_results.layout, slow_results.trace
  it.funcstat_result = slow_results.funcstat
  it.comparison = assert(pb.compare("cs", { os.clock, os.time }, { runs = 2, warmup = 0 }))
  it["set#metrics"] = assert(pb.open("CPUs_utilized"))
  it.profile_diff = it.profile:diff(it.profile)
  it.memory = assert(pb.memory("page-faults", function() return ("x"):rep(1 << 20) end, { pages = 4 }))
  it.recorded =
    assert(pb.record("page-faults:u", function() return ("x"):rep(1 << 20) end, { pages = 4, cache = false }))
  it["reader#recording"] = assert(pb.read()):on("sample", meanwhile)
  it.recording, it.reader_stats = it["reader#recording"].recording, it.reader:stats()
  it.symbols = assert(pb.symbols(core.getpid()))
  it.metrics = pb.metrics()
  it["map#per-CPU"] = assert(pb.map { type = "percpu_array", value = "u64", max_entries = 4 })
  it["map#queue"] = assert(pb.map { type = "queue", value = "u64", max_entries = 4 })
  it["map#ring"] = assert(pb.map { type = "ringbuf", size = 4096, data = FIELDS })
  it["map#events"] = assert(pb.map { type = "perf_event_array" })
  it["map#flag"] = assert(pb.map { type = "array", value = "u64", max_entries = 1, flags = MMAPABLE })
  it.target = pb.target { command = { "true" }, duration = 0.001 }
  it["target#process"] = pb.target { pid = core.getpid(), duration = 0 }
  local counts, sizes, since = pb.count { max_keys = 8 }, pb.hist { max_keys = 2 }, pb.table { max_keys = 8 }
  it.aggregation, it["aggregation#hist"], it.table = counts, sizes, since
  it["program#filler"] = assert(pb.program("raw_tracepoint", function()
    counts:add(k.comm(), k.stack(), k.user_stack())
    sizes:add(1, k.cpu())
    since[1] = { n = 1, text = k.comm() }
    print(k.stack(), k.name("errno", k.cpu()))
  end))
  assert(it["program#filler"]:run())
  it.distribution = assert(sizes:get(1))
  it["aggregation#snapshot"] = assert(pb.sum("page-faults", k.cpu, function() return ("x"):rep(1 << 20) end))
  return it
end

--- The C handles that no public handle shows. Some need what a build or a kernel may lack.
local function make_private_handles(it)
  local program <close> = assert(io.open(WITH_DWARF, "rb"))
  return {
    flag = assert(core.bpf_map_flag(it["map#flag"]:fileno())),
    replay = assert(core.open_replay("perf.data")), fed_ring = core.fed_ring(),
    writer = assert(core.open_writer("written.data")),
    btf_file = core.btf_file("/sys/kernel/btf/vmlinux"),
    dwarf_entries = core.has_libdw() and assert(core.dwarf_entries(program:read("a"))) or nil,
  }
end

local PRIVATE_ARGUMENTS = {
  set = { true }, record = { 1 }, text = { 1 }, find = { "list_head", BTF_STRUCTS, 0 },
  find_part = { "list", BTF_STRUCTS, 0 }, find_enumerator = { "TCP_CLOSE" },
  read = { 1 }, children = { 1 }, location = { 1, 4096, true }, function_at = { 4096 },
  confine = { 104, 4096 }, take = { 8 }, put = { 0, "a" }, add = { "\68\0\0\0\0\0\8\0" },
  types_named = { "int" }, scopes = { 1 }, body_start = { 1 },
}

local function right_arguments(it)
  local brief = { tid = core.gettid(), duration = 0 }
  return {
    ["pb.stat"] = { { "cs", "faults", group = true }, meanwhile, { strict = false } },
    ["pb.compare"] =
      { "cs,CPUs_utilized", { { "true" }, meanwhile }, { runs = 2, warmup = 0, names = { "a", "b" } } },
    ["pb.open"] = { SAMPLED, { tid = core.gettid() }, { pages = 1 } },
    ["pb.spawn"] = { { "true" }, { env = { A = "b" }, stdout = "/dev/null" } },
    ["pb.attr"] = { SAMPLED },
    ["pb.list"] = { "page*" },
    ["pb.type"] = { "struct list_head" },
    ["pb.perf_event_open"] = { it.attr, 0, -1 },
    ["pb.run"] = { { it.reader, it.timer, timeout = 0.002 } },
    ["pb.timer"] = { 1, meanwhile },
    ["pb.map"] = { { type = "hash", key = FIELDS, value = "u64", max_entries = 4 } },
    ["pb.load"] = { { path = OBJECT, constants = { region_shift = 1 }, maps = { regions = {} } } },
    ["pb.program"] = { "perf_event", function() end },
    ["pb.probe"] = { "page-faults", function() end, it.child, { period = 5, pages = 1 } },
    ["pb.funcstat"] = { "no/such:f", "cs", brief, { max_threads = 1 } },
    ["pb.profile"] = { "page-faults", meanwhile, { pages = 1 } },
    ["pb.memory"] = { "page-faults", meanwhile, { pages = 1, granularity = 64 } },
    ["pb.record"] = { "page-faults:u", meanwhile, { path = "other.data", pages = 1, stacks = true } },
    ["pb.read"] = { "perf.data", { strict = false, data = FIELDS } },
    rows = { 4096 },
    ["pb.symbols"] = { it.child, { debug_directories = { "." } } },
    ["pb.histogram"] = { { 1, 2 }, { print = false, unit = "s" } },
    ["pb.metrics"] = { { prefix = "a", labels = { b = 1 } } },
    ["pb.target"] = { { command = { "true" }, duration = 0.001, env = { A = "b" } } },
    ["pb.count"] = { "page-faults", k.comm, meanwhile, { keys = { "comm" }, max_keys = 4 } },
    ["pb.sum"] = { "page-faults", k.cpu, it.target, { unit = "ns" } },
    ["pb.hist"] = { "page-faults", k.cpu, brief, { min = 0, max = 8, step = 2 } },
    ["pb.table"] = { { max_keys = 4 } },
    ["pb.trace"] = { "page-faults", function() print(k.user_stack()) end, it.target, { output = meanwhile } },
    ["pb.name"] = { "user_symbol", 4096, it.symbols },
    ["pb.printable"] = { "a\n" },
    ["aggregation:add"] = { "a", { "f" }, { "g" } }, ["aggregation:get"] = { "a", { "f" }, { "g" } },
    ["aggregation#hist:add"] = { 1, 5 }, ["aggregation#snapshot:add"] = { 5 },
    ["aggregation#snapshot:get"] = {}, percentile = { 50 },
    ["pb.on_note"] = { "a note" },
    kill = { "CONT" }, measure = { meanwhile }, reader = { { ordered = true } },
    on = { "sample", meanwhile }, fields = { "tid", "addr" }, wait = { 0 }, refresh = { 1 },
    period = { 2 }, set_output = { it.raw_event }, set_filter = { "a > 1" }, set_bpf = { it.program },
    pause_output = { true }, modify_attributes = { it.attr },
    attach_perf_event = { "page-faults", it.child, { pages = 1 } },
    attach_perf_event_raw = { it.attr, { pid = 0, cpu = pb.cpus()[1] } }, attach = { it.child },
    attach_raw_tracepoint = { "none" }, run = { { context = "12345678" } },
    get = { 1 }, set = { 1, { n = 1, text = "a" }, "any" }, delete = { 1 }, push = { 1 }, sum = { 1 },
    pin = { "pin" }, open_perf_event = { "cs", "self" }, top = { 3 }, svg = { { title = "a" } },
    diff = { it.profile },
    save = { "out.svg" }, resolve = { 4096 }, format = { 4096 }, source = { 4096 },
    counter = { "a", it.map, { label = "b" } }, gauge = { "a", { b = 1 }, { scale = 2 } },
    histogram = { "h", { 1, 2 }, { sum = 3 } }, counts = { it.set },
  }
end

local function sorted_pairs(object)
  local names, index = {}, 0
  for name in next, object do
    if type(name) == "string" then
      names[#names + 1] = name
    end
  end
  table.sort(names)
  return function()
    index = index + 1
    return names[index], rawget(object, names[index])
  end
end

--- The methods of a value, whether it is written in Lua or in C.
local function methods_of(value)
  local meta, methods = debug.getmetatable(value), {}
  for _, name in ipairs { "clone", "bytes", "fields" } do
    methods[name] = core.is_attr(value) and value[name] or nil
  end
  for name, method in next, type(meta.__index) == "table" and meta.__index or meta do
    methods[name] = type(method) == "function" and not name:find("^__") and method or nil
  end
  return methods
end

local function is_public(class, name, reference)
  return reference:find(("`%s:%s("):format(class, name), 1, true)
end

--- Gives the handles, and a { name, fn, arguments, first } for each function; `first` is the
--- position of the first argument after self.
function subjects.make(reference)
  local it, handles, targets = make_handles(), {}, {}
  local right = right_arguments(it)
  local function add(name, fn, first, ...)
    targets[#targets + 1] = { name = name, fn = fn, arguments = { ... }, first = first }
  end
  for name in reference:gmatch("\n### pb%.([%w_]+)") do
    if type(pb[name]) == "function" then
      add("pb." .. name, pb[name], 1, table.unpack(right["pb." .. name] or {}))
    end
  end
  add("k.log2", pb.kernel.log2, 1, 8)
  add("k.ntohs", pb.kernel.ntohs, 1, 80)
  add("k.signed", pb.kernel.signed, 1, 8, 4)
  add("pb.run", pb.run, 1, { it.target, it.reader, timeout = 0.002 })
  add("pb.name", pb.name, 1, "ip", { 192, 0, 2, 1 })
  add("pb.profile", pb.profile, 1, "page-faults", { file = "perf.data" }, { debug_directories = { "." } })
  add("pb.memory", pb.memory, 1, { file = "perf.data" })
  add("pb.open", pb.open, 1, "page-faults", it.target)
  add("indexing", function(subject, key) return subject[key] end, 2, it.table, 1)
  add("assigning", function(key, value) it.table[key] = value end, 1, 2, { n = 2, text = "a" })
  add("setting a field", function(key, value) it.target[key] = value end, 1, "duration", 0.001)
  for _, part in sorted_pairs(make_private_handles(it)) do
    handles[#handles + 1] = part
    for name, method in sorted_pairs(methods_of(part)) do
      add("private " .. name, method, 2, part, table.unpack(PRIVATE_ARGUMENTS[name] or {}))
    end
  end
  for key, value in sorted_pairs(it) do
    local class = key:match("[^#]*")
    handles[#handles + 1] = value
    for name, method in sorted_pairs(methods_of(value)) do
      if is_public(class, name, reference) then
        local arguments = right[key .. ":" .. name] or right[name] or {}
        add(class .. ":" .. name, method, 2, value, table.unpack(arguments))
      end
    end
    -- The C handles inside are private, but must not crash either.
    for _, part in sorted_pairs(type(value) == "table" and value or {}) do
      for name, method in sorted_pairs(type(part) == "userdata" and methods_of(part) or {}) do
        add("private " .. name, method, 2, name ~= "close" and part or nil)
      end
    end
  end
  for name, fn in sorted_pairs(core) do
    if type(fn) == "function" and not SPARED[name] then
      add("private " .. name, fn, 1)
    end
  end
  for _, loop in ipairs {
    { pairs, it.map }, { pairs, it.table }, { pairs, it.aggregation }, { it.map.drain, it.map },
    { it.reader.records, it.reader }, { it.reader.records, it["reader#recording"] },
  } do
    add("a loop", function(subject)
      for _ in loop[1](subject) do
        meanwhile()
      end
    end, 2, loop[2])
  end
  return handles, targets
end

function subjects.close(value)
  local meta = debug.getmetatable(value)
  if meta and meta.__close and not io.type(value) then
    meta.__close(value)
  end
end

return subjects
