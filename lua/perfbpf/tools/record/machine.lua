-- What a recording says of the machine that it is made on.
local Context = require "perfbpf.event.context"
local abi = require "perfbpf.event.abi"
local build_id_cache = require "perfbpf.symbols.build_id_cache"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local elf_notes = require "perfbpf.symbols.elf_notes"
local file = require "perfbpf.system.file"
local kallsyms = require "perfbpf.symbols.kallsyms"
local linux = require "perfbpf.system.linux"
local live_kernel = require "perfbpf.symbols.kernel"
local proc = require "perfbpf.system.proc"
local sysfs = require "perfbpf.event.sysfs"
local tracefs = require "perfbpf.event.tracefs"
local tracepoint = require "perfbpf.event.tracepoint"
local traits = require "perfbpf.event.traits"

local machine = {}

local ANCHORS, CLOCK_VERSION = { "_text", "_stext" }, 1

---@param events perfbpf.recording.Event[]
---@param context perfbpf.event.Context
---@return perfbpf.recording.Tracing? tracing nil if none is a tracepoint
local function tracing_of(events, context)
  local formats = {}
  for _, event in ipairs(events) do
    local name = event.attr.type == abi.TYPE.tracepoint and tracepoint.name_of(event.attr.config, context)
    local text = name and tracefs.read(context, name, "format")
    if text then
      formats[event.attr.config] = { name = name, text = text }
    end
  end
  local root = next(formats) and tracefs.events(context)
  return root and {
    formats = formats, header_page = file.read(root .. "header_page") or "",
    header_event = file.read(root .. "header_event") or "",
  }
end

---@param events perfbpf.recording.Event[]
---@return perfbpf.recording.Facts
function machine.facts(events)
  local context <close> = Context.new()
  local possible, pmus, first = cpus.possible(), {}, events[1].attr
  for _, pmu in ipairs(sysfs.all(context)) do
    pmus[pmu.type] = pmu.name
  end
  local facts = {
    tracing = tracing_of(events, context), pmus = pmus, host = file.line("/proc/sys/kernel/hostname"),
    kernel = linux.release(), arch = linux.architecture(), memory = proc.memory_size(),
    cpus = { available = possible[#possible] + 1, online = #cpus.online() },
    cpu = (file.read("/proc/cpuinfo") or ""):match("\nmodel name%s*: ([^\n]*)"),
  }
  if first.use_clockid and first.clockid == abi.CLOCK.monotonic then
    facts.clock = {
      version = CLOCK_VERSION, id = first.clockid, wall_time = core.wall_time(), time = core.now(),
    }
  end
  for _, event in ipairs(events) do
    facts.has_branches = facts.has_branches or traits.samples(event.attr, "branch_stack")
  end
  return facts
end

---@param name string
---@param address integer
---@param size integer
---@return table
local function kernel_mapping(name, address, size)
  return {
    kind = "mmap", pid = build_id_cache.KERNEL_PID, tid = 0, addr = address, len = size, pgoff = 0,
    filename = name,
  }
end

---@param symbols perfbpf.symbols.Kallsyms
---@return table?
local function image_mapping(symbols)
  local stop = symbols:named("_etext")[1]
  for _, anchor in ipairs(ANCHORS) do
    local start = symbols:named(anchor)[1]
    if start and stop then
      local name = build_id_cache.KERNEL .. anchor
      local image = kernel_mapping(name, start.address, stop.address - start.address)
      image.pgoff = start.address
      image.build_id = elf_notes.build_id_in(file.read("/sys/kernel/notes") or "", "=")
      return image
    end
  end
  return nil
end

--- The mappings of the kernel and then of its modules, as perf makes them up. There are none for a user
--- from whom their addresses are hidden.
---@return table[] records
---@return perfbpf.symbols.Kallsyms? symbols
function machine.kernel_mappings()
  local symbols = kallsyms.read()
  local records = { symbols and image_mapping(symbols) }
  if not records[1] then
    return {}
  end
  for name, size, address in live_kernel.list_modules():gmatch("(%S+) (%d+) (%x+)") do
    records[#records + 1] = kernel_mapping("[" .. name .. "]", tonumber(address, 16), tonumber(size, 10))
  end
  return records, symbols
end

return machine
