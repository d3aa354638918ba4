-- What the specs of links over many events share.
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local many = { PATH = support.workload("many") }

--- Runs the workload's steps under a function that gives an integer, or nil. Gives the sums by `k.probe()`,
--- and what the link had to say: `notes`, `stats`, `counts`, `name`, how many `programs` and their `type`.
function many.sums(events, value_of, steps, options, path)
  local child <close> = probing.spawn(steps, path or many.PATH)
  local sums <close> = assert(pb.map { type = "hash", key = "char[200]", value = "s64", max_entries = 1024 })
  local link <close> = assert(pb.probe(events, function(ctx)
    local value = value_of(ctx)
    if value then
      sums:add(pb.kernel.probe(), value)
    end
  end, child, options))
  assert(child:wait())
  local by_name = {}
  for name, sum in pairs(sums) do
    by_name[name] = sum
  end
  return by_name, {
    stats = link:stats(), notes = table.concat(link.notes, "\n"), counts = link:read(), name = link.name,
    programs = #link.programs, type = link.program.type,
  }
end

function many.one()
  return 1
end

--- How many of this process's descriptors are perf events or BPF links.
function many.attachments()
  local listing = support.shell("ls -l /proc/$PPID/fd")
  local _, events = listing:gsub("anon_inode:%[perf_event%]", "")
  local _, links = listing:gsub("anon_inode:bpf[_-]link", "")
  return events + links
end

return many
