-- Attaches a program where its SEC() name says. Tracepoints and probes go through our own event
-- names, which know IFUNC symbols and need no mounted tracefs; libbpf does the rest.
local Link = require "perfbpf.bpf.link"
local attach_traced = require "perfbpf.bpf.attach_traced"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local providers = require "perfbpf.bpf.providers"
local refusal = require "perfbpf.bpf.refusal"
local rules = require "perfbpf.bpf.attach_rules"

local section = {}

local REMEDIES = {
  [errno.EOPNOTSUPP] = "this kernel or libbpf cannot attach that section by name",
  [errno.ENOTSUPP] = "this kernel lacks the tracing support that the section needs",
}
local NO_SUCH_TRACEPOINT = {
  [errno.ENOENT] = "this kernel has no such tracepoint; give its name without the group",
}

--- Whether the section says where to attach, and not only what type of program it holds.
---@param program perfbpf.Program
---@return boolean
function section.names_a_place(program)
  return program.place ~= nil and program.place:find("/.") ~= nil
end

---@param program perfbpf.Program
---@param name string
---@param attachment perfbpf.core.Handle?
---@param _ string?
---@param code integer?
---@param log string?
---@return perfbpf.core.Handle?, string?, integer?, string?
local function explained(program, name, attachment, _, code, log)
  if attachment then
    return attachment
  end
  local detail = (log or ""):match("libbpf: ([^\n]*)")
  local is_unknown = program.type == "raw_tracepoint" and code == errno.ENOENT
  local _, message = refusal.of(("cannot attach program '%s' to %s%s"):format(program.name, name,
    detail and " (" .. detail .. ")" or ""), code, is_unknown and NO_SUCH_TRACEPOINT or REMEDIES)
  return nil, message, code, log
end

--- libbpf looks a relative name up for itself, and an older kernel needs the one that /proc/PID/maps
--- has. But a path through /proc may resolve to another file than it opens.
---@param path string
---@return string
local function plainest_path(path)
  local real = core.real_path(path)
  local meant, found = core.stat(path), real and core.stat(real)
  local is_same = meant and found and meant.device == found.device and meant.inode == found.inode
  return is_same and real or path
end

--- A SEC("usdt") program finds its arguments through maps that only libbpf fills in.
---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param target perfbpf.system.Target
---@param options table
---@return perfbpf.Link?, string?, integer?, string? log
function section.attach_usdt(program, spec, target, options)
  if spec.kind ~= "usdt" then
    return rules.refuse(program, spec, "it is a usdt program, but the event is a " .. spec.kind)
  end
  local guard <close> = handle.guard()
  local job = { target = target, options = options, notes = {}, guard = guard, specs = { spec } }
  local tasks, message, code = rules.tasks_to_bind(job, program, spec, providers.named("usdt"))
  if not tasks then
    return nil, message, code
  end
  job.tasks_of = { [spec] = tasks }
  local checks, refused, watch_code = attach_traced.start_watches(job)
  if not checks then
    return nil, refused, watch_code
  end
  local allowed, fallback, fallback_code = notes.fallbacks(job.notes, options.strict, spec.fallbacks or {})
  if not allowed then
    return nil, fallback, fallback_code
  end
  local provider, name, is_attached = assert(spec.probe.provider), spec.probe.name, {}
  for _, site in ipairs(spec.probe.sites) do
    local path = assert(site.path)
    for _, pid in ipairs(is_attached[path] and {} or tasks) do
      local attachment, reason, attach_code, log = explained(program, spec.name,
        program.object.native:attach_usdt(program.position, pid, plainest_path(path), provider, name))
      if not attachment then
        return nil, reason, attach_code, log
      end
      is_attached[path] = guard:hold(attachment)
    end
  end
  return Link.new {
    name = spec.name, programs = { program }, owned = guard:release(), notes = job.notes, checks = checks,
    uncounted = "count it with pb.open",
  }
end

---@param program perfbpf.Program
---@param target any
---@param options perfbpf.AttachOptions
---@return perfbpf.Link?, string?, integer?, string? log
function section.attach(program, target, options)
  local name = program.place or program.type
  if not section.names_a_place(program) then
    return nil, ("program '%s' names no event in its section (%s): %s")
      :format(program.name, name, refusal.way_to_attach(program)), errno.EINVAL
  end
  local event = providers.event_of_section(name)
  local iterated = name:match("^iter/(.+)") or name:match("^iter%.s/(.+)")
  if event then
    return program:attach_perf_event(event, target, options)
  elseif iterated then
    return require("perfbpf.bpf.iterator").attach(program, iterated, target)
  end
  if target ~= nil then
    return nil, ("program '%s' on %s runs for every task: give no target, and filter with "
      .. "bpf_get_current_pid_tgid()"):format(program.name, name), errno.EOPNOTSUPP
  end
  local raw_tracepoint = name ~= program.section and providers.raw_tracepoint_of_section(name)
  if raw_tracepoint then -- libbpf would go by the section
    return program:attach_raw_tracepoint(raw_tracepoint)
  end
  local attachment, message, code, log =
    explained(program, name, program.object.native:attach(program.position))
  if not attachment then
    return nil, message, code, log
  end
  return Link.new { name = name, programs = { program }, owned = { attachment } }
end

return section
