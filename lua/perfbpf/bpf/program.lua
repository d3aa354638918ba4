-- BPF programs, whether from an object or from Lua.
local Link = require "perfbpf.bpf.link"
local attach = require "perfbpf.bpf.attach"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local instructions = require "perfbpf.bpf.instructions"
local owner = require "perfbpf.util.owner"
local pretty = require "perfbpf.util.pretty"
local section = require "perfbpf.bpf.section"
local text = require "perfbpf.util.text"

--- What the kernel says of a program.
---@class perfbpf.ProgramInfo
---@field id integer
---@field name string
---@field type string
---@field tag string
---@field instructions integer
---@field load_time integer Nanoseconds from boot.
---@field run_time_ns integer Counted only while the sysctl kernel.bpf_stats_enabled is 1.
---@field run_count integer How often it has run, counted under the same condition.
---@field recursion_misses integer Runs skipped because a program was already running on that CPU.
---@field symbols { address: integer, size: integer }[] Its machine code.

--- A loaded BPF program. Closing it closes its links.
---@class perfbpf.Program: perfbpf.Handle
---@field name string
---@field type string Such as "perf_event", "tracepoint" or "kprobe" (which uprobes use too).
---@field section string? Its SEC() name, if it came from an object.
---@field notes string[]
---@field package fd perfbpf.core.Fd? nil if its code depends on the event, and is compiled on attaching
---@field package owned table[]
---@field package keep table<perfbpf.compiler.Map, perfbpf.Map>? a compiled program's maps, by description
---@field package object perfbpf.Object?
---@field package position integer? in its object
---@field package place string? the SEC() name that it is attached by, with any attach_target put in
---@field package loaded_for string? the name of the probe that it was loaded for
---@field package attach_type integer? it serves only links of this type
---@field package takes_stacks boolean?
---@field package can_return_zero boolean? one in C may, and so hide a hit from perf events
---@field package passes_samples boolean? nil when unknown
---@field package attach_spec function? its own way to attach to one event, in place of the provider's
---@field package listing (fun(): string)?
---@field package statistics (fun(): table)?
---@field package note_losses (fun())?
---@field package is_all_turned_away (fun(): boolean)? whether it has had hits, and its filter passed none
---@field package quiet boolean? its links leave no notes on failed, dropped or missed runs
---@field package companions perfbpf.bpf.Companions?
---@field package script_maps table<perfbpf.Map, boolean>? as `maps_in_use` gives them
local Program = {}
local check_open = handle.define(Program, "program")

---@package
---@param fields table
---@return perfbpf.Program
function Program.new(fields)
  fields.owned, fields.notes = {}, {}
  return setmetatable(fields, Program)
end

---@package
---@param code perfbpf.bpf.Code
---@return perfbpf.Program?, string?, integer?, string? log
function Program.from_instructions(code)
  local name = code.name or "lua"
  local fd, message, failure, log = instructions.load(code, name)
  if not fd then
    return nil, message, failure, log
  end
  return (Program.new { fd = fd, name = name, type = code.type, keep = code.keep })
end

--- The map that the compiled code has for a description, if it uses that.
---@package
---@param described perfbpf.compiler.Map
---@return perfbpf.Map?
function Program:map_for(described)
  return self.keep[described]
end

--- Raises unless the program is open and has code.
---@param program any
---@return perfbpf.core.Fd
local function check_loaded(program)
  return check_open(program).fd
    or check.raise("program '%s' is compiled for each event, and has no code until it is attached",
      program.name)
end

--- Attaches to any event, tracepoints and probes included. It samples every event by default, or
--- at 999 Hz on clocks and hardware events.
---@param event any
---@param target? any All CPUs by default.
---@param options? perfbpf.AttachOptions
---@return perfbpf.Link? link
---@return string? message
---@return integer? errno
function Program:attach_perf_event(event, target, options)
  return Link.publish(attach.to_events(check_open(self), event, target, options))
end

--- Attaches to an attr exactly as given.
---@param attr any An attr, or anything that `pb.attr` takes.
---@param options? perfbpf.RawAttachOptions
---@return perfbpf.Link? link
---@return string? message
---@return integer? errno
function Program:attach_perf_event_raw(attr, options)
  return Link.publish(require("perfbpf.bpf.attach_raw").attach(check_open(self), attr, options))
end

--- Attaches where the program's SEC() name says, or where `pb.load` was told with `attach_target`.
---@param target? any A process, for a uprobe. An iterator takes a process, a thread, a cgroup or a map.
---@param options? perfbpf.AttachOptions For a program on a tracepoint, a kprobe, a uprobe or a USDT probe.
---@return perfbpf.Link? link
---@return string? message
---@return integer? errno
function Program:attach(target, options)
  options = check.options(options, "attach", attach.OPTIONS)
  return Link.publish(section.attach(check_open(self), target, options))
end

--- Attaches a raw_tracepoint program, which then runs for every task.
---@param name string The tracepoint's name without its group, such as "sched_switch".
---@return perfbpf.Link? link
---@return string? message
---@return integer? errno
function Program:attach_raw_tracepoint(name)
  if check_open(self).type ~= "raw_tracepoint" then
    check_loaded(self)
  end
  return Link.publish(attach.to_raw_tracepoint(self, check.text(name, "name")))
end

--- Runs the program in the kernel on made-up input, where its type allows (BPF_PROG_TEST_RUN).
---@param options? { context: string?, data: string?, count: integer? }
---@return integer? result
---@return integer|string nanoseconds The mean time of a run, or the refusal's message.
---@return integer? errno
function Program:run(options)
  local given = check.options(options, "program:run",
    { context = "string", data = "string", count = check.range(1, 1 << 30) })
  local result, nanoseconds, code =
    core.bpf_run_program(check_loaded(self), given.context, given.data, given.count)
  if not result then
    return nil, nanoseconds, code
  elseif self.note_losses then
    self.note_losses()
  end
  return result, nanoseconds
end

--- What the kernel says of the program.
---@return perfbpf.ProgramInfo? info
---@return string? message
---@return integer? errno
function Program:info()
  return pretty(core.bpf_program_info(check_loaded(self)))
end

--- The instructions of a program written in Lua, beside its source lines.
---@return string
function Program:disassemble()
  if not check_open(self).listing then
    check_loaded(self)
    check.raise("program '%s' is not written in Lua: run `bpftool prog dump xlated id %d`",
      self.name, self:info().id)
  end
  return text.lines(self.listing())
end

--- The program's file descriptor.
---@return integer
function Program:fileno()
  return check_loaded(self):fileno()
end

--- The script's maps that it uses, each with whether it may change an entry in place.
---@package
---@return table<perfbpf.Map, boolean>
function Program:maps_in_use()
  local used = self.script_maps or {}
  for _, map in pairs(self.object and self.object.maps or {}) do
    used[map] = true
  end
  return used
end

---@package
---@param held table|userdata
function Program:own(held)
  owner.add(check_open(self), held)
end

---@package
function Program:release()
  owner.close_all(self)
  handle.close_all { self.fd }
end

---@package
---@return string
function Program:describe()
  local info = self.fd and self:info()
  return ("%s program '%s'%s: %s"):format(self.type, self.name,
    self.section and (' in SEC("%s")'):format(self.section) or "",
    info and ("id %d, %d instructions"):format(info.id, info.instructions) or "compiled on attach")
end

handle.enclose(Program, "attach", "attach_perf_event", "attach_perf_event_raw", "attach_raw_tracepoint")

return Program
