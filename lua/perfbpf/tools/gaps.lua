-- Notes on what the samples of a run do not cover.
local Set = require "perfbpf.perf.set"
local accounts = require "perfbpf.records.accounts"
local format = require "perfbpf.util.format"
local machine = require "perfbpf.system.machine"
local notes = require "perfbpf.util.notes"
local readers = require "perfbpf.records.reader"
local ring_size = require "perfbpf.records.ring_size"
local traits = require "perfbpf.event.traits"

local gaps = {}

-- Every task leaves part of a period unsampled, which is worth a note only above both of these.
local NOTABLE_SHARE, NOTABLE_PERIODS = 0.1, 10

--- Opens a tool's reader. The tool tells of its losses, since the script has no reader to mend.
---@param events perfbpf.Set|perfbpf.perf.SampledPair
---@param options perfbpf.ReaderOptions
---@return perfbpf.Reader?, string?, integer?
function gaps.open_reader(events, options)
  local reader, message, code = events:reader(options)
  if reader then
    accounts.leave_losses_unsaid(assert(readers.state_of(reader)))
  end
  return reader, message, code
end

--- The remedy for rings that were full.
---@param rings perfbpf.records.Rings|table
---@return string
function gaps.more_pages(rings)
  local remedy = ("raise the option pages above %d"):format(rings.pages)
  return machine.is_capable("ipc_lock") and remedy or remedy .. ", within " .. ring_size.limits()
end

---@param rings perfbpf.records.Rings|table
---@return string
local function remedy_for_losses(rings)
  for _, ring in ipairs(rings.list) do
    if ring.native:tally().was_full then
      local smaller = traits.samples(ring.members[1].attr, "stack_user")
        and 'lower stack_size, copy no stack with unwind = "fp", ' or ""
      return ("sample less often, %sor %s"):format(smaller, gaps.more_pages(rings))
    end
  end
  return "no ring was full, so only sampling less often can help"
end

--- Gives a sampled run the notes of its events and its reader, and one on what was lost.
---@param list string[]
---@param set perfbpf.Set
---@param reader perfbpf.Reader
function gaps.note_losses(list, set, reader)
  local lost = reader:stats().lost or 0
  Set.explain_missing_counts(set)
  notes.adopt_all(list, set.notes)
  notes.adopt_all(list, reader.notes)
  if lost > 0 then
    notes.add(list, ("%s lost, so the shares may be off; %s"):format(
      lost == 1 and "1 record was" or format.number(lost) .. " records were", remedy_for_losses(set.rings)))
  end
end

---@param list string[]
---@param links perfbpf.Link[] that have the samples of probes taken
---@param name string of those probes
function gaps.note_missed_hits(list, links, name)
  for _, link in ipairs(links) do
    if link:stats().missed > 0 then
      notes.add(list, ("the kernel skipped hits of %s that came while a BPF program was running on their "
        .. "CPU, and some may have been the target's"):format(name))
    end
  end
end

--- Each new thread or process starts a period of its own, and one that ends sooner is never sampled.
--- The event's count shows how much that left out.
---@param list string[]
---@param set perfbpf.Set whose first event is the sampled one
---@param sampled { samples: integer, events: integer } the latter is the sum of their periods
---@param tasks integer how many began during the run
function gaps.note_short_tasks(list, set, sampled, tasks)
  local attr = set.descriptors[1].attr
  local details = attr.inherit and tasks > 0 and set:details()
  if not details then
    return
  end
  local is_clock, total, period = traits.is_clock(attr), details[1].raw, attr.sample_period
  if attr.freq then
    period = is_clock and 1e9 / attr.sample_freq or sampled.events / math.max(sampled.samples, 1)
  end
  local missed = total - sampled.events
  -- Other causes have their own notes. A clock also counts the time in a mode that it leaves out.
  local by_short_tasks = math.min(missed, tasks * (period - 1))
  if by_short_tasks < math.max(total * NOTABLE_SHARE, period * NOTABLE_PERIODS, 1) then
    return
  end
  local amount = is_clock and format.duration or format.number
  local or_excluded = is_clock and (attr.exclude_kernel and ", nor is time in the kernel"
    or attr.exclude_user and ", nor is time in user space") or ""
  notes.add(list, ('%s of the %s (%s of %s) has no samples: %s processes and threads began, and what each '
    .. 'does after its last full period (%s) is not sampled%s; sample more often, or make the '
    .. 'target { cpu = "all" }'):format(format.percent(missed, total),
    is_clock and "CPU time" or "count", amount(missed), amount(total), format.number(tasks),
    amount(math.floor(period)), or_excluded))
end

return gaps
