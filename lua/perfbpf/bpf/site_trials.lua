-- The trials of perf/probe_trials.lua for a job, through links of uprobes where the kernel has them. Those
-- can all close in one wait.
local core = require "perfbpf.native"
local empty_program = require "perfbpf.bpf.empty_program"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local probe_trials = require "perfbpf.perf.probe_trials"

local site_trials = {}

local UPROBE_MULTI = 48

---@param guard perfbpf.Guard
---@param links perfbpf.core.Fd[] takes those that are accepted
---@return perfbpf.perf.Trial
local function by_links(guard, links)
  local program
  return function(attr)
    program = program or guard:hold(empty_program.load("kprobe", UPROBE_MULTI))
    if not program then
      return nil
    end
    local sites = { { offset = attr.probe_offset, semaphore = 0, cookie = 0 } }
    local path = attr.uprobe_path --[[@as string]]
    local link, message, code = core.bpf_attach_uprobes(program, sites, false, path, core.getpid())
    links[#links + 1] = link
    return link, message, code
  end
end

---@param job perfbpf.bpf.AttachJob
---@param bound perfbpf.event.Spec[] those of its events that are bound to a process
---@return perfbpf.bpf.Refused[]
function site_trials.find_refused(job, bound)
  local guard <close> = handle.guard()
  local links = {}
  local try = not linux.is_older_than("6.6") and by_links(guard, links) or nil
  local list = probe_trials.find_refused(bound, guard, try) --[[@as perfbpf.bpf.Refused[] ]]
  core.close_together(links)
  for _, refused in ipairs(list) do
    local spec, attr = refused.spec, refused.variant.attr
    function refused.explain()
      local diagnose = require "perfbpf.perf.diagnose"
      return (diagnose.explain(spec, attr, job.tasks_of[spec][1], -1, nil, refused.errno))
    end
  end
  return list
end

return site_trials
