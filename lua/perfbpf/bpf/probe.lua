-- pb.probe: compiles a Lua function for an event and a target, and attaches it.
local attach = require "perfbpf.bpf.attach"
local check = require "perfbpf.util.check"
local compile = require "perfbpf.bpf.compile"
local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local targets = require "perfbpf.system.target"

local probe = {}

--- The options of `pb.probe`.
---@class perfbpf.ProbeOptions: perfbpf.AttachOptions
---@field filter? boolean false runs the function for every task; `k.in_target()` still tells

---@class perfbpf.Link
---@field program? perfbpf.Program What `pb.probe` compiled its function to.

---@class perfbpf.event.Variant
---@field usdt_arguments? string where a USDT site keeps its arguments

---@type table<string, any>
local RULES = { filter = "boolean" }
for name, rule in pairs(attach.OPTIONS) do
  RULES[name] = rule
end

--- The kind of program that each kind of event runs; the others are sampled, and run "perf_event".
local TRACED = {
  tracepoint = true, uprobe = true, uretprobe = true, usdt = true, kprobe = true, kretprobe = true,
}

---@param spec perfbpf.event.Spec
---@return string
function probe.kind_of(spec)
  return TRACED[spec.kind] and spec.kind or "perf_event"
end

--- Loads one program for each variant, or for each way that USDT sites pass their arguments.
---@param spec perfbpf.event.Spec
---@param fn function
---@param settings table the compiler's options
---@param guard perfbpf.Guard
---@return table<string, perfbpf.Program>?, string?, integer?, string?
local function load_programs(spec, fn, settings, guard)
  local programs, kind = {}, probe.kind_of(spec)
  local payload, message, code = event.payload(spec)
  if message then
    return nil, message, code
  end
  for _, variant in ipairs(spec.variants) do
    local key = variant.usdt_arguments or ""
    if not programs[key] then
      settings.payload, settings.usdt_arguments = payload, variant.usdt_arguments
      local program, refusal, load_code, log = guard:hold(compile.load(kind, fn, settings))
      if not program then
        return nil, refusal, load_code, log
      end
      programs[key] = program
    end
  end
  return programs
end

---@param link perfbpf.Link
---@param programs table<string, perfbpf.Program>
---@param filter perfbpf.bpf.Filter?
---@return fun(): perfbpf.LinkStats
local function statistics_of(link, programs, filter)
  return function()
    local totals = { errors = 0, dropped = 0, untracked = filter and filter:untracked() or 0 }
    for _, program in pairs(programs) do
      for name, count in pairs(program.statistics()) do
        totals[name] = (totals[name] or 0) + count
      end
    end
    if totals.untracked > 0 then
      notes.add(link.notes, "the target had too many threads at once, so some were not followed")
    end
    return totals
  end
end

--- `pb.probe`, for arguments that are already checked. With `options.unfiltered` the function may
--- run for other tasks too.
---@param spec perfbpf.event.Spec
---@param fn function
---@param target perfbpf.system.Target
---@param options table
---@return perfbpf.Link?, string?, integer?, string? log
function probe.attach(spec, fn, target, options)
  if spec.kind == "tool" then
    return nil, ("'%s' is not a kernel event, so nothing can run on it"):format(spec.name),
      errno.EINVAL
  end
  local guard <close> = handle.guard()
  local for_all, filtered = options.filter == false, TRACED[spec.kind]
  local filter, message, code
  if (filtered or for_all) and not options.unfiltered then
    filter, message, code = guard:hold(require("perfbpf.bpf.filter").open(target))
    if not filter then
      return nil, message, code
    end
  end
  local test = filter and filter.test
  local settings = for_all and { in_target = test } or { filter = test }
  local programs, link, log
  programs, message, code, log = load_programs(spec, fn, settings, guard)
  if programs then
    link, message, code = attach.link(spec, for_all and targets.resolve(nil, "cpus") or target,
      setmetatable({ filtered = filtered }, { __index = options }),
      function(variant) return programs[variant.usdt_arguments or ""] end)
  end
  if not programs or not link then
    return nil, message, code, log
  end
  local held = guard:release()
  for index = #held, 1, -1 do
    link:own(held[index])
  end
  link.statistics = statistics_of(link, programs, filter)
  link.program = programs[spec.variants[1].usdt_arguments or ""]
  return link
end

--- Compiles a Lua function to BPF and runs it in the kernel each time that the target causes the
--- event. The link's `program` is what it was compiled to.
---@param given perfbpf.OneEvent
---@param fn fun(ctx: table): any
---@param target? perfbpf.Child|perfbpf.TargetOptions|"self" all CPUs by default
---@param options? perfbpf.ProbeOptions
---@return perfbpf.Link? link
---@return string? message
---@return integer? errno
---@return string? log the verifier's
function probe.probe(given, fn, target, options)
  check.type(fn, "probe: the second argument", "function")
  options = check.options(options, "probe", RULES)
  local resolved, message, code = targets.resolve(target, "cpus")
  local spec
  if resolved then
    spec, message, code = event.parse_one(given, { pid = probe.running_pid(resolved) })
  end
  if not resolved or not spec then
    return nil, message, code
  end
  return probe.attach(spec, fn, resolved, options)
end

--- The process whose mappings tell which file a library's short name means.
---@param target perfbpf.system.Target
---@return integer?
function probe.running_pid(target)
  if target.child and target.child:is_held() then
    return nil
  end
  return target.pid or target.tid
end

return probe
