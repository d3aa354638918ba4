-- Serves any number of uprobes or kprobes from one link of the kernel's: uprobe_multi from Linux 6.6, and
-- kprobe_multi from 5.18. A perf event for each would take a tenth of a second to close.
local ARCHITECTURES = require "perfbpf.compiler.registers"
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local attach_multi = require "perfbpf.bpf.attach_multi"
local core = require "perfbpf.native"
local empty_program = require "perfbpf.bpf.empty_program"
local errno = require "perfbpf.util.errno"
local linux = require "perfbpf.system.linux"
local proc = require "perfbpf.system.proc"
local rules = require "perfbpf.bpf.attach_rules"

local multi_shortcut = {}

local KPROBE_MULTI, UPROBE_MULTI = 42, 48

--- Whether the kernel was built with CONFIG_FPROBE. Only then does it find fault with an empty list.
---@return boolean
local function has_kprobe_multi()
  local program <close> = not linux.is_older_than("5.18") and empty_program.load("kprobe", KPROBE_MULTI)
  return program and select(3, core.bpf_attach_kprobes(program, {}, false, false)) == errno.EINVAL or false
end

--- A link for one process goes by its first thread, and before Linux 6.10 fires in no other. Unlike a perf
--- event's, its breakpoints also stay in the children, so one function alone is better served by that.
---@param situation perfbpf.bpf.Situation
---@return boolean
local function suits_uprobes(situation)
  local tids = rules.tasks_of_filtered(situation.target, situation.options)
  if tids[1] == -1 then
    return not linux.is_older_than("6.6")
  end
  for _, tid in ipairs(tids) do
    local status = proc.status(tid)
    if not (status and proc.directory_of(status.pid):match("%d+") == tostring(status.pid)) then
      return false
    end
  end
  return situation.specs[2] ~= nil and not linux.is_older_than("6.10")
end

---@param situation perfbpf.bpf.Situation
---@return boolean
local function suits_kprobes(situation)
  return situation.specs[2] ~= nil and has_kprobe_multi()
end

local SUITS = { uprobe = suits_uprobes, kprobe = suits_kprobes }

---@type perfbpf.bpf.Overrider
local function serve_uprobes(original)
  local function make_context(...)
    local context, message, code = original.context(...)
    if context then
      context.default_result = 0 -- until Linux 6.13 any other result removes the breakpoint
    end
    return context, message, code
  end
  return {
    attach = attach_multi.uprobes, attach_type = UPROBE_MULTI, has_cookies = true,
    context = make_context,
  }
end

--- The offsets of the registers that ftrace gives a program just as a kprobe would. Its ip is never the
--- same, and from Linux 6.14 it saves little besides arguments and results.
---@param is_return boolean?
---@return table<integer, true>
local function faithful_registers(is_return)
  local machine, faithful = ARCHITECTURES[linux.architecture()], {}
  local offsets = machine.offsets
  if linux.is_older_than("6.14") then
    for _, offset in pairs(offsets) do
      faithful[offset] = offset ~= offsets.ip or nil
    end
  elseif is_return then
    faithful[offsets[machine.result]] = true
  else
    for _, name in ipairs { "sp", table.unpack(machine.arguments) } do
      faithful[offsets[name]] = true
    end
  end
  return faithful
end

---@type perfbpf.bpf.Overrider
local function serve_kprobes(original)
  local faithful = faithful_registers(PROBE_KINDS[original.kind].returns)
  local function can_run(compiled)
    for offset in pairs(compiled.registers_read) do
      if not faithful[offset] then
        return false
      end
    end
    return true
  end
  return { attach = attach_multi.kprobes, attach_type = KPROBE_MULTI, has_cookies = true, can_run = can_run }
end

--- The name of the shortcut that can serve a probe, and the function that makes its provider.
---@param spec perfbpf.event.Spec
---@param situation perfbpf.bpf.Situation|{ suits: table<string, boolean>? } remembers what has been found
---@return string? name
---@return perfbpf.bpf.Overrider?
function multi_shortcut.find(spec, situation)
  local pmu = PROBE_KINDS[spec.kind].pmu
  -- Only a glob is sure to name functions that ftrace can reach, and at their first instructions.
  if not ARCHITECTURES[linux.architecture()] or pmu == "kprobe" and not spec.glob then
    return nil
  end
  local suits = situation.suits or {}
  if suits[pmu] == nil then
    situation.suits, suits[pmu] = suits, SUITS[pmu](situation)
  end
  if not suits[pmu] then
    return nil
  end
  return "multi", pmu == "uprobe" and serve_uprobes or serve_kprobes
end

return multi_shortcut
