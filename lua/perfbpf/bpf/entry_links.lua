-- The other half of a link on returns: the maps of the calls under way, and the probes on their entries.
local BUILTINS = require "perfbpf.compiler.builtins"
local Map = require "perfbpf.bpf.map"
local call_table = require "perfbpf.compiler.call_table"
local cpus = require "perfbpf.system.cpus"
local entry_losses = require "perfbpf.bpf.entry_losses"
local entry_pairing = require "perfbpf.bpf.entry_pairing"
local entry_specs = require "perfbpf.bpf.entry_specs"
local probe = require "perfbpf.bpf.probe"
local targets = require "perfbpf.system.target"

local entry_links = {}

local MAX_CALLS, WORD = 8192, 8
local LRU_BATCH = 128 -- how many of an LRU map's free entries each CPU may hold back
-- Their entries would only take up room.
local NEVER_RETURN = { ["syscalls:sys_exit_exit"] = true, ["syscalls:sys_exit_exit_group"] = true }

-- Builtins of the entries' function.
---@type fun(calls: perfbpf.compiler.CallTable, number: integer): integer
local read = function() error("read runs only in the kernel") end
---@type fun(calls: perfbpf.compiler.CallTable, ...: integer)
local put = function() error("put runs only in the kernel") end

--- A loss or a refusal at the entry names the script's line.
---@param lowering perfbpf.compiler.Lowering
---@param calls perfbpf.compiler.Value
---@return perfbpf.compiler.CallTable
local function at_first_use(lowering, calls)
  lowering.graph.site = calls.value.plan.site
  return calls.value
end

BUILTINS[read] = function(lowering, calls, number)
  local readers = at_first_use(lowering, calls).plan.readers
  return readers[lowering:constant(number, "the word's number", 1, #readers)](lowering)
end

BUILTINS[put] = function(lowering, calls, ...)
  local words, own = { ... }, at_first_use(lowering, calls)
  for index, word in ipairs(words) do
    words[index] = lowering:integer(word, "an argument at the call's entry")
  end
  call_table.put(lowering, own, words)
end

--- The kernel function for the entries.
---@param calls perfbpf.compiler.CallTable
---@return function
local function saver(calls)
  local count = #calls.plan.readers
  return function()
    local words = {}
    for number = 1, count do
      words[number] = read(calls, number)
    end
    put(calls, table.unpack(words))
  end
end

--- The sites whose programs take their entries from this table.
---@param attachment perfbpf.bpf.Attachment
---@param calls perfbpf.compiler.CallTable
---@return perfbpf.bpf.ReturnSites[]
local function sites_using(attachment, calls)
  local list = {}
  for _, spec in ipairs(attachment.specs) do
    local sites = { spec = spec }
    for _, variant in ipairs(spec.variants) do
      if attachment.program_of[variant]:map_for(calls.calls) then
        sites[#sites + 1] = variant
      end
    end
    if sites[1] and not NEVER_RETURN[spec.tracepoint] then
      list[#list + 1] = sites
    end
  end
  return list
end

---@param calls perfbpf.compiler.CallTable
---@param attachment perfbpf.bpf.Attachment
---@return any, string?, integer?
local function attach_entries(calls, attachment)
  local returning, given, target = sites_using(attachment, calls), attachment.options, attachment.target
  if not returning[1] then
    return true
  end
  local list, message, code = entry_specs.of(returning)
  if not list then
    return nil, message, code
  end
  local index_of = {}
  for position, spec in ipairs(list) do
    index_of[spec] = attachment.index_of[returning[position].spec]
  end
  if given.filter == false then
    target = targets.everything()
  elseif target.cpus then -- a call may start on another CPU
    target = targets.on_any_cpu(target)
  end
  local entries, refusal, attach_code = probe.attach(list, saver(calls), target, {
    count = false, index_of = index_of, notes = attachment.link.notes, inherit = given.inherit,
    strict = given.strict, quiet = given.quiet, unfiltered = given.unfiltered,
  })
  if not entries then
    return nil, refusal, attach_code
  end
  entry_losses.watch(attachment.link, entries, calls)
  return true
end

--- Describes a map that is made when the first program that uses it is loaded.
---@param options perfbpf.MapOptions
---@return perfbpf.compiler.Map
local function describe(options)
  local map
  local function open(guard)
    local message, code
    if not map then
      map, message, code = guard:hold(Map.open(options))
    end
    return map, message, code
  end
  return { type = options.type, name = options.name, max_entries = options.max_entries, open = open }
end

---@param shared perfbpf.bpf.LinkState
---@param plan perfbpf.compiler.EntryPlan
---@return perfbpf.compiler.CallTable
local function new_table(shared, plan)
  local room = shared.options.max_calls or MAX_CALLS
  local key = ("byte[%d]"):format(plan.pairing.key_words * WORD)
  local value = ("byte[%d]"):format(call_table.value_words(plan) * WORD)
  local calls = {
    plan = plan,
    calls = describe { type = "hash", name = "pb_calls", key = key, value = value, max_entries = room },
    spare = describe {
      type = "lru_hash", name = "pb_spare_calls", key = key, value = value,
      max_entries = room + LRU_BATCH * #cpus.possible(),
    },
    crowded = describe { type = "array", name = "pb_crowded", value = "u64", max_entries = 1 },
  }
  calls.companion = function(attachment) return attach_entries(calls, attachment) end
  return calls
end

--- Where a program that is being compiled gets its entries from. The programs of a link that use the same
--- words share their maps and their probes.
---@param options perfbpf.bpf.CompileOptions
---@return perfbpf.compiler.EntrySource
function entry_links.source(options)
  local shared, spec, variant = assert(options.shared), assert(options.spec), assert(options.variant)
  shared.call_tables = shared.call_tables or {}
  return {
    pairing = function(lowering) return entry_pairing.choose(lowering, spec, variant, shared) end,
    table_for = function(plan)
      local name = ("%p %s"):format(plan.pairing, table.concat(plan.names, ","))
      shared.call_tables[name] = shared.call_tables[name] or new_table(shared, plan)
      return shared.call_tables[name]
    end,
  }
end

return entry_links
