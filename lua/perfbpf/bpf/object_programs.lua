-- The programs of an object that has yet to be loaded: which of them to load, and where they will attach.
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local glob = require "perfbpf.event.glob"
local providers = require "perfbpf.bpf.providers"
local refusal = require "perfbpf.bpf.refusal"
local suggest = require "perfbpf.util.suggest"

local object_programs = {}

--- How `pb.load` is to treat one program. A program that has settings is switched on.
---@class perfbpf.ProgramSettings
---@field attach_target? string Replaces what follows the slash in its SEC() name: a function, a tracepoint,
--- or "FILE:FUNCTION" for a uprobe.
---@field attach? boolean With `false`, `object:attach()` leaves it alone, as suits the target of a tail call.

---@class perfbpf.bpf.DeclaredProgram: perfbpf.core.ObjectProgram
---@field position integer
---@field kind string the part of its SEC() name before any slash
---@field place string the SEC() name that it is attached by, with `attach_target` put in
---@field is_manual boolean? `object:attach` leaves it alone

local RULES = { attach_target = check.text, attach = "boolean" }

-- The kernel checks these against their target's types, and so must be told the target when it loads them.
local BOUND_AT_LOAD = {
  fentry = true, fexit = true, fmod_ret = true, tp_btf = true, lsm = true, lsm_cgroup = true, iter = true,
}

---@param program perfbpf.bpf.DeclaredProgram
---@return boolean
local function is_bound_at_load(program)
  return BOUND_AT_LOAD[program.kind:gsub("%.s$", "")] == true
end

---@param program perfbpf.bpf.DeclaredProgram
---@return boolean
function object_programs.takes_target(program)
  return is_bound_at_load(program)
    or providers.event_of_section(program.kind .. "/any/target") ~= nil
    or providers.raw_tracepoint_of_section(program.kind .. "/target") ~= nil
end

---@param native perfbpf.core.Object
---@return perfbpf.bpf.DeclaredProgram[]
function object_programs.declared(native)
  local programs = {}
  for position = 1, math.maxinteger do
    local program = native:program(position) --[[@as perfbpf.bpf.DeclaredProgram?]]
    if not program then
      break
    end
    program.position, program.kind, program.place = position, program.section:match("^[^/]*"), program.section
    programs[position] = program
  end
  return programs
end

--- The programs that a key names: by name, by SEC() name, or by a glob of either.
---@param programs perfbpf.bpf.DeclaredProgram[]
---@param key string
---@return perfbpf.bpf.DeclaredProgram[]
local function named_by(programs, key)
  local matches, found, names = glob.compile_symbol(key), {}, {}
  for _, program in ipairs(programs) do
    names[program.name] = program
    if matches(program.name) or matches(program.section) then
      found[#found + 1] = program
    end
  end
  if names[key] or not (found[1] or glob.is_pattern(key)) then
    return { check.choice(key, "program", names) }
  elseif not found[1] then
    check.raise("pb.load: no program's name or section matches %s; the programs are %s", check.describe(key),
      table.concat(suggest.keys(names), ", "))
  end
  return found
end

--- Each program's setting. A program's own name wins over other keys, and then the longer key.
---@param programs perfbpf.bpf.DeclaredProgram[]
---@param given table
---@return table<perfbpf.bpf.DeclaredProgram, boolean|perfbpf.ProgramSettings>
local function settings_by_program(programs, given)
  local keys, settings = {}, {}
  for key in pairs(given) do
    if type(key) ~= "string" then
      check.raise("pb.load: programs takes names as keys, such as programs = { slow_twin = false }")
    end
    keys[#keys + 1] = check.text(key, "pb.load: a program's name")
  end
  table.sort(keys, function(a, b) return #a < #b or #a == #b and a < b end)
  for _, key in ipairs(keys) do
    local what = "programs." .. key
    local setting = check.type(given[key], what, "boolean|table")
    if type(setting) == "table" then
      setting = check.options(setting, what, RULES)
    end
    for _, program in ipairs(named_by(programs, key)) do
      if key == program.name or given[program.name] == nil then
        settings[program] = setting
      end
    end
  end
  return settings
end

local TARGET_REMEDIES = {
  [errno.ESRCH] = "the kernel's BTF has no such function or tracepoint; pb.list finds names, and a "
    .. "tracepoint's is given without its group",
}

---@param native perfbpf.core.Object
---@param program perfbpf.bpf.DeclaredProgram
---@param target string
---@return true?, string?, integer?
local function aim(native, program, target)
  if not object_programs.takes_target(program) then
    check.raise("pb.load: program '%s' in SEC(\"%s\") takes no attach_target%s", program.name,
      program.section, program.kind == "perf_event" and "; use program:attach_perf_event" or "")
  elseif target == "" then
    check.raise("pb.load: the attach_target of program '%s' is empty", program.name)
  end
  if program.kind == "tp" or program.kind == "tracepoint" then
    target = target:gsub(":", "/", 1)
    if not target:find("./.") then
      check.raise("pb.load: the attach_target of program '%s' needs its group, as in \"sched:sched_switch\"",
        program.name)
    end
  end
  program.place = program.kind .. "/" .. target
  if not is_bound_at_load(program) then
    return true
  end
  local aimed, _, code = native:set_attach_target(program.position, target)
  if not aimed then
    return refusal.of(("program '%s' cannot have %s as its attach_target"):format(program.name,
      check.describe(target)), code, TARGET_REMEDIES)
  end
  return true
end

--- Applies the option `programs`.
---@param native perfbpf.core.Object
---@param programs perfbpf.bpf.DeclaredProgram[]
---@param given table
---@return true?, string?, integer?
function object_programs.configure(native, programs, given)
  local settings = settings_by_program(programs, given)
  for _, program in ipairs(programs) do
    local setting = settings[program]
    if setting ~= nil then
      program.is_on = setting ~= false
      assert(native:set_autoload(program.position, program.is_on))
    end
    if type(setting) == "table" then
      program.is_manual = setting.attach == false
      if setting.attach_target then
        local aimed, message, code = aim(native, program, setting.attach_target)
        if not aimed then
          return nil, message, code
        end
      end
    end
  end
  return true
end

-- For each kind of program that uses BTF, the older kind that tools keep beside it for older kernels.
local OLDER_TWINS = {
  fentry = { "kprobe" }, fexit = { "kretprobe" }, tp_btf = { "raw_tp", "raw_tracepoint" },
}

--- A note if two of the programs are the same hook, once in its new form and once in its old.
---@param programs perfbpf.Program[]
---@return string?
function object_programs.note_on_twins(programs)
  local by_place = {}
  for _, program in ipairs(programs) do
    by_place[program.place] = program
  end
  for _, program in ipairs(programs) do
    local kind, target = program.place:match("^(.-)/(.*)")
    for _, older in ipairs(OLDER_TWINS[kind] or {}) do
      local twin = by_place[older .. "/" .. target]
      if twin then
        return ("programs '%s' and '%s' both run on %s, so each hit may be counted twice; if they are "
          .. 'alternatives, load with programs = { ["%s/*"] = false }')
          :format(program.name, twin.name, target, older)
      end
    end
  end
  return nil
end

return object_programs
