-- Prints BPF programs as they load and unload, beginning with those that are loaded now. It runs
-- until Ctrl-C, or for as long as a command does: perfbpf examples/bpf_programs.lua [-- COMMAND]
local set <close> = assert(pb.open({ "dummy", bpf_event = true, ksymbol = true }, { cpu = "all" }))
local reader <close> = assert(set:reader { existing = true, ordered = true })
local names = {}

-- A program's symbol comes just before it, and holds its tag and its name.
reader:on("ksymbol", function(record)
  local tag, name = record.name:match("^bpf_prog_(%x+)_(.+)")
  names[tag or ""] = name
end)
reader:on("bpf_event", function(record)
  local what = record.existing and "present" or record.type == "prog_load" and "loaded" or "unloaded"
  print(("%-9s %-7d %s %s"):format(what, record.id, record.tag, names[record.tag] or ""))
end)

print(("%-9s %-7s %-16s %s"):format("EVENT", "ID", "TAG", "NAME"))
assert(pb.run { reader, target })
print(reader:stats())
