-- Chooses how a site's returns are paired with their entries.
local encode = require "perfbpf.compiler.encode"
local notes = require "perfbpf.util.notes"
local pairings = require "perfbpf.compiler.pairings"
local returns = require "perfbpf.bpf.returns"
local services = require "perfbpf.bpf.services"
local text = require "perfbpf.util.text"

local entry_pairing = {}

local IN_USER_SPACE = { uretprobe = true, in_place = true, go = true }
local DEPTH_UNKNOWN = ("this kernel has no BTF, so nothing counts the returns that it drops past %d calls "
  .. 'deep; give returns = "in_place" for deep recursion'):format(pairings.DEEPEST)

---@param spec perfbpf.event.Spec
---@param variant perfbpf.event.Variant
---@return string name of a pairing
---@return string? problem if there is none
local function name_of(spec, variant)
  if not (variant.site and variant.site.is_return) then
    return returns.kind_of(spec) or ""
  end
  local stacks, problem = require("perfbpf.event.sites.returns").stacks_at(variant.site)
  if problem then
    return "", problem
  end
  return stacks == "go" and "go" or "in_place"
end

---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.TaskOffsets? nil without the kernel's BTF
local function task_offsets(lowering)
  local task = services.kernel_types().task()
  if not task then
    return nil
  end
  local function offset_of(described, name)
    return (select(2, encode.field(lowering, described, name)))
  end
  local utask, utask_offset = encode.field(lowering, task, "utask")
  return {
    group_leader = offset_of(task, "group_leader"), start_time = offset_of(task, "start_time"),
    utask = utask_offset, depth = offset_of(utask.type.target(), "depth"),
  }
end

---@type perfbpf.bpf.Companion
local function note_unknown_depth(attachment)
  return notes.fallback(attachment.link.notes, attachment.options.strict, DEPTH_UNKNOWN)
end

---@param lowering perfbpf.compiler.Lowering
---@param spec perfbpf.event.Spec
---@param variant perfbpf.event.Variant
---@param shared perfbpf.bpf.LinkState
---@return perfbpf.compiler.Pairing
function entry_pairing.choose(lowering, spec, variant, shared)
  local name, problem = name_of(spec, variant)
  if not pairings[name] then
    lowering:refuse("%s: %s", text.printable(spec.name), problem or "its returns cannot be paired with calls")
  end
  lowering:depends_on(name_of)
  shared.pairings = shared.pairings or {}
  shared.pairings[name] = shared.pairings[name]
    or pairings[name](IN_USER_SPACE[name] and task_offsets(lowering))
  if name == "uretprobe" and not shared.pairings[name].admit then
    table.insert(lowering.companions, note_unknown_depth)
  end
  return shared.pairings[name]
end

return entry_pairing
