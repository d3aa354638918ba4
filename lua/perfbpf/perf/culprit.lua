-- Finds the attr fields that the kernel objects to, by trying without them.
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local precision = require "perfbpf.perf.precision"
local specs = require "perfbpf.event.spec"

local culprit = {}

-- These say which event it is, or belong with another field.
local KEPT = {
  type = true, size = true, config = true, bp_type = true, disabled = true, freq = true,
  clockid = true, wakeup_events = true, sample_regs_user = true, sample_regs_intr = true,
  sample_stack_user = true, uprobe_path = true, kprobe_func = true,
}
-- An unprivileged user would be denied without these, which hides the real fault.
local ASKS_FOR_LESS = { exclude_kernel = true, exclude_callchain_kernel = true }
local EXTENSIONS = { config1 = true, config2 = true }
local MASKS = { sample_type = true, read_format = true }
local LAST_BIT = 63
-- The PMU's own limits show before those of what depends on sampling.
local ORDER = { sample_period = 1, sample_freq = 1, inherit = 2, precise_ip = 3, sample_type = 4 }

-- The first Linux that has each of the newer fields and bits.
local SINCE = {
  ksymbol = "5.1", bpf_event = "5.1", aux_output = "5.4", aux_sample_size = "5.5", cgroup = "5.7",
  text_poke = "5.9", build_id = "5.12", inherit_thread = "5.13", remove_on_exec = "5.13",
  sigtrap = "5.13", sig_data = "5.13", config3 = "6.3", aux_start_paused = "6.13",
  aux_pause = "6.13", aux_resume = "6.13", defer_callchain = "6.19", defer_output = "6.19",
  ["sample_type data_page_size"] = "5.11", ["sample_type code_page_size"] = "5.11",
  ["sample_type weight_struct"] = "5.12", ["read_format lost"] = "6.0",
}

-- What the kernel asks of some fields, where clearing them is not the only remedy.
local RULES = {
  ["sample_type read"] = "on an inherited event it needs Linux 6.12 and sample_type tid; or open with "
    .. "inherit = false",
  ["sample_type regs_user"] = "it needs a valid mask in sample_regs_user",
  ["sample_type regs_intr"] = "it needs a valid mask in sample_regs_intr",
  ["sample_type stack_user"] = "sample_stack_user must be a multiple of 8, below 65535",
  ["sample_type branch_stack"] = "it needs a hardware event, a CPU that records branches, and a kind "
    .. "of branch in branch_sample_type",
  ["sample_type weight_struct"] = "it cannot go with weight",
  sigtrap = "it needs remove_on_exec and a task as the target",
  remove_on_exec = "it cannot go with enable_on_exec, which a held child uses",
  inherit_thread = "it needs inherit",
  use_clockid = "the clock must exist, and be monotonic or monotonic_raw for a hardware event",
}

---@class perfbpf.perf.Suspect
---@field field string
---@field value any
---@field is_bit boolean?
---@field name string

--- An attr prints its masks by name.
---@param field string
---@param bit integer
---@return string
local function name_of_bit(field, bit)
  local attr = core.attr()
  attr[field] = bit
  return field .. " " .. (tostring(attr):match(field .. "%s+(%S+)") or tostring(bit)):lower()
end

