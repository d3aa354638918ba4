-- Leaves a link's notes on all that makes its numbers less than whole.
local core = require "perfbpf.native"
local notes = require "perfbpf.util.notes"

local link_review = {}

local MISSED = "the kernel skipped hits of %s that came while a BPF program or a map operation was running "
  .. "on their CPU, whichever task they were for (link:stats().missed counts them)"
local UNTRACKED = "the target had too many threads at once, so some were not followed"
local TURNED_AWAY = "the function on %s, has not run: every hit so far came outside that target. The kernel "
  .. "does some of a task's work in interrupts and in other tasks; to see it, give no target, or "
  .. "filter = false"

--- Runs the link's own checks, and notes that the kernel paused its events, or never ran them.
---@param link perfbpf.Link
---@param has_run_ended boolean?
---@return integer? pauses nil if it has no events that can be paused
function link_review.events(link, has_run_ended)
  for _, check in ipairs(link.checks or {}) do
    check()
  end
  local set = link.set
  if not set or set.closed or not set.rings then
    return nil
  elseif has_run_ended then
    require("perfbpf.perf.set").explain_missing_counts(set)
  end
  notes.adopt_all(link.notes, set.notes)
  local accounts = require "perfbpf.records.accounts"
  local count = accounts.throttles(set.rings.list, not link.has_records)
  if count > 0 then
    accounts.note_throttling(set.rings.list, set.rings.name, link.notes)
  end
  return count
end

--- Notes the runs of one program that failed or dropped a write.
---@param link perfbpf.Link
---@param program perfbpf.Program
function link_review.losses(link, program)
  if program.note_losses and not program.quiet then
    program.note_losses()
    notes.adopt_all(link.notes, program.notes)
  end
end

--- Notes the runs that failed, dropped a write, or never took place.
---@param link perfbpf.Link
---@param has_run_ended boolean?
---@return integer missed
function link_review.programs(link, has_run_ended)
  local total, is_all_turned_away = 0, has_run_ended and link.programs[1] ~= nil
  for _, program in ipairs(link.programs) do
    -- A program that is closing its links counts as closed, so its own methods would raise. And
    -- pb.on_note may close it at any point.
    local info = program.fd and not program.fd:is_closed() and core.bpf_program_info(program.fd)
    local missed = info and info.recursion_misses or 0
    total = total + missed
    is_all_turned_away = is_all_turned_away and program.is_all_turned_away and program.is_all_turned_away()
    link_review.losses(link, program)
    if missed > 0 and not program.quiet then
      notes.add(link.notes, MISSED:format(link.name:match("^(.-), for ") or link.name))
    end
  end
  if is_all_turned_away and not link.is_included then
    notes.add(link.notes, TURNED_AWAY:format(link.name))
  end
  if link.filter and not link.filter.closed and link.filter:untracked() > 0 then
    notes.add(link.notes, UNTRACKED)
  end
  return total
end

return link_review