---@param call perfbpf.perf.Call
---@return perfbpf.perf.Suspect[]
local function list_suspects(call)
  local suspects, has_extensions = {}, specs.needs_counter(call.spec)
  for field, value in pairs(call.attr:fields()) do
    if MASKS[field] then
      for shift = 0, LAST_BIT do
        local bit = value & 1 << shift
        if bit ~= 0 then
          suspects[#suspects + 1] = { field = field, value = bit, is_bit = true,
            name = name_of_bit(field, bit) }
        end
      end
    elseif not KEPT[field] and (has_extensions or not EXTENSIONS[field]) then
      field = field == "sample_period" and call.attr.freq and "sample_freq" or field
      suspects[#suspects + 1] = { field = field, value = value, name = field }
    end
  end
  table.sort(suspects, function(a, b)
    local x, y = ORDER[a.field] or 9, ORDER[b.field] or 9
    return x < y or x == y and a.name < b.name
  end)
  return suspects
end

---@param attr perfbpf.Attr
---@param suspect perfbpf.perf.Suspect
local function clear(attr, suspect)
  local field = suspect.field == "sample_freq" and "sample_period" or suspect.field
  if suspect.is_bit then
    attr[field] = attr[field] & ~suspect.value
  elseif suspect.value == true then
    attr[field] = false
  else
    attr[field] = 0
  end
end

--- Clears every suspect, and then puts each back for good unless the kernel refuses it.
---@param call perfbpf.perf.Call
---@param suspects perfbpf.perf.Suspect[]
---@param guard perfbpf.Guard
---@return perfbpf.perf.Suspect[]? guilty nil if even the bare event is refused
local function eliminate(call, suspects, guard)
  local is_cleared, guilty = {}, {}
  local function without_cleared(attr)
    for suspect in pairs(is_cleared) do
      clear(attr, suspect)
    end
  end
  for _, suspect in ipairs(suspects) do
    if not ASKS_FOR_LESS[suspect.field] or call.spec.kind == "pmu" then
      is_cleared[suspect] = true
    end
  end
  if not call.opens(without_cleared, { guard = call.spec.kind == "tracepoint" and guard }) then
    return nil
  end
  -- A second round frees those that only needed a later field.
  for _ = 1, 2 do
    for _, suspect in ipairs(suspects) do
      if is_cleared[suspect] then
        is_cleared[suspect] = nil
        if not call.opens(without_cleared) then
          is_cleared[suspect] = true
        end
      end
    end
  end
  for _, suspect in ipairs(suspects) do
    if is_cleared[suspect] then
      guilty[#guilty + 1] = suspect
    end
  end
  return guilty
end

---@param call perfbpf.perf.Call
---@return string
local function explain_precision(call)
  local processor = call.spec.processor
  if call.attr.sample_period == 0 then
    return "precise_ip (:p) is only for events that are sampled; leave it out, or give a sample_period"
  elseif processor and processor.ibs and not precision.goes_to_ibs(call.spec, call.attr) then
    return "on AMD only cycles, r076 and r0c1 can be precise (precise_ip, :p), as they go through IBS; "
      .. "sample one of those or ibs_op//, or leave :p out"
  end
  local level = call.attr.precise_ip - 1
  while level > 0 and not call.opens(function(attr) attr.precise_ip = level end) do
    level = level - 1
  end
  local cause = ("this CPU has no precise level %d (precise_ip, :%s) for it"):format(
    call.attr.precise_ip, ("p"):rep(call.attr.precise_ip))
  if level > 0 then
    return ("%s; use :%s, or :P for the best there is"):format(cause, ("p"):rep(level))
  end
  return cause .. ", and most virtual machines have none at all; leave that out, or use :P for the "
    .. "best there is"
end

---@param suspects perfbpf.perf.Suspect[]
---@return string
local function list_names(suspects)
  local names = {}
  for index, suspect in ipairs(suspects) do
    names[index] = suspect.name
  end
  return table.concat(names, ", ")
end

---@param call perfbpf.perf.Call
---@param guilty perfbpf.perf.Suspect[]
---@return string
local function explain_fields(call, guilty)
  local first, pmu = guilty[1], call.pmu and "the " .. call.pmu .. " PMU" or "its PMU"
  local list, since = list_names(guilty), SINCE[first.name]
  if since and linux.is_older_than(since) then
    return ("the attr field %s needs Linux %s, and this is %s; leave it out"):format(
      first.name, since, linux.release())
  elseif first.field == "precise_ip" then
    return explain_precision(call)
  elseif ORDER[first.field] == 1 and call.opens(function(attr) attr.sample_period = 1 << 20 end) then
    return ("%s does not take %s = %d; give a larger sample_period"):format(pmu, first.field, first.value)
  elseif ORDER[first.field] == 1 then
    return ("%s only counts, and cannot sample; leave %s out and count it with pb.open or pb.stat, "
      .. "or sample another event"):format(pmu, first.field)
  elseif first.field:find("^exclude_") then
    return ("%s cannot tell modes apart, and refuses %s; leave out modifiers such as :u"):format(pmu, list)
  elseif call.is_too_big then
    return ("the attr field %s is newer than this kernel (%s); leave it out"):format(list, linux.release())
  end
  return ("the kernel refuses the attr's %s, and opens the event without; %s"):format(
    list, RULES[first.name] or "leave that out")
end

---@param call perfbpf.perf.Call
---@return perfbpf.perf.Suspect[]? guilty nil if no field that could be left out is at fault
local function find(call)
  local guard <close> = handle.guard()
  local guilty = eliminate(call, list_suspects(call), guard)
  return guilty and guilty[1] and guilty
end

--- The fields without which the event opens, as a list in a sentence.
---@param call perfbpf.perf.Call
---@return string?
function culprit.names(call)
  local guilty = find(call)
  return guilty and list_names(guilty)
end

---@param call perfbpf.perf.Call
---@return string? cause
function culprit.explain(call)
  local guilty = find(call)
  return guilty and explain_fields(call, guilty)
end

return culprit
